"""The positions at which passes that must agree are compared. They thin out along a pass."""

_DENSE = 16


def next_checked(position: int) -> int:
    """The first checked position at or after `position`: the first 16, then four per doubling."""
    step = 1 if position < _DENSE else 1 << position.bit_length() - 3
    return -(-position // step) * step


def is_checked(path: tuple[int, ...]) -> bool:
    """Whether to check a round of `repeat` or an inner dataset. Numbers 0, 1, 2, 4, 8... are."""
    return not any(index & index - 1 for index in path)
