"""The fuzzer's first cases. Bounds checks hold for a whole process, so they get their own."""

import subprocess
import sys

import pytest

from tests.helpers import ROOT


@pytest.mark.parametrize(
    "targets",
    [
        "tf_record",
        pytest.param("csv_file text", marks=pytest.mark.slow),
        pytest.param("example sequence_example written_example", marks=pytest.mark.slow),
        pytest.param("jpeg_crop jpeg_whole", marks=pytest.mark.slow),
        pytest.param("other_images image_operations sound coded_sound", marks=pytest.mark.slow),
    ],
)
def test_damaged_inputs_are_read_within_bounds_and_as_other_decoders_read_them(targets):
    command = [sys.executable, "-m", "tests.fuzz", "--cases", "400", *targets.split()]
    run = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert ["'same" in line for line in run.stdout.splitlines()] == [True] * len(targets.split())
