"""Image pipelines of the kinds that tf.data's tutorials teach, then batch 32. Both run one source.

As a program, this is one library's process: it answers each pipeline's name with the rate of a
first pass and the mean of a second, and an empty line with a rate.
"""

import sys

import numpy as np

from benchmarks.measure import rate, seconds
from benchmarks.workloads import imagenet

TARGET, BATCH, DISTINCT = 1, 32, 128
FILES = {"jpeg": 1024, "png": 512, "mask": 2048, "icon": 8192}
PIPELINES = {
    "resize": "jpeg",
    "convert_then_resize": "jpeg",
    "enlarge_crop_flip": "jpeg",
    "computed_size": "jpeg",
    "colour_jitter": "jpeg",
    "resize_with_pad": "jpeg",
    "png_photo": "png",
    "png_mask": "mask",
    "png_of_32_pixels": "icon",
}


def files_of(kind):
    """`imagenet`'s photos, or PNGs that are made from them."""
    from PIL import Image

    paths = sorted(imagenet.load(DISTINCT)[0].glob("*/*"))
    for path in paths if kind != "jpeg" else ():
        image = Image.open(path)
        if kind == "mask":
            blurred = image.convert("L").resize((20, 15)).resize(image.size)
            image = blurred.point(lambda value: value // 90)
        (image.resize((32, 32)) if kind == "icon" else image).save(path, "PNG")
    return list(map(str, paths)) * (FILES[kind] // DISTINCT)


class Pipelines:
    def __init__(self, library, cast, shape, numbers):
        self.io, self.image = library.io, library.image
        self.cast, self.shape, self.numbers = cast, shape, numbers

    def jpeg(self, path):
        return self.io.decode_jpeg(self.io.read_file(path), channels=3)

    def png(self, path, channels=3):
        return self.io.decode_png(self.io.read_file(path), channels=channels)

    def resize(self, path):
        return self.image.resize(self.jpeg(path), [180, 180]) / 255

    def convert_then_resize(self, path):
        image = self.image.convert_image_dtype(self.jpeg(path), np.float32)
        return self.image.resize(image, [128, 128])

    def enlarge_crop_flip(self, path):
        image = self.image.resize(self.cast(self.jpeg(path), np.float32), [286, 286], "nearest")
        image = self.image.random_crop(image, [256, 256, 3])
        return self.image.random_flip_left_right(image) / 255

    def computed_size(self, path):
        sizes = self.cast(self.shape(image := self.jpeg(path))[:2], np.float32)
        sizes = sizes * 256 / self.numbers.minimum(sizes[0], sizes[1])
        image = self.image.resize(image, self.cast(sizes, np.int32))
        return self.image.random_crop(image, [224, 224, 3]) / 255

    def colour_jitter(self, path):
        image = self.image.resize(self.jpeg(path), [224, 224]) / 255
        image = self.image.random_brightness(self.image.random_flip_left_right(image), 0.2)
        return self.image.random_saturation(self.image.random_contrast(image, 0.8, 1.2), 0.8, 1.2)

    def resize_with_pad(self, path):
        return self.image.resize_with_pad(self.jpeg(path), 320, 320) / 255

    def png_photo(self, path):
        return self.image.resize(self.png(path), [128, 128]) / 255

    def png_mask(self, path):
        return self.image.resize(self.png(path, 1), [128, 128], "nearest")

    def png_of_32_pixels(self, path):
        return self.cast(self.png(path), np.float32) / 255


def build(name, library, files):
    if library == "feedline":
        import feedline as fl

        function = getattr(Pipelines(fl, np.asarray, np.shape, np), name)
        return fl.Dataset.from_tensor_slices(files).map(function).batch(BATCH)
    import tensorflow as tf

    function = getattr(Pipelines(tf, tf.cast, tf.shape, tf), name)
    images = tf.data.Dataset.from_tensor_slices(files).map(function, tf.data.AUTOTUNE)
    return images.batch(BATCH).prefetch(tf.data.AUTOTUNE)


def serve(library):
    made = {}
    for line in sys.stdin:
        if name := line.strip():
            kind = PIPELINES[name]
            files = made[kind] = made.get(kind) or files_of(kind)
            dataset = build(name, library, files)
            print(len(files) / seconds(dataset.__iter__), flush=True)
            print(np.mean([np.mean(batch) for batch in dataset]), flush=True)
        else:
            print(rate(dataset.__iter__, len(files)), flush=True)


if __name__ == "__main__":
    serve(sys.argv[1])
