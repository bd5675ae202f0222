"""What each epoch records, and the checks that stop a run gone wrong."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor

from fieldfit._core.errors import RunError
from fieldfit._core.recipe import Term
from fieldfit._core.samples import Step
from fieldfit._losses.energy import energy

History = list[dict[str, Any]]
_LARGEST_ENERGY = 80  # evidence is exp(−energy), and float32 ends at exp(88)


class Diverged(RunError):
    """Resuming would only repeat it."""


class EpochRecord:
    def __init__(self, epoch: int, terms: Sequence[Term]) -> None:
        self._epoch = epoch + 1
        self._losses: dict[str, list[float]] = {term.name: [] for term in terms}
        self._signs: dict[str, list[float]] = defaultdict(list)

    def add(self, step: Step, losses: Mapping[str, Tensor]) -> None:
        view = next(name for name in ("target", "strong", "source") if name in step.outputs)
        mean_energy = energy(step.outputs[view].logits.detach()).mean().item()
        for name, loss in losses.items():
            self._losses[name].append(value := loss.item())
            if not math.isfinite(value):
                sound = math.isfinite(mean_energy)
                cause = "the model's outputs are finite" if sound else "so are the model's outputs"
                raise Diverged(
                    f"The loss term '{name}' became {value} in epoch {self._epoch}; {cause}. No "
                    "model was written. Lower --rate, or check the method's settings."
                )
        if abs(mean_energy) > _LARGEST_ENERGY:
            raise Diverged(
                f"The logits ran away in epoch {self._epoch}: their mean energy is "
                f"{mean_energy:.3g}. No model was written. Lower --rate, or the energy "
                "weight alpha."
            )
        self._signs["mean_energy"].append(mean_energy)
        targets = step.targets.get(view)
        if view != "source" and targets is not None and targets.weights is not None:
            self._signs["labelled_share"].append((targets.weights > 0).float().mean().item())

    def close(self, validation: float | None) -> dict[str, Any]:
        record = {"epoch": self._epoch, "losses": _means(self._losses), **_means(self._signs)}
        return record if validation is None else record | {"validation": validation}


def _means(series: Mapping[str, list[float]]) -> dict[str, float]:
    return {name: sum(values) / len(values) for name, values in series.items()}
