import pickle
import shutil

import pytest

import feedline as fl
from tests.helpers import saved


def tree(root, names):
    for name in names.split():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)
    return root


def found(root, *arguments):
    pairs = fl.FolderDataset(root, *arguments)
    return [(path.removeprefix(f"{root}/"), int(label)) for path, label in pairs]


def test_files_are_sorted_within_sorted_classes_and_litter_is_passed_over(tmp_path):
    root = tree(
        tmp_path / "pets [old]",
        "b/z.jpg b/_DSC1.JPG b/a/deep.png b/.DS_Store b/._z.jpg b/Thumbs.db b/_SUCCESS b/.git/x "
        "_noise_/1.wav B/1.jpg README.md .ipynb_checkpoints/1.jpg __MACOSX/b/1.jpg",
    )
    (root / "a").mkdir()
    assert pickle.loads(pickle.dumps(fl.FolderDataset(root))).classes == ["B", "_noise_", "a", "b"]
    photos = [("B/1.jpg", 0), ("b/_DSC1.JPG", 3), ("b/z.jpg", 3)]
    assert found(root) == [photos[0], ("_noise_/1.wav", 1), *photos[1:], ("b/a/deep.png", 3)]
    assert found(root, "jpg") == found(root, [".JPG", "*.gif"]) == photos


def test_links_are_followed_but_not_in_circles(tmp_path):
    root = tree(tmp_path / "root", "a/1")
    (root / "b").symlink_to(tree(tmp_path / "elsewhere", "2"))
    (root / "a" / "up").symlink_to(root)
    assert found(root) == [("a/1", 0), ("b/2", 1)]


@pytest.mark.parametrize(
    ("names", "extensions", "message"),
    [
        ("", None, "is missing or empty"),
        ("1.jpg", None, "a folder for each class.* has none"),
        ("a/1.jpg", ["png"], r"hold no \.png files"),
        ("a/1.jpg", [], "or None for all"),
        ("train/a/1.jpg val/a/2.jpg", None, "splits, and not classes.*/train'"),
        ("train/a/1.jpg test/2.jpg", None, "splits, and not classes.*/train'"),
        ("train/a/1.jpg dev/a/2.jpg", None, "splits, and not classes.*/train'"),
    ],
)
def test_what_is_no_tree_of_classes_is_refused(tmp_path, names, extensions, message):
    with pytest.raises(fl.Error, match=message):
        fl.FolderDataset(tree(tmp_path / "root", names), extensions)


def test_a_class_may_be_named_like_a_split_or_a_marker(tmp_path):
    assert found(tree(tmp_path, "_UNK/1 train/1")) == [("_UNK/1", 0), ("train/1", 1)]
    assert list(fl.TextLineDataset(tmp_path)) == ["_UNK/1", "train/1"]


def test_a_class_whose_link_is_broken_shifts_no_label(tmp_path):
    (tree(tmp_path, "a/1 c/2") / "b").symlink_to(tmp_path / "unmounted")
    with pytest.raises(fl.NotFoundError, match="b leads nowhere"):
        fl.FolderDataset(tmp_path)


def test_lanes_and_states_that_survive_a_move_but_no_relabelling(tmp_path):
    root = tree(tmp_path / "root", "a/1 a/2 a/3 b/4 b/5")
    pairs = fl.FolderDataset(root)
    assert [label for _, label in pairs.lanes(2)] == [0, 1, 0, 1, 0]
    fl.testing.assert_resumable(pairs.shuffle(seed=0).repeat(2).lanes(2))
    state, moved = saved(iter(pairs)), shutil.move(root, tmp_path / "moved")
    iter(fl.FolderDataset(moved)).load_state_dict(state)
    shutil.move(moved / "a" / "3", moved / "b" / "3")
    with pytest.raises(fl.CheckpointError):
        iter(fl.FolderDataset(moved)).load_state_dict(state)


def test_a_cache_follows_the_files_contents_and_their_number(tmp_path, recwarn):
    def contents():
        files = fl.FolderDataset(root).map(lambda path, label: fl.io.read_file(path))
        return list(files.cache(tmp_path / "cache"))

    root = tree(tmp_path / "root", "a/1")
    assert contents() == [b"a/1"]
    (root / "a" / "1").write_text("new")
    assert contents() == [b"new"]
    tree(root, "b/2")
    assert contents() == [b"new", b"b/2"]
