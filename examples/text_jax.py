"""Train a small language model with JAX on packed text, kill it, and resume it exactly.

With no argument it does all that, and compares the weights with an uninterrupted run's. Given a
file's name it only trains, and keeps its checkpoint there. The text is scikit-learn's descriptions
of its datasets.
"""

import importlib.util
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

import feedline as fl

STEPS, LENGTH, WIDTH = 300, 96, 32


def batches():
    folder = Path(importlib.util.find_spec("sklearn").origin).parent / "datasets" / "descr"
    return (
        fl.TextLineDataset(folder / "*.rst", encoding=None)
        .map(lambda line: fl.io.decode_raw(line.strip(), np.uint8)[:LENGTH])
        .filter(lambda tokens: len(tokens) > 1)
        .shuffle(500, seed=0)
        .repeat()
        .pack(LENGTH)
        .batch(16)
    )


def loss_of(weights, batch):
    """One layer of attention, which sees only the earlier bytes of the same line."""
    tokens, segments = batch["tokens"], batch["segment_ids"]
    x = weights["bytes"][tokens] + weights["places"][batch["positions"]]
    query, key, value = jnp.split((x @ weights["attention"])[:, :, None], 3, axis=-1)
    same_line = segments[:, None, :, None] == segments[:, None, None, :]
    x += jax.nn.dot_product_attention(query, key, value, mask=same_line, is_causal=True)[:, :, 0]
    scores = jax.nn.log_softmax(x @ weights["output"])
    picked = jnp.take_along_axis(scores[:, :-1], tokens[:, 1:, None].astype(int), -1)[..., 0]
    return -picked.mean(where=(segments[:, 1:] == segments[:, :-1]) & (segments[:, 1:] > 0))


@jax.jit
def step(weights, batch):
    loss, gradients = jax.value_and_grad(loss_of)(weights, batch)
    return jax.tree.map(lambda x, gradient: x - gradient, weights, gradients), loss


def train(checkpoint):
    shapes = {"bytes": (256, WIDTH), "places": (LENGTH, WIDTH), "output": (WIDTH, 256)}
    shapes["attention"] = (WIDTH, 3 * WIDTH)
    random = np.random.default_rng(0)
    weights = {name: np.float32(random.normal(0, 0.1, shape)) for name, shape in shapes.items()}
    data, done = batches().take(STEPS).to_jax(), 0
    if checkpoint.exists():
        with np.load(checkpoint) as saved:
            weights, done = {name: saved[name] for name in shapes}, int(saved["done"])
            data.load_state_dict(json.loads(str(saved["data"])))

    for count, batch in enumerate(data, done + 1):
        weights, loss = step(weights, batch)
        if count % 50 == 0:
            # The weights and the data's position go into one file, whole or not at all.
            draft = checkpoint.with_suffix(".draft.npz")
            np.savez(draft, **weights, done=count, data=json.dumps(data.state_dict()))
            draft.replace(checkpoint)
            print(f"step {count}: loss {loss:.3f}", flush=True)


def main():
    with tempfile.TemporaryDirectory() as folder:
        killed, whole = Path(folder, "killed.npz"), Path(folder, "whole.npz")
        command = [sys.executable, __file__, killed]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            print(process.stdout.readline(), process.stdout.readline(), "Killed.", sep="")
            process.kill()
        train(killed)
        print("Once more, in one go.")
        train(whole)
        with np.load(killed) as ours, np.load(whole) as theirs:
            same = all(np.array_equal(ours[x], theirs[x]) for x in ours if x != "data")
        print(f"The weights are {'the same' if same else 'different'}.")


if __name__ == "__main__":
    train(Path(sys.argv[1])) if len(sys.argv) > 1 else main()
