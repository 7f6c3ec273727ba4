"""Why a function is not pure."""

import enum
from typing import NamedTuple, Self


class Effect(enum.IntEnum):
    """What a function does beyond computing its result, from mild to grave."""

    UNKNOWN = 0
    WRITES = 1
    DRAWS = 2


class Finding(NamedTuple):
    effect: Effect
    reason: str
    is_copied: bool = False
    """Whether what it draws from is an object, of which each worker would get a copy."""

    @classmethod
    def at(cls, place: str, effect: Effect, reason: str, is_copied: bool = False) -> Self:
        return cls(effect, f"{reason} ({place})" if place else reason, is_copied)


def gravest(*findings: Finding | None) -> Finding | None:
    """The first of those with the gravest effect."""
    return max(filter(None, findings), key=lambda finding: finding.effect, default=None)
