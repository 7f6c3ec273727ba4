"""Has TensorFlow Datasets prepare `tests/golden/tfds` from synthetic data, and read it back.

Run it with `tensorflow-datasets` and TensorFlow installed, on a machine with no network: the
library looks for each dataset in cloud storage. Version 4.9.10 wrote the files that are committed.
"""

import json
import shutil
from pathlib import Path

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

FOLDER = Path(__file__).parents[2] / "golden" / "tfds"
SLICES = """
    train test all train+test test+train[:3] train[:80%] train[80%:] train[:10%] train[10%:30%]
    train[:50%] train[-10%:] train[:-30%] train[12.5%:87.5%] train[:1%] train[:100%]
    train[5:] train[:7]
    train[3:19] train[-4:] train[:-4] train[1_0:] train[:0] train[9:4] train[10:50%] train[0shard]
    train[2shard] train[-1shard] train[-2shard] train[1shard:] train[:2shard] train[1shard:3shard]
    train[:-1shard] train[:25%]+train[75%:] train[:5]+train[:5] test[:50%]+train[-2:]
""".split()
F = tfds.features


class Digits(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        features = {
            "id": np.int64,
            "image": F.Image(shape=(4, 4, 1)),
            "label": F.ClassLabel(names=["zero", "one", "twö"]),
        }
        keys = ("image", "label")
        return tfds.core.DatasetInfo(
            builder=self, features=F.FeaturesDict(features), supervised_keys=keys
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples(0, 25), "test": self._generate_examples(100, 107)}

    def _generate_examples(self, start, stop):
        for i in range(start, stop):
            image = np.arange(i, i + 16, dtype=np.uint8).reshape(4, 4, 1)
            yield i, {"id": i, "image": image, "label": i % 3}


def kinds(i):
    """Each feature, with its value in example `i`."""
    rng = np.random.default_rng(i)

    def numbers(dtype, *shape):
        return (rng.random(shape) * 200).astype(dtype)

    def tensor(dtype, declared, shape=None, **options):
        feature = F.Tensor(shape=declared, dtype=dtype, **options)
        return feature, numbers(dtype, *(shape or declared))

    box, words = F.BBox(0.1, 0.2, 0.5 + i / 10, 0.9), ["ä", "b", "", "dd"][:i]
    thing = {"box": F.BBoxFeature(), "kind": F.ClassLabel(names=["cat", "dog"]), "name": F.Text()}
    return {
        "id": (np.int32, i),
        "flag": (np.bool_, i % 2 == 0),
        "huge": (np.uint64, 2**64 - 1 - i),
        "scalar": (F.Scalar(np.float64), i / 3),
        "half": tensor(np.float16, (2,)),
        "matrix": tensor(np.float32, (2, 3)),
        "rows": tensor(np.uint8, (None, 2), (i, 2)),
        "columns": tensor(np.int16, (2, None), (2, i + 1)),
        "raw": tensor(np.float64, (2, 2), encoding="bytes"),
        "raw_flags": tensor(np.bool_, (3,), encoding="bytes"),
        "zipped": tensor(np.int32, (None,), (i + 1,), encoding="zlib"),
        "any_shape": tensor(np.uint16, (None, None), (i + 1, 4 - i), encoding="zlib"),
        "maybe": (F.Tensor(shape=(), dtype=np.int32, optional=True), i or None),
        "blob": (F.Tensor(shape=(), dtype=np.str_), b"\xff%d" % i),
        "text": (F.Text(), f"naïve {i}"),
        "unnamed": (F.ClassLabel(num_classes=3), i - 1),
        "photo": (F.Image(), numbers(np.uint8, i + 1, 2, 3)),
        "jpeg": (F.Image(encoding_format="jpeg"), np.full((8, 8, 3), 50 * i, np.uint8)),
        "deep": (F.Image(shape=(2, 2, 1), dtype=np.uint16), numbers(np.uint16, 2, 2, 1) * 300),
        "depth": (F.Image(shape=(None, 2, 1), dtype=np.float32), numbers(np.float32, i + 1, 2, 1)),
        "mask": (
            F.LabeledImage(labels=["sky", "sea"], shape=(2, 2, 1)),
            numbers(np.uint8, 2, 2, 1) % 2,
        ),
        "video": (F.Video((None, 2, 2, 3)), list(numbers(np.uint8, i, 2, 2, 3))),
        "audio": (F.Audio(sample_rate=8000), numbers(np.int64, i + 3)),
        "stereo": (F.Audio(shape=(None, 2), dtype=np.float32), numbers(np.float32, i + 1, 2)),
        "box": (F.BBoxFeature(), box),
        "outer": (
            {"inner": {"x": np.float32}, "a/b": F.ClassLabel(names=["no", "yes"])},
            {"inner": {"x": i / 2}, "a/b": i % 2},
        ),
        "words": (F.Sequence(F.Text()), words),
        "pair": (F.Sequence(np.int64, length=2), [i, -i]),
        "objects": (F.Sequence(thing), [{"box": box, "kind": i % 2, "name": x} for x in words]),
        "raws": (
            F.Sequence(F.Tensor(shape=(2,), dtype=np.int16, encoding="bytes")),
            list(numbers(np.int16, i, 2)),
        ),
        "sentences": (F.Sequence(F.Sequence(F.Text())), [words[:n] for n in range(i)]),
        "cube": (
            F.Sequence(F.Sequence(F.Sequence(np.int32))),
            [[[i] * n for n in range(m + 1)] for m in range(i)],
        ),
        "steps": (F.Dataset({"reward": np.float32}), [{"reward": n / 2} for n in range(i)]),
        "translation": (F.Translation(["de", "en"]), {"de": f"Zahl {i}", "en": f"number {i}"}),
        "translations": (
            F.TranslationVariableLanguages(["de", "en", "fr"]),
            {"en": "the cat", "fr": ["le chat", "la chatte"][: i + 1]},
        ),
    }


class Kinds(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("2.1.0")
    BUILDER_CONFIGS = (tfds.core.BuilderConfig(name="every"),)

    def _info(self):
        features = F.FeaturesDict({name: feature for name, (feature, _) in kinds(0).items()})
        return tfds.core.DatasetInfo(builder=self, features=features)

    def _split_generators(self, _):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for i in range(4):
            yield i, {name: value for name, (_, value) in kinds(i).items()}


def described(value):
    """What TFDS read, as JSON. Strings are decoded as Latin-1, so that any bytes survive."""
    if isinstance(value, dict):
        return {name: described(item) for name, item in value.items()}
    if isinstance(value, tf.data.Dataset):
        empty = {name: tf.zeros([0], spec.dtype) for name, spec in value.element_spec.items()}
        return described(next(iter(value.batch(99)), empty))
    is_ragged = isinstance(value, tf.RaggedTensor)
    values = value.to_list() if is_ragged else np.asarray(value.numpy(), object).tolist()
    text = json.dumps(
        values, default=lambda x: x.decode("latin-1") if type(x) is bytes else x.item()
    )
    shape = None if is_ragged else value.shape.as_list()
    return {"dtype": value.dtype.name, "shape": shape, "values": json.loads(text)}


def main():
    shutil.rmtree(FOLDER, ignore_errors=True)
    digits, every = Digits(data_dir=FOLDER), Kinds(data_dir=FOLDER)
    digits.download_and_prepare(download_config=tfds.download.DownloadConfig(num_shards=4))
    every.download_and_prepare()
    in_order = tfds.ReadConfig(interleave_cycle_length=1, try_autocache=False)

    def ids(split):
        if not digits.info.splits[split].num_examples:  # TFDS refuses to read these.
            return []
        return [int(x["id"]) for x in digits.as_dataset(split, read_config=in_order)]

    read = {
        "slices": {split: ids(split) for split in SLICES},
        "digits": [described(x) for x in digits.as_dataset("test", read_config=in_order)],
        "kinds": [described(x) for x in every.as_dataset("train", read_config=in_order)],
    }
    shutil.rmtree(FOLDER / "downloads", ignore_errors=True)
    (FOLDER / "read_back.json").write_text(json.dumps(read, sort_keys=True) + "\n")


if __name__ == "__main__":
    main()
