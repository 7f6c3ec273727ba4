import numpy as np

from benchmarks.workload import BY_HAND, FEEDLINE, Workload
from benchmarks.workloads.arrays import BATCH, collect, load

BUFFER = 10_000


def relabel(x, y):
    """Cheap, but no function with a `try` is traced."""
    try:
        return x, int(y) % 10
    except ValueError:
        return x, 0


def scale(x, y):
    return x * 2 + 1, y


def keep(x, y):
    return y != 0


def check(batches, x, y):
    features, labels = collect(batches)
    kept = y % 10 != 0
    assert np.array_equal(np.bincount(labels), np.bincount(y[kept] % 10))
    assert np.array_equal(np.sort(features[:, 0]), np.sort(x[kept, 0] * 2 + 1))


WORKLOAD = Workload(
    "The rows of `arrays`: a trivial untraced map, a traced map and filter, shuffle 10,000, "
    "batch 256.",
    100_000,
    load,
    check,
    {BY_HAND: 0.5},
)


def shuffled(source, untraced=relabel):
    return source.map(untraced).map(scale).filter(keep).shuffle(BUFFER)


@WORKLOAD.contender(FEEDLINE)
def feedline(x, y):
    import feedline as fl

    return shuffled(fl.Dataset.from_tensor_slices((x, y))).batch(BATCH).__iter__


@WORKLOAD.contender(f"{FEEDLINE}, from a generator")
def from_a_generator(x, y):
    import feedline as fl

    return shuffled(fl.Dataset.from_generator(lambda: zip(x, y, strict=True))).batch(BATCH).__iter__


@WORKLOAD.contender(f"{FEEDLINE}, with an effect in the untraced map")
def with_an_effect(x, y):
    """Such a map may not run ahead, so every stage makes just what the next batch needs."""
    import feedline as fl

    calls = [0]

    def counting(x, y):
        calls[0] += 1
        return relabel(x, y)

    return shuffled(fl.Dataset.from_tensor_slices((x, y)), counting).batch(BATCH).__iter__


@WORKLOAD.contender(f"{FEEDLINE}, with prefetch")
def with_prefetch(x, y):
    import feedline as fl

    return shuffled(fl.Dataset.from_tensor_slices((x, y))).prefetch().batch(BATCH).__iter__


@WORKLOAD.contender(BY_HAND)
def by_hand(x, y):
    """The untraced function holds the GIL, so threads gain nothing. It shuffles block by block."""
    generator = np.random.default_rng()

    def batches():
        rest = x[:0], y[:0]
        for start in range(0, len(x), BUFFER):
            rows = slice(start, start + BUFFER)
            features, labels = map(np.array, zip(*map(relabel, x[rows], y[rows]), strict=True))
            order = generator.permutation(np.flatnonzero(keep(features, labels)))
            pairs = zip(rest, scale(features[order], labels[order]), strict=True)
            features, labels = map(np.concatenate, pairs)
            whole = len(labels) // BATCH * BATCH
            for first in range(0, whole, BATCH):
                yield features[first : first + BATCH], labels[first : first + BATCH]
            rest = features[whole:], labels[whole:]
        if len(rest[1]):
            yield rest

    return batches
