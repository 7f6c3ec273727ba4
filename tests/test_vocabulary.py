"""`Vocabulary` and `one_hot`."""

import functools
import pickle

import numpy as np
import pytest

import feedline as fl
from tests.helpers import plain, stream

WORDS = fl.Vocabulary(["to", "be", "or"], oov_buckets=5)


def test_ids_follow_the_order_and_then_the_buckets():
    assert stream([WORDS("be")]) == stream([np.int64(1)])
    assert WORDS("not") == 3 + fl.strings.to_hash_bucket_fast("not", 5)
    assert len(WORDS) == 8
    assert plain(WORDS.decode([[2], [0]])) == [["or"], ["to"]]


def test_an_unknown_value_takes_the_default_or_is_an_error():
    assert plain(fl.Vocabulary(np.array([7, 3]), default=-1)([3, 4])) == [1, -1]
    with pytest.raises(fl.InvalidArgumentError, match="'z' is not in the vocabulary"):
        fl.Vocabulary(["a"])(["a", "z"])


@pytest.mark.parametrize(
    "function",
    [
        lambda line: WORDS(fl.strings.split(line)),
        lambda line: fl.one_hot(WORDS(fl.strings.split(line)), len(WORDS)),
        lambda line: WORDS.decode(WORDS(fl.strings.split(line)) % 3),
        lambda line: np.array([WORDS(word) for word in line.split()], np.int64),
        lambda line: fl.one_hot([WORDS(line), 0], 4, axis=0, dtype=np.uint8),
        lambda line: fl.one_hot(WORDS(fl.strings.split(line)), 3, "yes", "no"),
        lambda line: fl.one_hot([WORDS(line), 0], 3, b"yes", b"", axis=0),
        WORDS,
    ],
)
def test_a_block_gives_what_its_elements_give(function, write):
    lines = ["to be or not", "", "be", "that is"]
    for source in (
        fl.Dataset.from_tensor_slices(lines),
        fl.TextLineDataset(write("\n".join(lines))),
    ):
        traced, called = (source.map(function, vectorize=flag) for flag in (True, False))
        assert stream(traced) == stream(called)


def test_from_dataset_puts_the_commonest_first_and_advances_no_epoch():
    def words():
        lines = fl.Dataset.from_tensor_slices(["c b b", "a c d", "b a"])
        return lines.shuffle(seed=0).map(fl.strings.split)

    dataset = words()
    assert fl.Vocabulary.from_dataset(dataset).values == ("b", "a", "c", "d")
    assert fl.Vocabulary.from_dataset(dataset.batch(2), min_count=2, max_size=2).values == (
        "b",
        "a",
    )
    assert plain(dataset) == plain(words())


@pytest.mark.parametrize("text", ["a\nb c", "a\r\nb c\r\n\r\n", "\ufeffa \nb c\t\n   \n"])
def test_from_file_reads_files_as_they_are_saved(text, write):
    assert fl.Vocabulary.from_file(write(text)).values == ("a", "b c")


def test_from_file_keeps_a_space_that_is_a_value_and_refuses_an_empty_file(write):
    assert fl.Vocabulary.from_file(write("a\n \n"), encoding=None).values == (b"a", b" ")
    with pytest.raises(fl.InvalidArgumentError, match="has no values"):
        fl.Vocabulary.from_file(write("\n"))


def test_it_pickles_and_counts_in_a_fingerprint():
    assert pickle.loads(pickle.dumps(WORDS))("not") == WORDS("not")
    source = fl.Dataset.from_tensor_slices(["a"])
    prints = [source.map(fl.Vocabulary(x)).fingerprint() for x in (["ab"], ["ab"], ["b"])]
    assert prints[0] == prints[1] != prints[2]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: WORDS(b"to"), "compares bytes with str"),
        (lambda: list(fl.Dataset.from_tensor_slices([b"to"]).map(WORDS)), "bytes with str"),
        (lambda: WORDS(1), "has str, not int64"),
        (lambda: WORDS.decode(3), "No value has the id 3"),
        (lambda: fl.Vocabulary(["a", "b", "a"]), "'a' more than once"),
        (lambda: fl.Vocabulary({"a", "b"}), "order of their own"),
        (lambda: fl.Vocabulary([2**63, -1]), "int64 or uint64"),
        (lambda: fl.Vocabulary(["a", b"b"]), "bytes and str"),
        (lambda: fl.Vocabulary.from_dataset(fl.Dataset.counter()), "never ends"),
        (lambda: fl.one_hot(1.0, 2), "expected integers"),
        (lambda: fl.one_hot(1, 2, "yes"), "all str or all bytes"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        call()


@pytest.mark.parametrize(
    ("on", "off"), [("a", "bcd"), ("yes", ""), (b"a", b"b\0"), (True, -1), (np.int8(1), 300)]
)
def test_one_hot_changes_neither_of_its_values(on, off):
    assert fl.one_hot([0, 1], 2, on, off).tolist() == [[on, off], [off, on]]


def test_hashes_of_64_bits_are_decoded_exactly():
    hashes = np.array([2**63 + 5, 1], np.uint64)
    vocabulary = fl.Vocabulary(hashes)
    assert vocabulary.decode(vocabulary(hashes)).tolist() == [2**63 + 5, 1]


def test_reserved_values_come_first_and_count_towards_max_size():
    words = fl.Dataset.from_tensor_slices(["b", "<unk>", "a", "b", "<unk>", "<unk>", "c"])
    build = functools.partial(fl.Vocabulary.from_dataset, words, reserved=["<pad>", "<unk>"])
    assert build().values == ("<pad>", "<unk>", "b", "a", "c")
    assert build(max_size=3).values == build(min_count=2).values == ("<pad>", "<unk>", "b")
    assert build(default=1)(["z", "b"]).tolist() == [1, 2]
    for options, problem in [
        ({"max_size": 1}, "at least 2"),
        ({"reserved": "<pad>"}, "Pass a list"),
        ({"reserved": [0]}, "int and str"),
        ({"reserved": ["", ""]}, "more than once"),
    ]:
        with pytest.raises(fl.Error, match=problem):
            build(**options)


def test_documents_may_be_lists_of_sentences_of_any_lengths():
    documents = fl.Dataset.from_sequence([[["a"], ["b", "a"]], [], [["c"]]])
    assert fl.Vocabulary.from_dataset(documents, reserved=[""]).values == ("", "a", "b", "c")
