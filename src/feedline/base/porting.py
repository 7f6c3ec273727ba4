"""What to write in the place of TensorFlow's names, for the errors of feedline's namespaces.

Tests compare each of `FUNCTIONS` with TensorFlow, and the manual's porting guide with `FUNCTIONS`.
"""

import fnmatch

FUNCTIONS = {
    "tf.cast(x, tf.int32)": "x.astype(np.int32)",
    "tf.shape(x)[0]": "len(x)",
    "tf.size(x)": "x.size",
    "tf.reshape(x, [-1, 1])": "x.reshape(-1, 1)",
    "tf.concat([x, y], 0)": "np.concatenate([x, y])",
    "tf.reduce_mean(x)": "x.mean()",
    "tf.math.log1p(tf.abs(x))": "np.log1p(np.abs(x))",
    "tf.clip_by_value(x, 0, 1)": "np.clip(x, 0, 1)",
    "tf.where(x > y, x, y)": "np.where(x > y, x, y)",
    "tf.where(x > y)": "np.argwhere(x > y)",
    "tf.cond(x[0] > 0, lambda: x, lambda: y)": "x if x[0] > 0 else y",
    "tf.gather(x, i)": "x[i]",
    "tf.boolean_mask(x, x > 0)": "x[x > 0]",
    "tf.pad(x, [[0, 2]])": "np.pad(x, (0, 2))",
    "tf.one_hot(i, 4)": "fl.one_hot(i, 4)",
    "tf.sequence_mask(i[0], 4)": "np.arange(4) < i[0]",
    'tf.searchsorted([-1.0, 1.0], x, "right")': "np.digitize(x, [-1.0, 1.0])",
    "tf.linalg.band_part(tf.ones([len(x), len(x)]), -1, 0)": "np.tril(np.ones((len(x), len(x))))",
    "tf.signal.frame(x, 2, 2)": "np.lib.stride_tricks.sliding_window_view(x, 2)[::2]",
    "tf.abs(tf.signal.rfft(x))": "np.abs(np.fft.rfft(x))",
    'tf.strings.unicode_decode(s, "UTF-8")': "[ord(c) for c in s]",
    "tf.image.adjust_brightness(image, 0.1)": "image + 0.1",
    "tf.image.adjust_contrast(image, 2)": "(image - image.mean((0, 1))) * 2 + image.mean((0, 1))",
    "tf.image.per_image_standardization(image)": (
        "(image - image.mean()) / max(image.std(), image.size**-0.5)"
    ),
}
"""A call of TensorFlow's, and the expression that gives the same values."""

ADVICE = {
    "tf.py_function tf.numpy_function tf.print": "Call the function, or `print`.",
    "tf.ensure_shape": "`reshape`, or `map(..., output_signature=...)`",
    "tf.sparse.to_dense": (
        "Nothing for one element, which is a vector already. For a batch, `to_dense()`."
    ),
    (
        "tf.lookup tf.data.experimental.table_from_dataset "
        "tf.data.experimental.index_table_from_dataset"
    ): "`fl.Vocabulary`, or a dict",
    "tf.sparse.cross_hashed": (
        "`fl.strings.join`, and then `to_hash_bucket_fast`. The buckets are not TensorFlow's."
    ),
    "tf.random.stateless_* tf.image.stateless_random_*": (
        "The plain forms, which are keyed to the element."
    ),
    "tf.random.*": (
        "`random_map`, whose `rng` is NumPy's. It runs per element, so keep it to the draw."
    ),
    "tf.image.decode_and_crop_jpeg tf.io.decode_and_crop_jpeg": (
        "Decode, and then slice or crop. Only that part is decoded."
    ),
    "tf.io.decode_gif tf.io.decode_bmp tf.image.decode_gif tf.image.decode_bmp": (
        "`fl.io.decode_image`"
    ),
    "tf.audio.decode_wav": "`fl.io.decode_wav`",
    "tf.signal.stft": (
        "`fl.audio.stft(x, fft_length, frame_step, frame_length, center=False)`. It puts a shorter "
        "window in the middle of its frame, so the values are TensorFlow's only if both lengths "
        "are equal and even."
    ),
    "tf.TensorShape": "A list or a tuple, with `None` for a size that varies.",
    "tf.image.sample_distorted_bounding_box": (
        "`fl.image.random_resized_crop`. To move boxes too, draw the window yourself."
    ),
    "tf.io.encode_jpeg tf.io.encode_png tf.image.*": (
        "Pillow, in a `map` with `num_parallel_calls`"
    ),
    "tf.train.Example": "`fl.io.serialize_example(dict)`",
    "tf.io.parse_tensor tf.io.serialize_tensor": (
        "Store `array.tobytes()`, and use `fl.io.decode_raw`."
    ),
    "tf.io.parse_sequence_example": "`parse_single_sequence_example`, before `batch`",
    "tf.io.gfile.glob tf.io.matching_files": "Give the pattern to the reader, or to `list_files`.",
    "tf.RaggedTensorSpec tf.SparseTensorSpec": (
        "`fl.TensorSpec(..., ragged_rank=n)`, `fl.SparseSpec`"
    ),
    "tf.float16 tf.float32 tf.float64 tf.int32 tf.int64 tf.uint8 tf.bool": (
        "NumPy's dtype of that name"
    ),
    "tf.string": "`str` for text, and `bytes` for anything else",
    "tf.errors": "`fl.OutOfRangeError` and so on",
    "tf.data.experimental.enable_debug_mode": "`fl.Options(debug=True)`",
    "tf.train.Checkpoint tf.data.experimental.make_saveable_from_iterator": (
        "The iterator's `state_dict()`"
    ),
    "tf.data.experimental.prefetch_to_device tf.data.experimental.copy_to_device": (
        "`to_torch(device)`, `to_jax(sharding)`"
    ),
    "tf.data.experimental.service.distribute": "`distribute`, on Ray",
    "tf.data.experimental.parallel_interleave": "`interleave(..., num_parallel_calls=n)`",
    "tf.data.experimental.pad_to_cardinality": '`for_rank(remainder="pad")`',
    "tf.profiler": "`profile()`",
}
"""Patterns of TensorFlow's names, and what to do without them. The first match holds."""

OPTIONS = {
    "autotune.ram_budget": "`ram_budget`",
    "autotune.cpu_budget threading.private_threadpool_size": "`max_threads`",
    "experimental_optimization.*": "`optimize`, for all at once",
    "experimental_external_state_policy": "`external_state`",
    "experimental_distribute": "`for_rank`",
    "experimental_symbolic_checkpoint experimental_slack experimental_warm_start": (
        "Leave them out."
    ),
}
"""The same for the attributes of `tf.data.Options`."""


def no_attribute(module: str, name: str) -> AttributeError:
    """The error for a name that one of feedline's modules lacks."""
    path = module.removeprefix("feedline")
    # `fl` stands for both `tf` and `tf.data`.
    advice = _advice_on(f"tf{path}.{name}", ADVICE) or _advice_on(f"tf.data{path}.{name}", ADVICE)
    return _error(f"module {module!r}", name, advice)


def no_option(name: str) -> AttributeError:
    return _error("Options", name, _advice_on(name, OPTIONS))


def _advice_on(name: str, table: dict[str, str]) -> str:
    """The advice on a name or, since `fl.math.log1p` fails at `math`, on the names within it."""
    starts = f"{name}(", f"{name}."
    calls = [f"For `{x}`, write `{FUNCTIONS[x]}`." for x in FUNCTIONS if x.startswith(starts)]
    each = {pattern: advice for patterns, advice in table.items() for pattern in patterns.split()}
    found = [(name, each[x]) for x in each if not calls and fnmatch.fnmatchcase(name, x)][:1]
    found = found or [(pattern, each[pattern]) for pattern in each if pattern.startswith(starts)]
    others = [f"In place of {theirs}: {advice.rstrip('.')}." for theirs, advice in found]
    return " ".join(calls + others)


def _error(owner: str, name: str, advice: str) -> AttributeError:
    problem = f"{owner} has no attribute {name!r}"
    return AttributeError(problem if not advice or name.startswith("_") else f"{problem}. {advice}")
