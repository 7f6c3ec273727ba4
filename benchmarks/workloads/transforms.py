import atexit
import os
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import FEEDLINE, Workload

BATCH, SIDE, CLASSES = 64, 224, 16
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
LOADER = "DataLoader"


def load(rows):
    """Parts of scikit-learn's two sample photos, in a folder for each class."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    generator, photos = np.random.default_rng(0), load_sample_images().images
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()))
    for row in range(rows):
        top, left, height, width = generator.integers([0, 0, 350, 450], [25, 90, 400, 550])
        (path := folder / f"{row % CLASSES:02}" / f"{row}.jpg").parent.mkdir(exist_ok=True)
        part = photos[row % 2][top : top + height, left : left + width]
        Image.fromarray(part).save(path, quality=92)
    return folder, rows


def check(batches, folder, rows):
    """Each class comes in full, in a shuffled order, normalised, and with no two crops alike."""
    classes, crops = [], set()
    for images, labels in batches:
        images = images.numpy()
        assert (images.dtype, images.shape[1:]) == (np.float32, (3, SIDE, SIDE))
        pixels = (images[:, :, ::8, ::8].transpose(0, 2, 3, 1) * STD + MEAN) * 255
        assert np.abs(pixels - pixels.round().clip(0, 255)).max() < 0.01
        crops.update(x.tobytes() for x in pixels)
        classes += labels.tolist()
    assert classes != sorted(classes) == sorted(row % CLASSES for row in range(rows))
    assert len(crops) == rows


WORKLOAD = Workload(
    "A folder of JPEGs of about 500x375 through torchvision's random resized crop, flip and "
    "normalise, in worker processes, shuffled, batch 64.",
    2048,
    load,
    check,
    {LOADER: 1.05},
)


def images_in(folder):
    from torchvision import datasets, transforms

    steps = [
        transforms.RandomResizedCrop(SIDE),
        transforms.RandomHorizontalFlip(),
        transforms.ToTensor(),
        transforms.Normalize(MEAN, STD),
    ]
    return datasets.ImageFolder(folder, transforms.Compose(steps))


@WORKLOAD.contender(FEEDLINE)
def feedline(folder, rows):
    import feedline as fl

    images = fl.Dataset.from_sequence(images_in(folder), executor="process")
    return images.shuffle().batch(BATCH).to_torch().__iter__


@WORKLOAD.contender(LOADER)
def torch_plain(folder, rows):
    from torch.utils.data import DataLoader

    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    return DataLoader(images_in(folder), BATCH, shuffle=True, **workers).__iter__
