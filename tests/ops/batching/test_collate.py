import random
import threading

import numpy as np
import pytest

import feedline as fl
from feedline.fingerprint.identity import Identity
from tests.helpers import assert_resumes, full_message, outcomes, plain

OPTIONS = [fl.Options(), fl.Options(optimize=False), fl.Options(debug=True)]
ROWS = [{"input_ids": [5] * (1 + n % 3), "label": n % 2} for n in range(6)]


def described(rows):
    """A result that no rank could slice."""
    return " ".join(str(int(row)) for row in rows)


def test_the_function_gets_the_list_of_elements_with_their_lists():
    seen = []
    batches = fl.Dataset.from_sequence([([1], "a"), ([2, 3], "b"), ([], "c")])
    assert plain(batches.batch(2, collate_fn=lambda rows: seen.append(rows) or [1, 2])) == [
        [1, 2],
        [1, 2],
    ]
    assert seen == [[([1], "a"), ([2, 3], "b")], [([], "c")]]


def test_it_cannot_change_the_source():
    def spoil(rows):
        for row in rows:
            row += row
        return len(rows)

    lists, arrays = [[1], [2]], np.ones((2, 2))
    for source in (fl.Dataset.from_sequence(lists), fl.Dataset.from_tensor_slices(arrays)):
        assert plain(source.batch(2, collate_fn=spoil)) == [2]
    assert (lists, arrays.sum()) == ([[1], [2]], 4)


def test_it_is_called_in_turn_with_the_stages_around_it():
    log = []

    def noting(name):
        return lambda x: log.append(name) or x

    numbers = fl.Dataset.range(5).map(noting("m"))
    for _ in numbers.batch(2, True, collate_fn=noting("c")).map(noting("n")).batch(2):
        log.append("!")
    assert "".join(log) == "mmcnmmcn!m"


def test_an_error_fails_its_batch_alone():
    def collate(rows):
        return 1 // (int(rows[0]) - 2)

    first, error, last = outcomes(fl.Dataset.range(6).batch(2, collate_fn=collate))
    assert (first, last, type(error)) == (-1, 0, ZeroDivisionError)
    assert "In collate(collate) at test_collate.py" in full_message(error)


def test_length_indexing_and_resuming():
    def build(drop_remainder=False, calls=None):
        numbers = fl.Dataset.range(7).shuffle(7, seed=0)
        return numbers.batch(3, drop_remainder, calls, collate_fn=described)

    assert (len(build()), len(build(True))) == (3, 2)
    assert plain(build(calls=2)) == plain(build())
    assert fl.Dataset.range(7).batch(3, collate_fn=described)[-2] == "3 4 5"
    assert_resumes(build)
    assert_resumes(lambda: build(True, 2))


@pytest.mark.parametrize("ranks", [1, 2])
def test_calls_run_side_by_side_when_asked(ranks):
    barrier = threading.Barrier(2, timeout=20)

    def collate(rows):
        barrier.wait()
        return int(rows[0])

    batches = fl.Dataset.range(4).batch(2, num_parallel_calls=2, collate_fn=collate)
    assert plain(batches.for_rank(0, ranks)) == [0, 2]


def test_saving_says_that_it_draws():
    batches = fl.Dataset.range(4).batch(2, collate_fn=lambda rows: random.choice(rows))
    with pytest.warns(fl.CheckpointWarning, match="collate"):
        iter(batches).state_dict()


def test_it_is_part_of_the_key():
    numbers = fl.Dataset.range(4)
    plans = [numbers.batch(2, collate_fn=function) for function in (None, min, max)]
    assert len({Identity.of(x._node).key() for x in [*plans, numbers.batch(2).map(min)]}) == 4


@pytest.mark.filterwarnings("ignore::feedline.DataWarning")
@pytest.mark.parametrize("options", OPTIONS)
@pytest.mark.parametrize("calls", [None, 2])
@pytest.mark.parametrize(
    "after", [lambda x: x, lambda x: x.prefetch(1), lambda x: x.map(str.strip).take(9)]
)
def test_a_rank_collates_its_own_elements(options, calls, after):
    def own(rank, remainder, length=11):
        rows = fl.Dataset.range(length).map(lambda x: x + 1).with_options(options)
        batches = rows.batch(4, num_parallel_calls=calls, collate_fn=described)
        return after(batches).for_rank(rank, 2, remainder)

    assert plain(own(1, "drop")) == ["3 4", "7 8"]
    assert plain(own(1, "uneven")) == ["3 4", "7 8", "11"]
    assert plain(own(1, "pad"))[1:] == [("7 8", [True, True]), ("11 11", [True, False])]
    assert plain(own(1, "pad", 5))[1] == ("5", [False])
    assert own(0, "drop").element_spec == fl.TensorSpec((), str)
    assert_resumes(lambda: own(1, "drop"))


def test_a_rank_without_a_row_gets_an_empty_batch_if_there_can_be_one():
    def last(collate):
        return list(
            outcomes(fl.Dataset.range(3).batch(2, collate_fn=collate).for_rank(1, 2, "uneven"))
        )[-1]

    assert last(np.stack).shape == (0,)
    assert 'remainder="pad"' in full_message(last(described))


def test_a_stage_that_reads_whole_batches_has_them_collated_whole_and_sliced():
    sizes = fl.Dataset.range(4).batch(4, collate_fn=lambda rows: np.add(rows, len(rows)))
    assert plain(sizes.for_rank(1, 2)) == [[4, 5]]
    assert plain(sizes.cache().for_rank(1, 2)) == [[6, 7]]


def test_a_state_holds_for_another_number_of_ranks():
    batches = fl.Dataset.range(8).batch(4, collate_fn=described)
    next(first := iter(batches.for_rank(0, 2)))
    (second := iter(batches.for_rank(3, 4))).load_state_dict(first.state_dict())
    assert list(second) == ["7"]


def test_pytorchs_default_collate():
    torch = pytest.importorskip("torch")
    source = torch.utils.data.TensorDataset(torch.rand(5), torch.arange(5))
    ours = fl.Dataset.from_sequence(source).batch(2, collate_fn=torch.utils.data.default_collate)
    for batches in (ours, ours.to_torch()):
        torch.testing.assert_close(list(batches), list(torch.utils.data.DataLoader(source, 2)))


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture
def tokenizer(transformers):
    tokenizers = pytest.importorskip("tokenizers")
    words = {word: index for index, word in enumerate(["?", "pad", "mask", "a", "b", "c"])}
    model = tokenizers.Tokenizer(tokenizers.models.WordLevel(words, "?"))
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=model, pad_token="pad", mask_token="mask"
    )


def test_hugging_faces_collators(transformers, tokenizer):
    torch = pytest.importorskip("torch")
    even = [{"input_ids": [3, 4], "label": n} for n in range(6)]
    for collate, rows in [
        (transformers.DataCollatorWithPadding(tokenizer), ROWS),
        (transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False), ROWS),
        (transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=0.5), ROWS),
        (transformers.default_data_collator, even),
    ]:
        batches = fl.Dataset.from_sequence(rows).batch(4, collate_fn=collate)
        for ours, parts in [
            (batches, [rows[:4], rows[4:]]),
            (batches.for_rank(1, 2).to_torch(), [rows[2:4], rows[5:]]),
        ]:
            torch.manual_seed(0)
            expected = [dict(collate(part)) for part in parts]
            torch.manual_seed(0)
            torch.testing.assert_close(list(ours), expected)


def test_saving_says_that_masking_draws(transformers, tokenizer):
    collate = transformers.DataCollatorForLanguageModeling(tokenizer)
    with pytest.warns(fl.CheckpointWarning, match="DataCollatorForLanguageModeling"):
        iter(fl.Dataset.from_sequence(ROWS).batch(2, collate_fn=collate)).state_dict()
