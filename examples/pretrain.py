"""Pretrain a small language model on several processes, and resume on another number of them.

    torchrun --nproc-per-node 4 examples/pretrain.py

Run it again to go on from the last checkpoint, with 1, 2, 4 or 8 processes. By default the corpora
are Python's language reference and its library's code. See docs/recipes/pretraining.md.
"""

import argparse
import zlib
from pathlib import Path

import sample_data
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from tokenizers import Tokenizer
from torch import nn
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict

import feedline as fl

LANES, BATCH, LENGTH, WIDTH = 8, 8, 64, 32
VOCABULARY, END_OF_TEXT = 50257, 50256
SAVE_EVERY = 4


def batches(prose_files, code_files):
    tokenizer = Tokenizer.from_pretrained("openai-community/gpt2")

    def rows(documents):
        return (
            documents.filter(lambda document: len(document["text"]) >= 100)
            .shuffle(200, seed=1)
            .repeat()
            .map(lambda document: [*tokenizer.encode(document["text"]).ids, END_OF_TEXT])
            .pack(LENGTH + 1, "concat")  # One more, to shift into inputs and targets.
        )

    prose = fl.JsonLinesDataset(fl.Dataset.list_files(prose_files, seed=0))
    code = fl.ParquetDataset(fl.Dataset.list_files(code_files, seed=0))
    mixed = fl.Dataset.sample_from_datasets([rows(prose), rows(code)], [0.7, 0.3], seed=0)
    return mixed.shuffle(100, seed=2).lanes(LANES).batch(BATCH)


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


def main(prose, code, steps, checkpoints):
    torch.manual_seed(0)
    model = nn.parallel.DistributedDataParallel(Model())
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    prose, code = prose or sample_data.prose(), code or sample_data.code()
    data = batches(prose, code).for_rank().to_torch()

    def state():
        weights, moments = get_state_dict(model, optimizer)
        return {"model": weights, "optimizer": moments, "data": data}

    # PyTorch writes a checkpoint's metadata last, so only whole ones have it.
    done = max((int(x.parent.name) for x in checkpoints.glob("*/.metadata")), default=0)
    if done:
        dcp.load(saved := state(), checkpoint_id=checkpoints / str(done))
        parts = {"model_state_dict": saved["model"], "optim_state_dict": saved["optimizer"]}
        set_state_dict(model, optimizer, **parts)

    for step, batch in zip(range(done + 1, steps + 1), data, strict=False):
        (loss := model(batch["tokens"])).backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % SAVE_EVERY == 0:
            dcp.save(state(), checkpoint_id=checkpoints / str(step))
        report(step, batch, loss)


def report(step, batch, loss):
    sums = torch.tensor([loss.item(), checksum(batch["tokens"].numpy())], dtype=torch.float64)
    dist.all_reduce(sums)
    if dist.get_rank() == 0:
        mean = sums[0] / dist.get_world_size()
        print(f"step {step}: batch {int(sums[1]):09x}, loss {mean:.3f}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--prose", help='a pattern of JSON Lines files with a "text" field')
    parser.add_argument("--code", help='a pattern of Parquet files with a "text" column')
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--checkpoints", type=Path, default="build/pretrain", help="a folder")
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    main(**vars(arguments))
    dist.destroy_process_group()  # After the model has gone, or freeing that can deadlock.
