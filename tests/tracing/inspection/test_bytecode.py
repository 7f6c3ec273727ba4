"""A function's code reads the same on every version of Python."""

import sys

import pytest

from feedline.tracing.inspection.bytecode import scan
from feedline.tracing.inspection.source import definition_of
from tests.tracing.oracle import define


def scanned(body):
    return scan(define("a, b, c", f"local = 0\n{body}\nreturn").__code__)


@pytest.mark.parametrize(
    ("body", "names"),
    [
        ("a[0] = b", "a"),
        ("a.total = b", "a"),
        ("a[b] = c", "a"),
        ("a[b] = 1", "a"),
        ("a[b] += c", "a"),
        ("a[b + c] = local", "a"),
        ("a[b:c] = local", "a"),
        ("a[b].total = c", "a"),
        ("a.counts[b if c else 0] = local", "a"),
        ("a[[x for x in b][0]] = c", "a"),
        ("a[0] = b[0] = c", "a b"),
        ("local[a] = 1", ""),
        ("del a[b]", "a"),
        ("for x in b: a.total += x", "a"),
    ],
)
def test_an_assignment_is_tied_to_the_name_that_begins_its_target(body, names):
    assert {x.name for x in scanned(body).references if x.assigned_into} == set(names.split())


@pytest.mark.parametrize(
    "body", ["b, a.pop()", "b + a[c].pop()", "a[b].append(c)", "[a.append(x) for x in b]"]
)
def test_a_change_is_tied_to_the_name_that_begins_its_call(body):
    assert {x.name for x in scanned(body).references if x.mutated} == {"a"}


@pytest.mark.parametrize(
    ("body", "found"),
    [
        ("a * local.real", ["a"]),
        ("local * a.real", ["a.real"]),
        ("a * b.real.conjugate()", ["a", "b.real.conjugate"]),
        ("[x * a.real for x in b]", ["a.real", "b"]),
        ("lambda: a.real", ["a.real"]),
    ],
)
def test_attributes_belong_to_the_name_before_them(body, found):
    assert sorted(map(str, scanned(body).references)) == found


@pytest.mark.parametrize(
    ("body", "count"), [("local = a is None", 0), ("a is b", 1), ("a is (b if c else None)", 1)]
)
def test_only_none_may_be_compared_by_identity(body, count):
    assert len(scanned(body).obstacles) == count


@pytest.mark.skipif(sys.version_info < (3, 12), reason="the syntax is new in Python 3.12")
def test_the_source_of_a_generic_function_is_found():
    generic = define("", "def first[T](x: T) -> T:\n    return x, T\nreturn first")()
    assert definition_of(generic).name == "first"
