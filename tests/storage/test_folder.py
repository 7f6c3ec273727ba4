"""Kills, full disks and rivals, in processes of their own."""

import os
import signal
import subprocess
import sys

import psutil
import pytest

import feedline as fl
from feedline import Dataset
from tests.helpers import plain

pytestmark = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork and SIGKILL")

# For each n, a child is killed just before its nth step that touches the folder.
KILLED_AT_EACH_STEP = """
import itertools, os, signal, sys
import feedline as fl

fl.Dataset.range(3).save(folder := sys.argv[1])
for fatal in itertools.count():
    fl.Dataset.range(3).save(folder)
    assert sum(len(files) for _, _, files in os.walk(folder)) == 2, "a leftover stayed"
    if (child := os.fork()) == 0:
        steps = itertools.count()

        def hook(event, arguments):
            if (folder in str(arguments) or event in ("fcntl.flock", "os.remove", "os.rmdir")):
                if next(steps) == fatal:
                    os.kill(os.getpid(), signal.SIGKILL)

        sys.addaudithook(hook)
        fl.Dataset.range(5).save(folder)
        os._exit(0)
    status = os.waitpid(child, 0)[1]
    print(len(list(fl.Dataset.load(folder))))
    if status == 0:
        break
"""

FULL_DISK = """
import resource, signal, sys
import feedline as fl

signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
rows = fl.Dataset.range(500)
fl.Dataset.range(3).save(saved := sys.argv[1] + "/saved")
for limit in (0, 100, 3000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, resource.RLIM_INFINITY))
    for fill in (lambda: rows.save(saved), lambda: list(rows.cache(sys.argv[1] + "/cache"))):
        try:
            fill()
        except OSError as error:
            print(error.strerror)
"""

FILLS_A_CACHE = """
import sys
import feedline as fl

with iter(fl.Dataset.from_generator(lambda: range(9)).cache(sys.argv[1])) as numbers:
    next(numbers)
    print("filling", flush=True)
    input()
    print(1 + len(list(numbers)))
"""


def run(script, folder):
    command = [sys.executable, "-c", script, folder]
    return subprocess.run(
        command, stdout=subprocess.PIPE, text=True, check=True
    ).stdout.splitlines()


def start_filling(folder):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    process = subprocess.Popen([sys.executable, "-c", FILLS_A_CACHE, folder], **pipes)
    assert process.stdout.readline() == "filling\n"
    return process


def files_in(folder):
    return sorted(path.name for path in folder.rglob("*") if path.is_file())


def test_a_kill_at_any_step_leaves_the_old_data_or_the_new(tmp_path):
    lengths = run(KILLED_AT_EACH_STEP, tmp_path)
    assert lengths == sorted(lengths)
    assert set(lengths) == {"3", "5"}


def test_a_full_disk_is_an_error_and_leaves_the_old_data_or_none(tmp_path):
    assert run(FULL_DISK, tmp_path) == ["File too large"] * 6
    assert plain(Dataset.load(tmp_path / "saved")) == [0, 1, 2]
    assert files_in(tmp_path) == ["feedline.json", "part-0.arrow"]


def test_a_cache_whose_filler_was_killed_needs_no_clean_up(tmp_path):
    with start_filling(tmp_path) as process:
        process.send_signal(signal.SIGKILL)
    assert plain(Dataset.range(9).cache(tmp_path)) == list(range(9))
    assert files_in(tmp_path) == ["feedline.json", "part-0.arrow"]


def test_two_processes_fill_one_cache_at_once(tmp_path):
    for process in [start_filling(tmp_path), start_filling(tmp_path)]:
        assert process.communicate("\n")[0] == "9\n"
    assert plain(Dataset.load(tmp_path)) == list(range(9))
    assert files_in(tmp_path) == ["feedline.json", "part-0.arrow"]


def test_old_generations_go_where_an_open_file_cannot_be_removed(tmp_path, monkeypatch):
    unlink = os.unlink

    def as_on_windows(path, *, dir_fd=None):
        target = os.stat(path, dir_fd=dir_fd)
        if any(os.path.samestat(target, os.stat(x.path)) for x in psutil.Process().open_files()):
            raise PermissionError(path)
        unlink(path, dir_fd=dir_fd)

    monkeypatch.setattr(os, "unlink", as_on_windows)
    for count in (1, 2, 3):
        fl.Dataset.range(count).save(tmp_path)
    assert len(list(tmp_path.glob("data-*"))) == 1
    assert fl.Dataset.load(tmp_path).count() == 3
