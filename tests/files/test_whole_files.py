"""Reading a block's files at once gives what reading each of them gives."""

import os
import threading
import tracemalloc
from pathlib import Path

import pytest

import feedline as fl
from feedline.base import warmup
from feedline.files.locations import File, observers
from feedline.files.whole_files import read_whole
from feedline.kernels.small_files import IS_SUPPORTED

on_linux = pytest.mark.skipif(not IS_SUPPORTED, reason="The kernel needs Linux.")


@pytest.fixture(autouse=True, params=[0, float("inf")], ids=["kernel", "python"])
def uses_kernel(request, monkeypatch, tmp_path):
    monkeypatch.setattr(warmup, "LONG", request.param)
    monkeypatch.chdir(tmp_path)
    Path("a").write_bytes(b"first")
    return request.param == 0 and IS_SUPPORTED


def test_files_of_any_size_are_whole_and_only_small_ones_go_to_the_kernel(uses_kernel, monkeypatch):
    sizes = [1, 0, 65_535, 65_536, 7, (1 << 20) - 1, 1 << 20, 300]
    contents = {
        f"é{size}": bytes(range(251)) * (size // 251) + b"x" * (size % 251) for size in sizes
    }
    for name, data in contents.items():
        Path(name).write_bytes(data)
    read, in_python = File.read, []
    monkeypatch.setattr(File, "read", lambda file: in_python.append(file) or read(file))
    for names in (list(contents), list(map(os.fsencode, contents))):
        assert read_whole(names) == list(contents.values())
    assert len(in_python) == 2 * (4 if uses_kernel else 8)


@on_linux
def test_a_home_folder_or_a_url_is_not_taken_for_a_relative_path(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("~/a", f"file://{tmp_path}/a"):
        Path(name).parent.mkdir(parents=True)
        Path(name).write_bytes(b"wrong")
        assert read_whole([name, "a"]) == read_whole(["a", name]) == [b"first"] * 2


@on_linux
def test_a_pipe_and_files_with_untrue_sizes_are_read_to_their_ends():
    os.mkfifo("pipe")
    writer = threading.Thread(target=Path("pipe").write_bytes, args=[b"piped"], daemon=True)
    writer.start()
    special = [x for x in ("/proc/version", "/sys/devices/system/cpu/online") if os.path.exists(x)]
    assert read_whole(["pipe", *special]) == [b"piped", *(Path(x).read_bytes() for x in special)]
    writer.join()


@on_linux
def test_errors_name_the_file_and_leave_none_open():
    os.mkdir("folder")
    read_whole(["a"])
    before = len(os.listdir("/proc/self/fd"))
    with pytest.raises(fl.NotFoundError, match="missing does not exist"):
        read_whole(["a", "missing"])
    with pytest.raises(fl.InvalidArgumentError, match="folder is a folder"):
        read_whole(["a", "folder"])
    with pytest.raises(ValueError, match="null"):
        read_whole(["a\0a", "a"])
    assert len(os.listdir("/proc/self/fd")) == before


def test_observers_hear_of_each_file():
    heard = set()
    token = observers.set((lambda file, _: heard.add(file.name),))
    try:
        read_whole(["a"])
    finally:
        observers.reset(token)
    assert "a" in heard


def test_a_file_that_is_rewritten_as_it_is_read_is_a_loss(monkeypatch):
    read = os.read
    monkeypatch.setattr(os, "read", lambda *given: (read(*given), Path("a").write_bytes(b"new"))[0])
    with pytest.raises(fl.DataLossError, match="changed"):
        fl.io.read_file("a")


def test_many_tiny_files_take_little_memory():
    Path("b").write_bytes(b"second")
    read_whole(["a"])
    tracemalloc.start()
    try:
        assert read_whole(["a", "b", "b"] * 1000) == [b"first", b"second", b"second"] * 1000
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
