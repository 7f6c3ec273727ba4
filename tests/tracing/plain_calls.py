"""An oracle for traced calls: the next function gets just what plain calls would give it."""

from unittest import mock

from feedline.tracing.costs import Costs
from tests.helpers import exact, stream


def assert_as_called(source, function):
    """Unlike delivered arrays, what the next function gets shows lists and their items' classes."""

    def seen(dataset):
        return stream(dataset.map(lambda *parts: repr(exact(parts)), vectorize=False))

    with mock.patch.object(Costs, "why_calling_is_faster", return_value=None):
        traced = seen(source.map(function))
    assert traced == seen(source.map(function, vectorize=False))
