"""Whether adaptation helped, judged without labels."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from fieldfit._confidence.constants import LEAST_LOSS

BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"
KEPT = "The source model was kept as the result, with its weights unchanged"


class Testimony(NamedTuple):
    """How consistent each model's labels are, plainly and beyond chance, before and after."""

    what: str
    agreement: tuple[float, float]
    beyond_chance: tuple[float, float]
    shows_harm: bool = True


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reasons: list[str]
    warnings: list[str]


def judge(
    testimony: Testimony | None,
    changed: float,
    collapsed: bool,
    doubt: str | None,
    warnings: list[str],
) -> Verdict:
    """`changed` is a share of the labels, and `doubt` is what speaks against `better`."""
    if not changed or testimony is None:
        reasons = [] if changed else ["Adaptation changed no label."]
        return Verdict(UNCLEAR, reasons + ([doubt] if doubt else []), warnings)
    what, (before, after), (net_before, net_after), shows_harm = testimony
    if collapsed:
        verdict, reason = WORSE, "The predictions have collapsed onto few classes."
    elif shows_harm and net_after - net_before <= -LEAST_LOSS:
        verdict, reason = WORSE, "The changes made the labels less consistent."
    elif doubt:
        verdict, reason = UNCLEAR, doubt
    else:
        verdict, reason = BETTER, "The changes made the labels clearly more consistent."
    share = f"About {changed:.0%}" if changed >= 0.01 else "Under 1%"
    facts = f"{share} of the labels changed. {what}: {before:.1%} before, {after:.1%} after."
    return Verdict(verdict, [facts, reason], warnings)


def source_kept(verdict: Verdict, why: str) -> Verdict:
    """The verdict on a run that returns its source model, which is neither better nor worse."""
    kept = f"{KEPT}, since adapting it {why}. The rest is about that attempt."
    return replace(verdict, verdict=UNCLEAR, reasons=[kept, *verdict.reasons])
