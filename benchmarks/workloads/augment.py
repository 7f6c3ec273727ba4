import os

import numpy as np

from benchmarks.workload import FEEDLINE, Workload
from benchmarks.workloads.imagenet import BATCH, CLASSES, MEAN, SIDE, STD, load, read_image

LOADER = "DataLoader"


def check(batches, folder, rows):
    """Each class has its full weight in labels that are mixed, and images are filled and erased."""
    weights, mixed, filled, erased = np.zeros(CLASSES), 0, 0, 0
    black = np.float32(-np.divide(MEAN, STD))[:, None, None]
    for images, labels in batches:
        images, labels = np.asarray(images), np.asarray(labels)
        assert (images.dtype, images.shape[1:]) == (np.float32, (3, SIDE, SIDE))
        assert images.flags.c_contiguous
        assert np.allclose(labels.sum(axis=1), 1)
        weights += labels.sum(axis=0)
        mixed += np.count_nonzero(labels.max(axis=1) < 1)
        # A pixel is flat only where both images of a pair have their fill, or their box.
        sample = images[:, :, ::4, ::4]
        filled += (np.abs(sample - black) < 1e-5).all(axis=1).any(axis=(1, 2)).sum()
        erased += (sample == 0).all(axis=1).any(axis=(1, 2)).sum()
    assert np.allclose(weights, rows / CLASSES)
    assert mixed > 0.8 * rows
    assert filled > 0.1 * rows
    assert 0.1 * rows < erased < 0.25 * rows


WORKLOAD = Workload(
    "`imagenet` with RandAugment, random erasing and mixup, each at torchvision's defaults.",
    2048,
    load,
    check,
    {LOADER: 2},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(folder, rows):
    import feedline as fl

    def prepare(path, label):
        image = fl.io.decode_jpeg(fl.io.read_file(path), channels=3)
        image = fl.image.random_flip_left_right(fl.image.random_resized_crop(image, SIDE))
        image = fl.image.convert_image_dtype(fl.image.rand_augment(image), np.float32)
        image = fl.image.normalize(image, MEAN, STD).transpose(2, 0, 1)
        return fl.image.random_erasing(image, channels_first=True), label

    def mix(images, labels):
        return fl.image.mixup(images, labels, num_classes=CLASSES)

    return fl.FolderDataset(folder).shuffle().map(prepare).batch(BATCH).map(mix).__iter__


@WORKLOAD.contender(LOADER, share=0.5)
def torch_tuned(folder, rows):
    """Transforms on uint8 tensors, then in place, and the mixing in the workers too."""
    import torch
    from torch.utils.data import DataLoader, default_collate
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = [
        v2.RandomResizedCrop(SIDE),
        v2.RandomHorizontalFlip(),
        v2.RandAugment(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
        v2.RandomErasing(inplace=True),
    ]
    images = datasets.ImageFolder(folder, v2.Compose(steps), loader=read_image)
    mixup = v2.MixUp(num_classes=CLASSES)

    def collate(examples):
        return mixup(*default_collate(examples))

    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    return DataLoader(images, BATCH, shuffle=True, collate_fn=collate, **workers).__iter__
