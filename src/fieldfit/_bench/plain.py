"""Plain fine-tuning: of a classifier that stands for a user's own, and of a segmenter on masks."""

import copy
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch
from torch import Tensor
from torch.nn.functional import cross_entropy
from torch.utils.data import DataLoader, Dataset
from torchvision import transforms

from fieldfit._core.errors import refusing
from fieldfit._core.options import InferenceOptions
from fieldfit._core.progress import track
from fieldfit._data.decoding import decode
from fieldfit._data.rasters import UnreadableImage
from fieldfit._engine.devices import choose_device, has_bfloat16, seeded
from fieldfit._models.model import Model, Readout, fastest_layout, with_readout
from fieldfit._tasks.classification.labels import LabelledImages
from fieldfit._tasks.registry import place_model
from fieldfit._tasks.segmentation.layouts import LabelledFrames

ARCH, EPOCHS, _BATCH = "resnet18.a1_in1k", 3, 32
_MASK_STEPS, _MASK_RATE = 100, 1e-4
PHOTO_SIDE, DIGIT_SIDE = 112, 32  # small, so that a CPU needs minutes


class _Augmented(Dataset):
    def __init__(self, images: LabelledImages, side: int) -> None:
        self._images, self._side = images, side
        self._places = [place for place in range(len(images.labels)) if self._readable(place)]
        self._augment = transforms.Compose(
            [
                transforms.RandomResizedCrop(side, scale=(0.6, 1.0)),
                transforms.RandomHorizontalFlip(0 if side == DIGIT_SIDE else 0.5),
                transforms.ToTensor(),
                transforms.Normalize(
                    timm.data.IMAGENET_DEFAULT_MEAN, timm.data.IMAGENET_DEFAULT_STD
                ),
            ]
        )

    def _readable(self, place: int) -> bool:
        try:
            return bool(decode(self._images.listing.fetch(place), 3, self._side))
        except UnreadableImage:
            return False

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, index: int) -> tuple[Tensor, int]:
        place = self._places[index]
        image = decode(self._images.listing.fetch(place), 3, self._side).image
        return self._augment(image), int(self._images.labels[place])


def fine_tune(
    images: LabelledImages,
    out: Path,
    *,
    arch: str = ARCH,
    side: int = PHOTO_SIDE,
    epochs: int = EPOCHS,
    seed: int = 0,
    device: str = "auto",
) -> None:
    """Write a timm folder to `out`, which appears only once it is whole."""
    where, examples = choose_device(device), _Augmented(images, side)
    loader = DataLoader(examples, min(_BATCH, len(examples)), shuffle=True, drop_last=True)
    with seeded(seed, 0):
        with refusing(f"timm could not load {arch}", "Choose another --arch, or other --tasks."):
            network = timm.create_model(arch, True, num_classes=len(images.classes))
        network.to(where, memory_format=fastest_layout(where)).train()
        optimiser = torch.optim.AdamW(network.parameters())
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-3, epochs * len(loader))
        for epoch in range(epochs):
            for pixels, labels in track(loader, f"Epoch {epoch + 1} of {epochs}", len(loader)):
                with torch.autocast(where.type, torch.bfloat16, enabled=has_bfloat16(where)):
                    logits = network(pixels.to(where)).float()
                optimiser.zero_grad()
                cross_entropy(logits, labels.to(where)).backward()
                optimiser.step()
                schedule.step()
    network.to("cpu", memory_format=torch.contiguous_format)
    network.pretrained_cfg |= {"input_size": (3, side, side), "test_input_size": (3, side, side)}
    out.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=".", dir=out.parent) as scratch:
        saved, names = Path(scratch, "model"), {"label_names": list(images.classes)}
        timm.models.save_for_hf(network, saved, names, safe_serialization=True)
        saved.rename(out)


def fine_tune_segmenter(model: Model, frames: LabelledFrames, seed: int, device: str) -> Model:
    """A hundred steps of Adam on four random crops each, with BatchNorm in training mode."""
    model = copy.deepcopy(model)
    masks = (
        (task := place_model(model, InferenceOptions(device))).read_labelled(model, frames).stream
    )
    optimiser = torch.optim.Adam(model.network.train().requires_grad_().parameters(), _MASK_RATE)
    with seeded(seed, 0):
        for _ in track(range(_MASK_STEPS), "Fine-tuning", _MASK_STEPS):
            pixels, _, truth = masks.draw(torch.randint(len(masks), (4,)))
            assert truth is not None
            labels, weights = (truth := truth.to(pixels)).labels, truth.weights
            assert weights is not None
            logits = task.rows(model(pixels), pixels).logits
            optimiser.zero_grad()
            (cross_entropy(logits, labels, reduction="none") * weights).mean().backward()
            optimiser.step()
    return with_readout(model, Readout())
