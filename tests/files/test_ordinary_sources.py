import http.server
import threading

import pytest

import feedline as fl
from feedline.files.decompression import zstd
from tests.helpers import assert_resumes, outcomes, plain

TABLE = b"a,b\n" + b"".join(b"%d,x\n" % n for n in range(60_000))


@pytest.fixture(params=[True, False], ids=["with a length", "without"])
def served(request):
    """The URL of `TABLE` on a server that knows no ranges, and the list of its GET requests."""
    requests = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            if request.param:
                self.send_header("Content-Length", len(TABLE))
            self.end_headers()

        def do_GET(self):
            requests.append(self.path)
            self.do_HEAD()
            self.wfile.write(TABLE)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.handle_error = lambda *_: None  # A client may hang up at any time.
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}/a.csv", requests
        server.shutdown()


def test_a_server_without_ranges_is_read_and_resumed(served):
    assert [row["a"] for row in fl.CsvDataset(served[0])] == list(range(60_000))
    assert_resumes(lambda: fl.TextLineDataset(served[0]).batch(25_000))


def test_simplecache_fetches_a_file_once(served):
    url, requests = served
    lines = fl.TextLineDataset(f"simplecache::{url}")
    assert plain(lines) == TABLE.decode().split()
    requests.clear()
    assert (lines.count(), requests.count("/a.csv")) == (60_001, 0)


def test_zstd_frames_that_follow_skippable_ones_are_read(write):
    frames = [zstd.compress(b"a\n"), zstd.compress(b"b\n")]
    data = b"".join(b"\x50\x2a\x4d\x18\4\0\0\0" + len(x).to_bytes(4, "little") + x for x in frames)
    assert plain(fl.TextLineDataset(write(data))) == ["a", "b"]
    assert isinstance(list(outcomes(fl.TextLineDataset(write(data[:-3]))))[-1], fl.DataLossError)


def test_zstd_with_the_longest_window_is_read(write):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 31})
    assert plain(fl.TextLineDataset(write(compressor.compress(b"a\n") + compressor.flush()))) == [
        "a"
    ]
