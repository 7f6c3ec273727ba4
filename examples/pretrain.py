"""Pretrain a small language model on several processes, and resume on another number of them.

    torchrun --nproc-per-node 4 examples/pretrain.py [FOLDER]

trains, and keeps its corpora and checkpoints in the folder. Run it again to go on from the last
checkpoint, with 1, 2, 4 or 8 processes. Without torchrun it is a demonstration: it starts four
processes, kills them, resumes on two, and compares their batches with those of one process.

The corpora are Python's own language reference, as JSON Lines, and its library's code, as Parquet.
"""

import json
import os
import pydoc_data.topics
import re
import socket
import sys
import tempfile
import zlib
from pathlib import Path
from subprocess import PIPE, STDOUT, Popen

import pyarrow
import pyarrow.parquet
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tokenizers import Tokenizer
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import feedline as fl

STEPS, SAVE_EVERY = 24, 4
LANES, BATCH, LENGTH, WIDTH = 8, 8, 64, 32
VOCABULARY, END_OF_TEXT = 50257, 50256


def batches(folder):
    """The global batches. Each row has LENGTH + 1 tokens, to shift into inputs and targets."""
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")

    def rows(documents):
        return (
            documents.filter(lambda document: len(document["text"]) >= 100)
            .shuffle(200, seed=1)
            .repeat()
            .map(lambda document: [*tokenizer.encode(document["text"]).ids, END_OF_TEXT])
            .pack(LENGTH + 1, "concat")
        )

    prose = fl.JsonLinesDataset(fl.Dataset.list_files(folder / "prose-*.jsonl", seed=0))
    code = fl.ParquetDataset(fl.Dataset.list_files(folder / "code-*.parquet", seed=0))
    # Packed rows all have one length, so mixing them mixes the corpora by tokens.
    mixed = fl.Dataset.sample_from_datasets([rows(prose), rows(code)], [0.7, 0.3], seed=0)
    return mixed.shuffle(100, seed=2).lanes(LANES).batch(BATCH).take(STEPS)


def write_corpora(folder):
    prose = [x for topic in pydoc_data.topics.topics.values() for x in topic.split("\n\n")]
    for shard in range(5):
        lines = (json.dumps({"text": text}) + "\n" for text in prose[shard::5])
        (folder / f"prose-{shard}.jsonl").write_text("".join(lines))
    modules = sorted(Path(os.__file__).parent.glob("[a-f]*.py"))
    for shard in range(3):
        code = [x for path in modules[shard::3] for x in path.read_text("utf-8").split("\n\n\n")]
        table = pyarrow.table({"text": code})
        pyarrow.parquet.write_table(table, folder / f"code-{shard}.parquet", row_group_size=50)


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens = nn.Parameter(torch.randn(VOCABULARY, WIDTH) * 0.02)
        self.places = nn.Parameter(torch.randn(LENGTH, WIDTH) * 0.02)
        self.layer = nn.TransformerEncoderLayer(WIDTH, 2, 4 * WIDTH, dropout=0, batch_first=True)

    def forward(self, tokens):
        earlier = nn.Transformer.generate_square_subsequent_mask(LENGTH)
        x = self.layer(self.tokens[tokens[:, :-1]] + self.places, earlier, is_causal=True)
        return nn.functional.cross_entropy((x @ self.tokens.T).flatten(0, 1), tokens[:, 1:].ravel())


def checksum(rows):
    """It doesn't depend on the rows' order, so the ranks' checksums add up to the batch's."""
    return sum(zlib.crc32(row.tobytes()) for row in rows)


def train(folder):
    if dist.get_rank() == 0 and not (folder / "code-2.parquet").exists():
        folder.mkdir(exist_ok=True)
        write_corpora(folder)
    dist.barrier()

    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    data = batches(folder).for_rank().to_torch()

    def checkpoint():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "data": data}

    # PyTorch writes a checkpoint's metadata last, so only whole ones have it.
    done = max((int(x.parent.name) for x in folder.glob("checkpoints/*/.metadata")), default=0)
    if done:
        dcp.load(saved := checkpoint(), checkpoint_id=folder / "checkpoints" / str(done))
        parts = {"model_state_dict": saved["model"], "optim_state_dict": saved["optimizer"]}
        set_state_dict(model, optimizer, **parts)

    for step, batch in enumerate(data, done + 1):
        (loss := model(batch["tokens"])).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % SAVE_EVERY == 0:
            dcp.save(checkpoint(), checkpoint_id=folder / "checkpoints" / str(step))
        sums = torch.tensor([loss.item(), checksum(batch["tokens"].numpy())], dtype=torch.float64)
        dist.all_reduce(sums)
        if dist.get_rank() == 0:
            mean = sums[0] / dist.get_world_size()
            print(f"step {step}: batch {int(sums[1]):09x}, loss {mean:.3f}", flush=True)


def launch(processes, folder, last_step):
    """Train under torchrun, and kill it at a step. Returns each step's number and checksum."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    torchrun = [sys.executable, "-m", "torch.distributed.run", f"--nproc-per-node={processes}"]
    command = [*torchrun, "--master-addr=127.0.0.1", f"--master-port={port}", __file__, folder]
    print(f"On {processes} processes:")
    seen = []
    with Popen(command, stdout=PIPE, stderr=STDOUT, text=True) as run:
        for line in run.stdout:
            print(line, end="", flush=True)
            if found := re.match(r"step (\d+): batch (\w+)", line):
                seen.append((int(found[1]), int(found[2], 16)))
                if seen[-1][0] == last_step:
                    run.terminate()
                    run.communicate()
                    print("Killed.")
                    break
    return seen


def main():
    with tempfile.TemporaryDirectory() as folder:
        seen = launch(4, folder, last_step=2 * SAVE_EVERY + 2) + launch(2, folder, last_step=None)
        expected = {n: checksum(x["tokens"]) for n, x in enumerate(batches(Path(folder)), 1)}
    same = set(seen) == set(expected.items())
    print(f"The batches are {'' if same else 'NOT '}those of one uninterrupted process.")


if __name__ == "__main__" and "RANK" in os.environ:
    dist.init_process_group("gloo")
    train(Path(sys.argv[1] if sys.argv[1:] else "pretrain-run"))
    dist.destroy_process_group()  # After the model has gone, or freeing that can deadlock.
elif __name__ == "__main__":
    main()
