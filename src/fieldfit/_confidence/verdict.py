"""Whether adaptation helped, judged without labels from how consistent the labels became.

The thresholds were set on Office-31 alone. docs/confidence.md says how they fare elsewhere.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

BETTER, WORSE, UNCLEAR = "better", "worse", "unclear"
_LEAST_GAIN, _LEAST_LOSS = 0.03, 0.02
_FEWEST_CHANGES = 5  # fewer would pass no sign test, even if all were right


class Testimony(NamedTuple):
    """How consistent each model's labels are, plainly and beyond chance, before and after."""

    what: str
    agreement: tuple[float, float]
    beyond_chance: tuple[float, float]
    shows_harm: bool = True
    least_gain_per_change: float = 0.4


@dataclass(frozen=True)
class Verdict:
    verdict: str
    reasons: list[str]
    warnings: list[str]


def judge(
    testimony: Testimony | None, changes: int, count: int, collapsed: bool, warnings: list[str]
) -> Verdict:
    """Adaptation made `changes` to `count` labels."""
    changed = changes / count
    if not changed:
        return Verdict(UNCLEAR, ["Adaptation changed no label."], warnings)
    if testimony is None:
        return Verdict(UNCLEAR, ["There are too few images to judge by."], warnings)
    what, (before, after), (net_before, net_after), shows_harm, least_gain_per_change = testimony
    gain = min(after - before, net_after - net_before)
    if collapsed:
        verdict, reason = WORSE, "The predictions have collapsed onto few classes."
    elif shows_harm and net_after - net_before <= -_LEAST_LOSS:
        verdict, reason = WORSE, "The changes made the labels less consistent."
    elif gain < _LEAST_GAIN or changes < _FEWEST_CHANGES:
        verdict, reason = UNCLEAR, "That is no gain, or too small a one to tell from none."
    elif gain < min(least_gain_per_change * changed, (1 - before) / 2):
        verdict, reason = UNCLEAR, "So many changes for this gain could hide groups gone wrong."
    else:
        verdict, reason = BETTER, "The changes made the labels clearly more consistent."
    share = f"About {changed:.0%}" if changed >= 0.01 else "Under 1%"
    facts = f"{share} of the labels changed. {what}: {before:.1%} before, {after:.1%} after."
    return Verdict(verdict, [facts, reason], warnings)


def source_kept(verdict: Verdict) -> Verdict:
    """The verdict on a run that returns its source model, which is neither better nor worse."""
    why = "seemed to do harm" if verdict.verdict == WORSE else "showed no clear gain"
    kept = f"The source model was kept, since adapting it {why}. The rest is about that attempt."
    return replace(verdict, verdict=UNCLEAR, reasons=[kept, *verdict.reasons])
