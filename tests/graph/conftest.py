import pytest

from feedline import graph


@pytest.fixture
def session():
    with graph.Session() as session:
        yield session


@pytest.fixture(autouse=True)
def _back_to_eager():
    yield
    graph.enable_eager_execution()
