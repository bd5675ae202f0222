"""When a guarded run returns its source model."""

from dataclasses import replace

from torch import nn

from fieldfit._api.assessing import Assessment
from fieldfit._confidence.doubts import doubt_of_target
from fieldfit._confidence.verdict import BETTER, UNCLEAR, WORSE, Verdict, source_kept
from fieldfit._engine.statistics import batch_norms
from fieldfit._models.model import Model


def keeping_source(found: Assessment, source: Model, adapted: Model) -> Verdict | None:
    """The verdict on a run that should return its source model, and None for any other."""
    verdict = found.verdict
    if found.evidence is not None and found.step == "keep":
        reasons = ["The source model was kept.", str(doubt_of_target(found.evidence))]
        return replace(verdict, verdict=UNCLEAR, reasons=reasons)
    if verdict.verdict == WORSE:
        return source_kept(verdict, "seemed to do harm")
    if found.trial is not None and found.trial.failed:
        return source_kept(verdict, "did harm on images that were held out of training")
    # Without a shift, a segmenter has little to gain and something to lose.
    unshifted = found.evidence is None and not _statistics_moved(source.network, adapted.network)
    if unshifted and verdict.verdict != BETTER:
        return source_kept(verdict, "showed no clear gain")
    return None


def _statistics_moved(before: nn.Module, after: nn.Module) -> bool:
    """Under `blended` statistics, this says that a shift was found."""
    pairs = zip(batch_norms(before), batch_norms(after), strict=True)
    means = ((a.running_mean, b.get_buffer("running_mean")) for a, b in pairs)
    return any(old is not None and not old.equal(new) for old, new in means)
