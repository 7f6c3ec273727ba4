import random

import numpy as np
import pytest

import feedline as fl
from feedline.base import warmup
from feedline.formats.csv import tokens as csv_tokens

CELLS = [b"", b" ", b"7", b"NA", b"8 letter", b"9 letters", b"\0", "\ufeffé".encode(), b"x" * 70]
TROUBLE = [b'"a,b"', b'5" disk', b"\xff", b"\xc3", b",", b"\n", b"\r"]


def read(path, **arguments):
    """Each row's cells, or its error."""
    found, rows = [], iter(fl.CsvDataset(path, **arguments))
    while True:
        try:
            found.append(next(rows))
        except StopIteration:
            return found
        except fl.Error as error:
            found.append(str(error))


@pytest.mark.parametrize("seed", range(60))
def test_rows_and_errors_are_the_same_once_splitting_is_compiled(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    width, ending = draw.randint(1, 4), draw.choice([b"\n", b"\r\n", b"\r"])
    cells = CELLS * 3 + draw.sample(TROUBLE, draw.randint(0, 2))
    rows = [b",".join([b"first"] * width)]
    rows += [b",".join(draw.choices(cells, k=width)) for _ in range(draw.randint(1, 12))]
    (path := tmp_path / "a.csv").write_bytes(ending.join(rows) + draw.choice([ending, b""]))
    columns = sorted(draw.sample(range(width), draw.randint(1, width)))
    arguments = {
        "record_defaults": [""] * len(columns),
        "select_cols": columns,
        "field_delim": ",",
        "use_quote_delim": draw.random() < 0.7,
        "buffer_size": draw.choice([30, None]),
    }
    monkeypatch.setattr(warmup, "LONG", np.inf)
    expected = read(path, **arguments)
    monkeypatch.setattr(warmup, "LONG", 0)
    assert read(path, **arguments) == expected


def test_a_long_job_splits_plain_rows_without_arrow(compiling, tmp_path, monkeypatch):
    monkeypatch.setattr(csv_tokens, "split_columns", lambda *_: pytest.fail("Arrow was asked."))
    (path := tmp_path / "a.csv").write_bytes("n;city\r\n1;Zürich\r\n\r\n22;Reykjavík".encode())
    assert read(path) == [{"n": 1, "city": "Zürich"}, {"n": 22, "city": "Reykjavík"}]
    assert list(fl.CsvDataset(path).map(lambda row: 1)) == [1, 1]
