import dataclasses

import pytest

from feedline.engine.record import Record


class Named(Record, kw_only=True):
    notes: list = dataclasses.field(default_factory=list)


class Span(Named):
    start: int
    step: int = 1


def test_fields_are_given_by_position_or_name_or_default():
    assert dataclasses.asdict(Span(2, 3, notes=["a"])) == {"notes": ["a"], "start": 2, "step": 3}
    assert dataclasses.asdict(Span(start=2)) == {"notes": [], "start": 2, "step": 1}
    assert Span(2).notes is not Span(2).notes


@pytest.mark.parametrize(
    ("values", "named"), [((), {}), ((1, 2, []), {}), ((1,), {"start": 1}), ((1,), {"stop": 1})]
)
def test_wrong_arguments_are_refused(values, named):
    with pytest.raises((TypeError, ValueError)):
        Span(*values, **named)


def test_it_changes_only_by_replacing():
    span = Span(2)
    with pytest.raises(dataclasses.FrozenInstanceError):
        span.start = 3
    with pytest.raises(dataclasses.FrozenInstanceError):
        del span.start
    assert (dataclasses.replace(span, step=5).step, span.step) == (5, 1)
    assert span != Span(2)
