import re

from examples import flights, iris
from tests.helpers import ROOT


def test_the_demo_is_vectorised_and_beats_the_majority_class(capsys, monkeypatch):
    monkeypatch.setattr(flights, "EPOCHS", 1)
    flights.main()
    printed = capsys.readouterr().out
    assert printed.count("vectorised") == 3
    assert "per element" not in printed
    accuracy, majority = map(float, re.findall(r"([\d.]+)%", printed))
    assert accuracy > majority + 10


def test_the_readmes_pipeline_runs_vectorised(capsys):
    readme = (ROOT / "README.md").read_text()
    names = {}
    exec(re.search(r"```python\n(.*?)```", readme, re.DOTALL)[1], names)
    assert capsys.readouterr().out.count("vectorised") == 2
    assert names["x"].shape == (len(names["y"]), 32)


def accuracies(printed):
    return list(map(float, re.findall(r"([\d.]+)% of", printed)))


def test_both_iris_models_get_nine_in_ten_held_out_flowers(capsys):
    iris.main()
    assert [accuracy > 90 for accuracy in accuracies(capsys.readouterr().out)] == [True, True]


def test_they_do_from_a_csv_file_too(capsys, public_data):
    iris.main(public_data / "csv" / "rstudio-tfdatasets" / "iris.csv")
    assert [accuracy > 90 for accuracy in accuracies(capsys.readouterr().out)] == [True, True]
