"""`tf_data_original.py`, ported line by line. See docs/recipes/tf-data.md."""

import sys

import numpy as np
import sample_data

import feedline as fl

FEATURES = {
    "image": fl.io.FixedLenFeature([], bytes),
    "label": fl.io.FixedLenFeature([], np.int64),
}


def parse(record):
    example = fl.io.parse_single_example(record, FEATURES)
    image = fl.io.decode_png(example["image"], channels=1)
    image = fl.image.resize(image.astype(np.float32) / 255, [16, 16])
    return image, fl.one_hot(example["label"], 10)


def augment(image, label):
    image = fl.image.random_crop(np.pad(image, [[1, 1], [1, 1], [0, 0]]), [16, 16, 1])
    return np.clip(fl.image.random_brightness(image, 0.1), 0, 1), label


def batches(pattern, training):
    files = fl.Dataset.list_files(pattern, shuffle=False)
    ds = files.interleave(fl.TFRecordDataset, cycle_length=4)
    ds = ds.map(parse, num_parallel_calls=fl.AUTOTUNE).cache()
    if training:
        ds = ds.shuffle(2000, seed=0).map(augment)
    return ds.batch(64).prefetch(fl.AUTOTUNE)


if __name__ == "__main__":
    train = batches(sys.argv[1] if sys.argv[1:] else sample_data.digit_records(), training=True)
    print(train.explain())
    print(f"{sum(len(labels) for _, labels in train):,} images in an epoch")
