"""Tells the data in a folder from what else lies there: markers, notes, checksums and metadata."""

import os
import re
from collections.abc import Iterator

from feedline.base.errors import InvalidArgumentError
from feedline.files.patterns import FolderTree

EXTENSIONS = {
    "csv": "csv|tsv|tab|psv",
    "jsonl": "jsonl|ndjson|json",
    "parquet": "parquet|parq|pq",
    "tfrecord": "tfrecords?|tfrec|records?",
    "webdataset": "tar|tgz|tbz2?|txz|tzst",
}
"""The extensions by which a format is known."""
_OWN_EXTENSIONS = EXTENSIONS | {"fixed_length": "bin|dat|raw", "text": r"\w+"}

COMPRESSION_SUFFIXES = tuple(f".{x}" for x in "gz gzip bz2 xz zst zstd lz4 zip zz deflate".split())
"""What may follow a format's extension in the name of a compressed file, in lower case."""

_COMPRESSION = re.compile(rf"(?i)({'|'.join(map(re.escape, COMPRESSION_SUFFIXES))})$")
_EXTENSION = re.compile(r"(?i)\.([a-z][a-z\d]*)([-_.]\d[\w-]*)?$")
"""A file's extension. A shard's number may follow it, as in `train.tfrecord-00000-of-00004`."""
_MARKER = re.compile(
    r"_(common_|spark_)?metadata|_(started|committed)_\w+|_temporary|_logs"
    r"|__MACOSX|__pycache__|lost\+found|.*_\$folder\$"
)
_MARKER_FILE = re.compile(r"_[A-Z]+")
"""Marker files such as `_SUCCESS`. A folder with such a name holds data, as class `_UNK` does."""
_COMPANION = re.compile(
    r"""(?isx)
    (readme|licen[cs]e|copying|citation|changelog|(md5|sha\d+)sums?|checksums?)
        (\.(txt|md|rst|html?|pdf|cff|bib))?
    | (_.*|dataset_(infos?|dict)|state|features|metadata|manifest|.*_stats)\.json
    | .*\.(crc|md5|sha\d+|idx|index|lock|tmp|bak|swp|labels\.txt)
    | _[^.=]* | ~\$.* | .*~ | thumbs\.db | desktop\.ini
    """
)
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi"}


def is_marker(name: str, *, is_folder: bool = False) -> bool:
    """Whether a base name is one that a job or a system leaves beside data, such as `_SUCCESS`."""
    return bool(_MARKER.fullmatch(name) or (not is_folder and _MARKER_FILE.fullmatch(name)))


def files_below(folder: str, tree: FolderTree, seen: set[str] | None = None) -> Iterator[str]:
    """The paths that may hold data, at any depth. A folder that links lead to is listed once."""
    seen = set() if seen is None else seen
    if (identity := tree.identity(folder)) in seen:
        return
    seen.add(identity)
    for name, is_folder in sorted(tree.entries(folder).items()):
        if is_folder and name in _TABLE_LOGS:
            raise InvalidArgumentError(
                f"{folder} is a {_TABLE_LOGS[name]} table, which keeps the files of deleted and "
                "replaced rows. Pass the list of its current files."
            )
        if tree.is_hidden(name) or is_marker(name, is_folder=is_folder):
            continue
        if is_folder:
            yield from files_below(tree.paths.join(folder, name), tree, seen)
        elif not _COMPANION.fullmatch(name):
            yield tree.paths.join(folder, name)


def of_one_format(folder: str, names: list[str], wanted: str | None) -> list[bool]:
    """Which of a folder's files, given by base name, a reader of the `wanted` format reads.

    If some have the format's extension, it reads those and any without an extension. Otherwise it
    reads them all. With no format given, it is the only one that the extensions show.
    """
    extensions = list(map(extension_of, names))
    distinct = sorted(set(extensions))
    found = {
        kind: own
        for kind in (EXTENSIONS if wanted is None else [wanted])
        if (own := [x for x in distinct if re.fullmatch(_OWN_EXTENSIONS[kind], x)])
    }
    if len(found) > 1:
        patterns = [os.path.join(folder, "**", f"*.{own[0]}*") for own in found.values()]
        raise InvalidArgumentError(
            f"Expected {folder} to hold one format, but it holds {' and '.join(found)} files. "
            f"Pass a pattern: {' or '.join(map(repr, patterns))}."
        )
    kept = {"", *next(iter(found.values()), distinct)}
    return [extension in kept for extension in extensions]


def extension_of(name: str) -> str:
    """The format's extension in lower case, as `csv` for `a.CSV.gz`. `""` if there is none."""
    found = _EXTENSION.search(without_compression(name))
    return found[1].lower() if found else ""


def without_compression(name: str) -> str:
    return _COMPRESSION.sub("", name)
