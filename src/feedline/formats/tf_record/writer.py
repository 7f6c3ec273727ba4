"""Writing TFRecord files."""

import contextlib
import weakref
import zlib
from collections.abc import Iterator
from dataclasses import KW_ONLY, dataclass
from typing import Any, BinaryIO, Self

import numpy as np

from feedline.base.errors import FailedPreconditionError, InvalidArgumentError, InvalidTypeError
from feedline.data.elements import Array
from feedline.data.ragged import splits_of
from feedline.files.locations import File
from feedline.kernels.record_frames import OVERHEAD, frame

_WINDOWS = {"": None, "ZLIB": zlib.MAX_WBITS, "GZIP": zlib.MAX_WBITS | 16}
_BUFFER_BYTES = 1 << 20


@dataclass
class TFRecordOptions:
    """How a `TFRecordWriter` compresses: `"GZIP"`, `"ZLIB"` or not at all.

    `compression_level` runs from 0 to 9, as zlib's does. TensorFlow's further settings of zlib are
    not taken.
    """

    compression_type: str | None = None
    _: KW_ONLY
    compression_level: int | None = None


class TFRecordWriter:
    """Writes records to a path or URL. `options` is a compression type, or `TFRecordOptions`.

    Records are buffered, so a full disk may be reported by a later `write`, or by `flush` or
    `close`. After that, every `write` and `flush` raises.

    >>> import feedline as fl
    >>> with fl.io.TFRecordWriter(folder / "a.tfrecord") as writer:
    ...     writer.write(fl.io.serialize_example({"label": 1}))
    """

    def __init__(self, path: Any, options: str | TFRecordOptions | None = None):
        file, framing = File.of(path), Framing(options)
        self._sink = _Sink(file.create(), framing, str(file))
        # A writer that is never closed still writes its last records.
        self._finish = weakref.finalize(self, self._sink.close)

    def write(self, record: bytes) -> None:
        """Add a record, such as one that `serialize_example` gives."""
        if not isinstance(record, bytes | bytearray | memoryview):
            raise InvalidTypeError(
                f"Expected a record as bytes, but got a {type(record).__name__}. "
                "fl.io.serialize_example makes one of a dict."
            )
        self._sink.add(bytes(record))

    def flush(self) -> None:
        """Write out the records so far, so that a reader finds them."""
        self._sink.flush()

    def close(self) -> None:
        """Write the last records, and close the file. Leaving a `with` does this too."""
        self._finish()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        # Don't let a failure to close hide an exception that is already propagating.
        with contextlib.suppress(*() if kind is None else (OSError,)):
            self.close()


class Framing:
    """Turns records into a file's bytes: adds lengths and checksums, and compresses."""

    def __init__(self, options: str | TFRecordOptions | None):
        options = options if isinstance(options, TFRecordOptions) else TFRecordOptions(options)
        if (compression := str(options.compression_type or "").upper()) not in _WINDOWS:
            raise InvalidArgumentError(
                f"TFRecords are compressed as 'GZIP', 'ZLIB' or '', not {compression!r}."
            )
        level = -1 if options.compression_level is None else options.compression_level
        if level not in range(-1, 10):
            raise InvalidArgumentError(f"compression_level runs from 0 to 9, but is {level!r}.")
        window = _WINDOWS[compression]
        self._deflater = None if window is None else zlib.compressobj(level, wbits=window)

    def encode(self, payloads: Array, splits: Array) -> Any:
        data = np.empty(splits[-1] - splits[0] + OVERHEAD * (len(splits) - 1), np.uint8)
        frame(payloads, splits, data)
        return data.data if self._deflater is None else self._deflater.compress(data.data)

    def flush(self, *, last: bool) -> bytes:
        mode = zlib.Z_FINISH if last else zlib.Z_SYNC_FLUSH
        return b"" if self._deflater is None else self._deflater.flush(mode)


class _Sink:
    """Buffers a writer's records. It is a separate object so that a finalizer can close it."""

    def __init__(self, stream: BinaryIO, framing: Framing, name: str):
        self._stream = stream
        self._framing = framing
        self._name = name
        self._records: list[bytes] = []
        self._size = 0
        self._problem: Exception | None = None

    def add(self, record: bytes) -> None:
        if self._problem is not None:
            raise self._problem
        self._records.append(record)
        self._size += len(record) + OVERHEAD
        if self._size >= _BUFFER_BYTES:
            with self._writing():
                pass  # Entering writes the records.

    def flush(self) -> None:
        with self._writing():
            self._stream.write(self._framing.flush(last=False))
            self._stream.flush()

    def close(self) -> None:
        try:
            with self._writing():
                self._stream.write(self._framing.flush(last=True))
                self._stream.close()
        finally:
            self._problem = self._problem or FailedPreconditionError("The writer is closed.")
            with contextlib.suppress(OSError):
                self._stream.close()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        """Write the buffered records, then run the `with` body. An `OSError` fails the writer."""
        if self._problem is not None:
            raise self._problem
        records, self._records, self._size = self._records, [], 0
        splits = splits_of(list(map(len, records)))
        try:
            self._stream.write(self._framing.encode(np.frombuffer(b"".join(records), "B"), splits))
            yield
        except OSError as error:
            error.add_note(f"{self._name} is incomplete.")
            self._problem = error
            raise
