import threading

import feedline as fl
from tests.helpers import plain


def test_the_bar_shows_the_total_and_leaves_no_thread(capsys):
    threads = threading.active_count()
    assert plain(fl.Dataset.range(5).batch(2).progress("epoch")) == [[0, 1], [2, 3], [4]]
    assert "epoch: 100%" in capsys.readouterr().err
    assert threading.active_count() == threads


def test_the_bar_counts_what_was_taken_from_where_a_restore_left_off(capsys):
    plain_iterator = iter(fl.Dataset.range(100))
    next(plain_iterator)
    with iter(fl.Dataset.range(100).progress()) as iterator:
        iterator.load_state_dict(plain_iterator.state_dict())
        next(iterator)
    assert " 2/100" in capsys.readouterr().err.split("\r")[-1]
