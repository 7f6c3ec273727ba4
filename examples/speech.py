"""Train a small speech recogniser with PyTorch and CTC, from a manifest of clips.

The default clips are so few that the model only learns them by heart. See docs/recipes/speech.md.
"""

import argparse
import string
from pathlib import Path

import numpy as np
import sample_data
import torch
from torch import nn

import feedline as fl

SAVE_EVERY = 50
LETTERS = fl.Vocabulary(["", " ", "'", *string.ascii_lowercase])  # Id 0 is CTC's blank.


def batches(manifest):
    folder = f"{manifest.parent}/"

    def example(row):
        audio, rate = fl.audio.decode(fl.io.read_file(folder + row["path"]), mono=True)
        audio = fl.audio.resample(audio, rate * fl.random.integers([], 9, 12) / 10, 16000)
        mel = fl.audio.log_mel(audio, 16000)
        low = fl.random.integers([], 70)
        mel[:, low : low + 10] = 0
        text = fl.strings.regex_replace(row["text"].lower(), "[^a-z' ]", "")
        ids = LETTERS(fl.strings.unicode_split(text))
        return {"mel": mel, "frames": len(mel), "ids": ids, "letters": len(ids)}

    clips = fl.JsonLinesDataset(manifest).shuffle(100_000, seed=0).repeat().map(example, seed=0)
    return clips.bucket_by_sequence_length(lambda x: x["frames"], [100, 800], [16, 4, 2])


def build_model():
    """It takes bands by frames, and scores each letter in each frame."""
    return nn.Sequential(
        *(nn.Conv1d(80, 64, 9, padding="same"), nn.ReLU()),
        *(nn.Conv1d(64, 64, 9, padding="same", dilation=2), nn.ReLU()),
        *(nn.Conv1d(64, len(LETTERS), 1), nn.LogSoftmax(1)),
    )


def fit(model, train, steps, checkpoint=None):
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    data = train.take(steps).to_torch()
    parts = {"model": model, "optimizer": optimizer, "data": data}
    if checkpoint and checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    for step, x in enumerate(data, 1):
        scores = model(x["mel"].transpose(1, 2)).permute(2, 0, 1)
        loss = nn.CTCLoss(zero_infinity=True)(scores, x["ids"], x["frames"], x["letters"])
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step == 1 or step % 10 == 0:
            print(f"loss {loss.item():.3f}")
        if checkpoint and step % SAVE_EVERY == 0:
            draft = checkpoint.with_suffix(".draft")
            torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
            draft.replace(checkpoint)  # A crash can't leave half a checkpoint.


def main(manifest=None, steps=400, checkpoint=None):
    train = batches(manifest or sample_data.speech())
    print(train.explain())
    torch.manual_seed(0)
    model = build_model()
    fit(model, train, steps, checkpoint)

    x = next(iter(train.to_torch()))
    guesses = model(x["mel"].transpose(1, 2)).argmax(1)
    for ids, guess, frames in zip(x["ids"], guesses, x["frames"], strict=True):
        print(f"{spell(ids)!r} is heard as {spell(guess[:frames].unique_consecutive())!r}")
    return model


def spell(ids):
    return "".join(LETTERS.decode(np.asarray(ids)))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    rows = 'JSON Lines, with a "path" from its own folder and a "text" in each row'
    parser.add_argument("manifest", nargs="?", type=Path, help=rows)
    parser.add_argument("--steps", type=int, default=400)
    parser.add_argument("--checkpoint", type=Path, help="a file to save to and resume from")
    main(**vars(parser.parse_args()))
