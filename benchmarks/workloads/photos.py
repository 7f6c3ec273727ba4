import io
import os

import numpy as np

from benchmarks.workload import FEEDLINE, Workload, temporary_file, tuned

BATCH, HEIGHT, WIDTH, SIDE = 64, 375, 500, 224
DISTINCT = 64
PLAIN, TUNED, LOADER = "tf.data, plain", "tf.data, tuned", "DataLoader"


def load(rows):
    """Parts of scikit-learn's two sample photos, at a quality of 90."""
    from PIL import Image
    from sklearn.datasets import load_sample_images

    import feedline as fl

    generator, photos, files = np.random.default_rng(0), load_sample_images().images, []
    for index in range(DISTINCT):
        top, left = generator.integers(50), generator.integers(140)
        part = photos[index % 2][top : top + HEIGHT, left : left + WIDTH]
        Image.fromarray(part).save(file := io.BytesIO(), "JPEG", quality=90)
        files.append(file.getvalue())
    with fl.io.TFRecordWriter(path := temporary_file(".tfrecord")) as writer:
        for row in range(rows):
            writer.write(fl.io.serialize_example({"image": files[row % DISTINCT], "label": row}))
    return path, files, rows


def check(batches, path, files, rows):
    """The first of each batch is found in its photo, by its middle line, flipped or not."""
    from PIL import Image

    seen, flips = [], set()
    for images, labels in batches:
        images, labels = np.asarray(images), np.ravel(labels)
        assert (images.dtype, images.shape[1:]) == (np.uint8, (SIDE, SIDE, 3))
        whole = np.asarray(Image.open(io.BytesIO(files[labels[0] % DISTINCT])), np.int16)[..., 1]
        lines = np.lib.stride_tricks.sliding_window_view(whole, SIDE, 1)
        line = images[0, SIDE // 2, :, 1]
        errors = [np.abs(lines - x).mean(axis=-1).min() for x in (line, line[::-1])]
        assert min(errors) < 2
        flips.add(np.argmin(errors))
        seen += labels.tolist()
    assert sorted(seen) == list(range(rows))
    assert len(flips) == 2


WORKLOAD = Workload(
    "TFRecords of 500x375 JPEGs: decode, random 224x224 crop and flip, batch 64, on all cores.",
    4096,
    load,
    check,
    {PLAIN: 1.3, LOADER: 1.3, TUNED: 1},
)


def features(library, text, int64):
    declare = library.io.FixedLenFeature
    return {"image": declare([], text), "label": declare([], int64)}


def plain(library, declared):
    def prepare(record):
        example = library.io.parse_single_example(record, declared)
        image = library.io.decode_jpeg(example["image"], channels=3)
        image = library.image.random_crop(image, [SIDE, SIDE, 3])
        return library.image.random_flip_left_right(image), example["label"]

    return prepare


@WORKLOAD.contender(FEEDLINE)
def feedline(path, files, rows):
    import feedline as fl

    prepare = plain(fl, features(fl, bytes, np.int64))
    return fl.TFRecordDataset(path).map(prepare).batch(BATCH).__iter__


@WORKLOAD.contender(PLAIN)
def tf_plain(path, files, rows):
    """With parallel calls and prefetching, as its guide has it."""
    import tensorflow as tf

    prepare = plain(tf, features(tf, tf.string, tf.int64))
    images = tf.data.TFRecordDataset(path).map(prepare, tf.data.AUTOTUNE)
    return images.batch(BATCH).prefetch(tf.data.AUTOTUNE).__iter__


@WORKLOAD.contender(TUNED)
def tf_tuned(path, files, rows):
    """Decodes only the crop."""
    import tensorflow as tf

    declared = features(tf, tf.string, tf.int64)

    def prepare(record):
        example = tf.io.parse_single_example(record, declared)
        room = tf.image.extract_jpeg_shape(example["image"])[:2] - SIDE + 1
        corner = tf.random.uniform([2], 0, 1 << 30, tf.int32) % room
        window = tf.concat([corner, [SIDE, SIDE]], 0)
        image = tf.io.decode_and_crop_jpeg(example["image"], window, channels=3)
        return tf.image.random_flip_left_right(image), example["label"]

    records = tf.data.TFRecordDataset(path, buffer_size=8 << 20)
    images = records.map(prepare, tf.data.AUTOTUNE, deterministic=False)
    return tuned(images.batch(BATCH))


class Photos:
    """The files are in memory already, so it parses no record."""

    def __init__(self, files, rows):
        self.files, self.rows = files, rows

    def __len__(self):
        return self.rows

    def __getitem__(self, row):
        import random

        from PIL import Image

        image = Image.open(io.BytesIO(self.files[row % DISTINCT]))
        left, top = (random.randint(0, size - SIDE) for size in image.size)
        image = image.crop((left, top, left + SIDE, top + SIDE))
        flip = Image.Transpose.FLIP_LEFT_RIGHT
        return np.array(image.transpose(flip) if random.random() < 0.5 else image), row


@WORKLOAD.contender(LOADER)
def torch_plain(path, files, rows):
    from torch.utils.data import DataLoader

    workers = {"num_workers": os.cpu_count(), "persistent_workers": True}
    return DataLoader(Photos(files, rows), BATCH, **workers).__iter__
