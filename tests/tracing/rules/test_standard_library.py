import json
from datetime import date, datetime, timedelta

import pytest

import feedline as fl
from tests.tracing.plain_calls import assert_as_called

RECORDS = [
    {"text": " To be ", "title": "A", "n": 1, "tags": ["x", "y"], "meta": {"score": 0.5}},
    {"text": "é", "title": "", "n": 2.5, "tags": [], "meta": {"score": 2}},
    {"text": None, "n": "3", "tags": ["x"], "meta": None},
    {"text": 7, "title": None, "n": 2**70, "tags": "x", "meta": {"score": True}},
    [1],
    None,
]
LINES = [*map(json.dumps, RECORDS), "{cut"] * 2
TIMES = ["2024-02-29 13:05", "1999-12-31 23:59", "2023-02-29 00:00", "2021-01-03 00:00"] * 3
FORMAT = "%Y-%m-%d %H:%M"
START = datetime(2020, 1, 1)
WEEK = timedelta(days=7)
HOLIDAYS = {date(1999, 12, 31)}


def titled(line):
    record = json.loads(line)
    if record.get("title") is None:
        return "untitled"
    return record["title"] + ": " + record["text"].strip()


def described(line):
    text = json.loads(line)["text"]
    return len(text) if isinstance(text, str) else -1


@pytest.mark.parametrize(
    "function",
    [
        titled,
        described,
        lambda line: f"{json.loads(line)['n']}: {json.loads(line)['text']}",
        lambda line: json.loads(line)["text"].lower().split(),
        lambda line: float(json.loads(line)["meta"]["score"]) * 2 + int(json.loads(line)["n"]),
        lambda line: format(json.loads(line)["n"], ">5") + repr(json.loads(line).get("title", 0)),
        lambda line: json.loads(line)["meta"]["score"] > 1 or json.loads(line)["title"] == "A",
        lambda line: "x" in json.loads(line)["tags"] and bool(json.loads(line)["tags"][-1]),
        lambda line: json.dumps({"é": [line, len(line)], "a": json.loads(line)}, sort_keys=True),
    ],
)
def test_json_traces(function):
    source = fl.Dataset.from_tensor_slices(LINES)
    source.map(function, vectorize=True)
    assert_as_called(source, function)


@pytest.mark.parametrize(
    "function",
    [
        json.loads,
        lambda line: json.loads(line)["n"],
        lambda line: [json.loads(line)["n"]],
        lambda line: json.loads(line)["n"] + json.loads(line)["n"],
        lambda line: json.loads(line)["n"] * 2,
        lambda line: [len(tag) for tag in json.loads(line)["tags"]],
        lambda line: int(json.loads(line, parse_int=len)["n"]),
    ],
)
def test_a_json_value_that_is_given_no_type_is_not_guessed_at(function):
    assert "per element" in fl.Dataset.from_tensor_slices(LINES).map(function).explain()


def calendar(text):
    moment = datetime.strptime(text, FORMAT)
    return moment.hour / 24, moment.weekday(), moment.timetuple().tm_yday, moment.isocalendar()[1]


@pytest.mark.parametrize(
    "function",
    [
        calendar,
        lambda text: (datetime.strptime(text, FORMAT) - START).total_seconds(),
        lambda text: (START - datetime.fromisoformat(text)).days,
        lambda text: (date.fromisoformat(text[:10]) + WEEK).strftime("%d %B"),
        lambda text: START < datetime.fromisoformat(text) != START,
        lambda text: str(datetime.fromisoformat(text).date()),
    ],
)
def test_dates_trace(function):
    source = fl.Dataset.from_tensor_slices(TIMES)
    source.map(function, vectorize=True)
    assert_as_called(source, function)


@pytest.mark.parametrize(
    "function",
    [
        lambda text: datetime.fromisoformat(text),
        lambda text: datetime.fromisoformat(text).now().year,
        lambda text: len(text) + START.now().year,
        lambda text: date.fromisoformat(text[:10]) in HOLIDAYS,
    ],
)
def test_other_uses_of_dates_are_called_per_element(function):
    assert "per element" in fl.Dataset.from_tensor_slices(TIMES).map(function).explain()
