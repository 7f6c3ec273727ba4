import gc
from pathlib import Path

import hypothesis
import pytest

import feedline as fl
from feedline.base import warmup
from feedline.compiling.stepping import Stepper
from feedline.iteration import forwarding
from feedline.tracing.costs import Costs
from tests import searches
from tests.helpers import our_threads

searches.register_profiles()
hypothesis.settings.load_profile("quick")


def pytest_collection_modifyitems(config, items):
    if searches.is_quick():
        config.hook.pytest_deselected(items=[x for x in items if x.get_closest_marker("slow")])
        items[:] = [x for x in items if not x.get_closest_marker("slow")]


@pytest.fixture(autouse=True)
def _leaves_nothing_behind():
    yield
    fl.set_seed(None)
    for _ in range(3 if our_threads() else 0):  # A task that is under way may still refer to it.
        gc.collect()  # For an iterator in a reference cycle, as a traceback may put it.
        for thread in our_threads():  # One of them may be collecting that iterator itself.
            thread.join(1)
    assert not our_threads()


@pytest.fixture
def public_data():
    """The folder of test files that others wrote, which is kept beside the checkout."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public test files are not beside this checkout")
    return folder


@pytest.fixture
def write(tmp_path):
    """Writes text or bytes to a file, exactly as given, and returns its path."""

    def write(content, name="data.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


@pytest.fixture
def programs(monkeypatch):
    """A function that traces is run by its program, however small the block."""
    monkeypatch.setattr(Costs, "why_calling_is_faster", lambda *_, **__: None)


@pytest.fixture
def compiling(programs, monkeypatch):
    """All work counts as long, and so is compiled."""
    monkeypatch.setattr(warmup, "LONG", 0)


@pytest.fixture
def skipped(compiling, monkeypatch):
    """Loops are compiled almost at once. This lists how many turns each compiled run took."""
    counts, advance = [], Stepper.advance

    def counting(*arguments):
        counts.append((result := advance(*arguments))[0])
        return result

    monkeypatch.setattr(forwarding, "WARM_UP", 3)
    monkeypatch.setattr(forwarding, "_TURNS_PER_TRACE", 2)
    monkeypatch.setattr(Stepper, "advance", counting)
    return counts
