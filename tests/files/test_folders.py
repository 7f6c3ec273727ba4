import functools
import http.server
import threading

import fsspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain

CLUTTER = (
    "_SUCCESS .a.txt.crc .a.txt.index README.md LICENSE dataset_info.json a.txt.md5 a.txt~ "
    "_temporary/0/a.txt .git/HEAD __MACOSX/a.txt sub/_committed_17 sub/Thumbs.db"
).split()


def fill(folder, *names):
    """Each file holds its own name."""
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name + "\n")
    return folder


def test_a_folder_gives_its_data_files_sorted(tmp_path):
    data = ["_b.txt", "_day=1/part-0", "a.txt", "readme_stories.log", "sub/c.txt"]
    assert plain(fl.TextLineDataset(fill(tmp_path, *CLUTTER, *data[::-1]))) == data


@pytest.fixture
def website(tmp_path):
    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    handler = functools.partial(Handler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_a_folder_behind_a_url_is_read_alike(tmp_path, website):
    fill(tmp_path / "data", *CLUTTER, "a.txt", "sub/c.txt")
    fsspec.filesystem("memory").put(str(tmp_path / "data"), f"/{tmp_path.name}", recursive=True)
    for url in (f"{website}/data", f"memory://{tmp_path.name}"):
        assert plain(fl.TextLineDataset([url, url + "/"])) == ["a.txt", "sub/c.txt"] * 2


def test_a_websites_classes_have_their_own_names_and_labels(tmp_path, website):
    fill(tmp_path / "pets", "zebra/1", "été/2", "a cat/3")
    ours, local = fl.FolderDataset(f"{website}/pets"), fl.FolderDataset(tmp_path / "pets")
    assert ours.classes == local.classes == ["a cat", "zebra", "été"]
    assert [fl.io.read_file(x) for x, _ in ours] == [fl.io.read_file(x) for x, _ in local]


def test_a_reader_takes_its_own_format_from_a_mixed_folder(tmp_path):
    fill(tmp_path, "plot.png", "notes.txt", "0.tar", "a.csv", "b.CSV.gz", "part-00002")
    rows = fl.CsvDataset(tmp_path, [""])
    assert plain(rows) == [("a.csv",), ("b.CSV.gz",), ("part-00002",)]


def test_a_folder_without_data_or_with_a_log_of_deletions_is_an_error(tmp_path):
    with pytest.raises(fl.NotFoundError, match="holds no data files"):
        fl.TextLineDataset(fill(tmp_path, *CLUTTER))
    with pytest.raises(ValueError, match="Delta Lake"):
        fl.ParquetDataset(fill(tmp_path, "_delta_log/0.json", "0.parquet"))


def test_links_do_not_repeat_a_folder(tmp_path):
    fill(tmp_path, "v1/a.txt")
    (tmp_path / "v2").symlink_to(tmp_path / "v1")
    (tmp_path / "v1" / "up").symlink_to(tmp_path)
    assert plain(fl.TextLineDataset(tmp_path)) == ["v1/a.txt"]


def test_sparks_parquet_folder_is_read_by_name_and_by_pattern(tmp_path):
    pq.write_table(pa.table({"x": [1, 2]}), fill(tmp_path, "_SUCCESS") / "part-0.snappy.parquet")
    for files in (tmp_path, tmp_path / "*"):
        assert plain(fl.ParquetDataset(files)) == [{"x": 1}, {"x": 2}]


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("{b,a}.txt", "b.txt a.txt"),
        ("*.{txt,log,none}", "a.txt b.log b.txt"),
        ("{a,b}.{txt,{txt,txt}}", "a.txt b.txt"),
        ("{y,x}", "y/1.txt x/x/0.txt"),
        ("**/x/**/*.txt", "x/x/0.txt"),
    ],
)
def test_a_pattern_gives_each_match_once(tmp_path, pattern, names):
    fill(tmp_path, "a.txt", "b.txt", "b.log", "x/x/0.txt", "y/1.txt")
    assert plain(fl.TextLineDataset(tmp_path / pattern)) == names.split()


def test_each_named_alternative_has_to_be_there(tmp_path):
    with pytest.raises(fl.NotFoundError, match="tset"):
        fl.TextLineDataset(fill(tmp_path, "train/a.txt") / "{train,tset}" / "*.txt")


def test_a_reader_passes_over_the_folders_and_markers_of_list_files(tmp_path):
    fill(tmp_path, "a.txt", "old/b.txt", "_SUCCESS")

    def build():
        return fl.TextLineDataset(fl.Dataset.list_files(tmp_path / "**", seed=0))

    assert sorted(build()) == ["a.txt", "old/b.txt"]
    assert_resumes(build)
    with pytest.raises(ValueError, match="is a folder"):
        list(fl.TextLineDataset(fl.Dataset.list_files(tmp_path / "old")))


def test_a_reader_that_a_function_opens_takes_a_folder(tmp_path):
    names = fl.Dataset.list_files(fill(tmp_path, "a.txt", "old/b.txt") / "*", shuffle=False)
    assert plain(names.interleave(fl.TextLineDataset, 1)) == ["a.txt", "old/b.txt"]


@pytest.mark.parametrize("collection", [list, iter, set, np.array])
def test_folders_in_any_collection_give_the_files_of_the_readers_format(tmp_path, collection):
    (tmp_path / "a.csv").write_text("x\n1\n")
    (tmp_path / "b.jsonl").write_text('{"x": 2}\n')
    assert plain(fl.CsvDataset(collection([str(tmp_path)]))) == [{"x": 1}]


def test_a_pattern_may_be_a_numpy_string(tmp_path):
    pattern = np.str_(fill(tmp_path, "a.txt", "b.txt") / "*.txt")
    assert plain(fl.TextLineDataset(pattern)) == ["a.txt", "b.txt"]
    assert len(fl.Dataset.list_files(pattern)) == 2
