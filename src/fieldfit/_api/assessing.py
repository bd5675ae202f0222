from typing import NamedTuple
from dataclasses import dataclass


@dataclass
class V:
    verdict: str
    reasons: list
    warnings: list


class Assessment(NamedTuple):
    readout: object
    verdict: V


def assess(a, b, *rest):
    return Assessment(b._readout, V("unclear", [], []))
