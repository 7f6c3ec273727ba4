import subprocess
import sys

import pytest

import feedline as fl
from feedline.adapters.feed import Feed, converted_ahead
from tests.helpers import assert_resumes, full_message, our_threads, outcomes, plain, saved


def shuffled(seed=None):
    return fl.Dataset.range(12).shuffle(5, seed=seed).batch(2)


def feed_of(dataset, convert=list):
    return Feed(converted_ahead(dataset._node, lambda: convert, "to_list"))


def test_its_iterators_resume_at_every_step_though_it_converts_ahead():
    assert_resumes(lambda: feed_of(shuffled(0), lambda x: x.tolist()))


@pytest.mark.parametrize("steps", range(7))
def test_its_state_is_that_of_a_loop_that_was_left(steps):
    first, second = feed_of(shuffled()), feed_of(shuffled())
    list(first)
    whole = iter(first)
    for _ in range(steps):
        next(whole)
    second.load_state_dict(saved(first))
    assert [list(second), list(second)] == [list(whole), list(first)]


@pytest.mark.parametrize("epochs", [0, 2])
def test_between_loops_its_state_is_the_start_of_the_next(epochs):
    first, second = feed_of(shuffled()), feed_of(shuffled())
    for _ in range(epochs):
        list(first)
    second.load_state_dict(state := saved(first))
    assert saved(second) == state
    assert [list(second), list(second)] == [list(first), list(first)]


def test_its_state_suits_the_datasets_own_iterator():
    next(loop := iter(feed := feed_of(shuffled())))
    (plain_iterator := iter(shuffled())).load_state_dict(saved(feed))
    assert plain(plain_iterator) == plain(loop)


def test_a_foreign_state_is_refused_when_it_is_loaded():
    feed = feed_of(shuffled(0))
    with pytest.raises(fl.CheckpointError, match="another pipeline"):
        feed.load_state_dict(saved(iter(fl.Dataset.range(3))))
    assert plain(feed) == plain(shuffled(0))


def test_set_epoch_gives_that_epoch_and_counts_on():
    for dataset in (shuffled(0), shuffled(0).for_rank(1, 2)):
        (feed := feed_of(dataset)).set_epoch(7)
        assert [plain(feed), plain(feed)] == [plain(dataset.iterator(epoch=x)) for x in (7, 8)]


def test_a_ranks_loop_that_stops_at_len_has_had_its_epoch_and_a_peek_has_not():
    feed = feed_of(dataset := shuffled(0).for_rank(0, 2))
    next(iter(feed))
    for epoch in range(2):
        loop = iter(feed)
        assert plain([next(loop) for _ in range(len(feed))]) == plain(dataset.iterator(epoch=epoch))


def test_break_ends_its_thread():
    feed = feed_of(shuffled().repeat())
    for _ in feed:
        assert our_threads()
        break
    assert not our_threads()


def test_an_element_that_cannot_be_converted_fails_alone():
    _, error, last = outcomes(feed_of(fl.Dataset.range(3), lambda x: 1 // (int(x) - 1)))
    assert last == 1
    assert '"to_list" at test_feed.py' in full_message(error)
    assert "on element 1" in full_message(error)


@pytest.mark.parametrize(
    ("call", "package", "extra"),
    [
        ("to_torch()", "torch", "torch"),
        ("to_jax()", "jax", "jax"),
        ("to_keras()", "keras", "keras"),
        ("to_tf()", "tensorflow", "tensorflow"),
        ("to_pandas()", "pandas", "pandas"),
    ],
)
def test_a_missing_framework_is_an_error_with_the_install_command(call, package, extra):
    script = f"import sys; sys.modules['{package}'] = None; import feedline as fl; "
    command = [sys.executable, "-c", f"{script}fl.Dataset.range(1).{call}"]
    error = subprocess.run(command, capture_output=True, text=True).stderr.splitlines()[-1]
    assert error.startswith("ModuleNotFoundError")
    assert error.endswith(f'pip install "feedline[{extra}]"')
