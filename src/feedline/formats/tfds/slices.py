"""Works out which examples a split's description, such as `train[:80%]+test`, selects."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from feedline.base.errors import InvalidArgumentError

_TERM = re.compile(r"(?P<name>[\w-]+)(?:\[(?P<selector>[^\]]*)\])?")
_BOUND = re.compile(r"(?:(?P<number>-?[\d_.]+)(?P<unit>%|shard)?)?")


class Selection(NamedTuple):
    """The examples from `start` up to `stop` of one split, counted through its shards in order."""

    split: str
    start: int
    stop: int


def select(description: str, shard_lengths: Mapping[str, Sequence[int]]) -> Iterator[Selection]:
    """The selections that a description joins with `+`, in its order."""
    for term in map(str.strip, description.split("+")):
        if term == "all":
            yield from (Selection(name, 0, sum(x)) for name, x in shard_lengths.items())
            continue
        if (found := _TERM.fullmatch(term)) is None or found["name"] == "all":
            raise _malformed(term)
        if (lengths := shard_lengths.get(found["name"])) is None:
            raise InvalidArgumentError(
                f"There is no split {found['name']!r}. The splits are {list(shard_lengths)}."
            )
        total = sum(lengths)
        try:
            bounds = _bounds(found["selector"], lengths)
        except ValueError:
            raise _malformed(term) from None
        except IndexError:
            raise InvalidArgumentError(
                f"{term!r} reaches past the split's {len(lengths)} shards, which count from 0."
            ) from None
        if max(map(abs, bounds)) > total:
            raise InvalidArgumentError(f"{term!r} reaches past the split's {total} examples.")
        start, stop = (bound + total if bound < 0 else bound for bound in bounds)
        yield Selection(found["name"], start, max(start, stop))


def _bounds(selector: str | None, lengths: Sequence[int]) -> tuple[int, int]:
    """The bounds as numbers of examples. A negative one counts from the end."""
    total = sum(lengths)
    if selector is None:
        return 0, total
    parts = [_BOUND.fullmatch(part.strip()) for part in selector.split(":")]
    numbers = [part["number"] for part in parts if part]
    units = {part["unit"] for part in parts if part} - {None}
    if len(numbers) < len(parts) or not any(numbers) or len(units) > 1:
        raise ValueError(selector)

    if units == {"shard"}:
        shards = [None if number is None else int(number) for number in numbers]
        first, last = (shards[0], (shards[0] or 0) + 1) if len(shards) == 1 else shards
        if len(shards) == 1 and first not in range(-len(lengths), len(lengths)):
            raise IndexError(first)
        # A stop of 0 means the end, as it has to in `[-1shard]`.
        return sum(lengths[: first or 0]), sum(lengths[: last or None])

    def examples(number: str) -> int:
        if not units:
            return int(number)
        if abs(float(number)) > 100:
            raise ValueError(selector)
        return round(float(number) * total / 100)  # Halves go to the even number, as in TFDS.

    start, stop = numbers
    return 0 if start is None else examples(start), total if stop is None else examples(stop)


def _malformed(term: str) -> InvalidArgumentError:
    return InvalidArgumentError(
        "Expected a split such as 'train', 'train[:80%]', 'train[100:200]', 'train[2shard]', "
        f"'train+test' or 'all', with percentages of at most 100, but got {term!r}."
    )
