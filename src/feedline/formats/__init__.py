r"""File formats: for each, its node and its cursor side by side.

To add a format, write a `Parser`, which cuts a file into records and makes columns of them, and a
`Reader` node that names it. Patterns, compression, URLs, several files at a time, resuming, and a
bad record's line come from the base classes. Both go in a file of `formats/`, and the dataset in
`readers/`. This format has a hexadecimal number on each line.

>>> import numpy as np
>>> import feedline as fl
>>> from feedline.data import nest
>>> from feedline.data.block import Columns
>>> from feedline.dataset.base import wrap
>>> from feedline.files.streams import FileEncoding
>>> from feedline.formats.parser import Parser, RecordStart
>>> from feedline.formats.reader import Reader
>>> from feedline.formats.text.records import read_records
>>> from feedline.readers.arguments import ReaderArguments
>>> class HexParser(Parser):
...     def records(self, start, size):
...         return read_records(self.file, FileEncoding(), start or RecordStart(), size)
...
...     def parse(self, records):  # After an error it is called on halves, down to one record.
...         try:
...             numbers = np.array([int(line, 16) for line in records], np.int64)
...         except ValueError as error:
...             raise fl.InvalidArgumentError(f"line {records.lines[0]}: {error}") from None
...         return Columns(nest.LEAF, [numbers], len(records))
>>> class Hex(Reader):
...     kind = "hex"
...     spec = fl.TensorSpec([], np.int64)
...
...     def parser(self, file):
...         return HexParser(file)
>>> _ = (folder / "ids.hex").write_text("ff\n10\nzz\n")
>>> ids = iter(wrap(Hex(*ReaderArguments.of(folder / "*.hex"))))
>>> int(next(ids)), int(next(ids))
(255, 16)
>>> next(ids)  # doctest: +ELLIPSIS
Traceback (most recent call last):
feedline.base.errors.InvalidArgumentError: line 3: invalid literal for int() with base 16: b'zz'
...

A parser that also gives an `Index` has random access. `indexing/scanning.py` builds and stores an
index from what `records` yields, so a format of lines need only derive from `IndexedLines` and
state its `rules`. A parser that defines `next_start`, and `proven_start` if records can nest, is
cut into lanes by bytes. With any other parser, each lane reads the whole file and keeps its share.
"""
