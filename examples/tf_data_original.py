"""A tf.data pipeline over TFRecords of labelled images. `tf_data_ported.py` is its port."""

import sys

import sample_data
import tensorflow as tf

FEATURES = {
    "image": tf.io.FixedLenFeature([], tf.string),
    "label": tf.io.FixedLenFeature([], tf.int64),
}


def parse(record):
    example = tf.io.parse_single_example(record, FEATURES)
    image = tf.io.decode_png(example["image"], channels=1)
    image = tf.image.resize(tf.cast(image, tf.float32) / 255, [16, 16])
    return image, tf.one_hot(example["label"], 10)


def augment(image, label):
    image = tf.image.random_crop(tf.pad(image, [[1, 1], [1, 1], [0, 0]]), [16, 16, 1])
    return tf.clip_by_value(tf.image.random_brightness(image, 0.1), 0, 1), label


def batches(pattern, training):
    files = tf.data.Dataset.list_files(pattern, shuffle=False)
    ds = files.interleave(tf.data.TFRecordDataset, cycle_length=4)
    ds = ds.map(parse, num_parallel_calls=tf.data.AUTOTUNE).cache()
    if training:
        ds = ds.shuffle(2000, seed=0).map(augment)
    return ds.batch(64).prefetch(tf.data.AUTOTUNE)


if __name__ == "__main__":
    train = batches(sys.argv[1] if sys.argv[1:] else sample_data.digit_records(), training=True)
    print(f"{sum(len(labels) for _, labels in train):,} images in an epoch")
