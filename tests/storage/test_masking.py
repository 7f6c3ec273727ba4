import json
import os
import re
import warnings

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import feedline as fl
from feedline import Dataset
from tests.helpers import plain


class Signed(MemoryFileSystem):
    """Files in memory, whose URLs have to hold the secret that is valid at present."""

    protocol = "signed"
    secret = ""

    @classmethod
    def _strip_protocol(cls, path):
        if "://" in path and cls.secret not in path:
            raise PermissionError(f"{path} has expired")
        return "/" + re.sub(r"^signed://(.*@)?|\?.*", "", path).strip("/")


@pytest.fixture
def server(monkeypatch):
    fsspec.register_implementation("signed", Signed, clobber=True)
    monkeypatch.setattr(Signed, "store", {})
    return Signed()


def from_environment(_):
    return fl.TextLineDataset(f"signed://bucket/a.txt?token={os.environ['BUCKET_TOKEN']}")


def read_text(url):
    return fl.io.read_file(url).decode()


URLS = ["signed://user:{}@bucket/a.txt", "signed://bucket/a.txt?v=1&X-Amz-Signature={}"]
PIPELINES = {
    "reader": fl.TextLineDataset,
    "listed": lambda url: Dataset.list_files(url).interleave(fl.TextLineDataset),
    "element": lambda url: Dataset.from_tensor_slices([url]).map(read_text),
    "captured": lambda url: Dataset.range(1).map(lambda _: read_text(url)),
}


def everything_written(dataset, folder):
    """The files in the folder, a state and the warnings of a pass."""
    with warnings.catch_warnings(record=True, action="always") as caught:
        iterator = iter(dataset)
        next(iterator)
        state = json.dumps(iterator.state_dict())
        list(iterator)
    files = {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}
    assert files
    return f"{files} {state} {[str(x.message) for x in caught]} {dataset.explain()}"


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize("name", PIPELINES)
def test_new_credentials_read_the_same_data_and_none_are_stored(name, url, server, tmp_path):
    generations = []
    for Signed.secret, text in [("hunter-1", "a"), ("hunter-2", "a"), ("hunter-3", "bb")]:
        if not generations or text != "a":
            server.pipe("/bucket/a.txt", text.encode())
        dataset = PIPELINES[name](url.format(Signed.secret)).snapshot(tmp_path)
        assert "hunter" not in everything_written(dataset, tmp_path)
        assert plain(dataset) == [text]
        generations += tmp_path.glob("*/data-*")
    assert generations[0] == generations[1] != generations[2]


def test_a_secret_from_the_environment_is_not_stored(server, tmp_path, monkeypatch):
    Signed.secret = "hunter-1"
    monkeypatch.setenv("BUCKET_TOKEN", Signed.secret)
    dataset = Dataset.range(1).flat_map(from_environment).snapshot(tmp_path)
    for text in ("a", "bb"):
        server.pipe("/bucket/a.txt", text.encode())
        assert "hunter" not in everything_written(dataset, tmp_path)
        assert plain(dataset) == [text]


def test_a_url_that_is_signed_as_the_pass_runs_needs_a_key(server, tmp_path):
    Signed.secret = "2-retnuh"
    server.pipe("/bucket/a.txt", b"a")
    texts = Dataset.range(1).map(lambda _: read_text(URLS[1].format("hunter-2"[::-1])))
    with pytest.raises(fl.InvalidArgumentError, match=r"signed://bucket/a.txt, whose.*key="):
        list(texts.snapshot(tmp_path))
    assert "retnuh" not in everything_written(texts.snapshot(tmp_path, key="v1"), tmp_path)


def test_a_stored_report_holds_no_secret(tmp_path, monkeypatch):
    monkeypatch.setenv("API_TOKEN", "hunter-1")
    texts = Dataset.from_tensor_slices(["hunter-1 at " + URLS[0].format("hunter-2"), "1"])
    with pytest.warns(fl.DataWarning):
        list(texts.map(float).ignore_errors().cache(tmp_path))
    (manifest,) = tmp_path.glob("*/feedline.json")
    assert "$API_TOKEN at signed://bucket/a.txt" in manifest.read_text()
    assert "hunter" not in manifest.read_text()
