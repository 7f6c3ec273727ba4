"""Classify images with PyTorch, from a folder for each class.

By default the images are handwritten digits. See docs/recipes/images.md.
"""

import argparse
from pathlib import Path

import numpy as np
import sample_data
import torch
from torch import nn

import feedline as fl

EPOCHS, SAVE_EVERY = 8, 50
MEAN, STD = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]


def pipelines(files, size):
    def augment(path, label):
        image = fl.io.decode_image(fl.io.read_file(path), channels=3, expand_animations=False)
        image = fl.image.random_resized_crop(image, size, scale=(0.7, 1))
        return normalize(fl.image.color_jitter(image, brightness=0.2, contrast=0.2)), label

    def center(path, label):
        image = fl.io.decode_image(fl.io.read_file(path), channels=3, expand_animations=False)
        image = fl.image.center_crop(fl.image.resize_shorter_side(image, size), size)
        return normalize(image), label

    train, test = files.split([0.8, 0.2])
    return train.shuffle(seed=0).map(augment, seed=0).batch(64), test.map(center).batch(256)


def normalize(image):
    image = fl.image.convert_image_dtype(image, np.float32)
    return fl.image.normalize(image, MEAN, STD).transpose(2, 0, 1)


def build_model(classes):
    return nn.Sequential(
        *(nn.Conv2d(3, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.AdaptiveMaxPool2d(4)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, classes)),
    )


def fit(model, train, device, checkpoint=None):
    optimizer = torch.optim.Adam(model.parameters(), 3e-3)
    data = train.repeat(EPOCHS).to_torch(device)
    parts = {"model": model, "optimizer": optimizer, "data": data}
    if checkpoint and checkpoint.exists():
        for name, state in torch.load(checkpoint).items():
            parts[name].load_state_dict(state)

    for step, (images, labels) in enumerate(data, 1):
        nn.functional.cross_entropy(model(images), labels).backward()
        optimizer.step()
        optimizer.zero_grad()
        if checkpoint and step % SAVE_EVERY == 0:
            draft = checkpoint.with_suffix(".draft")
            torch.save({name: part.state_dict() for name, part in parts.items()}, draft)
            draft.replace(checkpoint)  # A crash can't leave half a checkpoint.


def main(folder=None, size=16, checkpoint=None):
    files = fl.FolderDataset(folder or sample_data.digit_folders(), ["jpg", "jpeg", "png"])
    train, test = pipelines(files, size)
    print(train.explain())

    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = build_model(len(files.classes)).to(device)
    fit(model, train, device, checkpoint)
    right = torch.cat([model(x).argmax(1) == labels for x, labels in test.to_torch(device)])
    print(f"{right.float().mean():.1%} of {len(right)} held-out images")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", help="it holds a folder of images for each class")
    parser.add_argument("--size", type=int, default=16, help="the side of the model's input")
    parser.add_argument("--checkpoint", type=Path, help="a file to save to and resume from")
    main(**vars(parser.parse_args()))
