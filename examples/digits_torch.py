"""Read handwritten digits with PyTorch, from TFRecords of PNG images, with augmentation.

The 1,797 digits are the UCI optical recognition set, by E. Alpaydin and C. Kaynak. scikit-learn
ships them.
"""

import io
import tempfile
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

import feedline as fl

EPOCHS = 10
FEATURES = {"png": fl.io.FixedLenFeature([], bytes), "label": fl.io.FixedLenFeature([], np.int64)}


def write_records(path):
    digits = load_digits()
    with fl.io.TFRecordWriter(path) as writer:
        for pixels, label in zip(digits.images, digits.target, strict=True):
            Image.fromarray(np.uint8(pixels * 255 / 16)).save(png := io.BytesIO(), "PNG")
            writer.write(fl.io.serialize_example({"png": png.getvalue(), "label": label}))


def decode(record):
    example = fl.io.parse_single_example(record, FEATURES)
    image = fl.io.decode_png(example["png"], channels=1)
    return fl.image.resize(image, [16, 16]) / 255, example["label"]


def augment(image, label):
    image = fl.image.random_crop(np.pad(image, [(1, 1), (1, 1), (0, 0)]), [16, 16, 1])
    return fl.image.random_contrast(image, 0.8, 1.2), label


def channels_first(image, label):
    return image.transpose(2, 0, 1), label


def main():
    fl.set_seed(0)
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(16, 32, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Flatten(), nn.Linear(32 * 4 * 4, 10)),
    ).to(device)
    optimiser = torch.optim.Adam(model.parameters(), 3e-3)

    with tempfile.TemporaryDirectory() as folder:
        write_records(path := Path(folder, "digits.tfrecord"))
        train, test = fl.TFRecordDataset(path).map(decode).split([0.8, 0.2])
        train = train.cache().shuffle(2000).map(augment).map(channels_first).batch(64)
        print(train.explain())
        for epoch in range(1, EPOCHS + 1):
            for images, labels in train.to_torch(device):
                optimiser.zero_grad()
                loss = nn.functional.cross_entropy(model(images), labels)
                loss.backward()
                optimiser.step()
            print(f"epoch {epoch}: loss {loss.item():.3f}")
        ((images, labels),) = test.map(channels_first).batch(1000).to_torch(device)

    accuracy = (model(images).argmax(1) == labels).float().mean()
    print(f"{accuracy:.1%} of {len(labels)} held-out digits")


if __name__ == "__main__":
    main()
