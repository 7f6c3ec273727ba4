"""What pipelines mean: each operator as a plain generator, with `Dataset`'s method names.

An element that failed is its exception. `epoch` is the number of the pass, followed by the index
of each enclosing `repeat`, and by the `Lane` if there is one.
"""

import builtins
import collections
import copy
import functools
import itertools
from typing import NamedTuple

import numpy as np

import feedline as fl
from feedline.data.hashing import fold, permutation, random_below
from feedline.functions.keyed_split import key_hash
from feedline.ops.elementwise.rejection_resample import stretch_end


class Lane(NamedTuple):
    number: int
    total: int
    is_endless: bool = False
    """Whether a later stage of the lane repeats for ever."""
    rotates_caches: bool = False
    """The same, with no cache before that stage."""


def lanes_in(epoch):
    return [x for x in epoch if isinstance(x, Lane)]


def rounds_in(epoch):
    return [x for x in epoch if not isinstance(x, Lane)]


def key_of(seed, epoch, each_epoch=True):
    lanes = (lane.number for lane in lanes_in(epoch))
    return fold(seed, *(rounds_in(epoch) if each_epoch else [0]), *lanes)


def failed(element):
    return isinstance(element, Exception)


def loss(error):
    """A copy of an error, marked as costing more than its own element. No stage passes over one."""
    error = copy.copy(error)  # The original may be in further windows.
    error.truncates = True
    return error


def is_loss(element):
    return failed(element) and hasattr(element, "truncates")


def converted(value):
    if isinstance(value, tuple):
        return tuple(map(converted, value))
    if isinstance(value, dict):
        return {key: converted(item) for key, item in value.items()}
    if isinstance(value, list):
        return copy.deepcopy(value)
    if isinstance(value, fl.Ragged):
        return fl.Ragged(converted(value.values), value.row_splits.copy())
    return value if isinstance(value, str | bytes | Reference) else np.array(value)[()]


def copied(element):
    return element if failed(element) else converted(element)


def delivered(element):
    """What the consumer gets: a list of numbers is an array, and other lists stay."""
    if isinstance(element, tuple):
        return tuple(map(delivered, element))
    if isinstance(element, dict):
        return {key: delivered(item) for key, item in element.items()}
    is_numbers = isinstance(element, list) and all(np.isscalar(item) for item in element)
    return np.array(element) if is_numbers else element


def called(function, element):
    if failed(element):
        return element
    try:
        return converted(function(*element) if type(element) is tuple else function(element))
    except Exception as error:
        return error


def combined(elements, combine):
    if (first := next(filter(failed, elements), None)) is None:
        return combine(elements)
    return loss(copy.copy(first)) if any(map(is_loss, elements)) else first


def as_array(row):
    """A list as the array that it forms. One that holds dicts, `None` or uneven lists stays."""
    if not isinstance(row, list):
        return row
    items = np.array(row, object)
    if any(x is None or isinstance(x, dict | list | np.ndarray) for x in items.flat):
        return row
    return items if items.size and isinstance(items.flat[0], str | bytes) else np.array(row)


def stacked(elements):
    first = elements[0]
    if isinstance(first, tuple):
        return tuple(map(stacked, zip(*elements, strict=True)))
    if isinstance(first, dict):
        return {key: stacked([element[key] for element in elements]) for key in first}
    rows = list(map(as_array, elements))
    if any(isinstance(row, list | str | bytes) for row in rows):
        return np.fromiter(elements, object)
    return np.stack(rows)


def as_ragged(rows):
    filled = [as_array(row) for row in rows if len(row)] or rows
    return fl.Ragged(np.concatenate(filled), np.cumsum([0, *map(len, rows)]))


def as_padded(rows, width=None, value=None, side="right"):
    if isinstance(rows[0], dict):
        values = value if isinstance(value, dict) else dict.fromkeys(rows[0], value)
        return {k: as_padded([x[k] for x in rows], width, values.get(k), side) for k in rows[0]}
    width = width or max(map(len, rows))
    batch = np.full((len(rows), width), value or 0, as_ragged(rows).dtype)
    for target, row in zip(batch, rows, strict=True):
        target[slice(len(row)) if side == "right" else slice(width - len(row), width)] = row
    return batch


def as_sparse(rows):
    indices = [(i, j) for i, row in enumerate(rows) for j in range(len(row))]
    return fl.Sparse(indices, np.concatenate(rows), (len(rows), max(map(len, rows))))


def as_packed(sequences, length, value):
    row = {
        "tokens": np.concatenate(sequences),
        "segment_ids": np.repeat(np.arange(len(sequences)) + 1, list(map(len, sequences))),
        "positions": np.concatenate([np.arange(len(sequence)) for sequence in sequences]),
    }
    types = {"tokens": row["tokens"].dtype}
    padded = as_padded([row], length, {"tokens": value})
    return {key: rows[0].astype(types.get(key, np.int32)) for key, rows in padded.items()}


def listed(elements):
    return Reference(lambda epoch: map(converted, elements))


def sliced(batch):
    if isinstance(batch, tuple):
        return list(zip(*map(sliced, batch), strict=True))
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in sliced(tuple(batch.values()))]
    is_nested = isinstance(batch, list) and batch and isinstance(batch[0], list)
    return list(map(converted, batch if is_nested else as_array(batch)))


def operator(generator):
    """Turns a generator that takes `(self, epoch, *arguments)` into a method."""
    return lambda *arguments, **options: Reference(
        lambda epoch: generator(arguments[0], epoch, *arguments[1:], **options)
    )


EXAMPLES = []


def example(call):
    """Has the tests of the engine and of traits try a call that takes and gives integers."""
    EXAMPLES.append(call)
    return lambda method: method


class Reference:
    def __init__(self, start):
        self.start = start

    @staticmethod
    def range(*bounds):
        return Reference(lambda epoch: map(np.int64, builtins.range(*bounds)))

    @staticmethod
    def cut_short(count):
        """A file that is damaged after `count` records."""
        return Reference(lambda _: iter([*np.arange(count), loss(fl.DataLossError())]))

    @staticmethod
    def counter(start, step):
        return Reference(lambda epoch: map(np.int64, itertools.count(start, step)))

    @staticmethod
    def from_tensors(value):
        return Reference(lambda epoch: iter([converted(value)]))

    @staticmethod
    def from_tensor_slices(arrays):
        return Reference(lambda epoch: iter(sliced(arrays)))

    @staticmethod
    def from_sequence(sequence):
        return Reference(lambda epoch: map(converted, sequence))

    @staticmethod
    def from_generator(generator, output_signature=None):
        def start(epoch):
            try:
                yield from map(converted, generator())
            except Exception as error:
                yield loss(error)

        return Reference(start)

    @staticmethod
    def zip(*parts):
        def start(epoch):
            for elements in zip(*(part.start(epoch) for part in parts), strict=False):
                yield combined(elements, tuple)

        return Reference(start)

    @staticmethod
    def choose_from_datasets(parts, choices, stop_on_empty):
        def start(epoch):
            streams, ended = [part.start(epoch) for part in parts], set()
            for choice in choices.start(epoch):
                if (element := next(streams[choice], None)) is not None:
                    yield element
                elif stop_on_empty or len(ended := ended | {choice}) == len(parts):
                    return

        return Reference(start)

    @staticmethod
    def sample_from_datasets(parts, weights, seed, stop_on_empty):
        def choices(epoch):
            for position in itertools.count():
                (lot,) = random_below(2**32, key_of(seed, epoch, False), position, position + 1)
                yield np.searchsorted(np.cumsum(weights) / sum(weights), lot / 2**32, "right")

        return Reference.choose_from_datasets(parts, Reference(choices), stop_on_empty)

    @operator
    def windows(self, epoch, size, shift, stride, drop_remainder, combine):
        seen, span, start, covered = [], (size - 1) * stride + 1, 0, 0

        def window():
            reach = seen[min(start, covered) : start + span]
            return next(filter(is_loss, reach), None) or combined(seen[start::stride], combine)

        for element in self.start(epoch):
            seen.append(element)
            if len(seen) == start + span:
                yield window()
                start, covered = start + shift, start + span
        while start < len(seen) and not drop_remainder:
            yield window()
            start, covered = start + shift, start + span
        yield from itertools.islice(filter(is_loss, seen[covered:]), 1)

    def window(self, size, shift, stride, drop_remainder):
        return self.windows(size, shift, stride, drop_remainder, listed)

    def sliding_window(self, size, shift, stride):
        return self.windows(size, shift, stride, True, stacked)

    @operator
    def groups(self, epoch, key_func, size_of, drop_remainder=False):
        windows = collections.defaultdict(list)
        for element in self.start(epoch):
            if failed(key := called(key_func, element)):
                yield key
                continue
            windows[key].append(element)
            if len(windows[key]) == size_of(key):
                yield key, listed(windows.pop(key))
        if not drop_remainder:
            yield from ((key, listed(windows[key])) for key in sorted(windows))

    def group_by_window(self, key_func, reduce_func, window_size=None, window_size_func=None):
        groups = self.groups(key_func, window_size_func or (lambda key: window_size))
        return groups.flat_map(lambda pair: reduce_func(*pair))

    def bucket_by_sequence_length(
        self,
        length_of,
        boundaries,
        sizes,
        drop_remainder,
        padding_values=None,
        padding_side="right",
    ):
        def bucket_of(element):
            return np.searchsorted(boundaries, length_of(element), "right")

        padding = padding_values, padding_side
        groups = self.groups(bucket_of, sizes.__getitem__, drop_remainder)
        return groups.map(lambda _, window: as_padded(list(window.start(())), None, *padding))

    @operator
    def group_by_reducer(self, epoch, key_func, reducer):
        states = {}
        for element in self.start(epoch):
            if failed(key := called(key_func, element)):
                yield key
                continue
            if key not in states:
                states[key] = converted(reducer.init_func(key))
            states[key] = reducer.reduce_func(states[key], element)
        yield from (called(reducer.finalize_func, states[key]) for key in sorted(states))

    @operator
    def rejection_resample(self, epoch, class_func, target, initial, seed):
        counts, stop = np.full(len(target), 10), 0
        for position, element in enumerate(self.start(epoch)):
            if position == stop:
                wanting, stop = np.divide(target, initial or counts), stretch_end(position)
            if failed(label := called(class_func, element)):
                yield label
                continue
            counts[label] += 1
            (lot,) = random_below(2**32, fold(seed, *epoch), position, position + 1)
            if lot < wanting[label] / wanting.max() * 2**32:
                yield label, element

    @operator
    def pack(self, epoch, length, strategy, open_rows, padding_values=None):
        rows = [[] for _ in range(open_rows if strategy == "first_fit" else 1)]

        def room(row):
            return length - sum(map(len, row))

        def flush():
            yield from (as_packed(row, length, padding_values) for row in rows if row)
            rows[:] = [[] for _ in rows]

        for sequence in self.start(epoch):
            if failed(sequence):
                yield sequence
            elif strategy == "concat":
                while len(sequence):
                    rows[0].append(sequence[: room(rows[0])])
                    sequence = sequence[len(rows[0][-1]) :]
                    yield from () if room(rows[0]) else flush()
            elif len(sequence) > length:
                yield fl.InvalidArgumentError()
            elif len(sequence):
                yield from flush() if max(map(room, rows)) < len(sequence) else ()
                next(row for row in rows if room(row) >= len(sequence)).append(sequence)
        yield from flush()

    @operator
    def assert_cardinality(self, epoch, expected):
        found = 0
        for element in self.start(epoch):
            if (found := found + 1) > expected:
                break
            yield element
        if found != expected:
            yield loss(fl.FailedPreconditionError())

    @operator
    def part(self, epoch, low, high, seed, length):
        """`split` where the length is not known, and where it is."""
        lots = None if length is None else permutation(length, fold(seed))
        total = 2**32 if length is None else length
        for at, element in enumerate(self.start(epoch)):
            lot = random_below(total, fold(seed), at, at + 1)[0] if lots is None else lots[at]
            if round(low * total) <= lot < round(high * total) or is_loss(element):
                yield element

    def split(self, fractions, seed, key):
        def part(low, high):
            return self.filter(lambda x: low <= key_hash(key(x), seed) / 2**32 < high)

        return list(itertools.starmap(part, itertools.pairwise(np.cumsum([0, *fractions]))))

    @operator
    def map(self, epoch, function, **options):
        for element in self.start(epoch):
            yield called(function, element)

    @operator
    def filter(self, epoch, predicate):
        for element in self.start(epoch):
            if failed(answer := called(predicate, element)):
                yield answer
            elif answer:
                yield element

    @operator
    def shuffle(self, epoch, size, seed, reshuffle_each_iteration=True):
        key = key_of(seed, epoch, reshuffle_each_iteration)
        elements = self.start(epoch)
        buffer = dict(enumerate(itertools.islice(elements, size - 1)))
        slot = size - 1
        for step, element in enumerate(elements):
            buffer[slot] = element
            slot = int(random_below(size, key, step, step + 1)[0])
            yield buffer.pop(slot)
        left = [buffer[slot] for slot in sorted(buffer)]
        yield from (left[index] for index in permutation(len(left), key, draw=1))

    @operator
    def batches(self, epoch, sizes, drop_remainder, combine):
        elements = self.start(epoch)
        for size in itertools.cycle(sizes):
            if not (batch := list(itertools.islice(elements, size))):
                return
            if len(batch) == size or not drop_remainder or any(map(failed, batch)):
                yield combined(batch, combine)
            if len(batch) < size:
                return

    @example(".batch(3, collate_fn=lambda rows: np.array(rows)).unbatch()")
    def batch(self, size, drop_remainder=False, collate_fn=None, **options):
        if collate_fn is not None:
            return self.batches([size], drop_remainder, list).map(collate_fn)
        return self.batches([size], drop_remainder, stacked)

    def rebatch(self, sizes, drop_remainder):
        return self.unbatch().batches(np.ravel(sizes), drop_remainder, stacked)

    def ragged_batch(self, size):
        return self.batches([size], False, as_ragged)

    def sparse_batch(self, size, row_shape):
        return self.batches([size], False, as_sparse)

    def padded_batch(self, size, padded_shapes=(None,), padding_values=None, padding_side="right"):
        padding = {"width": padded_shapes[0], "value": padding_values, "side": padding_side}
        return self.batches([size], False, functools.partial(as_padded, **padding))

    @operator
    def unbatch(self, epoch):
        for batch in self.start(epoch):
            yield from [loss(batch)] if failed(batch) else sliced(batch)

    @operator
    def repeat(self, epoch, count=None):
        empty, most = 0, max((lane.total for lane in lanes_in(epoch)), default=1)
        if count is None:
            epoch = [Lane(*x[:2], True, True) if isinstance(x, Lane) else x for x in epoch]
        for index in itertools.islice(itertools.count(), count):
            empty += 1
            for element in self.start((*epoch, index)):
                empty = 0
                yield element
            if empty == most and count is None:
                return

    @operator
    def cut(self, epoch):
        """A lane's part. `Dataset.lanes` finds this place for itself."""
        (lane,), rounds = lanes_in(epoch), rounds_in(epoch)
        elements = list(self.start(tuple(rounds)))
        part = np.array_split(np.arange(len(elements)), lane.total)
        if lane.is_endless and 0 < len(elements) < lane.total:
            part = [[] for _ in part]
            for index in range(len(elements)):
                part[index * lane.total // len(elements)] = [index]
        yield from (elements[index] for index in part[(lane.number + sum(rounds)) % lane.total])

    @operator
    def lanes(self, epoch, count, own=slice(None)):
        lanes = [self.start((*epoch, Lane(number, count))) for number in range(count)[own]]
        while lanes:
            for lane in list(lanes):
                if (element := next(lane, None)) is None:
                    lanes.remove(lane)
                else:
                    yield element

    @operator
    def take(self, epoch, count):
        if count:
            yield from itertools.islice(self.start(epoch), None if count < 0 else count)

    @operator
    def stride(self, epoch, first, step):
        for position, element in enumerate(self.start(epoch)):
            if (position >= first and (position - first) % step == 0) or is_loss(element):
                yield element

    def skip(self, count):
        return self.stride(count, 1) if count >= 0 else listed([])

    def shard(self, shards, index):
        return self.stride(index, shards)

    @operator
    def concatenate(self, epoch, other):
        yield from self.start(epoch)
        yield from other.start(epoch)

    @operator
    def ignore_errors(self, epoch):
        yield from itertools.filterfalse(failed, self.start(epoch))

    @example(".take_while(lambda x: x % 17 > 0)")
    @operator
    def take_while(self, epoch, predicate):
        for element in self.start(epoch):
            if not failed(answer := called(predicate, element)) and not answer:
                return
            yield answer if failed(answer) else element

    @operator
    def enumerate(self, epoch, start=0):
        for index, element in enumerate(self.start(epoch), start):
            yield combined((np.int64(index), element), tuple)

    @operator
    def scan(self, epoch, state, function):
        state = converted(state)
        for element in self.start(epoch):
            result = element if failed(element) else called(function, (state, element))
            state, element = (state, result) if failed(result) else result
            yield element

    def flat_map(self, function):
        return self.interleave(function, 1, 1)

    @operator
    def interleave(self, epoch, function, cycle_length, block_length, **options):
        def opened():
            for index, element in enumerate(self.start(epoch)):
                try:
                    inner = listed([]) if failed(element) else function(element)
                except Exception as error:
                    element = error
                yield iter([loss(element)]) if failed(element) else inner.start((*epoch, index))

        waiting, slots, exhausted = opened(), [None] * cycle_length, False
        for turn in itertools.cycle(range(cycle_length)):
            if slots[turn] is None and not exhausted:
                slots[turn] = next(waiting, None)
                exhausted = slots[turn] is None
            if exhausted and not any(slots):
                return
            given = 0
            for element in itertools.islice(slots[turn] or (), block_length):
                given += 1
                yield element
            if given < block_length:
                slots[turn] = None

    @example(".unique()")
    @operator
    def unique(self, epoch):
        seen = set()
        for element in self.start(epoch):
            if failed(element) or element not in seen:
                seen.add(element)
                yield element

    def snapshot(self, path):
        return self.cache()

    def cache(self, filename=""):
        by_lane = collections.defaultdict(list)

        def start(epoch):
            lanes = [
                Lane((x.number + x.rotates_caches * sum(rounds_in(epoch))) % x.total, *x[1:3])
                for x in lanes_in(epoch)
            ]
            if contents := by_lane[tuple(lanes)]:
                yield from map(copied, contents[0])
                return
            elements = []
            for element in self.start((0, *lanes)):
                elements.append(copied(element))
                yield element
            if not any(map(failed, elements)):
                contents.append(elements)

        return Reference(start)

    @operator
    def random_map(self, epoch, function, seed):
        for position, element in enumerate(self.start(epoch)):
            rng = np.random.Generator(np.random.Philox(key=fold(key_of(seed, epoch), position)))
            yield element if failed(element) else called(function, (element, rng))

    @operator
    def global_shuffle(self, epoch, seed):
        elements = list(self.start(epoch))
        yield from (elements[index] for index in permutation(len(elements), fold(seed, *epoch)))

    @operator
    def delivering(self, epoch):
        yield from map(delivered, self.start(epoch))

    def progress(self):
        return self

    @operator
    def prefetch(self, epoch, size):
        yield from self.start(epoch)
