"""Rows of tables, and their dates."""

import datetime
import math
import random

import numpy as np

from benchmarks.corpus import on

NUMERIC = ["age", "income", "hours", "balance"]
MEANS = {"age": 44.0, "income": 52_000.0, "hours": 38.0, "balance": 900.0}
DEVIATIONS = {"age": 14.0, "income": 30_000.0, "hours": 11.0, "balance": 2500.0}
JOBS = ["clerk", "driver", "farmer", "nurse", "teacher"]
GENRES = ["Action", "Comedy", "Drama", "Horror", "Romance", "Thriller"]


def customers(rng):
    def row():
        numbers = {name: float(rng.normal(MEANS[name], DEVIATIONS[name])) for name in NUMERIC}
        numbers["income"] = math.nan if rng.random() < 0.1 else abs(numbers["income"])
        return numbers | {"job": str(rng.choice([*JOBS, "?"])), "left": str(rng.choice(["Y", "N"]))}

    return [row() for _ in range(4000)]


def trips(rng):
    moments = np.datetime64("2024-01-01T00:00:00") + rng.integers(0, 3 * 10**7, 4000)
    places = rng.uniform(-0.2, 0.2, (4000, 4)) + [40.7, -74.0] * 2
    names = "lat1", "lon1", "lat2", "lon2"
    return [
        {"start": str(moment).replace("T", " "), **dict(zip(names, place, strict=True))}
        for moment, place in zip(moments, places.tolist(), strict=True)
    ]


def ratings(rng):
    return [
        {
            "user": int(rng.integers(900)),
            "item": int(rng.integers(1700)),
            "genres": "|".join(rng.choice(GENRES, rng.integers(1, 4), replace=False)),
            "time": int(rng.integers(9 * 10**8, 17 * 10**8)),
        }
        for _ in range(4000)
    ]


@on(customers)
def standardise(row):
    values = [(row[name] - MEANS[name]) / DEVIATIONS[name] for name in NUMERIC]
    return np.nan_to_num(np.array(values, np.float32)), int(row["left"] == "Y")


@on(customers)
def encode_job(row):
    vector = [0.0] * (len(JOBS) + 1)
    vector[JOBS.index(row["job"]) if row["job"] in JOBS else -1] = 1.0
    return vector


@on(customers)
def derived_columns(row):
    row = dict(row)
    income = MEANS["income"] if math.isnan(row["income"]) else row["income"]
    row["income"], row["overdrawn"] = math.log1p(income), row["balance"] < 0
    row["age_group"] = "young" if row["age"] < 30 else "middle" if row["age"] < 60 else "senior"
    return row


@on(trips)
def calendar_features(row):
    start = datetime.datetime.strptime(row["start"], "%Y-%m-%d %H:%M:%S")
    turn = 2 * math.pi * (start.hour + start.minute / 60) / 24
    return [math.sin(turn), math.cos(turn), start.weekday() / 6, float(start.weekday() >= 5)]


@on(trips)
def kilometres(row):
    lat1, lon1, lat2, lon2 = (math.radians(row[k]) for k in ("lat1", "lon1", "lat2", "lon2"))
    across = math.cos(lat1) * math.cos(lat2) * math.sin((lon2 - lon1) / 2) ** 2
    return 12_742 * math.asin(math.sqrt(math.sin((lat2 - lat1) / 2) ** 2 + across))


@on(ratings)
def multi_hot_genres(row):
    present = row["genres"].split("|")
    return row["item"], np.array([genre in present for genre in GENRES], np.float32)


@on(ratings)
def when_rated(row):
    moment = datetime.datetime.fromtimestamp(row["time"], datetime.UTC)
    return {"user": row["user"], "year": moment.year, "month": moment.month, "hour": moment.hour}


@on(ratings, draws=True)
def negative_item(row):
    other = random.randrange(1700)
    while other == row["item"]:
        other = random.randrange(1700)
    return row["user"], row["item"], other
