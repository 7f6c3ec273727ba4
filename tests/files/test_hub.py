"""`hf://` URLs, against a mock of the Hub on this machine."""

import hashlib
import http.server
import io
import json
import os
import re
import subprocess
import sys
import threading
import urllib.parse

import pyarrow.parquet
import pytest
from click.testing import CliRunner

import feedline as fl
from feedline.cli.commands import main
from feedline.files import remote
from tests.helpers import GOLDEN, full_message

library = pytest.importorskip("huggingface_hub")
settings = pytest.importorskip("huggingface_hub.constants")
REPOSITORY = "hf://datasets/owner/name"
TOKEN = "hf_dummy_token"


class Handler(http.server.BaseHTTPRequestHandler):
    """Parquet files are stored elsewhere and redirected to, as large files are."""

    def do_GET(self):
        hub, path = self.server, urllib.parse.urlsplit(self.path).path
        hub.requests.append((self.command, path))
        if path.startswith("/storage/"):
            return self.send_file(hub.stored[path], '"of-the-storage"')
        if hub.statuses:
            return self.send(hub.statuses.pop())
        if self.headers["Authorization"] != f"Bearer {TOKEN}":
            return self.send(401, X_Error_Code="RepoNotFound")
        found = re.fullmatch(r"(?:/api)?/datasets/owner/name/(tree|resolve)/([^/]+)/?(.*)", path)
        if found is None:  # The library's own file system asks whether the repository exists.
            return self.send(200, b'{"id": "owner/name"}')
        action, revision, name = map(urllib.parse.unquote, found.groups())
        files = hub.revisions.get(revision, {})
        if action == "tree":
            return self.send_tree(files, name and name + "/")
        if name not in files:
            return self.send(404, X_Error_Code="EntryNotFound")
        tag = hashlib.sha256(data := files[name]).hexdigest()
        if not name.endswith(".parquet"):
            return self.send_file(data, f'"{tag}"')
        hub.stored[f"/storage/{tag}"] = data
        place = f"http://127.0.0.1:{hub.server_port}/storage/{tag}"
        return self.send(302, Location=place, X_Linked_Etag=f'"{tag}"', X_Linked_Size=len(data))

    do_HEAD = do_GET

    def send_tree(self, files, prefix):
        below = (
            name.removeprefix(prefix).partition("/") for name in files if name.startswith(prefix)
        )
        kinds = {prefix + name: "directory" if slash else "file" for name, slash, _ in below}
        if not kinds:
            return self.send(404, X_Error_Code="EntryNotFound")
        sizes = {name: len(files.get(name, b"")) for name in kinds}
        entries = [{"type": kinds[x], "path": x, "oid": "0", "size": sizes[x]} for x in kinds]
        return self.send(200, json.dumps(entries).encode())

    def send_file(self, data, tag):
        if not self.headers["Range"]:
            return self.send(200, data, ETag=tag)
        first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        place = f"bytes {first}-{last}/{len(data)}"
        return self.send(206, data[first : last + 1], ETag=tag, Content_Range=place)

    def send(self, status, body=b"", **headers):
        self.send_response(status)
        for name, value in (headers | {"Content_Length": len(body)}).items():
            self.send_header(name.replace("_", "-"), str(value))
        self.end_headers()
        self.wfile.write(body if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def parquet(numbers):
    pyarrow.parquet.write_table(pyarrow.table({"id": numbers}), data := io.BytesIO())
    return data.getvalue()


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.requests, server.statuses, server.stored = [], [], {}
    server.files = {
        ".gitattributes": b"*.parquet filter=lfs",
        "README.md": b"# Numbers",
        "data/test-0.parquet": parquet([9]),
        "data/train-0.parquet": parquet([0, 1, 2]),
        "data/train-1.parquet": parquet([3, 4]),
        "raw/a b#1.jsonl": b'{"id": 7}\n',
    }
    converted = {"a.parquet": parquet([8])}
    server.revisions = {"main": server.files, "v1": converted, "refs/convert/parquet": converted}
    # The library reads HF_ENDPOINT once, as it is imported.
    endpoint = f"http://127.0.0.1:{server.server_port}"
    template = settings.HUGGINGFACE_CO_URL_TEMPLATE.replace(settings.ENDPOINT, endpoint)
    monkeypatch.setattr(settings, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(settings, "ENDPOINT", endpoint)
    monkeypatch.setattr(settings, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(settings, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(settings, "HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    monkeypatch.setattr(remote, "FIRST_PAUSE", 0)
    thread = threading.Thread(target=server.serve_forever, args=[0.01])
    thread.start()
    yield server
    server.shutdown()
    server.server_close()
    thread.join()


def ids(dataset):
    return [int(row["id"]) for row in dataset]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("/data/train-1.parquet", [3, 4]),
        ("/data/train-*.parquet", [0, 1, 2, 3, 4]),
        ("/data/train-{0..1}.parquet", [0, 1, 2, 3, 4]),
        ("/**/test*", [9]),
        ("/data/", [9, 0, 1, 2, 3, 4]),
        ("@v1", [8]),
        ("@refs/convert/parquet/*.parquet", [8]),
        ("@refs%2Fconvert%2Fparquet/a.parquet", [8]),
        ("@~parquet/a.parquet", [8]),
    ],
)
def test_files_patterns_folders_and_revisions_are_read(hub, path, expected):
    assert ids(fl.ParquetDataset(REPOSITORY + path)) == expected


def test_a_named_file_is_read_without_listing_its_folder(hub):
    assert ids(fl.JsonLinesDataset(f"{REPOSITORY}/raw/a b#1.jsonl")) == [7]
    assert not [path for _, path in hub.requests if "/tree/" in path]


def test_a_cache_of_fsspecs_may_stand_before_the_hub(hub):
    assert ids(fl.ParquetDataset(f"simplecache::{REPOSITORY}/data/train-*")) == [0, 1, 2, 3, 4]


def test_the_endpoint_is_that_of_the_environment(hub):
    environment = os.environ | {
        "HF_ENDPOINT": library.constants.ENDPOINT,
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "HF_HUB_OFFLINE": "0",
    }
    command = [sys.executable, "-m", "feedline", "count", f"{REPOSITORY}/data"]
    assert subprocess.check_output(command, env=environment) == b"6\n"


def test_lanes_random_access_and_resuming(hub):
    rows = fl.ParquetDataset(f"{REPOSITORY}/data/train-*")
    assert rows[3]["id"] == 3
    assert sorted(ids(rows.lanes(3))) == [0, 1, 2, 3, 4]
    fl.testing.assert_resumable(rows.batch(2))


def test_an_edit_that_keeps_the_size_is_noticed_by_a_cache_and_by_a_pass(hub, tmp_path, recwarn):
    url = f"{REPOSITORY}/lines.txt"
    for text in ("a", "b"):
        hub.files["lines.txt"] = text.encode()
        assert list(fl.TextLineDataset(url).cache(tmp_path / "cache")) == [text]
    hub.files["lines.txt"] = b"aaaaaaa\n" * 200_000
    lines = iter(fl.TextLineDataset(url, buffer_size=1 << 16))
    next(lines)
    hub.files["lines.txt"] = b"bbbbbbb\n" * 200_000
    with pytest.raises(fl.DataLossError, match="changed"):
        list(lines)


def test_prepared_and_class_folders_are_read(hub):
    for path in (GOLDEN / "tfds" / "digits" / "1.0.0").iterdir():
        hub.files[f"digits/1.0.0/{path.name}"] = path.read_bytes()
    assert len(list(fl.TfdsDataset(f"{REPOSITORY}/digits", "test[:3]"))) == 3
    hub.files |= {"pets/dog/1.jpg": b"woof", "pets/cat/1.jpg": b"miaow"}
    pets = fl.FolderDataset(f"{REPOSITORY}/pets")
    assert [(fl.io.read_file(path), label) for path, label in pets] == [(b"miaow", 0), (b"woof", 1)]


def test_the_command_line_reads_the_hub(hub):
    assert CliRunner().invoke(main, ["count", f"{REPOSITORY}/data"]).output == "6\n"
    assert CliRunner().invoke(main, ["count", f"{REPOSITORY}/data/train-*"]).output == "5\n"


def test_a_busy_hub_is_retried_and_other_errors_name_their_cause(hub, monkeypatch):
    hub.statuses += [429, 503]
    assert ids(fl.JsonLinesDataset(f"{REPOSITORY}/raw")) == [7]
    with pytest.raises(fl.NotFoundError, match=r"absent\.parquet"):
        fl.ParquetDataset(f"{REPOSITORY}/absent.parquet")
    with pytest.raises(fl.InvalidArgumentError, match="expected hf://datasets/OWNER/NAME"):
        fl.ParquetDataset("hf://datasets/name")
    monkeypatch.setenv("HF_TOKEN", "hf_expired")
    with pytest.raises(PermissionError, match=r"401.*Check the credentials") as caught:
        fl.ParquetDataset(f"{REPOSITORY}/data/*.parquet")
    assert "hf_expired" not in full_message(caught.value)


def test_a_missing_library_is_an_error_with_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(fl.InvalidArgumentError, match=r'pip install "feedline\[hub\]"'):
        fl.ParquetDataset(f"{REPOSITORY}/data")
