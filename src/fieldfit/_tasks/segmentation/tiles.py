"""Logits for a frame of any size, in bounded memory."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn.functional import interpolate, pad

from fieldfit._core.contracts import Forward
from fieldfit._data.augment import warp

_PIXELS_IN_A_BAND = 2**19
SMALLEST_SIDE = 32  # that survives the five halvings of most networks


@dataclass(frozen=True)
class TestTime:
    """How a frame is shown to the network. Each tile sees `context` pixels of its neighbours."""

    side_multiple: int = 1
    scales: tuple[float, ...] = (1.0,)
    flip: bool = False
    tile: int = 1024
    context: int = 128


def frame_logits(
    forward: Forward, frame: Tensor, size: tuple[int, int], test_time: TestTime
) -> Iterator[Tensor]:
    """Yield the frame's logits at `size`, as bands of 1 × K × rows × width from the top down."""
    rows, columns = (
        _spans(n, out, test_time) for n, out in zip(frame.shape[-2:], size, strict=True)
    )
    band_height = max(1, _PIXELS_IN_A_BAND // size[1])
    for row in rows:
        tiles = [averaged_logits(forward, frame[..., row.seen, c.seen], test_time) for c in columns]
        for top in range(row.owned.start, row.owned.stop, band_height):
            band = range(top, min(top + band_height, row.owned.stop))
            pieces = [
                warp(tile, _window(row, band, column), (len(band), len(column.owned)))
                for tile, column in zip(tiles, columns, strict=True)
            ]
            yield torch.cat(pieces, dim=3)


@dataclass(frozen=True)
class _Span:
    """Along one axis: the input pixels that a tile sees, and the output pixels that it decides."""

    seen: slice
    owned: range
    inputs_per_output: float

    def locate(self, outputs: range) -> tuple[float, float]:
        """The half-width and the centre of `outputs`, where the tile runs from -1 to 1."""
        length = self.seen.stop - self.seen.start
        centre = (outputs.start + outputs.stop) / 2 * self.inputs_per_output - self.seen.start
        return len(outputs) * self.inputs_per_output / length, 2 * centre / length - 1


def _spans(length: int, output_length: int, test_time: TestTime) -> list[_Span]:
    count, ratio = math.ceil(length / test_time.tile), length / output_length
    cuts = sorted({round(output_length * index / count) for index in range(count + 1)})
    spans = []
    for start, stop in pairwise(cuts):
        # Starting on the network's coarsest grid gives a tile the logits of the whole frame.
        first = max(0, int(start * ratio) - test_time.context) // 32 * 32
        last = min(length, -(-(math.ceil(stop * ratio) + test_time.context) // 32) * 32)
        spans.append(_Span(slice(first, last), range(start, stop), ratio))
    return spans


def _window(row: _Span, band: range, column: _Span) -> Tensor:
    (width, x), (height, y) = column.locate(column.owned), row.locate(band)
    return torch.tensor([[[width, 0, x], [0, height, y]]])


def averaged_logits(forward: Forward, tile: Tensor, test_time: TestTime) -> Tensor:
    """The mean of the logits over scales and flips, at the resolution of the finest."""
    maps = []
    for scale in test_time.scales:
        keeps = scale == 1 or scale * min(tile.shape[-2:]) < 1
        scaled = tile if keeps else interpolate(tile, scale_factor=scale, mode="bilinear")
        maps.append(_padded(forward, scaled, test_time.side_multiple))
        if test_time.flip:
            maps.append(_padded(forward, scaled.flip(3), test_time.side_multiple).flip(3))
    if len(maps) == 1:
        return maps[0]
    finest = max(logits.shape[-2:] for logits in maps)
    return torch.stack([interpolate(logits, finest, mode="bilinear") for logits in maps]).mean(0)


def padded_side(side: int, multiple: int) -> int:
    return -(-max(side, SMALLEST_SIDE) // multiple) * multiple


def _padded(forward: Forward, tile: Tensor, multiple: int) -> Tensor:
    height, width = tile.shape[-2:]
    below, right = (padded_side(side, multiple) - side for side in (height, width))
    if not (below or right):
        return forward(tile).logits
    padded = pad(tile, (0, right, 0, below), mode="replicate")
    logits = interpolate(forward(padded).logits, padded.shape[-2:], mode="bilinear")
    return logits[..., :height, :width]


def pixel_rows(maps: Tensor) -> Tensor:
    """From N × K × H × W to one row of K for each pixel."""
    return maps.permute(0, 2, 3, 1).flatten(0, 2)
