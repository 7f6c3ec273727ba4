import re
import subprocess
import sys

from tests.helpers import ROOT


def run(name):
    path = ROOT / "examples" / name
    return subprocess.check_output([sys.executable, path], text=True)


def test_the_pytorch_model_reads_nine_in_ten_digits():
    printed = run("digits_torch.py")
    assert printed.count("vectorised") == 3
    assert float(re.search(r"([\d.]+)% of", printed)[1]) > 90


def test_the_jax_model_learns_and_is_none_the_worse_for_being_killed():
    printed = run("text_jax.py")
    before, after = (re.findall(r"step (\d+): loss (.*)", x) for x in printed.split("Once more"))
    assert set(before) <= set(after)
    assert float(after[-1][1]) < 3.2  # Guessing gives 5.5.
    assert printed.endswith("The weights are the same.\n")


def test_the_keras_model_halves_the_error_of_a_constant():
    printed = run("weather_keras.py")
    assert printed.count("vectorised") == 3
    ours, constant = map(float, re.findall(r"([\d.]+) F", printed))
    assert ours < constant / 2


def test_pretraining_that_is_killed_on_four_processes_goes_on_alike_on_two(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("HF_HUB_DISABLE_TELEMETRY", "1")
    printed = run("pretrain.py")
    before, after = (re.findall(r"step (\d+): .* loss (.*)", x) for x in printed.split("On 2"))
    assert 1 < int(after[0][0]) <= int(before[-1][0]) + 1
    assert float(after[-1][1]) < 8  # Guessing gives 10.8.
    assert printed.endswith("The batches are those of one uninterrupted process.\n")
