"""Keeping text from being run as a formula, by the apostrophe that spreadsheets use for it."""

import re

# Apostrophes already in front get one more, so that `unguard` undoes `guard` for any text.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")


def guard(text: str) -> str:
    return f"'{text}" if _FORMULA.match(text) else text


def unguard(text: str) -> str:
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text
