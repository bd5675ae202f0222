"""Putting what `check` measured in the place of a report's estimate."""

import re
from collections.abc import Mapping, Sequence
from datetime import date
from typing import Any

from fieldfit._web.page import rendered

_ESTIMATE = re.compile(r'(<section id="next".*?)?<section id="verdict".*?</section>', re.DOTALL)


def with_measurement(page: str, measured: Mapping[str, Any], warnings: Sequence[str]) -> str:
    sections = rendered(
        "run/measured.html", measured=measured, warnings=warnings, date=date.today()
    )
    return _ESTIMATE.sub(lambda _: sections.strip(), page, count=1)
