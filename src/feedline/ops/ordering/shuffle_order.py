"""The order in which a shuffle buffer gives out its input. Saved states depend on every detail.

A buffer of B slots starts with the first B - 1 elements, and its last slot vacant. Step t puts the
next element in the vacant slot, and gives out the element in slot hash(t). When the input
ends, what is left comes out in the order of a permutation. So which positions the buffer holds
follows from the number of steps alone.
"""

from dataclasses import dataclass

import numpy as np

from feedline.data.elements import Array
from feedline.data.hashing import permutation, random_below

WHOLE = 1 << 62
"""The size of a buffer that no input fills."""

_DRAIN_DRAW = 1


@dataclass(frozen=True)
class ShuffleOrder:
    key: int
    size: int

    def slots(self, start: int, stop: int) -> Array:
        """The slot that each step empties."""
        return random_below(self.size, self.key, start, stop)

    def vacancy(self, steps: int) -> int:
        """The slot that is empty after `steps` steps."""
        return int(self.slots(steps - 1, steps)[0]) if steps else self.size - 1

    def vacancies(self, steps: int, count: int) -> Array:
        """The vacant slot after `steps` steps, and after each of the next `count`."""
        if steps:
            return self.slots(steps - 1, steps + count)
        return np.append(self.size - 1, self.slots(0, count))

    def steps_for(self, length: int) -> int:
        """How many steps an input of this length lasts."""
        return max(0, length - self.size + 1)

    def length_needed(self, position: int, length: int | None) -> int | None:
        """The input's `length` if `position` lies in the final drain, and otherwise `None`."""
        return length if length is not None and position > self.steps_for(length) else None

    def exchange(self, held: Array, incoming: Array, steps: int) -> Array:
        """Take a step for each of `incoming`. Updates `held`, and returns the values pushed out."""
        count, slots = len(incoming), self.vacancies(steps, len(incoming))
        # Sorting brings the visits of each slot together, in the order that they happen.
        bits = count.bit_length()
        packed = np.sort(slots << bits | np.arange(count + 1))
        visits, visited = packed & ((1 << bits) - 1), packed >> bits
        again = visited[1:] == visited[:-1]

        outgoing: Array = held.take(slots)
        earlier = np.flatnonzero(again)
        outgoing[visits.take(earlier + 1)] = incoming.take(visits.take(earlier))
        is_last = visits < count
        is_last[:-1] &= ~again
        last = np.flatnonzero(is_last)
        held[visited.take(last)] = incoming.take(visits.take(last))
        return outgoing[1:]

    def emitted(self, held: Array, start: int, stop: int) -> Array:
        """The input positions that steps `start` to `stop` give out. `held` holds positions."""
        return self.exchange(held, np.arange(start, stop) + (self.size - 1), start)

    def drain(self, held: Array, steps: int) -> Array:
        """What the slots still hold when the input has ended, in the order that it comes out."""
        left = np.delete(held, self.vacancy(steps)) if len(held) == self.size else held
        return left[permutation(len(left), self.key, _DRAIN_DRAW)]

    def held_after(self, steps: int) -> Array:
        """The input position in each slot after `steps`. The vacant slot has the next to come."""
        if not steps:
            return np.arange(self.size)
        held = np.full(self.size, -1)
        stop, stride = steps, max(2 * self.size, 1024)
        # Walk back until every slot has been seen: about B ln B steps.
        while stop and held.min() < 0:
            start = max(0, stop - stride)
            np.maximum.at(held, self.slots(start, stop), np.arange(start, stop) + self.size)
            stop = start
        return np.where(held < 0, np.arange(self.size), held)

    def left_after(self, position: int, length: int) -> Array:
        """The positions still to come, in order, once an input of `length` has been used up."""
        steps = self.steps_for(length)
        if steps > 1:
            return self.drain(self.held_after(steps), steps)[position - steps :]
        # No element has moved, so each slot holds the position that is its own number.
        gap = self.vacancy(steps) if steps else None
        return permutation(length - steps, self.key, _DRAIN_DRAW, gap)[position - steps :]
