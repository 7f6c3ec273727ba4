import atexit
import itertools
import json
import os
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.workload import BY_HAND, FEEDLINE, Workload

SHARDS, MIN_LENGTH, LENGTH, BATCH = 32, 200, 1024, 8
CHUNK = 1000


def load(rows):
    """Documents of about 1 kB. Words have Zipf's distribution, and a tenth take several tokens."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    from transformers import AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained("openai-community/gpt2", model_max_length=1 << 20)
    tokens = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    words = np.array([x[1:] for x in tokens if x[0] == "Ġ" and x[1:].isalpha() and x[1:].isascii()])
    words, generator = words.astype(object), np.random.default_rng(0)
    odds = 1 / np.arange(10, len(words) + 10)
    lengths = generator.gamma(2, 85, rows).astype(int) + 1
    text = generator.choice(words, lengths.sum(), p=odds / odds.sum())
    endings = np.array(["", "ish", "ery", ",", "."], object)
    text += generator.choice(endings, len(text), p=[0.8, 0.05, 0.05, 0.05, 0.05])
    lines = [
        json.dumps({"id": n, "text": " ".join(words), "source": f"site-{n % 97}"}) + "\n"
        for n, words in enumerate(np.split(text, lengths.cumsum()[:-1]))
    ]
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()))
    paths = [str(folder / f"shard-{n:02}.jsonl") for n in range(SHARDS)]
    for n, path in enumerate(paths):
        Path(path).write_text("".join(lines[n * rows // SHARDS : (n + 1) * rows // SHARDS]))
    return paths, tokenizer


def documents(paths):
    for path in paths:
        with open(path) as file:
            texts = (json.loads(line)["text"] for line in file)
            yield from (text for text in texts if len(text) >= MIN_LENGTH)


def check(batches, paths, tokenizer):
    """The contenders differ in whether they pad or drop the last batch, so that is left out."""
    batches = [np.asarray(x["tokens"] if isinstance(x, dict) else x) for x in batches][:-1]
    assert {batch.shape for batch in batches} == {(BATCH, LENGTH)}
    rows = tokenizer(list(documents(paths)))["input_ids"]
    expected = np.concatenate([[*ids, tokenizer.eos_token_id] for ids in rows])
    found = np.concatenate(batches, axis=None)
    assert len(expected) - len(found) < 2 * BATCH * LENGTH
    assert (found == expected[: len(found)]).all()


WORKLOAD = Workload(
    "Documents of 1 kB in 32 JSON Lines shards: a length filter, GPT-2's tokenizer, an end token, "
    "packed to 1,024, batch 8.",
    32_000,
    load,
    check,
    {BY_HAND: 0.9},
)


def packed(files, tokenizer):
    import feedline as fl

    rows = fl.JsonLinesDataset(files).filter(lambda row: len(row["text"]) >= MIN_LENGTH)
    ids = rows.map(lambda row: tokenizer(row["text"])["input_ids"] + [tokenizer.eos_token_id])
    return ids.pack(LENGTH, "concat")


@WORKLOAD.contender(FEEDLINE)
def feedline(paths, tokenizer):
    return packed(paths, tokenizer).batch(BATCH).__iter__


def batches_of(streams):
    """Cut arrays of tokens into batches."""
    left, size = np.zeros(0, np.int64), BATCH * LENGTH
    for tokens in streams:
        tokens = np.concatenate([left, tokens])
        whole, left = np.split(tokens, [len(tokens) // size * size])
        yield from whole.reshape(-1, BATCH, LENGTH)


@WORKLOAD.contender(BY_HAND)
def by_hand(paths, tokenizer):
    """The backend encodes one chunk on all cores, while this thread reads the next one."""
    encode, end = tokenizer.backend_tokenizer.encode_batch_fast, [tokenizer.eos_token_id]

    def joined(pending):
        rows = (part for encoding in pending.result() for part in (encoding.ids, end))
        return np.fromiter(itertools.chain.from_iterable(rows), np.int64)

    def streams():
        texts, waiting = documents(paths), []
        with ThreadPoolExecutor(2) as pool:
            while chunk := list(itertools.islice(texts, CHUNK)):
                waiting.append(pool.submit(encode, chunk))
                if len(waiting) > 2:
                    yield joined(waiting.pop(0))
            yield from map(joined, waiting)

    return lambda: batches_of(streams())


@WORKLOAD.contender("Hugging Face datasets", share=0.5)
def hugging_face(paths, tokenizer):
    """Streaming, with a batched map that gives one array of tokens for each chunk."""
    from datasets.io.json import JsonDatasetReader  # `load_dataset` would report to the hub.

    def tokenized(texts):
        kept = [text for text in texts if len(text) >= MIN_LENGTH]
        rows = tokenizer(kept, return_attention_mask=False)["input_ids"]
        ids = (part for ids in rows for part in (ids, [tokenizer.eos_token_id]))
        return {"tokens": [np.fromiter(itertools.chain.from_iterable(ids), np.int64)]}

    stream = JsonDatasetReader(paths, streaming=True).read()
    chunks = stream.select_columns("text").map(
        tokenized, input_columns="text", batched=True, batch_size=CHUNK, remove_columns="text"
    )
    return lambda: batches_of(chunk["tokens"] for chunk in chunks)


@WORKLOAD.contender("Zephon", share=0.25)
def zephon(paths, tokenizer, chunk=CHUNK, on_row=None, **options):
    from zephon import Pipeline
    from zephon.io import Dataset
    from zephon.work import StaticMixtureWorkSource

    dataset = Dataset.from_path("train", os.path.dirname(paths[0]))

    def kept(row):
        if len(row["text"]) < MIN_LENGTH:
            return None
        if on_row is not None:
            on_row()
        return row

    def start():
        source = StaticMixtureWorkSource(
            [dataset], {"train": 1.0}, chunk_size=chunk, shuffle_shards=False
        )
        pipeline = (
            Pipeline(source)
            .map_transform(kept)
            .tokenize(tokenizer, field="text", add_attention_mask=False, special_tokens="eos")
            .pack_flat(LENGTH, algorithm="wrap")
            .batch(BATCH)
            .options(**options)
        )
        return (np.array([x.payload["input_ids"] for x in batch.records]) for batch in pipeline)

    return start
