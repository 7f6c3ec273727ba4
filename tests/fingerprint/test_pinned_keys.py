"""Keys name folders on users' disks, so no change to feedline's own code may change one.

The pinned pipelines call only built-in functions, whose digests are the same on every Python.
"""

import dataclasses
import functools
import io
import json
import operator
import tarfile
import types

import fsspec
import numpy as np
import pyarrow
import pyarrow.parquet
import pytest

import feedline as fl
from feedline.fingerprint import code_hasher, libraries
from feedline.fingerprint.identity import Identity, digest_of
from tests.helpers import GOLDEN, node_classes
from tests.reference import EXAMPLES

PINNED = json.loads((GOLDEN / "keys_v1.json").read_text())
MADE_BY_PASSES = {"any_name", "deferred", "elsewhere", "gather"}
"""The kinds that no pipeline has as it is written."""
UNRELEASED = {"from_huggingface", "from_huggingface_stream", "source_part", "tfds"}
"""The sources that are new since the last release, and so have no key on disk yet."""


def files():
    parquet, tar = io.BytesIO(), io.BytesIO()
    pyarrow.parquet.write_table(pyarrow.table({"a": [1]}), parquet)
    with tarfile.open(fileobj=tar, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("a.txt"))
    contents = {"TXT": b"n\n1\n2\n", "TFRECORD": b"", "JSONL": b'{"a": 1}\n'}
    return contents | {"PARQUET": parquet.getvalue(), "TAR": tar.getvalue()}


@pytest.fixture
def plans(monkeypatch):
    """By their source. Neither the files' folder nor the libraries' releases count here."""
    monkeypatch.setattr(code_hasher, "package_digest", lambda _: b"")
    monkeypatch.setattr(
        libraries, "essence_of", lambda x: [str(x)] if "pyarrow" in type(x).__module__ else None
    )
    names = {"D": fl.Dataset, "fl": fl, "np": np, "operator": operator, "pyarrow": pyarrow}
    names |= {"GOLDEN": GOLDEN, "a": fl.Dataset.range(8), "rows": fl.Dataset.range(8).batch(3)}
    memory = fsspec.filesystem("memory")
    for name, content in files().items():
        memory.pipe(f"/pinned/{name}", content)
        names[name] = f"memory:///pinned/{name}"
    yield {source: eval(source, names)._node for source in PINNED}
    memory.rm("/pinned", recursive=True)


def keys_of(plans):
    return {source: Identity.of(plan).key().hex()[:32] for source, plan in plans.items()}


def test_every_key_is_as_pinned(plans):
    assert keys_of(plans) == PINNED


def test_every_kind_of_stage_is_pinned(plans):
    counted = (x for x in node_classes() if x.in_checkpoint or x.in_fingerprint is True)
    kinds = {x.kind for x in counted if hasattr(x, "kind")} - MADE_BY_PASSES - UNRELEASED
    # An operator that is new since the last release has an example, and no key on disk yet.
    examples = [eval(f"fl.Dataset.range(8){call}")._node for call in EXAMPLES]
    assert kinds <= {node.kind for plan in [*plans.values(), *examples] for node in plan.walk()}


def test_keys_outlive_renaming_and_moving_classes_and_reordering_their_fields(plans, request):
    nodes = [node for plan in plans.values() for node in plan.walk()]
    records = (x for node in nodes for x in (node, *vars(node).values()))
    for cls in {type(x) for x in records if dataclasses.is_dataclass(x)}:
        changes = {
            "__name__": "Renamed",
            "__qualname__": "Renamed",
            "__module__": "feedline.moved",
            "__dataclass_fields__": dict(reversed(cls.__dataclass_fields__.items())),
        }
        for name, value in changes.items():
            request.addfinalizer(functools.partial(setattr, cls, name, getattr(cls, name)))
            setattr(cls, name, value)
    assert keys_of(plans) == PINNED


def test_a_key_names_the_folder(tmp_path):
    list(fl.Dataset.range(2, 9, 3).cache(tmp_path))
    assert [path.name for path in tmp_path.iterdir()] == [PINNED["D.range(2, 9, 3)"]]


def test_no_two_public_functions_share_a_digest():
    members = [getattr(fl, name) for name in fl.__all__]
    modules = [x for x in members if isinstance(x, types.ModuleType)]
    members += [getattr(module, name) for module in modules for name in module.__all__]
    functions = {x for x in members if isinstance(x, type | types.FunctionType)}
    assert len(set(map(digest_of, functions))) == len(functions)
