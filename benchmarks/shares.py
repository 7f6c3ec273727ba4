"""What one rank reads, tokenizes and holds of `pretrain`. It needs Linux."""

import itertools
import json
import os
import sys
import tempfile
import time
from pathlib import Path

import feedline as fl
from benchmarks.workloads import pretrain
from benchmarks.workloads.ranks import LANES

TARGET = 1.25
SHARDS, RANKS, ROWS_A_RANK, BUFFER = 10_000, 1024, 4, 1000
STEPS = 10, 2000, 6000


def counter(name, field):
    lines = Path("/proc/self", name).read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field))


def bytes_read_by(run):
    before = counter("io", "rchar")
    result = run()
    return counter("io", "rchar") - before, result


def feedline(paths, tokenizer, ranks):
    """The bytes read to infer the columns' types, those read in an epoch, and the documents."""

    def built():
        rows = pretrain.packed(paths, tokenizer).lanes(LANES)
        (own := rows.batch(pretrain.BATCH * ranks).for_rank(0, ranks, "uneven")).explain()
        return own

    list(built())  # Importing reads too.
    once, own = bytes_read_by(built)
    epoch, _ = bytes_read_by(lambda: list(own))
    return once, epoch, next(x.elements for x in own.profile().stages if x.name.startswith("map"))


def zephon(paths, tokenizer, ranks):
    """The same. It reads the least if each lane gets one chunk of documents."""
    documents = []
    with tempfile.TemporaryDirectory() as shared:
        place = {"world_size": ranks, "canonical_replicas": LANES, "aggregate_dir": shared}

        def built():
            chunk = pretrain.WORKLOAD.rows // LANES
            return pretrain.zephon(paths, tokenizer, chunk, lambda: documents.append(1), **place)

        list(built()())
        once, start = bytes_read_by(built)
        documents.clear()
        epoch, _ = bytes_read_by(lambda: list(start()))
    return once, epoch, len(documents)


def shares(paths, tokenizer):
    """By contender and number of ranks: the MB read once, and reads and documents over a share."""
    size, documents = sum(map(os.path.getsize, paths)), sum(1 for _ in pretrain.documents(paths))
    for (name, run), ranks in itertools.product(
        {"feedline": feedline, "Zephon": zephon}.items(), (8, 64)
    ):
        once, read, tokenized = run(paths, tokenizer, ranks)
        yield name, ranks, once / 1e6, read * ranks / size, tokenized * ranks / documents


def one_of_many(paths, tokenizer):
    """Figures for the last rank of many. The shards are links to `pretrain`'s files."""
    with tempfile.TemporaryDirectory(dir=Path(paths[0]).parent) as folder:
        for number in range(SHARDS):
            os.link(paths[number % len(paths)], f"{folder}/{number:05}.jsonl")

        def batches():
            files = fl.Dataset.list_files(f"{folder}/*.jsonl", seed=0)
            rows = pretrain.packed(files, tokenizer).repeat().shuffle(BUFFER, seed=0).lanes(RANKS)
            return iter(rows.batch(ROWS_A_RANK * RANKS).for_rank(RANKS - 1, RANKS))

        next(iter(pretrain.packed(paths[:1], tokenizer)))  # So that imports are not counted.
        opened = set()
        sys.addaudithook(
            lambda event, x: event == "open" and folder in str(x[0]) and opened.add(x[0])
        )
        held, start = counter("status", "RssAnon"), time.perf_counter()
        once, iterator = bytes_read_by(batches)
        inferred, _ = len(opened), opened.clear()
        first, _ = bytes_read_by(lambda: next(iterator))
        yield "seconds to the first batch", f"{time.perf_counter() - start:.1f}"
        yield "files and MB read for the columns' types", f"{inferred}, {once / 1e6:.0f}"
        yield "files and MB read for the first batch", f"{len(opened)}, {first / 1e6:.0f}"
        for done, step in itertools.pairwise([1, *STEPS]):
            sum(1 for _ in itertools.islice(iterator, step - done))
            state, start = json.dumps(iterator.state_dict()), time.perf_counter()
            grown = (counter("status", "RssAnon") - held) / 1e3
            with batches() as restored:
                restored.load_state_dict(json.loads(state))
                next(restored)
            yield (
                f"at step {step:,}: MB held, bytes of state, seconds to build and restore",
                (f"{grown:.0f}, {len(state):,}, {time.perf_counter() - start:.1f}"),
            )
        iterator.close()
