"""The loss terms that methods are summed from."""

from collections.abc import Callable
from dataclasses import replace

from torch import Tensor
from torch.nn import functional

from fieldfit._core.contracts import Step, Term
from fieldfit._core.errors import InputError
from fieldfit._losses import (
    KlForm,
    calibrated_log_softmax,
    energy,
    evidential_kl,
    evidential_nll,
    information_loss,
)


def labelled_term(
    name: str, weight: float, loss: Callable[[Tensor, Tensor], Tensor], view: str = "target"
) -> Term:
    """A term from `loss(logits, labels)`, which gives one value for each labelled row.

    The sum is divided by the count of all rows, so the term keeps its proportion to the others
    however few have a label.
    """

    def mean(step: Step) -> Tensor:
        if view not in step.targets:
            raise InputError(f"The term '{name}' needs labels. Give its recipe a labeller.")
        logits, targets = step.outputs[view].logits, step.targets[view]
        if targets.weights is None:
            return loss(logits, targets.labels).mean()
        kept = targets.weights.nonzero()[:, 0]
        losses = loss(logits.index_select(0, kept), targets.labels[kept])
        return (losses * targets.weights[kept]).sum() / len(logits)

    return Term(name, weight, mean, (view,))


def _named(loss: str, view: str) -> str:
    return loss if view == "target" else f"{view} {loss}"


def on_hard_labels(term: Term) -> Term:
    """The same term, given each row's likeliest class in place of its soft label."""

    def loss(step: Step) -> Tensor:
        hard = {view: replace(t, labels=t.labels.argmax(1)) for view, t in step.targets.items()}
        return term.loss(replace(step, targets=hard))

    return replace(term, loss=loss)


def cross_entropy_term(weight: float, view: str = "target", smoothing: float = 0.0) -> Term:
    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        return functional.cross_entropy(logits, labels, reduction="none", label_smoothing=smoothing)

    return labelled_term(
        "source" if view == "source" else _named("cross-entropy", view), weight, loss, view
    )


def evidential_term(
    weight: float,
    lam: float = 1.0,
    kl_weight: float = 0.5,
    kl: KlForm = "printed",
    view: str = "target",
) -> Term:
    def loss(logits: Tensor, labels: Tensor) -> Tensor:
        hard = labels.argmax(1) if labels.is_floating_point() else labels
        misleading = evidential_kl(logits, hard, lam, kl)
        return evidential_nll(logits, labels, lam) + kl_weight * misleading

    return labelled_term(_named("evidential", view), weight, loss, view)


def information_term(weight: float, gamma: float = 0.0) -> Term:
    """IM(q) for the given γ, which is IM(p) at 0."""

    def loss(step: Step) -> Tensor:
        logits = step.outputs["target"].logits
        return information_loss(calibrated_log_softmax(logits, gamma))

    return Term("information", weight, loss)


def energy_term(weight: float) -> Term:
    """Over all target rows, labelled or not."""
    return Term("energy", weight, lambda step: energy(step.outputs["target"].logits).mean())


def bounded_energy_term(weight: float) -> Term:
    """The target's mean energy, as far as it lies above the source's in the same step.

    It is never negative, and an amount that is added to all logits does not change it.
    """

    def loss(step: Step) -> Tensor:
        target, source = (energy(step.outputs[view].logits).mean() for view in ("target", "source"))
        return (target - source).relu()

    return Term("energy", weight, loss, ("target", "source"))
