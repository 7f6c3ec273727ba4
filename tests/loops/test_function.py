"""A loop under `@fl.function` gives what it gives without, compiled or not."""

import collections
import dataclasses
import linecache
import math
import pickle
import types

import cloudpickle
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from tests.helpers import exact, plain
from tests.searches import scaled
from tests.tracing.oracle import define

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")

RNG = np.random.default_rng(0)
COUNT = 600
TABLE = {
    "x": RNG.standard_normal(COUNT, np.float32),
    "n": RNG.integers(0, 8, COUNT),
    "v": RNG.standard_normal((COUNT, 3)),
    "city": RNG.choice(["Oslo", "Lima", "7"], COUNT).tolist(),
}
CASES = []
seen = 0


def rows():
    return fl.Dataset.from_tensor_slices(TABLE).with_options(fl.Options(block_bytes=20_000))


def column(name):
    return rows().map(lambda row: row[name])


def case(outcome="compiled"):
    return lambda function: CASES.append(pytest.param(function, outcome, id=function.__name__))


def outcome_of(function):
    try:
        return repr(exact(function()))
    except Exception as error:
        return repr(error)


@case()
def widening_sum_with_break():
    total, count = 0, 0
    for x in column("x"):
        square = x * x
        total = total * 0.99 + square
        count += 1
        if total > 90:
            break
    return total, count, square, x


@case()
def sum_of_python_floats_that_cancel():
    total = 0.0
    for x in column("x"):
        total += sum([1e30, float(x), -1e30])
    return total


@case()
def continue_return_and_else():
    odd = 0
    for row in rows():
        if row["n"] % 2 == 0:
            continue
        odd += row["n"]
        if odd > 10_000:
            return "early"
    else:
        odd = -odd
    return odd, row


@case()
def returns_from_within():
    for index, row in enumerate(rows(), start=10):
        if row["x"] > 2.6 and index > 100:
            return index, row["city"]
    return None


@case()
def no_state():
    for x, v in fl.Dataset.zip(column("x"), column("v")):
        if x + v[0] > 99:
            raise ValueError(x)


@case()
def zipped_and_counted():
    best, where = -math.inf, -1
    for index, (x, (n, v)) in enumerate(zip(column("x").skip(5), zip(column("n"), column("v")))):  # noqa: B905
        if x * n + v[1] > best:
            best, where = x * n + v[1], index
    return best, where


@case()
def a_type_that_comes_and_goes():
    excess, peaks = 0, 0
    for x in column("x"):
        excess = max(0, excess + x - 0.1)
        peaks += isinstance(excess, int)
    return excess, peaks


@case()
def numpys_integers_wrap_and_pythons_grow():
    small, mixed, large = np.uint8(1), np.int64(1), 1
    for n in column("n"):
        small = small * np.uint8(3) + np.uint8(n)
        mixed = mixed * 1_000_003 + n
        large += large // 13 + 1
    return small, mixed, large


@case()
def attributes_and_items():
    own = types.SimpleNamespace(total=0.0, rate=0.5, stats={"n": 0, "step": 2})
    pair, key, alias = [0, 1.0], "n", own
    for row in rows():
        own.total += row["x"] * own.rate
        own.stats[key] += own.stats["step"]
        pair[-1] = pair[0] + alias.total
    return own.total, own.stats, tuple(pair)


@case()
def arrays_in_place_and_anew():
    counts, sums, mean = np.zeros(8, int), np.zeros((8, 3)), np.zeros(3)
    before, ring = (counts, sums, mean), np.zeros(4, np.float32)
    for index, row in enumerate(rows()):
        counts[row["n"]] += 1
        if row["x"] > 0:
            sums[row["n"]] += row["v"]
        mean = mean + (row["v"] - mean) / (index + 1)
        ring[index % 4] = ring.sum() / 8 + row["x"]
    return before, mean, ring


@case()
def text_look_ups_and_functions_of_the_element():
    rates, score, last = {"Oslo": 1.5, "Lima": 2.0}, 0.0, None
    for row in rows():
        if row["city"].isdigit():
            score -= 1
        score = math.tanh(score) + rates.get(row["city"], 0.0) * np.exp(row["x"])
        last = (score, row["n"]) if last is None else (last[0] + score, last[1] * 0)
    return score, last


@case()
def batches():
    total, count = 0.0, 0
    for batch in column("v").batch(7):
        total += batch.mean() + (batch @ batch[0]).max()
        count += len(batch)
    return total, count


@case("compiled, but for the turns that reach line")
def a_branch_with_effects():
    log, settings, total = [], {"scale": 1.0}, 0.0
    for step, x in enumerate(column("x")):
        total += x * settings["scale"]
        if step % 100 == 99:
            log.append(total)
            settings.update(scale=len(log) + 1.0)
    return tuple(log), total


@case()
def an_inner_loop_over_a_dataset():
    total = 0
    for scale in (1, 2):
        for n in column("n"):
            for power in range(3):
                if power > n:
                    break
                total += scale * n
    return total


@case()
def an_error_leaves_the_variables_as_python_does():
    total = turns = 0
    try:
        for index, n in enumerate(column("n")):
            turns += 1
            total += int(n) // (400 - index)
    except ZeroDivisionError:
        return total, turns, index
    return None


@case()
def an_element_that_failed():
    total = 0
    try:
        for x in fl.Dataset.range(COUNT).map(lambda i: TABLE["x"][i + 100]):
            total += x
    except IndexError:
        return total, x
    return None


@case()
def a_global():
    global seen
    seen = 0
    for n in column("n"):
        seen += n
    return seen


@case()
def the_callers_iterator_goes_on():
    iterator, total = iter(column("n")), 0
    iterator.has_next()
    for n in iterator:
        total += n
        if total > 1500:
            break
    return total, iterator.state_dict()["position"], next(iterator), tuple(iterator)


@case()
def a_variable_that_comes_to_name_another_array():
    first, second = np.zeros(3), np.ones(3)
    current, before, now = first, np.zeros(3), np.zeros(3)
    for index, v in zip(range(5, 900, 2), column("v")):  # noqa: B905
        before, now = now, now * 0.5 + v
        if index == 405:
            current = second
    current += 5
    return first, second, before


@case()
def rare_branches_that_change_whole_arrays():
    counts, best, top = np.zeros(8), np.zeros(8), 0.0
    for row in rows():
        counts[row["n"]] += 1
        if row["x"] > top:
            top, best = row["x"], counts[::-1] * 1
            counts *= 0.5
    return counts, best


@case("compiled, but for the turns that reach line")
def a_pattern_that_assigns():
    last = 0
    for index, n in enumerate(column("n")):
        if index == 100:
            match n + 1:
                case last:
                    pass
    return last


@case("plain Python: it reaches one of its variables under a second name")
def a_class_attribute_read_through_an_instance():
    kind, total = type("Counted", (), {"count": 0}), 0
    instance = kind()
    for _ in rows():
        kind.count += 1
        total += instance.count
    return total


@case("plain Python: it has too many steps")
def a_long_inner_loop():
    total = 0
    for n in column("n").take(3):
        for step in range(50_000):
            total += n * step
    return total


@case("plain Python: a branch has heavy work")
def heavy_work_in_a_rare_branch():
    total, table = 0.0, np.ones(3000)
    for x in column("x"):
        if x > 2:
            total += np.exp(table * x).sum()
    return total


@case("plain Python: it reaches one of its variables under a second name")
def a_helper_that_reads_a_variable():
    total = 0.0

    def share(x):
        return x / (1 + abs(total))

    for x in column("x"):
        total += share(x)
    return total


@case("plain Python: it changes an array in place that has another name")
def two_names_for_an_array():
    sums = np.zeros(3)
    first, total = sums[:1], 0.0
    for v in column("v"):
        sums += v
        total += first[0]
    return total


@case("compiled at first, then plain Python: it changes an array in place")
def an_array_that_gets_a_second_name():
    sums, kept = np.zeros(3), np.zeros(3)
    for v in column("v"):
        if v[0] > 2.2:
            kept = sums
        sums += v
    return kept, sums


@case("plain Python: its state goes through tanh")
def numpys_own_rounding():
    hidden = 0.0
    for x in column("x"):
        hidden = np.tanh(hidden + x)
    return hidden


@case("plain Python: it assigns to counts[row['city']]")
def a_counter():
    counts = collections.Counter()
    for row in rows():
        counts[row["city"]] += 1
    return dict(counts)


@case("plain Python: it assigns to totals[own.side]")
def a_key_that_is_itself_a_variable():
    own, totals = types.SimpleNamespace(side=0), {0: 0.0, 1: 0.0}
    for x in column("x"):
        totals[own.side] += x
        own.side = 1 - own.side
    return totals


@case("plain Python: it changes kept")
def a_list():
    kept = []
    for n in column("n"):
        kept.append(n)
    return tuple(kept)


@case("gives one element at a time")
def a_generator_runs_only_as_far_as_the_loop():
    made, total = [], 0
    for n in fl.Dataset.from_generator(lambda: (made.append(k) or k for k in range(99))):
        if (total := total + n) > 20:
            break
    return total, len(made)


@case("plain Python: it is over more than datasets")
def a_zip_with_a_list():
    total = 0
    for n, weight in zip(column("n"), [1, 2, 3], strict=False):
        total += n * weight
    return total


@case("plain Python: it ended too soon")
def no_elements():
    total = 5
    for n in column("n").take(0):
        total += n
    else:
        total += 1
    return total


@pytest.mark.parametrize(("function", "outcome"), CASES)
def test_it_gives_what_python_gives(function, outcome, skipped):
    decorated = fl.function(function)
    assert outcome_of(decorated) == outcome_of(function)
    assert outcome in decorated.explain()
    assert (sum(skipped) > 50) == outcome.startswith("compiled"), decorated.explain()


TERMS = st.recursive(
    st.sampled_from("a b c i x n 1 0.5 own['k'] h[1] row['v'][0]".split()),
    lambda inner: st.builds(
        str.format,
        st.sampled_from(["({} + {})", "({} * {} % 7)", "max({}, {})", "({} if x > {} else 0)"]),
        inner,
        inner,
    ),
    max_leaves=3,
)
SIMPLE = st.builds(
    str.format,
    st.sampled_from(
        [
            *("a = {}", "b += {}", "c = {}", "own['k'] = {}", "h[n % 3] += {}", "a, b = b, a"),
            *("h = h * 0.5 + {}", "if {} > 1: continue", "if i > 300 and {} > 1: break"),
            *("if i % 170 == 0: log.append({})", "if i == 450: return {}"),
        ]
    ),
    TERMS,
)
STATEMENTS = st.one_of(SIMPLE, st.builds("if {} > 0:\n        {}".format, TERMS, SIMPLE))


@settings(max_examples=scaled(15))
@given(statements=st.lists(STATEMENTS, min_size=2, max_size=5))
def test_random_loops(statements, skipped):
    lines = [
        "a, b, c, own, log = 0, 0.0, np.float32(1), {'k': 1}, []",
        "h = first = np.zeros(3)",
        "for i, row in enumerate(rows):",
        *(f"    {line}" for line in ["x, n = row['x'], row['n']", *statements]),
        "return a, b, c, own, h, first, tuple(log), i, x",
    ]
    function = define("rows", "\n".join(lines))
    assert outcome_of(lambda: fl.function(function)(rows())) == outcome_of(lambda: function(rows()))


def total_of(dataset, total=0):
    """Sums."""
    for element in dataset:
        doubled = element * 2
        total = total + doubled
    return total


def test_a_short_loop_is_judged_but_not_compiled():
    decorated = fl.function(total_of)
    assert decorated.explain().endswith("not run yet")
    assert decorated(fl.Dataset.range(5)) == 20
    line = total_of.__code__.co_firstlineno + 2
    expected = f"for element in dataset  test_function.py:{line}  compiled once it is long"
    assert decorated.explain() == expected
    assert decorated([1, 2]) == 6
    assert (decorated.__name__, decorated.__doc__) == ("total_of", "Sums.")
    assert pickle.loads(cloudpickle.dumps(decorated))(fl.Dataset.range(3)) == 6


def test_break_closes_an_endless_dataset():
    closed = []

    def endless():
        try:
            yield from iter(int, 1)
        finally:
            closed.append(True)

    @fl.function
    def first(dataset):
        for element in dataset:
            return element, len(closed)
        return None

    assert first(fl.Dataset.from_generator(endless)) == (0, 0)
    assert closed == [True]


def test_methods_and_generators_work(skipped):
    class Base:
        def start(self):
            return 10

    class Meter(Base):
        __slots__ = ("__step", "total")

        @fl.function
        def add(self, dataset):
            self.total, self.__step = super().start(), 0
            for n in dataset:
                self.total += self.__step
                self.__step = n + 1

        @fl.function
        def peaks(self, dataset):
            for n in dataset:
                if n % 200 == 0:
                    yield n

    (meter := Meter()).add(fl.Dataset.range(COUNT))
    assert meter.total == 10 + sum(range(COUNT))
    assert plain(meter.peaks(fl.Dataset.range(COUNT))) == [0, 200, 400]
    assert sum(skipped) > 1.9 * COUNT


def test_a_notebooks_cell_works_and_missing_or_stale_source_means_plain_python(skipped):
    body = "total = 0\nfor n in numbers:\n    total += np.abs(n)\nreturn total"
    cell, hidden, stale = (define("numbers", body, with_source=x) for x in (True, False, True))
    name = stale.__code__.co_filename
    size, _, lines, _ = linecache.cache[name]
    linecache.cache[name] = size, None, [line.replace("+=", "-=") for line in lines], name
    for function, outcome in [(cell, "compiled"), (hidden, "unavailable"), (stale, "unavailable")]:
        decorated = fl.function(function)
        assert decorated(fl.Dataset.range(100)) == 4950
        assert decorated.explain().endswith(outcome)


@pytest.mark.parametrize(
    ("before", "turn", "message"),
    [
        ("pass", "total = x", "total is undefined before the loop at .*:3"),
        ("total = 0", "total += x", "total is int before .*, and float32 after"),
        ("total = np.int32(0)", "total += np.int64(1)", "total is int32 before .* int64 after"),
        ("total = np.zeros(1)", "total = np.append(total, x)", r"float64\[1\] .* float64\[2\]"),
        ("total = (0, 0)", "total = (*total, 0)", r"\(int, int\) .* \(int, int, int\)"),
        ("total = None", "total = x; break", "total is None before .* float32 after"),
        ("total = {'n': 0}", "total['n'] += x", r"total\['n'\] is int before"),
        ("total = {0: 0, 1: 0}", "total[int(x > 0)] += 0.5", r"total is {0: int, 1: int} before"),
        ("total = 0.0", "total = 0 if x > 2.6 else total + x", "is float32 before .* int after"),
    ],
)
def test_strict_names_the_variable_and_both_types(before, turn, message, skipped):
    function = define("numbers", f"{before}\nfor x in numbers:\n    {turn}\nreturn total")
    with pytest.raises(TypeError, match=message):
        fl.function(strict=True)(function)(column("x"))


def test_strict_allows_temporaries_and_pythons_numbers_of_the_same_kind(skipped):
    assert fl.function(total_of, strict=True)(column("x"), 0.0) == total_of(column("x"), 0.0)
    assert sum(skipped) > 500


@pytest.mark.parametrize(
    "turn",
    [
        "y: float = x * 2; total += y",
        "if (y := x * 2) > 1: total += y",
        "n = 3\n    while n: y = n % 2; total += y; n //= 2",
        "try: y = x * 2; total += y\n    except ValueError: pass",
        "total += x\nelse: total = str(total)",
    ],
)
def test_strict_takes_nothing_else_for_a_variable(turn):
    function = define("numbers", f"total = 0.0\nfor x in numbers:\n    {turn}\nreturn total")
    assert fl.function(function, strict=True)(column("x")) == function(column("x"))


@pytest.mark.parametrize("reach", ["Totals.n", "totals.n", "read(totals)", "totals.get()"])
@pytest.mark.parametrize("is_dataclass", [False, True])
def test_a_helper_sees_a_class_attribute_that_the_loop_changes(reach, is_dataclass):
    def run(decorate):
        class Totals:
            n = 0

        if "get" in reach:
            Totals.get = lambda self: self.n
        Totals = dataclasses.dataclass(Totals) if is_dataclass else Totals
        names = {"Totals": Totals, "totals": Totals(), "read": lambda totals: totals.n}
        helper = eval(f"lambda: {reach}", names)

        def loop(numbers):
            total = 0
            for x in numbers:
                Totals.n += x
                total += helper()
            return total, Totals.n

        return decorate(loop)(column("n"))

    assert run(fl.function) == run(lambda loop: loop)
