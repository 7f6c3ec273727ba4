"""The examples that need no framework. tests/adapters/test_examples.py has the others."""

import json
import re
import textwrap

import flights
import numpy as np
import pytest
import sample_data
import tf_data_ported

import feedline as fl
from tests.helpers import ROOT


@pytest.mark.parametrize("page", sorted(ROOT.glob("docs/recipes/*.md")), ids=lambda page: page.stem)
def test_a_recipes_code_is_quoted_from_the_examples(page):
    sources = [path.read_text() for path in ROOT.glob("examples/*.py")]
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    assert blocks
    for block in blocks:
        forms = block, textwrap.indent(block, "    ")
        assert any(form in source for form in forms for source in sources), block


def test_the_demo_beats_the_majority_class(capsys, monkeypatch):
    monkeypatch.setattr(flights, "EPOCHS", 1)
    flights.main()
    accuracy, majority = map(float, re.findall(r"([\d.]+)%", capsys.readouterr().out))
    assert accuracy > majority + 10


def test_the_demo_resumes_to_the_same_weights_on_a_users_file(tmp_path, monkeypatch):
    table, checkpoint = tmp_path / "flights.csv", tmp_path / "run.json"
    fl.CsvDataset(sample_data.flights()).take(5000).to_pandas().to_csv(table, index=False)
    monkeypatch.setattr(flights, "SAVE_EVERY", 25)
    whole = flights.fit(flights.pipelines([table])[0], checkpoint)
    saved = json.loads(checkpoint.read_text())["weights"]
    resumed = flights.fit(flights.pipelines([table])[0], checkpoint)
    assert saved != whole.tolist() == resumed.tolist()


@pytest.mark.heavy
@pytest.mark.filterwarnings("ignore")
def test_the_port_gives_the_data_of_its_tf_data_original():
    import tf_data_original

    records = sample_data.digit_records()

    def both(training):
        theirs = tf_data_original.batches(records, training).as_numpy_iterator()
        return zip(tf_data_ported.batches(records, training), theirs, strict=True)

    for ours, theirs in both(training=False):
        np.testing.assert_allclose(ours[0], theirs[0], atol=1e-6, strict=True)
        np.testing.assert_array_equal(ours[1], theirs[1], strict=True)

    # The shuffles and the draws differ, so compare what they leave alone.
    ours, theirs = (
        [np.concatenate(leaf) for leaf in zip(*batches, strict=True)]
        for batches in zip(*both(training=True), strict=True)
    )
    assert (ours[0].shape, ours[0].dtype) == (theirs[0].shape, theirs[0].dtype)
    np.testing.assert_array_equal(ours[1].sum(0), theirs[1].sum(0))
    np.testing.assert_allclose(ours[0].mean(0), theirs[0].mean(0), atol=0.04)


def test_the_readmes_pipeline_runs_vectorised(capsys):
    readme = (ROOT / "README.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert capsys.readouterr().out.count("vectorised") == 2
    assert names["x"].shape == (len(names["y"]), 32)
