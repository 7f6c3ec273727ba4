"""URLs: fsspec's file system in memory, and S3 on a MinIO server that listens on loopback."""

import contextlib
import http.client
import select
import shutil
import socket
import socketserver
import subprocess
import threading
import time

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.fs
import pyarrow.parquet as pq
import pytest

import feedline as fl
from feedline.files import remote
from tests.helpers import assert_resumes, full_message, outcomes, plain

KEY, SECRET = "dummy-key", "dummy-secret"
RECORDS = [b"%07d" % number * 100 for number in range(3000)]


@pytest.fixture
def memory():
    yield (files := fsspec.filesystem("memory"))
    files.store.clear()


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if (program := shutil.which("minio")) is None:
        pytest.skip("minio is not on the PATH")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    folder = tmp_path_factory.mktemp("minio")
    (folder / "data" / "bucket").mkdir(parents=True)
    settings = {"ROOT_USER": KEY, "ROOT_PASSWORD": SECRET, "UPDATE": "off", "BROWSER": "off"}
    environment = {"HOME": str(folder)} | {f"MINIO_{k}": value for k, value in settings.items()}
    command = [program, "server", "--quiet", "--address", f"127.0.0.1:{port}", folder / "data"]
    with (
        subprocess.Popen(command, env=environment) as process,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        try:
            while not is_ready(port):
                assert process.poll() is None
                time.sleep(0.1)
            with fl.io.TFRecordWriter(url(port, "a.tfrecord")) as writer:
                for record in RECORDS:
                    writer.write(record)
            yield port
        finally:
            process.kill()


def is_ready(port):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=5)
    with contextlib.suppress(OSError), contextlib.closing(connection):
        connection.request("GET", "/minio/health/cluster")
        with connection.getresponse() as response:
            return response.status == 200
    return False


def url(port, name):
    options = f"endpoint_override=127.0.0.1:{port}&scheme=http&region=us-east-1"
    return f"s3://{KEY}:{SECRET}@bucket/{name}?{options}"


class Relay(socketserver.BaseRequestHandler):
    """Passes a connection on, and cuts it in mid-answer while the proxy has cuts to make."""

    def handle(self):
        proxy, client = self.server, self.request
        with socket.create_connection(proxy.target) as upstream, contextlib.suppress(OSError):
            while ready := select.select([client, upstream], [], [], 1)[0]:
                if not (data := ready[0].recv(1 << 16)):
                    return
                if ready[0] is upstream and proxy.cuts and proxy.is_at_the_cut(data):
                    proxy.cuts -= 1
                    return
                (upstream if ready[0] is client else client).sendall(data)


@pytest.fixture
def proxy(server, monkeypatch):
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0)
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay) as proxy:
        proxy.daemon_threads = True  # Or else closing it waits for idle connections.
        proxy.target, proxy.port = ("127.0.0.1", server), proxy.server_address[1]
        proxy.cuts, proxy.is_at_the_cut = 0, lambda data: RECORDS[2345][:14] in data
        threading.Thread(target=proxy.serve_forever, args=[0.01]).start()
        yield proxy
        proxy.shutdown()


def test_any_file_system_of_fsspecs_is_read_and_written(memory):
    memory.pipe({"/d/b.csv": b"n\n3\n", "/d/a.csv": b"n\n1\n2\n", "/d/c.txt": b""})
    assert plain(fl.CsvDataset("memory://d/*.csv")) == [{"n": 1}, {"n": 2}, {"n": 3}]
    assert_resumes(lambda: fl.CsvDataset("memory://d/*.csv", buffer_size=1))
    assert plain(fl.Dataset.list_files("memory://d/*.txt")) == ["memory://d/c.txt"]
    with fl.io.TFRecordWriter("memory://d/r", "GZIP") as writer:
        writer.write(b"a")
    assert plain(fl.TFRecordDataset("memory://d/r")) == [b"a"]


def test_a_file_url_is_a_path(write):
    assert plain(fl.TextLineDataset(write("a", "a b.txt").as_uri())) == ["a"]


@pytest.mark.parametrize(
    ("name", "message"),
    [("memory://none", "No file is named"), ("nosuch://a/b", "can't be opened")],
)
def test_a_url_that_leads_nowhere_is_an_error_at_once(name, message):
    with pytest.raises(fl.Error, match=message):
        fl.TextLineDataset(name)


def test_s3_has_patterns_an_index_and_parquet(server):
    records = fl.TFRecordDataset(url(server, "*.tfrecord"))
    assert plain(records) == RECORDS
    assert (records.count(), records[2999]) == (3000, RECORDS[-1])
    files, path = pyarrow.fs.FileSystem.from_uri(url(server, "d/a.parquet"))
    pq.write_table(pa.table({"n": np.arange(50)}), path, 10, filesystem=files)
    rows = fl.ParquetDataset(url(server, "d/*.parquet"))
    assert [row["n"] for row in rows] == list(range(50))


def test_a_secret_is_in_no_plan_state_or_error(server):
    dataset = fl.TFRecordDataset(url(server, "a.tfrecord"), max_record_bytes=1)
    with pytest.raises(fl.NotFoundError) as missing:
        fl.TFRecordDataset(url(server, "none"))
    texts = [dataset.explain(), iter(dataset).state_dict(), missing.value]
    texts += map(full_message, outcomes(dataset))
    assert "s3://bucket/a.tfrecord, record 0" in texts[-1]
    assert not any(SECRET in str(text) for text in texts)


@pytest.mark.parametrize("cuts", [1, 5])
def test_a_connection_that_is_cut_in_mid_file_is_made_again(proxy, cuts):
    proxy.cuts = cuts
    assert plain(fl.TFRecordDataset(url(proxy.port, "a.tfrecord"), buffer_size=1 << 16)) == RECORDS
    assert proxy.cuts == 0


@pytest.mark.slow  # Arrow retries by itself for six seconds.
@pytest.mark.parametrize("reader", [fl.TFRecordDataset, fl.TextLineDataset])
def test_a_connection_that_is_always_cut_is_a_loud_failure(proxy, reader, monkeypatch):
    monkeypatch.setattr(remote, "ATTEMPTS", 1)
    proxy.cuts = float("inf")
    options = {} if reader is fl.TFRecordDataset else {"encoding": None}
    *records, error = outcomes(reader(url(proxy.port, "a.tfrecord"), None, 1 << 16, **options))
    assert 0 < len(records) < 2345
    assert isinstance(error, fl.DataLossError)
    assert "s3://bucket/a.tfrecord" in str(error)
