"""Telling a person's corrections from the drafts that they started from.

An export does not say which is which, so drafts are kept in the user's cache, by their frame.
"""

import io

import numpy as np

from fieldfit._core.task import IGNORED
from fieldfit._features.store import feature_store

_MOST_DRAFTS = 4  # of one frame
_KEPT_EDGES = 0.5  # a mask that is drawn afresh meets few of a draft's edges to the pixel


def remember_draft(frame: str, draft: np.ndarray) -> None:
    """`frame` is the digest of its file."""
    if (store := feature_store.get()) is not None:
        np.savez_compressed(content := io.BytesIO(), *[draft, *_drafts(frame)][:_MOST_DRAFTS])
        store.write({_key(frame): content.getvalue()})


def draft_behind(frame: str, mask: np.ndarray) -> np.ndarray | None:
    drafts = (draft for draft in _drafts(frame) if draft.shape == mask.shape)
    best = max(drafts, key=lambda draft: _kept_edges(draft, mask), default=None)
    return best if best is not None and _kept_edges(best, mask) > _KEPT_EDGES else None


def corrected(mask: np.ndarray, draft: np.ndarray) -> np.ndarray:
    return (mask != draft) & (mask != IGNORED)


def _key(frame: str) -> bytes:
    return f"drafts {frame}".encode()


def _drafts(frame: str) -> list[np.ndarray]:
    found = {} if (store := feature_store.get()) is None else store.read([_key(frame)])
    return [draft for content in found.values() for draft in np.load(io.BytesIO(content)).values()]


def _kept_edges(draft: np.ndarray, mask: np.ndarray) -> float:
    """The share of the draft's edges that the mask has on both sides."""
    same, kept = draft == mask, []
    for labels, agrees in ((draft, same), (draft.T, same.T)):
        kept.append((agrees[1:] & agrees[:-1])[labels[1:] != labels[:-1]])
    return float(edges.mean()) if len(edges := np.concatenate(kept)) else 0.0
