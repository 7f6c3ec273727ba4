import atexit
import math
import os
import random
import shutil
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.workload import BEST_PEER, FEEDLINE, Workload

BATCH, SIDE, CLASSES = 64, 224, 16
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SCALE, RATIO = (0.08, 1.0), (3 / 4, 4 / 3)


def load(rows):
    """Parts of scikit-learn's two sample photos, in a folder for each class. Half are 4:4:4."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    generator, photos = np.random.default_rng(0), load_sample_images().images
    atexit.register(shutil.rmtree, folder := Path(tempfile.mkdtemp()))
    for row in range(rows):
        top, left, height, width = generator.integers([0, 0, 350, 450], [25, 90, 400, 550])
        (path := folder / f"{row % CLASSES:02}" / f"{row}.jpg").parent.mkdir(exist_ok=True)
        part = photos[row % 2][top : top + height, left : left + width]
        Image.fromarray(part).save(path, quality=92, subsampling=2 * (row // 2 % 2))
    return folder, rows


def check(batches, folder, rows):
    """Each class comes in full, in a shuffled order, normalised, and with no two crops alike."""
    classes, crops = [], set()
    for images, labels in batches:
        images = np.asarray(images)
        assert (images.dtype, images.shape[1:]) == (np.float32, (3, SIDE, SIDE))
        assert images.flags.c_contiguous
        pixels = (images[:, :, ::8, ::8].transpose(0, 2, 3, 1) * STD + MEAN) * 255
        assert np.abs(pixels - pixels.round().clip(0, 255)).max() < 0.01
        crops.update(x.tobytes() for x in pixels)
        classes += np.ravel(labels).tolist()
    assert classes != sorted(classes) == sorted(row % CLASSES for row in range(rows))
    assert len(crops) == rows


WORKLOAD = Workload(
    "A folder of JPEGs of about 500x375: random resized crop, flip and normalise, to float32 with "
    "channels first, shuffled, batch 64.",
    2048,
    load,
    check,
    {BEST_PEER: 1.25},
)


@WORKLOAD.contender(FEEDLINE)
def feedline(folder, rows):
    import feedline as fl

    def prepare(path, label):
        image = fl.io.decode_jpeg(fl.io.read_file(path), channels=3)
        image = fl.image.random_flip_left_right(fl.image.random_resized_crop(image, SIDE))
        image = fl.image.normalize(fl.image.convert_image_dtype(image, np.float32), MEAN, STD)
        return image.transpose(2, 0, 1), label

    return fl.FolderDataset(folder).shuffle().map(prepare).batch(BATCH).__iter__


@WORKLOAD.contender("DALI on the CPU")
def dali(folder, rows):
    """Decodes only the crop, with the fast transform that feedline uses too."""
    from nvidia.dali import fn, pipeline_def, types

    @pipeline_def(batch_size=BATCH, num_threads=os.cpu_count(), device_id=None)
    def photos():
        files, labels = fn.readers.file(file_root=str(folder), shuffle_after_epoch=True)
        images = fn.decoders.image_random_crop(
            files, random_area=SCALE, random_aspect_ratio=RATIO, use_fast_idct=True
        )
        mean, std = ([255 * x for x in numbers] for numbers in (MEAN, STD))
        images = fn.crop_mirror_normalize(
            fn.resize(images, size=[SIDE, SIDE]),
            dtype=types.FLOAT,
            mean=mean,
            std=std,
            mirror=fn.random.coin_flip(),
        )
        return images, labels

    pipeline = photos()
    return lambda: ([x.as_tensor() for x in pipeline.run()] for _ in range(rows // BATCH))


def random_window(height, width):
    for _ in range(10):
        area = height * width * random.uniform(*SCALE)
        ratio = math.exp(random.uniform(*map(math.log, RATIO)))
        tall, wide = round(math.sqrt(area / ratio)), round(math.sqrt(area * ratio))
        if tall <= height and wide <= width:
            top, left = random.randint(0, height - tall), random.randint(0, width - wide)
            return np.s_[top : top + tall, left : left + wide]
    return np.s_[:, :]


@WORKLOAD.contender("SPDL with OpenCV, not antialiased")
def spdl(folder, rows):
    """A task makes a whole batch, and normalises each image straight into it."""
    import cv2
    from spdl.pipeline import PipelineBuilder

    cv2.setNumThreads(1)
    files = [(str(path), int(path.parent.name)) for path in sorted(folder.glob("*/*.jpg"))]
    tables = np.float32((np.arange(256) / 255 - np.c_[list(MEAN)]) / np.c_[list(STD)])

    def make_batch(chosen):
        images = np.empty((len(chosen), 3, SIDE, SIDE), np.float32)
        for planes, (path, _) in zip(images, chosen, strict=True):
            image = cv2.imread(path, cv2.IMREAD_COLOR_RGB | cv2.IMREAD_IGNORE_ORIENTATION)
            image = cv2.resize(image[random_window(*image.shape[:2])], (SIDE, SIDE))
            image = cv2.flip(image, 1) if random.random() < 0.5 else image
            for channel, table, plane in zip(cv2.split(image), tables, planes, strict=True):
                cv2.LUT(channel, table, plane)
        return images, np.array([label for _, label in chosen])

    def start_pass():
        cores = os.cpu_count()
        builder = PipelineBuilder().add_source(random.sample(files, rows)).aggregate(BATCH)
        pipeline = builder.pipe(make_batch, concurrency=cores).add_sink(2).build(num_threads=cores)
        with pipeline.auto_stop():
            yield from pipeline

    return start_pass


def read_image(path):
    from torchvision import io

    return io.decode_image(path, io.ImageReadMode.RGB)


@WORKLOAD.contender("DataLoader")
def torch_tuned(folder, rows):
    """torchvision's own decoder, and its transforms on uint8 tensors."""
    import torch
    from torch.utils.data import DataLoader
    from torchvision import datasets
    from torchvision.transforms import v2

    steps = [
        v2.RandomResizedCrop(SIDE),
        v2.RandomHorizontalFlip(),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize(MEAN, STD, inplace=True),
    ]
    images = datasets.ImageFolder(folder, v2.Compose(steps), loader=read_image)
    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    return DataLoader(images, BATCH, shuffle=True, **workers).__iter__
