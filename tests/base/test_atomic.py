import os

from feedline.base.atomic import remove_abandoned, replacing


def test_only_the_files_of_dead_writers_are_removed(tmp_path):
    for name in (".out.csv.7.8.tmp", "out.csv.7.8.tmp", "out.csv.tmp", ".other.7.8.tmp"):
        (tmp_path / name).touch()
    with replacing(tmp_path / "out.csv") as file:
        remove_abandoned(str(tmp_path / "out.csv"))
        file.write(b"whole")
    assert sorted(os.listdir(tmp_path)) == [".other.7.8.tmp", "out.csv", "out.csv.tmp"]
    assert (tmp_path / "out.csv").read_bytes() == b"whole"


def test_replacing_waits_for_a_reader_as_windows_demands(tmp_path, monkeypatch):
    denials, replace = [PermissionError()] * 2, os.replace

    def denying(*paths):
        if denials:
            raise denials.pop()
        replace(*paths)

    monkeypatch.setattr(os, "replace", denying)
    with replacing(tmp_path / "a") as file:
        file.write(b"new")
    assert (tmp_path / "a").read_bytes() == b"new"
