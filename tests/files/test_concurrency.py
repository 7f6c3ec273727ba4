"""Ranges of remote files are read side by side, with the retries and checks of single reads."""

import contextlib
import threading
import time

import numpy as np
import pytest

import feedline as fl
from feedline.files import concurrency, remote
from feedline.files.concurrency import concurrently
from feedline.files.file_list import sizes_of
from feedline.files.locations import File
from tests.files.servers import STALL
from tests.files.test_file_systems import has_http, report_of, server, url  # noqa: F401 (fixtures)
from tests.helpers import our_threads, plain

DATA = np.random.default_rng(0).bytes(1 << 20)
STARTS = np.arange(300_000, len(DATA) - 10, 80_000)
EXPECTED = b"".join(DATA[start : start + 10] for start in STARTS)


@pytest.fixture
def served(server, monkeypatch):  # noqa: F811
    server.socket.listen(128)
    server.files["data"] = DATA
    return server


@pytest.fixture
def file(served, url):  # noqa: F811
    return File(url("data")).identified()


@pytest.fixture
def address(url):  # noqa: F811
    return url


def meeting(count, when):
    """A fault that answers the chosen requests only once `count` of them are under way."""
    barrier = threading.Barrier(count, timeout=10)
    return lambda request: (when(request) and barrier.wait(), None)[1]


def test_results_keep_their_order_and_nested_calls_share_the_limit(monkeypatch):
    def inner(number):
        return [x * concurrency.allowed_requests() for x in concurrently(abs, [number, -1])]

    share = concurrency.MAX_REQUESTS // 4
    assert concurrently(inner, range(4)) == [[x * share, share] for x in range(4)]
    assert not our_threads()


@pytest.mark.parametrize("kind", [ValueError, KeyboardInterrupt])
def test_the_first_error_cancels_the_other_requests(kind):
    def request(number):
        if number == 3:
            raise kind
        remote._wait(60)

    with pytest.raises(kind):
        concurrently(request, range(1000))
    assert not our_threads()


def test_the_ranges_of_a_file_are_under_way_at_once(served, file):
    served.fault = meeting(len(STARTS) - 1, lambda request: request.start in STARTS[1:])
    assert file.read_ranges(STARTS, STARTS + 10) == EXPECTED


def test_several_files_are_indexed_and_read_at_once(served, address):
    served.files |= {f"{n}.txt": b"%d\n" % n for n in range(4)}
    shuffled = fl.TextLineDataset([address(f"{n}.txt") for n in range(4)]).global_shuffle(seed=0)
    served.fault = meeting(4, lambda request: request.start is not None)
    assert sorted(plain(shuffled)) == list("0123")


def test_ranges_that_lie_close_share_a_request(served, file):
    asked, starts = [], np.arange(400_000, 500_000, 1000)
    served.fault = lambda request: asked.append(request.start)
    assert file.read_ranges(starts, starts + 3) == b"".join(DATA[x : x + 3] for x in starts)
    assert list(filter(None, asked)) == [400_000]


@has_http
def test_a_server_that_knows_no_ranges_sends_the_file_once(served):
    file, asked = File(served.http("data")).identified(), []
    served.has_ranges, served.fault = False, lambda request: asked.append(request.start)
    assert file.read_ranges(STARTS, STARTS + 10) == EXPECTED
    assert len(list(filter(None, asked))) == 1


@has_http
@pytest.mark.parametrize(("status", "attempts"), [(503, remote.ATTEMPTS), (403, 1)])
def test_a_range_that_fails_is_retried_alone_as_often_as_a_single_read(served, status, attempts):
    file, asked = File(served.http("data")).identified(), []
    served.fail(status, attempts - 1, lambda x: asked.append(x.start) or x.start == STARTS[4])
    assert file.read_ranges(STARTS, STARTS + 10) == EXPECTED
    assert sorted(asked) == sorted([*STARTS, *[STARTS[4]] * (attempts - 1)])
    served.fail(status, attempts, lambda request: request.start == STARTS[4])
    with pytest.raises(fl.DataLossError, match=f"from byte {STARTS[4]}.*HTTP {status}") as caught:
        file.read_ranges(STARTS, STARTS + 10)
    report_of(caught.value)


def test_a_file_that_is_replaced_among_the_requests_is_an_error(served, file):
    def replace(request):
        if request.start == STARTS[5]:
            served.files["data"] = DATA[::-1]

    served.fault = replace
    with pytest.raises(fl.DataLossError, match="has changed"):
        file.read_ranges(STARTS, STARTS + 10)


@has_http
@pytest.mark.parametrize("files", [1, 3])
def test_closing_an_iterator_ends_all_the_requests_that_stall(served, files):
    served.files |= {f"{n}.txt": (b"x" * 19_999 + b"\n") * 50 for n in range(files)}
    lines = fl.TextLineDataset([served.http(f"{n}.txt") for n in range(files)])
    shuffled, answered = lines.global_shuffle(seed=0), iter([None] * files)
    served.fault = lambda request: next(answered, STALL) if request.start is not None else None
    iterator = iter(shuffled.with_options(fl.Options(block_bytes=200_000)).prefetch(1))

    def wait_for_one():
        with contextlib.suppress(BaseException):
            next(iterator)

    (consumer := threading.Thread(target=wait_for_one)).start()
    assert served.stalled.wait(10)
    start = time.monotonic()
    iterator.close()
    consumer.join(10)
    assert time.monotonic() - start < 2
    assert not consumer.is_alive()
    assert not our_threads()


def test_the_sizes_of_several_files_are_asked_for_at_once(served, address):
    served.files |= {str(n): b"x" * n for n in range(1, 5)}
    served.fault = meeting(4, lambda request: True)
    assert sizes_of([File(address(str(n))) for n in range(1, 5)], {}) == [1, 2, 3, 4]


def test_a_file_system_that_allows_no_concurrency_is_asked_for_one_size_at_a_time(monkeypatch):
    threads = set()

    def info(self, path):
        threads.add(threading.current_thread())
        return {"size": 7}

    monkeypatch.setattr("fsspec.implementations.memory.MemoryFileSystem.info", info)
    assert sizes_of([File(f"memory://{n}") for n in range(4)], {}) == [7] * 4
    assert threads == {threading.current_thread()}


def test_files_of_an_unknown_scheme_have_no_size():
    assert sizes_of([File("unknown://a"), File("unknown://b")], {}) == [0, 0]
