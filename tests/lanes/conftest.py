import pytest


@pytest.fixture
def shards(tmp_path):
    """Six files, whose numbers start with the file's. The last has five times as many."""
    for n in range(6):
        rows = range(100 * n + 100, 100 * n + 100 + (50 if n == 5 else 10))
        (tmp_path / f"{n}.txt").write_text("".join(f"{row}\n" for row in rows))
    return tmp_path / "*.txt"
