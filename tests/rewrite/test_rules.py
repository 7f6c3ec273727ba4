"""Each rule fires, and changes nothing."""

from pathlib import Path

import numpy as np
import pytest

import feedline as fl
from tests.helpers import outcomes, plain, stream

UNOPTIMISED = fl.Options(optimize=False)


def stages(dataset):
    return [line.lstrip("+ ").partition("(")[0] for line in dataset.explain().splitlines()]


def test_shuffle_shard_skip_and_take_move_onto_indices():
    rows = fl.Dataset.from_tensor_slices(np.arange(90).reshape(30, 3)).map(lambda x: x + 1)
    dataset = rows.shuffle(8, 0, False).shard(2, 1).skip(2).take(9)
    moved = ["range", "shuffle", "shard", "skip", "take"]
    assert stages(dataset) == ["from_tensor_slices", "map", *moved, "look_up"]
    assert "look_up" not in stages(dataset.with_options(UNOPTIMISED))
    assert stream(dataset) == stream(dataset.with_options(UNOPTIMISED))


def test_nothing_moves_past_a_function_with_effects():
    dataset = fl.Dataset.from_tensor_slices([1, 2]).map(lambda x: print(x)).shuffle(2)
    assert stages(dataset) == ["from_tensor_slices", "map", "shuffle"]


@pytest.mark.parametrize("options", [fl.Options(), UNOPTIMISED])
def test_a_column_that_nothing_reads_is_not_parsed_and_its_errors_are_not_raised(write, options):
    rows = fl.CsvDataset(write("a,b,c\n1,x,3\n4,5,6\n"), column_types=[int] * 3)
    dataset = rows.filter(lambda row: row["c"] > 0).batch(2).map(lambda row: row["a"])
    assert "parses 2 of 3 columns" in dataset.explain()
    assert plain(dataset.with_options(options)) == [[1, 4]]


def test_a_function_that_cannot_be_traced_gets_every_column(write):
    rows = fl.CsvDataset(write("a,b\n1,x\n")).map(lambda row: Path(row["b"]).name)
    assert "parses" not in rows.explain()
    assert plain(rows) == ["x"]


def test_an_error_shows_no_value_for_a_column_that_was_not_parsed(write):
    table = np.arange(2)
    (error,) = outcomes(fl.CsvDataset(write("a,b\n7,8\n")).map(lambda row: table[row["a"]]))
    assert error.__notes__[0].endswith("data.csv, line 2): {'a': 7, 'b': ...}")


def test_files_are_read_ahead_unless_threads_are_ruled_out(write):
    lines = fl.TextLineDataset(write("a\nb\n"))
    single = lines.with_options(fl.Options(max_threads=1))
    assert (stages(lines)[-1], stages(single)[-1]) == ("read_ahead", "text_lines")
    assert plain(lines) == plain(single) == ["a", "b"]
