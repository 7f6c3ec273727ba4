"""An error that costs the rest of a file or generator reaches every reader of the stream."""

import gzip

import pytest

import feedline as fl
from tests.helpers import assert_resumes, outcomes, plain

CUTS = {
    **{f"shard {index}": lambda x, index=index: x.shard(4, index) for index in range(4)},
    "skip": lambda x: x.skip(10**6),
    "training part": lambda x: x.split([0.8, 0.2])[0],
    "validation part": lambda x: x.split([0.8, 0.2])[1],
    "shard of batches": lambda x: x.batch(7).shard(3, 1),
    "shard of a shard": lambda x: x.shard(3, 0).shard(5, 2),
    "windows with gaps": lambda x: x.sliding_window(2, 50),
    "shard of a map": lambda x: x.map(lambda line: str(line)).prefetch(2).shard(4, 3),
}


@pytest.fixture(params=["gzip", "generator"])
def cut_short(request, tmp_path):
    lines = [f"line {number}" for number in range(60)]
    if request.param == "generator":

        def generate():
            yield from lines[:29]
            raise fl.DataLossError("The connection broke.")

        return lambda: fl.Dataset.from_generator(generate)
    packed = gzip.compress("\n".join(lines).encode())
    (path := tmp_path / "lines.gz").write_bytes(packed[: len(packed) * 3 // 4])
    return lambda: fl.TextLineDataset(path)


@pytest.mark.parametrize("cut", CUTS)
def test_no_stage_passes_over_a_loss(cut, cut_short):
    errors = [x for x in outcomes(CUTS[cut](cut_short())) if isinstance(x, Exception)]
    assert list(map(type, errors)) == [fl.DataLossError]


@pytest.mark.parametrize("cut", CUTS)
def test_a_restore_delivers_a_loss_once(cut, cut_short):
    assert_resumes(lambda: CUTS[cut](cut_short().concatenate(cut_short())))


def test_a_loss_in_another_shard_can_be_ignored(cut_short):
    kept = plain(x for x in outcomes(cut_short()) if not isinstance(x, Exception))
    for index in range(4):
        with pytest.warns(fl.DataWarning, match="dropped 1 failed"):
            assert plain(cut_short().shard(4, index).ignore_errors()) == kept[index::4]


def test_an_error_in_one_element_concerns_its_own_shard_alone():
    numbers = fl.Dataset.from_tensor_slices(["0", "one", "2"]).map(int)
    assert plain(numbers.shard(2, 0)) == [0, 2]


@pytest.mark.parametrize("vectorize", [None, False])
@pytest.mark.parametrize(
    "rows_of",
    [
        lambda x: x.flat_map(lambda n: fl.Dataset.range(n, n + 4)),
        lambda x: x.interleave(lambda n: fl.Dataset.range(n, n + 4), 2, num_parallel_calls=2),
        lambda x: x.repeat(3).batch(4).unbatch(),
    ],
)
def test_an_element_that_would_have_given_several_is_lost_to_every_shard(rows_of, vectorize):
    numbers = fl.Dataset.from_tensor_slices(["0", "1", "two", "3"]).map(int, vectorize=vectorize)
    for index in range(4):
        with pytest.raises(ValueError, match="two"):
            list(rows_of(numbers).shard(4, index))
