"""Sources that lanes cut into parts, though they are read as streams."""

from abc import abstractmethod

from feedline.engine.node import Node


class Divisible(Node):
    """A source that can stream any run of its records or, if their number is unknown, shards."""

    def check_lanes(self, lanes: int) -> None:
        """Raise if that many parts would not hold each element exactly once."""

    @abstractmethod
    def part(self, number: int, count: int) -> Node:
        """A source of one of `count` parts, whose records or shards are those of `run_of`."""


def run_of(total: int, number: int, count: int) -> range:
    """One of `count` runs of the numbers below `total`. The first runs may be longer by one."""
    size, longer = divmod(total, count)
    return range(number * size + min(number, longer), (number + 1) * size + min(number + 1, longer))
