"""Why a function is not pure."""

import enum
from typing import NamedTuple, Self


class Effect(enum.IntEnum):
    """What a function does beyond computing its result, in order of severity."""

    UNKNOWN = 0
    WRITES = 1
    DRAWS = 2


class Finding(NamedTuple):
    effect: Effect
    reason: str

    @classmethod
    def at(cls, place: str, effect: Effect, reason: str) -> Self:
        return cls(effect, f"{reason} ({place})" if place else reason)


def most_severe(*findings: Finding | None) -> Finding | None:
    """The first of the findings that have the most severe effect."""
    return max(filter(None, findings), key=lambda finding: finding.effect, default=None)
