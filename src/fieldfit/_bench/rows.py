"""The rows of a table: a method with its settings, under one prior."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from fieldfit._core.errors import InputError
from fieldfit._core.progress import log
from fieldfit._methods.registry import find_method

SOURCE, NO_PRIOR = "source", "none"
_AUTO_WITH_SOURCE = "auto+source"
EVIDENTIAL = ("es", "eks", "e-transda")
ON_CENTROIDS = ("shot", "kshot", "es", "eks")
_NEEDING_A_PRIOR = ("kshot", "eks")
_TAKING_NONE = ("shot", "es", "transda", "e-transda", "bn")
PUBLISHED = (*_NEEDING_A_PRIOR, *_TAKING_NONE[:-1], "cbst", "cbst-ebm", "crst", "crst-ebm")
_ABLATIONS = {"without IM": {"im": "none"}, "with IM(p)": {"im": "p"}}
_GAMMAS, _SIGMAS = (0.2, 0.5, 1.0, 1.5, 2.0), (0, 0.1, 0.5, 1, 2)

MethodChoice = str | Callable[..., Any]


@dataclass(frozen=True)
class Row:
    label: str
    method: MethodChoice
    prior: str = NO_PRIOR
    settings: Mapping[str, Any] = field(default_factory=dict)

    @property
    def with_source(self) -> bool:
        """Whether a method that can do without source images is given them."""
        return self.label.partition(",")[0] == _AUTO_WITH_SOURCE


def choose_rows(
    methods: Sequence[MethodChoice],
    priors: Sequence[str],
    gamma: float,
    ablations: bool,
    sweeps: bool,
) -> list[Row]:
    """`gamma` is the suite's own, which the sweep need not repeat."""
    priors = [_prior_name(prior) for prior in priors]
    rows = [Row(SOURCE, SOURCE)]
    for method in methods:
        rows += [] if method == SOURCE else _under_priors(*_parsed(method), priors)
    for name, settings in _ABLATIONS.items() if ablations else ():
        for method in ("es", "eks"):
            rows += _under_priors(f"{method} {name}", method, settings, priors)
    if sweeps:
        rows.append(Row("es", "es"))
        rows += [Row(f"es,gamma={g:g}", "es", settings={"gamma": g}) for g in _GAMMAS if g != gamma]
        rows += [Row(m, m, f"UB({sigma:g})") for m in _NEEDING_A_PRIOR for sigma in _SIGMAS]
    return list({(row.label, row.prior): row for row in rows}.values())


def _parsed(choice: MethodChoice) -> tuple[str, MethodChoice, dict[str, str]]:
    """From `name,setting=value,...` to a label, a method and its settings."""
    if callable(choice):
        return find_method(choice)[0], choice, {}
    name, *pairs = choice.split(",")
    if not all("=" in pair for pair in pairs):
        raise InputError(
            f"--methods '{choice}' is unclear. Put spaces between methods, and commas only before "
            "a method's settings: shot es,gamma=0.5."
        )
    label = name.lower() if name.lower() == _AUTO_WITH_SOURCE else find_method(name)[0]
    method = "auto" if label == _AUTO_WITH_SOURCE else label
    return ",".join([label, *pairs]), method, dict(pair.split("=", 1) for pair in pairs)


def _under_priors(
    label: str, method: MethodChoice, settings: Mapping[str, Any], priors: Sequence[str]
) -> Iterator[Row]:
    if method in _TAKING_NONE:
        priors = [NO_PRIOR]
    elif method in _NEEDING_A_PRIOR:
        priors = [prior for prior in priors if prior != NO_PRIOR]
        if not priors:
            log.warning("%s needs a prior, so it runs under the oracle prior UB(0).", label)
            priors = ["UB(0)"]
    return (Row(label, method, prior, settings) for prior in priors)


def _prior_name(text: str) -> str:
    if text.lower() in (NO_PRIOR, "br"):
        return NO_PRIOR if text.lower() == NO_PRIOR else "BR"
    if bound := re.fullmatch(r"(?:UB)?\(?(\d+(?:\.\d+)?)\)?", text.upper()):
        return f"UB({float(bound[1]):g})"
    raise InputError(f"--priors '{text}' is unknown. Give none, BR, or UB and a σ, as UB0.1.")
