import gc
import os

import pytest

import feedline as fl

# So that the work done, and never the clock, decides which way a test takes.
os.environ["FEEDLINE_WAIT_FOR_KERNELS"] = "1"

# It imports Ray, which reads its settings then. The tests of Ray set those first.
collect_ignore = ["src/feedline/runtime/cluster.py"]
# Each of these needs a framework, and a process of its own. `make test-frameworks` names them.
collect_ignore += ["src/feedline/adapters", "docs/frameworks.md", "docs/from-dataloader.md"]
collect_ignore += ["src/feedline/huggingface.py", "src/feedline/lightning.py", "docs/trainers.md"]
collect_ignore += [
    f"tests/adapters/test_{x}.py" for x in ("accelerate", "huggingface", "lightning")
]
collect_ignore += [
    f"tests/adapters/{x}.py" for x in ("jax_hosts", "keras_workers", "training_jobs")
]
collect_ignore += [
    f"docs/recipes/{x}.md" for x in ("chat", "images", "pretraining", "speech", "time-series")
]
collect_ignore += ["tests/formats/tfds/prepare_golden.py"]
collect_ignore += ["docs/fences.py", "tests/data/test_framework_arrays.py"]
collect_ignore += [
    f"tests/adapters/test_{name}.py"
    for name in ("examples", "jax", "keras", "tensorflow", "torch", "torch_lanes", "torch_ranks")
]


def pytest_collection_finish():
    """Spares the garbage collector from walking all modules and tests again and again."""
    gc.collect()
    gc.freeze()


@pytest.fixture(autouse=True, scope="session")
def _own_cache_folder(tmp_path_factory):
    """Each run starts with an empty cache, which its workers share."""
    own = tmp_path_factory.getbasetemp()
    shared = own.parent if "PYTEST_XDIST_WORKER" in os.environ else own
    os.environ["FEEDLINE_CACHE"] = str(shared / "cache")


@pytest.fixture(autouse=True)
def _names_for_examples(request, doctest_namespace):
    """Examples in docstrings and in the manual use `Dataset`, and write their files to `folder`."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(Dataset=fl.Dataset, folder=request.getfixturevalue("tmp_path"))
