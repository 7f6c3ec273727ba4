"""Lists give what arrays give where they form one, and otherwise stay lists."""

import numpy as np
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain, stream

CALLS = """
    batch(1)
    batch(2)
    batch(2).unbatch()
    padded_batch(2)
    padded_batch(3, padding_side="left")
    ragged_batch(2)
    sparse_batch(2, [None])
    batch(2).rebatch([1, 3])
    unbatch()
    unbatch().batch(4)
    pack(4)
    pack(3, "concat").batch(2)
    window(2, 1).flat_map(lambda rows: rows.padded_batch(2))
    sliding_window(2)
    bucket_by_sequence_length(len, [2], [2, 2])
    group_by_window(len, lambda key, rows: rows.batch(2), 2)
    group_by_reducer(len, fl.experimental.Reducer(int, lambda _, x: x, lambda x: x))
    padded_batch(2).for_rank(1, 2, "pad")
    for_rank(0, 2, "uneven")
""".strip().split("\n    ")
CHATS = [[{"role": "user"}], [], [{"role": "user"}, {"role": "bot"}], [{"role": "bot"}]]
ARRAY_LIKE = {
    "integers": [[1, 2], [3, 4], [5], [6, 7, 8], [9], [0]],
    "floats": [[0.5, 1], [1.5, 2.5], [3.5], [4.5]],
    "words": [["a", "b"], ["c", "d"], ["e"], ["f", "g", "h"]],
    "vectors": [[np.ones(2)], [np.zeros(2)], [np.ones(2), np.ones(2)]],
    "nested": [[[1, 2]], [[3, 4]], [[5, 6], [7, 8]]],
}
OTHERS = {
    "empty": [[1], [], [], [], [2, 3], [4]],
    "dicts": CHATS,
    "none": [[1, None], [2, 3], [4], [5], ["a", None]],
    "uneven": [[[1], [2, 3]], [[4], [5]], [np.ones(1), np.ones(2)]],
}


def forms_of(rows):
    """The same elements, as they come from each kind of stage."""
    listed = fl.Dataset.from_sequence(rows)
    indexed = fl.Dataset.range(len(rows)).map(lambda i: rows[i], vectorize=False)
    yield fl.Dataset.from_generator(lambda: iter(rows))
    for source in (listed, listed.prefetch(2), listed.cache(), indexed):
        for options in (fl.Options(), fl.Options(block_bytes=40), fl.Options(debug=True)):
            yield source.with_options(options)


def outcomes_of(source, call):
    return stream(eval(f"rows.{call}", {"fl": fl, "rows": source}))


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", ARRAY_LIKE)
def test_lists_of_numbers_and_text_give_what_arrays_give(kind, call):
    arrays = fl.Dataset.from_sequence(list(map(np.array, ARRAY_LIKE[kind])))
    expected = outcomes_of(arrays, call)
    for source in forms_of(ARRAY_LIKE[kind]):
        assert outcomes_of(source, call) == expected


@pytest.mark.parametrize("call", CALLS)
@pytest.mark.parametrize("kind", OTHERS)
def test_other_lists_give_the_same_in_blocks_of_any_form(kind, call):
    first, *others = (repr(outcomes_of(source, call)) for source in forms_of(OTHERS[kind]))
    assert set(others) == {first}


@pytest.mark.parametrize("method", ["batch", "padded_batch", "ragged_batch"])
def test_lists_of_dicts_batch_as_objects_and_unbatch_undoes_that(method):
    batches = getattr(fl.Dataset.from_sequence([{"chat": x} for x in CHATS]), method)(4)
    (batch,) = batches
    assert (batch["chat"].dtype, batch["chat"].tolist()) == (object, CHATS)
    assert [plain(row["chat"]) for row in batches.unbatch()] == CHATS


def test_none_may_stand_among_strings():
    words = fl.Dataset.from_sequence(["a", None, "b", "c"])
    for batches in (words.batch(2), words.padded_batch(2), words.batch(3).rebatch(2)):
        assert plain(batches) == [["a", None], ["b", "c"]]


@pytest.mark.parametrize("debug", [False, True])
def test_unbatch_hands_on_the_lists_within_a_list_as_lists(debug):
    for chunks in (
        fl.Dataset.range(1, 2).map(lambda x: [[int(x), 2], [3, 4]]),
        fl.Dataset.from_sequence([[[1, 2], [3, 4]]]),
    ):
        ended = chunks.unbatch().map(lambda ids: ids + [9])  # noqa: RUF005
        assert plain(ended.with_options(fl.Options(debug=debug))) == [[1, 2, 9], [3, 4, 9]]


def test_a_rank_hands_on_its_part_of_a_list_as_a_list():
    own = fl.Dataset.from_sequence([[1, 2, 3, 4]]).for_rank(1, 2)
    assert plain(own.map(lambda ids: ids * 2)) == [[3, 4, 3, 4]]


def test_a_ranks_rows_do_not_depend_on_whether_the_others_were_stacked():
    rows = [([1, None], "a"), ([2, 3], None), ([{}], None), ([], "b")]
    for source in forms_of(rows):
        assert plain(source.batch(2).for_rank(1, 2)) == [([[2, 3]], None), ([[]], ["b"])]
        assert next(iter(source.batch(2).for_rank(1, 2)))[0].dtype == np.int64


def test_a_change_to_a_list_in_a_batch_reaches_no_other_batch():
    def emptied(batch):
        return [len(chat) + (chat.clear() or 0) for chat in batch]

    chats = fl.Dataset.from_sequence(CHATS)
    assert plain(chats.batch(4).cache().repeat(2).map(emptied)) == [[1, 0, 2, 1]] * 2
    assert plain(chats.sliding_window(3).map(emptied)) == [[1, 0, 2], [0, 2, 1]]


@pytest.mark.parametrize("call", ["unbatch()", "pack(4, open_rows=2)", "pack(3, 'concat')"])
def test_runs_of_elements_that_were_read_on_demand_resume(call):
    rows = [{"a": x, "b": list(map(str, x))} for x in ARRAY_LIKE["integers"] * 3]
    source = fl.Dataset.from_generator(lambda: iter(rows))
    assert_resumes(lambda: eval(f"rows.{call}.batch(3)", {"rows": source}))
