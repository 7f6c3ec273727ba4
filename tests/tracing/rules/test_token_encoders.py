"""Against the real packages, with small vocabularies that are made here."""

import io

import pytest

import feedline as fl
from feedline.tracing.primitives.opaque_calls import BATCHED_CALL
from tests.helpers import plain
from tests.tracing.plain_calls import assert_as_called

sentencepiece = pytest.importorskip("sentencepiece")
tiktoken = pytest.importorskip("tiktoken")

TEXTS = ["the other thing", "", " ", "Naïve 🙂\n", "in the <|endoftext|> end", "cut \ud800"] * 2
ENCODING = tiktoken.Encoding(
    "small",
    pat_str=r" ?\w+| ?[^\s\w]+|\s+",
    mergeable_ranks={
        token: rank
        for rank, token in enumerate([*(bytes([n]) for n in range(256)), b"th", b"the", b" the"])
    },
    special_tokens={"<|endoftext|>": 259},
)


def processor(**options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the other thing", "in the end", "nothing there"] * 9),
        model_writer=(model := io.BytesIO()),
        vocab_size=18,
        minloglevel=2,
    )
    return sentencepiece.SentencePieceProcessor(model_proto=model.getvalue(), **options)


def is_batched(function):
    source = fl.Dataset.from_tensor_slices(TEXTS)
    evaluator = source.map(function)._node.analysis.evaluator
    return bool(evaluator) and BATCHED_CALL in {x.primitive for x in evaluator.program.steps}


def assert_batched(function):
    assert is_batched(function)
    assert_as_called(fl.Dataset.from_tensor_slices(TEXTS), function)


@pytest.mark.parametrize(
    "function",
    [
        ENCODING.encode,
        ENCODING.encode_ordinary,
        lambda text: ENCODING.encode_ordinary(text) + [ENCODING.eot_token],  # noqa: RUF005
        lambda text: ENCODING.encode("the") + ENCODING.encode(text, allowed_special="all"),
        lambda text: ENCODING.encode(text, allowed_special={"<|endoftext|>"}),
        lambda text: len(ENCODING.encode(text, disallowed_special=())) / ENCODING.n_vocab,
    ],
)
def test_tiktoken_gives_its_own_ids_and_errors(function):
    assert_batched(function)


def test_long_texts_that_are_shared_among_threads_keep_their_order():
    texts = [f"the {n} other things " * 40 for n in range(300)]
    source, pieces = fl.Dataset.from_tensor_slices(texts), processor()
    assert plain(source.map(ENCODING.encode)) == list(map(ENCODING.encode, texts))
    assert plain(source.map(pieces.encode)) == list(map(pieces.encode, texts))


@pytest.mark.parametrize("defaults", [{}, {"add_bos": True, "reverse": True}])
def test_sentencepiece_gives_its_own_ids_and_errors(defaults):
    pieces = processor(**defaults)
    assert_batched(pieces.encode)
    assert_batched(pieces.encode_as_ids)
    assert_batched(lambda text: pieces.EncodeAsIds(text) + [pieces.eos_id()])  # noqa: RUF005
    assert_batched(lambda text: pieces.Encode(text, out_type=int, add_bos=False, add_eos=True))


def test_sampling_pieces_and_subclasses_are_called_per_element():
    class Doubling(tiktoken.Encoding):
        def encode(self, text):
            return super().encode(text) * 2

    doubling = Doubling(**ENCODING.__getstate__())
    pieces, sampling, of_text = (
        processor(),
        processor(enable_sampling=True),
        processor(out_type=str),
    )
    functions = [
        lambda text: doubling.encode(text),
        lambda text: ENCODING.decode(ENCODING.encode(text)),
        lambda text: pieces.encode(text, enable_sampling=True),
        lambda text: pieces.encode(text, out_type=str),
        lambda text: sampling.encode(text),
        lambda text: of_text.encode(text),
        pieces.encode_as_pieces,
    ]
    assert list(map(is_batched, functions)) == [False] * len(functions)
