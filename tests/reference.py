"""What pipelines mean: each operator as a plain generator, with `Dataset`'s method names.

An element that failed is its exception. `epoch` is the number of the pass, followed by the index
of each enclosing `repeat`.
"""

import builtins
import itertools

import numpy as np

from feedline.core.hashing import fold, permutation, random_below


def failed(element):
    return isinstance(element, Exception)


def converted(value):
    if isinstance(value, tuple):
        return tuple(map(converted, value))
    if isinstance(value, dict):
        return {key: converted(item) for key, item in value.items()}
    return value if isinstance(value, str | bytes) else np.array(value)[()]


def called(function, element):
    if failed(element):
        return element
    try:
        return converted(function(*element) if type(element) is tuple else function(element))
    except Exception as error:
        return error


def combined(elements, combine):
    return next(filter(failed, elements), None) or combine(elements)


def stacked(elements):
    first = elements[0]
    if isinstance(first, tuple):
        return tuple(map(stacked, zip(*elements, strict=True)))
    if isinstance(first, dict):
        return {key: stacked([element[key] for element in elements]) for key in first}
    return np.array(elements, object) if isinstance(first, str | bytes) else np.stack(elements)


def sliced(batch):
    if isinstance(batch, tuple):
        return list(zip(*map(sliced, batch), strict=True))
    if isinstance(batch, dict):
        return [dict(zip(batch, row, strict=True)) for row in sliced(tuple(batch.values()))]
    return list(map(converted, batch))


def operator(generator):
    """Turns a generator that takes `(self, epoch, *arguments)` into a method."""
    return lambda *arguments, **options: Reference(
        lambda epoch: generator(arguments[0], epoch, *arguments[1:], **options)
    )


class Reference:
    def __init__(self, start):
        self.start = start

    @staticmethod
    def range(*bounds):
        return Reference(lambda epoch: map(np.int64, builtins.range(*bounds)))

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
        return Reference(lambda epoch: map(converted, generator()))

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

    @operator
    def sliding_window(self, epoch, size, shift, stride):
        seen, span = [], (size - 1) * stride + 1
        for element in self.start(epoch):
            seen.append(element)
            if len(seen) >= span and (len(seen) - span) % shift == 0:
                yield combined(seen[-span::stride], stacked)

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
        key = fold(seed, *epoch) if reshuffle_each_iteration else fold(seed, 0)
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
    def batch(self, epoch, size, drop_remainder=False):
        elements = self.start(epoch)
        while batch := list(itertools.islice(elements, size)):
            if len(batch) == size or not drop_remainder or any(map(failed, batch)):
                yield combined(batch, stacked)
            if len(batch) < size:
                return

    @operator
    def unbatch(self, epoch):
        for batch in self.start(epoch):
            yield from [batch] if failed(batch) else sliced(batch)

    @operator
    def repeat(self, epoch, count=None):
        for index in itertools.islice(itertools.count(), count):
            empty = True
            for element in self.start((*epoch, index)):
                empty = False
                yield element
            if empty and count is None:
                return

    @operator
    def take(self, epoch, count):
        if count:
            yield from itertools.islice(self.start(epoch), None if count < 0 else count)

    @operator
    def skip(self, epoch, count):
        if count >= 0:
            yield from itertools.islice(self.start(epoch), count, None)

    @operator
    def shard(self, epoch, shards, index):
        yield from itertools.islice(self.start(epoch), index, None, shards)

    @operator
    def concatenate(self, epoch, other):
        yield from self.start(epoch)
        yield from other.start(epoch)

    @operator
    def ignore_errors(self, epoch):
        yield from itertools.filterfalse(failed, self.start(epoch))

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
    def interleave(self, epoch, function, cycle_length, block_length):
        def opened():
            for index, element in enumerate(self.start(epoch)):
                yield (
                    iter([element]) if failed(element) else function(element).start((*epoch, index))
                )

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

    @operator
    def unique(self, epoch):
        seen = set()
        for element in self.start(epoch):
            if failed(element) or element not in seen:
                seen.add(element)
                yield element

    def cache(self):
        contents = []

        def start(epoch):
            if contents:
                yield from contents[0]
                return
            elements = []
            for element in self.start((0,)):
                elements.append(element)
                yield element
            if not any(map(failed, elements)):
                contents.append(elements)

        return Reference(start)

    @operator
    def random_map(self, epoch, function, seed):
        for position, element in enumerate(self.start(epoch)):
            rng = np.random.Generator(np.random.Philox(key=fold(fold(seed, *epoch), position)))
            yield element if failed(element) else called(function, (element, rng))

    @operator
    def global_shuffle(self, epoch, seed):
        elements = list(self.start(epoch))
        yield from (elements[index] for index in permutation(len(elements), fold(seed, *epoch)))

    def padded_batch(self, size, padded_shapes):
        return self.map(lambda x: np.pad(x, (0, padded_shapes[0] - len(x)))).batch(size)

    def progress(self):
        return self

    @operator
    def prefetch(self, epoch, size):
        yield from self.start(epoch)
