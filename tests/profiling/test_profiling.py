import sys
import time

import numpy as np
import pytest
from click.testing import CliRunner

import feedline as fl
from feedline.cli.commands import main
from tests.helpers import plain

D = fl.Dataset


def waits(x):
    time.sleep(0.004)
    return x


def computes(x):
    end = time.thread_time() + 0.004
    while time.thread_time() < end:
        pass
    return x


def generate():
    yield from map(waits, range(30))


def pipeline():
    return D.range(30).map(waits, name="<fetch>").map(lambda x: x * 2).batch(4).prefetch(2)


def test_each_stage_has_its_own_time_rate_and_line():
    report = pipeline().profile()
    _, fetch, double, batch, prefetch = report.stages
    assert report.bottleneck is fetch
    assert (fetch.elements, batch.elements, report.steps) == (30, 8, 8)
    assert fetch.seconds >= 0.12 > max(double.seconds, batch.seconds, prefetch.seconds)
    assert (fetch.queue_fill, prefetch.queue_fill < 1) == (None, True)
    assert fetch.site.startswith("test_profiling.py:")
    assert f'bottleneck is map(waits) "<fetch>" at {fetch.site}' in str(report)


@pytest.mark.parametrize(
    ("code", "stage", "advice"),
    [
        ("D.range(30).map(waits).shuffle(5)", "map", "num_parallel_calls=fl.AUTOTUNE"),
        ("D.range(30).map(waits, 2).batch(2)", "map", "Raise its num_parallel_calls"),
        ("D.range(30).map(computes).prefetch()", "map", "num_parallel_calls=fl.AUTOTUNE"),
        ("D.range(30).map(waits).batch(6).for_rank(0, 2)", "map", "num_parallel_calls"),
        ("D.zip(D.range(99), D.from_generator(generate))", "from_generator", "names or indices"),
        ("D.range(3).interleave(lambda _: D.from_generator(generate))", "interleave", "AUTOTUNE"),
        ("D.range(10**5).map(lambda x: x, vectorize=False).batch(10**5)", "map", "on blocks"),
    ],
)
def test_the_advice_fits_the_bottleneck(code, stage, advice):
    report = eval(code).profile()
    assert report.bottleneck.name.startswith(stage)
    assert advice in report.advice


def test_profiling_advances_no_epoch_and_stops_after_its_steps():
    shuffled = D.from_tensor_slices(np.arange(9)).shuffle(9, 1)
    assert shuffled.repeat().profile(steps=20).steps == 20
    assert plain(shuffled) == plain(shuffled.iterator(epoch=0))
    assert "0 elements" in str(D.range(0).profile())


def test_the_page_needs_no_other_file_and_keeps_names_as_text(tmp_path):
    page = pipeline().profile(2).to_html(tmp_path / "profile.html")
    assert (tmp_path / "profile.html").read_text("utf-8") == page
    assert (page.count("<svg"), page.count("<rect")) == (1, 10)
    assert "&lt;fetch&gt;" in page
    assert not any(text in page for text in ("<fetch>", "src=", "href=", "<script"))


def test_the_command_profiles_what_a_function_returns(tmp_path, monkeypatch):
    monkeypatch.setattr("sys.path", list(sys.path))
    page = tmp_path / "out.html"
    result = CliRunner().invoke(main, ["profile", f"{__name__}:pipeline", "--html", str(page)])
    assert (result.exit_code, "bottleneck is map(waits)" in result.output) == (0, True)
    assert "<svg" in page.read_text("utf-8")
    for target, reason in ((f"{__name__}:absent", "no attribute"), ("time:time", "give a dataset")):
        assert reason in CliRunner().invoke(main, ["profile", target]).output
