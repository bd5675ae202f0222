"""What BatchNorm divides by. The running statistics always describe the target alone."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn
from torch.nn.modules.batchnorm import _BatchNorm

from fieldfit._core.progress import track
from fieldfit._engine.job import Job

_FRAMES_AT_ONCE = 8
_MOST_BATCHES = 32  # means over thousands of images or millions of pixels have long settled


def _norms(network: nn.Module) -> list[_BatchNorm]:
    return [layer for layer in network.modules() if isinstance(layer, _BatchNorm)]


@contextmanager
def _momentum(norms: list[_BatchNorm], momentum: float) -> Iterator[None]:
    own = [norm.momentum for norm in norms]
    for norm in norms:
        norm.momentum = momentum
    try:
        yield
    finally:
        for norm, value in zip(norms, own, strict=True):
            norm.momentum = value


@torch.no_grad()
def prepare_statistics(job: Job) -> None:
    norms = _norms(job.learner.eval())
    if job.recipe.statistics != "fresh" or job.target is None or len(job.target) < 2 or not norms:
        return
    size = max(_FRAMES_AT_ONCE, job.task.batch_size)
    sample = torch.randperm(len(job.target))[: size * _MOST_BATCHES]
    batches = sample.tensor_split(-(-len(sample) // size))
    for norm in norms:
        norm.train()
    for seen, indices in enumerate(track(batches, "Measuring statistics", len(batches))):
        with _momentum(norms, 1 / (seen + 1)):
            job.learner(job.target.plain(indices))
    job.learner.eval()


@contextmanager
def normalising(job: Job, view: str) -> Iterator[None]:
    """Put the learner in training mode for one view."""
    norms, statistics = _norms(job.learner.train()), job.recipe.statistics
    foreign = view == "source" and job.target is not None
    for norm in norms:
        norm.train(statistics == "batch" or (statistics == "fresh" and foreign))
    with _momentum(norms if foreign else [], 0.0):
        yield
