import re

from examples import flights


def test_the_demo_is_vectorised_and_beats_the_majority_class(capsys, monkeypatch):
    monkeypatch.setattr(flights, "EPOCHS", 1)
    flights.main()
    printed = capsys.readouterr().out
    assert printed.count("vectorised") == 3
    assert "per element" not in printed
    accuracy, majority = map(float, re.findall(r"([\d.]+)%", printed))
    assert accuracy > majority + 10
