"""Programs that run unchanged on feedline and on `tf.compat.v1`. Each returns what it saw."""

import contextlib
import types

import numpy as np

import feedline as fl

FEEDLINE = types.SimpleNamespace(
    **{name: getattr(fl.graph, name) for name in fl.graph.__all__},
    Dataset=fl.Dataset,
    Iterator=fl.Iterator,
    TextLineDataset=fl.TextLineDataset,
    errors=fl,
    text=str,
    sum=np.sum,
)


def drained(library, session, fetches):
    found = []
    with contextlib.suppress(library.errors.OutOfRangeError):
        while True:
            found.append(session.run(fetches))
    return found


def raised(session, fetches):
    try:
        session.run(fetches)
    except Exception as error:
        return type(error).__name__
    return None


def one_shot(library, folder):
    rows = library.Dataset.from_tensor_slices(({"x": np.arange(9.0)}, np.arange(9)))
    features, label = rows.batch(2).make_one_shot_iterator().get_next()
    with library.Session() as session:
        return [
            session.run((features, [label, label + label])),
            session.run({"by name": label.name, "x": features["x"].name}),
            drained(library, session, label),
            raised(session, label),
            [list(label.shape), len(label.shape)],
        ]


def placeholders(library, folder):
    (folder / "a.txt").write_text("1\n22\n")
    (folder / "b.txt").write_text("333\n")
    values, size = library.placeholder(np.float32, [None, 2]), library.placeholder(np.int64, [])
    names = library.placeholder(library.text, [None])
    rows = library.Dataset.from_tensor_slices(values).map(lambda x: x * 2)
    both = library.Dataset.zip((rows, library.TextLineDataset(names))).batch(size)
    iterator = both.make_initializable_iterator()
    batch, lines = iterator.get_next()
    feeds = {values: np.arange(8).reshape(4, 2), names: [str(folder / f"{n}.txt") for n in "ab"]}
    with library.Session() as first, library.Session() as second:
        seen = [raised(first, batch), list(batch.shape)]
        first.run(iterator.initializer, {**feeds, size: 2})
        seen += [first.run(batch), raised(second, batch)]
        second.run(iterator.initializer, {**feeds, size: 3})
        return [*seen, list(map(int, second.run(lines))), drained(library, first, batch)]


def switching(library, folder):
    training, validation = library.Dataset.range(5).batch(2), library.Dataset.range(7, 9).batch(1)
    iterator = library.Iterator.from_structure(training.output_types, training.output_shapes)
    starts = list(map(iterator.make_initializer, (training, validation)))
    batch, seen = iterator.get_next(), []
    with library.Session() as session:
        for start in starts * 2:
            seen += [session.run(start), drained(library, session, batch)]
    return seen


def optionals(library, folder):
    iterator = library.Dataset.range(3).make_one_shot_iterator()
    optional = iterator.get_next_as_optional()
    value = library.cond(optional.has_value(), optional.get_value, lambda: np.int64(-1))
    other = library.Dataset.range(5).make_one_shot_iterator()
    _, total = library.while_loop(
        lambda optional, total: optional.has_value(),
        lambda optional, total: (other.get_next_as_optional(), total + optional.get_value()),
        [other.get_next_as_optional(), np.int64(0)],
    )
    with library.Session() as session:
        return [[session.run(value) for _ in range(5)], session.run(total)]


def map_reduce(library, folder):
    pairs = library.Dataset.from_tensor_slices((np.arange(10), np.arange(10.0) ** 2)).batch(4)
    iterator = pairs.make_initializable_iterator()

    def body(last, total):
        with library.control_dependencies([iterator.initializer]):
            index, value = iterator.get_next()
        return index[-1], total + library.sum(value)

    start = [np.int64(-1), np.float64(0)]
    _, total = library.while_loop(
        lambda last, _: last < 9, body, start, parallel_iterations=1, back_prop=False
    )
    with library.Session() as session:
        return [session.run(total), session.run(total)]


BATCHES = [[[0, 1], [2, 3], [4]], [[7], [8]]]
EXPECTED = {
    one_shot: [
        [{"x": [0, 1]}, [[0, 1], [0, 2]]],
        {"by name": [2, 3], "x": [2, 3]},
        [[4, 5], [6, 7], [8]],
        "OutOfRangeError",
        [[None], 1],
    ],
    placeholders: [
        *("FailedPreconditionError", [None, 2], [[0, 2], [4, 6]], "FailedPreconditionError"),
        *([1, 22, 333], [[[8, 10]]]),
    ],
    switching: [None, BATCHES[0], None, BATCHES[1]] * 2,
    optionals: [[0, 1, 2, -1, -1], 10],
    map_reduce: [285, 285],
}


def listed(value):
    if isinstance(value, dict):
        return {key: listed(item) for key, item in value.items()}
    return list(map(listed, value)) if isinstance(value, list | tuple | np.ndarray) else value
