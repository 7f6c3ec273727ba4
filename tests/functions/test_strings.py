"""`fl.strings`."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import feedline as fl
from feedline.base import warmup
from feedline.ops.batching.padded_batch import PaddedBatch
from tests.helpers import plain, stream
from tests.searches import scaled
from tests.tracing.oracle import define, expressions

CALLS = expressions(r"""
    split(t); split(t, ","); split(t, maxsplit=1); split([t, t]); lower(t); upper(t, "utf-8")
    strip(t); length(t); length(t, "UTF8_CHAR"); substr(t, i, 2); substr(t, [0, i], -1, "UTF8_CHAR")
    join([t, "x", t], "-"); join(fl.strings.split(t, ","), "+"); regex_replace(t, "(a)+", r"<\1>")
    regex_replace(t, r"\b.", "", False); regex_full_match(t, "a|1.*"); to_number(t, np.int32)
    to_number(fl.strings.split(t)); to_hash_bucket_fast(fl.strings.split(t), 97)
    lower(fl.strings.split([t, t])); split(fl.strings.split(t, ","))
    reduce_join(fl.strings.split(t, ","), None); reduce_join([[t, t], [t, t]], 0, True, "-")
    reduce_join(fl.strings.split([t, t], ","), -1); unicode_split(fl.strings.split(t))
    reduce_join(fl.strings.split([t], ","), None, True)
    reduce_join(fl.strings.split(fl.strings.split(t, ","), "a"), -1, False, "."); unicode_split(t)
    reduce_join(fl.strings.split([t, t], ","), -1, True); ngrams(fl.strings.split(t), [1, 2])
    ngrams(fl.strings.split([t, t]), 3, "", "#"); ngrams([[t, t, t]], 2); as_string(i)
    ngrams(fl.strings.unicode_split(t), 4, preserve_short_sequences=True); as_string(t, width=3)
    as_string([i / 3, 1.0], 2); as_string(fl.strings.length(fl.strings.split(t)) > 1)
""")
TEXTS = st.lists(st.lists(st.sampled_from([*"aA1 ,ß\t"]), max_size=6).map("".join), min_size=1)


@pytest.mark.parametrize("call", CALLS)
@settings(max_examples=scaled(8))
@given(texts=TEXTS, as_bytes=st.booleans(), position=st.integers(-2, 2))
def test_a_block_gives_what_its_elements_give(call, texts, as_bytes, position):
    texts = [text.encode() for text in texts] if as_bytes else texts
    source = fl.Dataset.from_tensor_slices((texts, [position] * len(texts)))
    function = define("t, i", f"fl.strings.{call}")
    assert stream(source.map(function, vectorize=True)) == stream(
        source.map(function, vectorize=False)
    )


def test_str_stays_str_and_bytes_stays_bytes():
    assert fl.strings.lower("ÀB") == "Àb"
    assert fl.strings.lower("ÀB ΟΔΟΣ", "utf-8") == "àb οδος"
    assert fl.strings.upper(b"a\xff") == b"A\xff"
    assert fl.strings.join(["a", b"b"], " ") == b"a b"


def test_split_words_are_batched_as_ragged():
    lines = fl.Dataset.from_tensor_slices(["a b", "c d", "", "e"])
    assert [batch.to_list() for batch in lines.map(fl.strings.split).batch(2)] == [
        [["a", "b"], ["c", "d"]],
        [[], ["e"]],
    ]


def test_a_ragged_batch_is_worked_on_whole():
    words = fl.Dataset.from_tensor_slices(["a bb", "ccc"]).map(fl.strings.split).batch(2)
    (lengths,) = words.map(fl.strings.length, vectorize=True)
    assert lengths.to_list() == [[1, 2], [3]]


def test_the_buckets_are_tensorflows_for_every_length():
    texts = ["abcdefghij"[: n % 10] + "0123456789" * (n // 10) for n in (0, 3, 7, 16, 30, 64, 200)]
    assert plain(fl.strings.to_hash_bucket_fast(texts, 1_000_003)) == [
        377723,
        152962,
        421967,
        420048,
        896785,
        998320,
        401180,
    ]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: fl.strings.to_number(["1", "one"]), "Expected float32, but got 'one'"),
        (lambda: fl.strings.to_number("0x10", np.int32), "Expected int32, but got '0x10'"),
        (lambda: fl.strings.to_number("300", np.uint8), "Expected uint8"),
        (lambda: fl.strings.substr("é", 1, 1), "UTF8_CHAR"),
        (lambda: fl.strings.substr("abc", 4, 1), "position 4 is outside"),
        (lambda: fl.strings.lower(3), "lower expected bytes or str, but got int64"),
        (lambda: fl.strings.length("a", "chars"), "unit must be one of"),
        (lambda: fl.strings.regex_full_match("a", "a)(b"), "regex_full_match"),
    ],
)
def test_errors_name_the_cause(call, message):
    with pytest.raises(fl.InvalidArgumentError, match=message):
        call()


@settings(max_examples=scaled(40))
@given(lines=st.lists(st.text("ab \t\x1cé", max_size=9), min_size=1, max_size=30))
def test_a_long_job_splits_and_pads_as_a_short_one_does(lines):
    def batches():
        words = fl.Dataset.from_tensor_slices(lines).skip(1).map(fl.strings.split)
        pairs = words.map(lambda words: (words, fl.strings.length(words), len(words)))
        buckets = pairs.bucket_by_sequence_length(lambda words, sizes, n: n, [2], [2, 3])
        return stream(buckets), stream(pairs.padded_batch(2, padding_values=("?", -1, 0)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(warmup, "LONG", 2**62)
        patch.setattr(PaddedBatch, "pad_each_to_longest", lambda *_: None)
        expected = batches()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(warmup, "LONG", 0)
        assert batches() == expected


@pytest.mark.parametrize(
    ("text", "pattern", "rewrite", "expected"),
    [
        (b"\xffabb", "b", "-", b"\xffa-b"),
        ("éaéa", "[^é]", r"<\0>", "é<a>éa"),
        ("éé", ".", r"\\1", r"\1é"),
        ("abcdefg!", "(.)" * 7, r"\7\\\1", "g\\a!"),
    ],
)
def test_only_the_first_match_is_replaced(text, pattern, rewrite, expected):
    assert fl.strings.regex_replace(text, pattern, rewrite, replace_global=False) == expected


def test_a_group_that_is_out_of_reach_is_refused():
    with pytest.raises(fl.InvalidArgumentError, match="groups up to"):
        fl.strings.regex_replace("abcdefgh", "(.)" * 8, r"\8", replace_global=False)
