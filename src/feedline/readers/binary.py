"""The datasets of fixed-length records and of tar shards."""

from collections.abc import Iterable
from typing import Any

from feedline.base.arguments import integer, listed
from feedline.dataset import Dataset
from feedline.files.streams import FileEncoding
from feedline.formats.fixed_length import FixedLengthRecords, Sizes
from feedline.formats.parser import MAX_RECORD_BYTES
from feedline.formats.web_dataset.reader import KEY, TarShards, WebDatasetSchema
from feedline.readers.arguments import ReaderArguments, reader, record_limit


@reader
class FixedLengthRecordDataset(Dataset):
    """Records of `record_bytes` each, as `bytes`, from between each file's header and footer.

    Bytes that are left over are a `DataLossError`, after the whole records. The other arguments are
    as for `TextLineDataset`.

    >>> import feedline as fl
    >>> _ = (folder / "pairs.bin").write_bytes(b"#aabb")
    >>> list(fl.FixedLengthRecordDataset(folder / "pairs.bin", 2, header_bytes=1))
    [b'aa', b'bb']
    """

    def __init__(
        self,
        filenames: Any,
        record_bytes: int,
        header_bytes: int | None = None,
        footer_bytes: int | None = None,
        buffer_size: int | None = None,
        compression_type: str | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
    ):
        sizes = Sizes(
            integer("record_bytes", record_bytes, 1),
            integer("header_bytes", header_bytes or 0, 0),
            integer("footer_bytes", footer_bytes or 0, 0),
        )
        files = ReaderArguments.of(filenames, "fixed_length", num_parallel_reads, buffer_size)
        storage = FileEncoding.checked(compression_type)
        super().__init__(FixedLengthRecords(*files, storage, sizes, name=name, seeks=True))


@reader
class WebDataset(Dataset):
    """The samples of tar shards: dicts of a `"__key__"`, and `bytes` for each extension.

    Adjacent members whose names agree up to the first dot, such as `7.jpg` and `7.cls`, are one
    sample. `columns` lists the extensions to give; otherwise they are those of the first 64 MB. A
    sample that lacks one has `b""` for it, with a warning unless `optional` lists the extension. A
    sample whose members lie apart is an error, as is a member longer than `max_record_bytes`.

    The other arguments are as for `TextLineDataset`. A name such as `shard-{00..15}.tar` stands for
    sixteen files.

    Extensions come in lower case. Archives that were joined by `cat` are read in turn. A link, or a
    header of more than 1 MiB, is an error. `max_record_bytes` is 1 GiB unless it is given.

    `tar --sort=name` keeps a sample's members together. Past the first 64 MB, a lacking member that
    is not `optional` has its shard's headers searched for it, once. Halves of a sample in two
    shards are found if each is its shard's first or last sample.
    """

    def __init__(
        self,
        filenames: Any,
        compression_type: str | None = None,
        buffer_size: int | None = None,
        num_parallel_reads: int | None = None,
        name: str | None = None,
        *,
        columns: Iterable[str] | None = None,
        optional: Iterable[str] = (),
        max_record_bytes: int = MAX_RECORD_BYTES,
    ):
        if (selected := listed("columns", columns)) is not None:
            selected = tuple(dict.fromkeys(key.lower() for key in selected if key != KEY))
        files = ReaderArguments.of(filenames, "webdataset", num_parallel_reads, buffer_size)
        storage, limit = FileEncoding.checked(compression_type), record_limit(max_record_bytes)
        may_lack = tuple(key.lower() for key in listed("optional", optional) or ())
        extensions = WebDatasetSchema(files.sampled, storage, limit, selected, may_lack)
        super().__init__(TarShards(*files, extensions, name=name))
