"""What to do next for a better model, with the accuracy that each step is likely to reach."""

import time
from typing import Any

import torch
from torch import Tensor, nn

from fieldfit._assess.accuracy import can_estimate
from fieldfit._core.options import GUIDE, SAME
from fieldfit._methods.linear import FINAL_PENALTY, logistic_regression
from fieldfit._models.heads import tensors_of
from fieldfit._models.model import Model, device_of
from fieldfit._pipelines.asking.interview import LEARNING_CURVE
from fieldfit._pipelines.planning import Plan
from fieldfit._pipelines.students.absent import absent_classes
from fieldfit._teacher.decision import Estimate, held_out_images
from fieldfit._teacher.posterior import Teacher
from fieldfit._teacher.selection import IMAGES_TO_LABEL

_LEAST_GAIN, _TIMED_IMAGES = 0.005, 2
_LABEL = "Label 50 more images"


def next_steps(
    plan: Plan, teacher: Teacher, returned: Model, estimate: dict[str, Any] | None
) -> list[dict[str, Any]]:
    """Those that would gain, the best first. Without an `estimate`, labels come before all else."""
    if not can_estimate(teacher):
        text = "Label about 50 images. That gains most, and gives an estimate of the accuracy."
        return [{"step": "labels", "accuracy": None, "text": text}]
    if estimate is None:
        text = "Collect new images. Too few of these are new to the model to judge it by."
        return [{"step": "images", "accuracy": None, "text": text}]
    now, labels = estimate["accuracy"], len(teacher.evidence.annotations.indices)
    best = max(now, float(teacher.chances[teacher.judged].amax(1).mean()))
    mended = 1 - (labels / (labels + IMAGES_TO_LABEL)) ** LEARNING_CURVE
    steps = [
        _step("labels", now + (1 - best) * mended * now / best, _LABEL),
        _step(
            "images",
            now + (best - now) * (1 - 2**-LEARNING_CURVE),
            "Adapt to twice as many images",
        ),
    ]
    guide, images = plan.guide, teacher.target
    if guide is not None and images.guide is not None and plan.options.student != GUIDE:
        other = _cost(guide.encoders.images, (guide.used.channels, *guide.used.size), returned)
        steps.append(_student(GUIDE, _with_a_head(teacher, images.guide), other, returned))
        if absent := int(absent_classes(teacher).sum()):
            steps[-1]["text"] += f" It will not know the classes that these images lack ({absent})."
    if plan.options.student != SAME:
        other = _cost(plan.model.network, _shape(plan.model), returned)
        steps.append(_student(SAME, _with_a_head(teacher, images.own), other, returned))
    return sorted(
        (step for step in steps if step["accuracy"] >= now + _LEAST_GAIN),
        key=lambda step: -step["accuracy"],
    )


def _step(name: str, accuracy: float, words: str) -> dict[str, Any]:
    return {"step": name, "accuracy": accuracy, "text": f"{words}, for about {accuracy:.0%}."}


def _student(name: str, accuracy: float, cost: dict[str, float], returned: Model) -> dict[str, Any]:
    step = _step("student", accuracy, f"Adapt again with this run's labels and --student {name}")
    now = _cost(returned.network, _shape(returned), returned)
    that, this = (f"{c['megabytes']:.3g} MB and {c['milliseconds']:.0f} ms" for c in (cost, now))
    step["text"] += f" That model takes {that} an image here, against {this}."
    return step | {"student": name} | cost


def _with_a_head(teacher: Teacher, features: Tensor) -> float:
    """The accuracy of a linear head on these features, by the images that tested the student."""
    held, labels = held_out_images(teacher), teacher.probabilities
    others = torch.isin(torch.arange(len(labels)), held, invert=True)
    start = torch.zeros_like(labels[others])
    slopes, levels = logistic_regression(features[others], labels[others], start, FINAL_PENALTY)
    return Estimate.of(teacher, (features[held] @ slopes + levels).argmax(1), held).adapted


def _shape(model: Model) -> tuple[int, ...]:
    return model.preprocessing.channels, *model.preprocessing.size


@torch.no_grad()
def _cost(network: nn.Module, shape: tuple[int, ...], beside: Model) -> dict[str, float]:
    pixels, seconds = torch.zeros(_TIMED_IMAGES, *shape).to(device_of(beside)), []
    for _ in range(2):  # the first call prepares its kernels
        started = time.perf_counter()
        tensors_of(network(pixels))[0].cpu()
        seconds.append(time.perf_counter() - started)
    size = sum(each.numel() * each.element_size() for each in network.parameters())
    return {"megabytes": size / 1e6, "milliseconds": 1000 * seconds[-1] / _TIMED_IMAGES}
