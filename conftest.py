import pytest

import feedline as fl


@pytest.fixture(autouse=True)
def _own_cache_folder(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("FEEDLINE_CACHE", str(tmp_path_factory.getbasetemp() / "cache"))


@pytest.fixture(autouse=True)
def _names_for_examples(request, doctest_namespace):
    """Examples in docstrings and in the manual use `Dataset`, and write their files to `folder`."""
    if isinstance(request.node, pytest.DoctestItem):
        doctest_namespace.update(Dataset=fl.Dataset, folder=request.getfixturevalue("tmp_path"))
