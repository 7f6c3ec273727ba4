"""Against the real tokenizers, which load by name."""

# ruff: noqa: RUF005 (a trace follows `ids + [end]`, as people write it)

import copy
import functools
import json
import os
import threading

import numpy as np
import pytest

import feedline as fl
from feedline.tracing.primitives.opaque_calls import BATCHED_CALL, OPAQUE_CALL
from feedline.tracing.rules import library
from tests.helpers import plain, run_script
from tests.tracing.plain_calls import assert_as_called

os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
tokenizers = pytest.importorskip("tokenizers")
transformers = pytest.importorskip("transformers")

GPT2, BERT = "openai-community/gpt2", "google-bert/bert-base-uncased"
TEXTS = [
    "Hello, world!",
    "",
    " ",
    "Naïve café 🙂 日本語\n\ttabs",
    "special <|endoftext|> and [SEP] and </s> tokens",
    "a long text that has to be cut " * 6,
] * 2
PAIRS = ["Is it?", "", "short", "", "a longer question, which has to be cut too", "why"] * 2


@functools.cache
def loaded(name):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    return tokenizer


def own(name=BERT):
    return copy.deepcopy(loaded(name))


def rows():
    return fl.Dataset.from_tensor_slices({"text": TEXTS, "pair": PAIRS, "n": np.arange(12)})


def primitives(dataset):
    return [step.primitive for step in dataset._node.analysis.evaluator.program.walk()]


def assert_batched(function, source=None):
    source = rows() if source is None else source
    assert BATCHED_CALL in primitives(source.map(function, vectorize=True))
    assert_as_called(source, function)


def assert_per_element(function):
    assert rows().map(function)._node.analysis.evaluator is None
    assert_as_called(rows(), function)


@pytest.mark.parametrize("name", [GPT2, BERT, "google-t5/t5-small"])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"truncation": True, "add_special_tokens": False, "return_attention_mask": False},
        {"max_length": 9, "return_token_type_ids": True, "return_special_tokens_mask": True},
        {"truncation": True, "max_length": 12, "padding": "max_length"},
        {"truncation": "only_first", "max_length": 8, "split_special_tokens": True},
        {"max_length": 10, "padding": "max_length", "padding_side": "left"},
        {"max_length": 10, "padding": "max_length", "pad_to_multiple_of": 8},
        {"truncation": True, "max_length": 12, "padding": "max_length", "return_tensors": "np"},
        {"return_tensors": "np"},
    ],
    ids=str,
)
def test_calls_give_what_the_tokenizer_gives(name, options):
    tokenizer = loaded(name)
    assert_batched(lambda row: tokenizer(row["text"], **options))
    assert_batched(lambda row: tokenizer(row["text"], row["pair"], **options))


def test_results_are_read_as_people_read_them():
    tokenizer = loaded(BERT)

    def labelled(row):
        encoded = tokenizer(row["text"], truncation=True, max_length=8, padding="max_length")
        ids = encoded["input_ids"]
        encoded["labels"] = [-100 if x == tokenizer.pad_token_id else x for x in ids]
        encoded.pop("token_type_ids")
        if row["n"] % 2:
            encoded["attention_mask"].append(7)
        return encoded

    def prompted(row):
        prompt = tokenizer.encode(f"Question: {row['pair']}", add_special_tokens=False)
        answer = tokenizer(text=row["text"]).input_ids + tokenizer.encode("the end")
        return {"ids": prompt + answer, "start": len(prompt), "size": len(tokenizer)}

    for function in [
        labelled,
        prompted,
        lambda row: tokenizer(row["text"])["input_ids"] + [tokenizer.sep_token_id],
        lambda row: {**tokenizer(row["text"] + tokenizer.sep_token), "label": row["n"]},
        lambda row: dict(tokenizer("a constant", text_pair=row["pair"])),
        lambda row: {k: v[0] for k, v in tokenizer(row["text"], return_tensors="np").items()},
        lambda row: np.array(tokenizer.encode(row["text"])[:4], np.int32),
        lambda row: tokenizer.encode(row["text"]).count(tokenizer.convert_tokens_to_ids("[SEP]")),
    ]:
        assert_batched(function)


def test_the_tokenizer_is_found_wherever_it_is_kept():
    tokenizer = loaded(BERT)

    class Preparer:
        def __init__(self):
            self.tokenizer, self.length = tokenizer, 6

        def __call__(self, text):
            return self.tokenizer(text, truncation=True, max_length=self.length)

    partial = functools.partial(tokenizer, truncation=True, max_length=6)
    for function in [tokenizer, tokenizer.encode, partial, Preparer()]:
        assert_batched(function, fl.Dataset.from_tensor_slices(TEXTS))


def test_a_field_of_a_json_line_gets_the_batch_form():
    tokenizer = loaded(GPT2)
    lines = [json.dumps({"text": text}) for text in [*TEXTS, None, 3, "\ud800"]]
    source = fl.Dataset.from_tensor_slices([*lines, "{}", "{"])
    assert_batched(lambda line: tokenizer(json.loads(line)["text"]).input_ids, source)

    lists = fl.Dataset.from_tensor_slices([json.dumps({"text": ["a", "b"]})] * 9)
    found = lists.map(lambda line: tokenizer(json.loads(line)["text"]).input_ids)
    assert plain(found) == [[[64], [65]]] * 9


def test_only_the_columns_and_fields_that_are_read_are_made():
    tokenizer = loaded(BERT)
    dataset = rows().map(lambda row: tokenizer(row["text"])["input_ids"])
    assert dataset._node.analysis.evaluator.program.reads(None) == {0}
    assert OPAQUE_CALL not in primitives(dataset)


def test_all_else_is_called_per_element():
    tokenizer = own()
    tokenizer.chat_template = "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}"
    for function in [
        lambda row: tokenizer(row["text"], padding=True),
        lambda row: tokenizer(row["text"], max_length=6, return_overflowing_tokens=True)[
            "input_ids"
        ][0],
        lambda row: tokenizer(row["text"], text_target=row["pair"]),
        lambda row: tokenizer(row["text"], truncation=True, max_length=int(row["n"]) + 4),
        lambda row: tokenizer(row["text"].split(), is_split_into_words=True),
        lambda row: tokenizer([row["text"], row["text"]]),
        lambda row: tokenizer(row["text"]).word_ids().count(0),
        lambda row: len(tokenizer(row["text"])[0].offsets),
        lambda row: tokenizer.decode(tokenizer.encode(row["text"])),
        lambda row: tokenizer.apply_chat_template([{"role": "user", "content": row["text"]}]),
    ]:
        assert_per_element(function)


def test_a_chat_template_that_is_marked_pure_leaves_the_batch_form_to_the_tokenizer():
    tokenizer = loaded(GPT2)
    template = "{% for m in messages %}{{ m.role }}: {{ m.content }} {% endfor %}"

    @fl.pure
    def rendered(messages):
        return tokenizer.apply_chat_template(messages, chat_template=template, tokenize=False)

    assert_batched(lambda row: tokenizer(rendered([{"role": "user", "content": row["text"]}])))


def test_a_tokenizer_with_code_of_its_own_or_with_dropout_is_not_known():
    class Shouting(type(loaded(BERT))):
        def _encode_plus(self, text, **options):
            return super()._encode_plus(text + "!", **options)

    class Splitter:
        def pre_tokenize(self, text):
            pass

    subclassed, patched, custom, dropping = own(), own(), own(), own(GPT2)
    subclassed.__class__ = Shouting
    patched.encode = lambda text: [1]
    custom.backend_tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.PreTokenizer.custom(
        Splitter()
    )
    dropping.backend_tokenizer.model.dropout = 0.5
    unknown = [subclassed, patched, custom, dropping, dropping.backend_tokenizer]
    assert list(map(library.stand_in, [*unknown, transformers.ByT5Tokenizer()])) == [None] * 6
    assert_per_element(lambda row: subclassed(row["text"]))


def test_an_error_of_the_tokenizer_is_its_own():
    tokenizer = own(GPT2)
    tokenizer.pad_token = None
    with pytest.raises(ValueError, match="does not have a padding token"):
        list(rows().map(lambda row: tokenizer(row["text"], padding="max_length", max_length=4)))


def test_added_tokens_keep_their_ids():
    tokenizer = own()
    tokenizer.add_tokens(["<zzz>", "hello, w", "<aaa>"])
    tokenizer.add_special_tokens({"pad_token": "<new>"})
    options = {"padding": "max_length", "max_length": 30}
    assert_batched(lambda row: tokenizer(row["text"] + "<aaa> <new><zzz>", **options))


@pytest.mark.parametrize(
    "change",
    [
        lambda tokenizer: setattr(tokenizer, "padding_side", "left"),
        lambda tokenizer: setattr(tokenizer, "truncation_side", "left"),
        lambda tokenizer: setattr(tokenizer, "pad_token", "[MASK]"),
        lambda tokenizer: setattr(tokenizer, "sep_token", "[MASK]"),
        lambda tokenizer: setattr(tokenizer, "model_max_length", 9),
        lambda tokenizer: tokenizer.add_tokens(["hello, w"]),
        lambda tokenizer: setattr(tokenizer.backend_tokenizer.normalizer, "lowercase", False),
        lambda tokenizer: setattr(
            tokenizer.backend_tokenizer, "post_processor", tokenizers.processors.ByteLevel()
        ),
    ],
)
def test_a_later_pass_sees_a_change_of_settings(change):
    tokenizer = own()
    tokenizer.model_max_length = 12

    def function(row):
        ids = tokenizer.encode(row["text"], truncation=True, padding="max_length")
        return ids + [tokenizer.sep_token_id]

    dataset = rows().map(function, vectorize=True)
    before = plain(dataset)
    change(tokenizer)
    assert before != plain(dataset) == [function({"text": text}) for text in TEXTS]


def test_calls_with_other_settings_on_other_threads_change_nothing():
    tokenizer, done, wrong = own(), threading.Event(), []
    expected = [(tokenizer.encode(x), tokenizer.encode(x, max_length=5)) for x in TEXTS] * 300

    def disturb():
        while not done.is_set():
            ids = tokenizer.encode(TEXTS[5], truncation=True, max_length=3)
            wrong.extend([ids] * (len(ids) != 3))

    dataset = fl.Dataset.from_tensor_slices(TEXTS * 300).map(
        lambda text: (tokenizer.encode(text), tokenizer.encode(text, max_length=5))
    )
    (thread := threading.Thread(target=disturb)).start()
    try:
        found = plain(dataset.with_options(fl.Options(block_bytes=1 << 15)).prefetch(2))
    finally:
        done.set()
        thread.join()
    assert (found, wrong) == (expected, [])


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_fork_after_the_tokenizers_threads_have_started_does_not_wait_for_them():
    script = f"""
        import os, signal
        os.environ["TOKENIZERS_PARALLELISM"] = "true"
        import feedline as fl, tokenizers
        tokenizer = tokenizers.Tokenizer.from_pretrained({BERT!r})
        texts = fl.Dataset.from_tensor_slices(["one text", "and another"] * 50)
        sizes = texts.map(lambda text: len(tokenizer.encode(text).ids), vectorize=True)
        assert sum(sizes) == 400
        if not (child := os.fork()):
            signal.alarm(30)
            os._exit(int(sum(sizes) != 400))
        print(os.waitpid(child, 0)[1])
    """
    output, errors = run_script(script).communicate()
    assert output.strip() == b"0", errors


def test_a_tokenizer_travels_to_workers():
    backend = own().backend_tokenizer
    source = fl.Dataset.from_tensor_slices(TEXTS)
    remote = source.map(lambda x: backend.encode(x).ids, num_parallel_calls=1, executor="process")
    assert plain(remote) == [backend.encode(text).ids for text in TEXTS]


def test_a_backend_is_called_with_its_own_settings():
    backend = own().backend_tokenizer
    backend.no_padding()
    backend.no_truncation()

    def function(row):
        encoding = backend.encode(row["text"], row["pair"])
        encoding.ids.append(5)
        return encoding.ids + [backend.token_to_id("[SEP]")], encoding.type_ids

    assert_batched(function)
    backend.enable_truncation(9, direction="left")
    backend.enable_padding(length=7, pad_id=3)
    assert_batched(lambda row: backend.encode(row["text"], add_special_tokens=False).ids)
    assert_batched(lambda row: backend.encode(row["text"]).attention_mask)
    assert_per_element(lambda row: backend.encode(row["text"]).tokens)
    backend.enable_padding()
    assert_per_element(lambda row: backend.encode(row["text"]).ids)
