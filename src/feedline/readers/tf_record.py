"""The datasets of TFRecords."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from feedline.base.errors import InvalidArgumentError
from feedline.dataset import Dataset
from feedline.engine.mode import recorded
from feedline.files.streams import FileEncoding
from feedline.formats.parser import MAX_RECORD_BYTES
from feedline.formats.tf_record.reader import TFRecords
from feedline.functions.example.features import Feature
from feedline.functions.example.parsing import parse_example
from feedline.readers.arguments import ReaderArguments, reader, record_limit


@reader
class TFRecordDataset(Dataset):
    """The records of TFRecord files, as `bytes`. Both checksums of each are verified.

    A damaged payload fails that record alone. A damaged length ends the file with a
    `DataLossError`, as does one that reaches past the file's end or past `max_record_bytes`, which
    is 1 GiB unless it is given. Nothing is allocated for such a record. The other arguments are as
    for `TextLineDataset`.

    >>> import feedline as fl
    >>> with fl.io.TFRecordWriter(folder / "a.tfrecord", "GZIP") as writer:
    ...     writer.write(b"first")
    >>> list(fl.TFRecordDataset(folder / "a.tfrecord"))
    [b'first']
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        max_record_bytes: int = MAX_RECORD_BYTES,
    ):
        files = ReaderArguments.of(filenames, "tfrecord", num_parallel_reads, buffer_size)
        storage, limit = FileEncoding.checked(compression_type), record_limit(max_record_bytes)
        super().__init__(TFRecords(*files, storage, limit, name=name))


@recorded("build")
def make_batched_features_dataset(
    file_pattern: Any,
    batch_size: int,
    features: Mapping[str, Feature],
    reader: Callable[..., Dataset] | None = None,
    label_key: str | None = None,
    reader_args: Sequence[Any] | None = None,
    num_epochs: int | None = None,
    shuffle: bool = True,
    shuffle_buffer_size: int = 10_000,
    shuffle_seed: int | None = None,
    prefetch_buffer_size: int | None = None,
    reader_num_threads: int | None = None,
    parser_num_threads: int | None = None,
    sloppy_ordering: bool = False,
    drop_final_batch: bool = False,
) -> Dataset:
    """Shuffled batches of parsed tf.Examples: dicts, or `(features, label)` given a `label_key`.

    `features` is as for `io.parse_example`. Each file is read by `reader(name, *reader_args)`,
    which is a `TFRecordDataset` unless given, and `reader_num_threads` files take turns. `shuffle`
    applies to the order of the files and to that of the records.

    As in tf.data, it repeats for ever unless given `num_epochs`. The last batch may then be short,
    and `drop_final_batch` leaves it out if it is. `parser_num_threads` and `sloppy_ordering` have
    no effect.
    """
    if label_key is not None and label_key not in features:
        raise InvalidArgumentError(
            f"label_key is {label_key!r}, but features has {list(features)}."
        )
    files = ReaderArguments.of(file_pattern, None, reader_num_threads)
    names = files.shuffled(shuffle_seed) if shuffle else Dataset(files.names)
    read = functools.partial(_read, reader or TFRecordDataset, tuple(reader_args or ()))
    records = names.interleave(read, files.cycle_length)
    if shuffle:
        records = records.shuffle(shuffle_buffer_size, shuffle_seed)
    batches = records.repeat(num_epochs).batch(batch_size, drop_final_batch or num_epochs is None)
    parse = functools.partial(_parse, dict(features), label_key)
    return batches.map(parse).prefetch(prefetch_buffer_size)


def _read(reader: Callable[..., Dataset], arguments: tuple[Any, ...], name: str) -> Dataset:
    return reader(name, *arguments)


def _parse(features: Mapping[str, Feature], label_key: str | None, records: Any) -> Any:
    parsed = parse_example(records, features)
    return parsed if label_key is None else (parsed, parsed.pop(label_key))
