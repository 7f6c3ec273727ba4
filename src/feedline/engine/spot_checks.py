"""The positions at which passes that have to agree are compared. They thin out along a pass."""

_DENSE = 16


def next_checked(position: int) -> int:
    """The first checked position from this one on. After the first 16, four to each doubling."""
    step = 1 if position < _DENSE else 1 << position.bit_length() - 3
    return -(-position // step) * step


def is_checked(path: tuple[int, ...]) -> bool:
    """Of the rounds of a `repeat`, and of inner datasets, those at 0, 1, 2, 4, 8 and so on."""
    return not any(index & index - 1 for index in path)
