import feedline as fl
from tests.helpers import plain


def test_windows_of_any_nest_know_their_size_and_number():
    windows = fl.Dataset.from_tensor_slices({"n": range(6), "s": list("abcdef")}).sliding_window(
        2, 3, 2
    )
    assert plain(windows) == [{"n": [0, 2], "s": ["a", "c"]}, {"n": [3, 5], "s": ["d", "f"]}]
    assert (len(windows), windows.element_spec["s"]) == (2, fl.TensorSpec([2], str))


def test_windows_that_overlap_share_no_memory():
    for start, window in enumerate(fl.Dataset.range(9).sliding_window(3)):
        assert window.tolist() == [start, start + 1, start + 2]
        window[:] = -1
