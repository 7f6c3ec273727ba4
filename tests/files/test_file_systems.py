"""Servers that refuse, fail for a while, stall, or replace a file."""

import importlib.util
import itertools
import json
import threading
import time
import traceback

import pytest

import feedline as fl
from feedline.files import remote
from tests.files.servers import SECRET, SIGNATURE, STALL, Server
from tests.formats.samples import FORMATS, NEW, OLD
from tests.helpers import our_threads, outcomes, plain, saved

TEXT = FORMATS["text"]
has_http = pytest.mark.skipif(not importlib.util.find_spec("aiohttp"), reason="needs aiohttp")


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0)
    with Server() as server:
        server.files = {"a/1.txt": b"a\nb\n", "b/2.txt": b"c\n", "long": TEXT.encode(OLD)}
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.stopping.set()
        server.shutdown()


@pytest.fixture(params=[pytest.param("http", marks=has_http), "s3"])
def url(request, server):
    return getattr(server, request.param)


def assert_no_secret(text):
    assert SECRET not in text
    assert SIGNATURE not in text


def report_of(error):
    assert_no_secret(report := "".join(traceback.format_exception(error)))
    return report


def lasting(*statuses):
    """Arrow spends six seconds on its own retries of each 429 and 503, so S3 gets the others."""
    cases = [pytest.param("http", status, marks=has_http) for status in statuses]
    cases += [("s3", status) for status in statuses if status in (401, 403)]
    return pytest.mark.parametrize(("url", "status"), cases, indirect=["url"])


@pytest.mark.parametrize(
    ("status", "pattern"),
    [(403, "*/*.txt"), (403, "**/*.txt"), pytest.param(503, "*/*", marks=pytest.mark.slow)],
)
def test_a_prefix_that_cannot_be_listed_is_retried_and_then_an_error(
    server, status, pattern, monkeypatch
):
    server.fail(status, 2, lambda request: request.prefix == "b/")
    assert plain(fl.TextLineDataset(server.s3(pattern))) == ["a", "b", "c"]
    monkeypatch.setattr(remote, "ATTEMPTS", 1)
    server.fail(status, when=lambda request: request.prefix == "b/")
    with pytest.raises(OSError, match="s3://data/b/ can't be listed") as caught:
        fl.TextLineDataset(server.s3(pattern))
    assert {403: "ACCESS_DENIED", 503: "SLOW_DOWN"}[status] in report_of(caught.value)


def test_a_prefix_that_no_match_can_be_under_is_not_listed(server):
    server.fail(403, when=lambda request: request.prefix == "b/")
    assert plain(fl.TextLineDataset(server.s3("[a]/*.txt"))) == ["a", "b"]


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(
    ("url", "name"),
    [pytest.param("http", name, marks=has_http) for name in FORMATS]
    # Arrow pauses before each retry of its own.
    + [pytest.param("s3", x, marks=() if x == "text" else pytest.mark.slow) for x in FORMATS],
    indirect=["url"],
)
def test_every_request_is_retried(server, url, status, name):
    form, turns = FORMATS[name], itertools.cycle([True, False, False, False])
    server.files["file"] = form.encode(OLD)
    server.fail(status, when=lambda _: next(turns))
    assert list(map(form.number, form.read(url("file")))) == list(OLD)


@lasting(401, 403, 429, 503)
def test_a_failure_to_open_has_its_true_cause(server, url, status):
    later = fl.TextLineDataset(url("a/1.txt"))
    server.fail(status)
    with pytest.raises(fl.Error) as caught:
        fl.TextLineDataset(url("a/1.txt"))
    for error in (caught.value, *outcomes(later)):
        assert not isinstance(error, FileNotFoundError)
        assert "a/1.txt can't be opened" in report_of(error)
        assert str(status) in str(error).partition("opened")[2] or "ACCESS_DENIED" in str(error)


def test_a_file_that_is_not_there_is_not_found(url):
    with pytest.raises(fl.NotFoundError) as caught:
        fl.TextLineDataset(url("none"))
    assert "data/none" in report_of(caught.value)


@has_http
def test_a_server_gets_the_pause_that_it_asks_for(server):
    server.error_headers, start = {"Retry-After": "1"}, time.monotonic()
    server.fail(429, 2)
    assert plain(fl.TextLineDataset(server.http("b/2.txt"))) == ["c"]
    assert time.monotonic() - start >= 1


@lasting(403, 503)
def test_a_range_that_keeps_failing_is_a_loss_with_its_cause(server, url, status):
    server.fail(status, when=lambda request: request.start)
    *lines, error = outcomes(TEXT.read(url("long")))
    assert list(map(TEXT.number, lines)) == list(OLD[: len(lines)])
    assert isinstance(error, fl.DataLossError)
    assert "data/long can't be read from byte" in report_of(error)


@pytest.mark.parametrize("numbers", [NEW, NEW[:9], NEW[:0]], ids=len)
def test_a_file_that_is_replaced_gives_old_lines_and_then_an_error(server, url, numbers):
    next(iterator := iter(TEXT.read(url("long"))))
    server.files["long"] = TEXT.encode(numbers)
    *lines, error = outcomes(iterator)
    assert list(map(TEXT.number, lines)) == list(OLD[1 : len(lines) + 1])
    assert isinstance(error, fl.DataLossError)
    assert "data/long has changed" in report_of(error)


@has_http
@pytest.mark.parametrize("name", FORMATS)
def test_a_server_without_ranges_is_read(server, name):
    form, server.has_ranges = FORMATS[name], False
    server.files["file"] = form.encode(OLD)
    assert list(map(form.number, form.read(server.http("file")))) == list(OLD)


@pytest.mark.parametrize("names", [list, fl.Dataset.from_tensor_slices])
@lasting(401, 503)
def test_a_failure_during_the_first_save_spoils_no_state(server, url, names, status):
    def build():
        return iter(fl.TextLineDataset(names([url("a/1.txt"), url("b/2.txt")])))

    with build() as iterator:
        next(iterator)
        server.fail(status)
        (first,) = outcomes(map(saved, [iterator]))
        server.fail(None)
        if isinstance(first, Exception):
            assert "can't be opened" in report_of(first)
        state = saved(iterator) if isinstance(first, Exception) else first
    assert_no_secret(json.dumps(state))
    (restored := build()).load_state_dict(state)
    assert plain(restored) == ["b", "c"]


def test_a_server_that_fails_during_a_restore_is_named_as_the_cause(server, url):
    dataset = TEXT.read(url("long"))
    with iter(dataset) as iterator:
        next(iterator)
        state, restored = saved(iterator), iter(dataset)
    server.fail(401)
    with pytest.raises(OSError, match=r"401|ACCESS_DENIED"):
        restored.load_state_dict(state)


STAGES = {
    "prefetch": lambda name: fl.TextLineDataset(name).prefetch(2),
    "parallel reads": lambda name: fl.TextLineDataset([name, name], num_parallel_reads=2),
    "read_file": lambda name: fl.Dataset.from_tensor_slices([name] * 2).map(fl.io.read_file, 2),
    "random access": lambda name: fl.FixedLengthRecordDataset(name, 706).global_shuffle(seed=0),
    "no threads": fl.TextLineDataset,
}


@has_http
@pytest.mark.parametrize("stage", STAGES)
def test_closing_ends_every_wait_for_a_stalled_server(server, stage):
    iterator = iter(STAGES[stage](server.http("long")))
    server.fail(STALL, when=lambda request: request.start is not None)
    (consumer := threading.Thread(target=list, args=[iterator], daemon=True)).start()
    assert server.stalled.wait(20)
    iterator.close()
    consumer.join(5)
    assert not consumer.is_alive()
    assert not our_threads()
