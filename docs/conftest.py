import pytest


@pytest.fixture(autouse=True)
def _folder(doctest_namespace, tmp_path):
    """The manual's examples write their files to `folder`."""
    doctest_namespace["folder"] = tmp_path
