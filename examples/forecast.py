"""Forecast the temperature six hours ahead with Keras, from windows of a time series.

By default the series are the weather at New York's airports. It runs on JAX unless `KERAS_BACKEND`
names another backend. See docs/recipes/time-series.md.
"""

import argparse
import os

import numpy as np
import sample_data

import feedline as fl

os.environ.setdefault("KERAS_BACKEND", "jax")

import keras

EPOCHS, PAST, AHEAD = 3, 24, 6
COLUMNS = ["temp", "dewp", "humid", "visib"]  # The first is the one to forecast.
HOUR = np.timedelta64(1, "h")


def pipelines(files, test_from):
    rows = fl.CsvDataset(files).map(reading).filter(lambda x: ~np.isnan(x["values"]).any())
    earlier = rows.filter(lambda x: x["time"] < test_from)
    later = rows.filter(lambda x: x["time"] >= test_from)
    found = earlier.statistics()["values"]

    def example(window):
        values = window["values"]
        past = (values[:PAST] - found.mean) / found.std
        change = values[-1, 0] - values[PAST - 1, 0]
        return past.astype(np.float32), np.float32(change)

    def examples(readings):
        return readings.sliding_window(PAST + AHEAD).filter(is_unbroken).map(example)

    return examples(earlier).shuffle(30_000, seed=0).batch(128), examples(later).batch(1024)


def reading(row):
    values = np.array([row[name] for name in COLUMNS])
    return {"station": row["origin"], "time": row["time_hour"], "values": values}


def is_unbroken(window):
    one_station = window["station"][0] == window["station"][-1]
    return one_station and (np.diff(window["time"]) == HOUR).all()


def build_model():
    past = keras.Input([PAST, len(COLUMNS)])
    hidden = keras.layers.Dense(64, "relu")(keras.layers.Flatten()(past))
    model = keras.Model(past, keras.layers.Dense(1)(hidden)[:, 0])
    model.compile(keras.optimizers.Adam(3e-3), "mae")
    return model


def main(files=None, test_from="2013-10-15", backup=None):
    train, test = pipelines(files or sample_data.weather(), np.datetime64(test_from))
    print(train.explain())

    keras.utils.set_random_seed(0)
    model = build_model()
    callbacks = [keras.callbacks.BackupAndRestore(backup)] if backup else []
    model.fit(train.to_keras(), epochs=EPOCHS, callbacks=callbacks, verbose=2)

    changes = np.concatenate([change for _, change in test])
    errors = model.predict(test.to_keras(), verbose=0) - changes
    print(f"Mean error on {len(changes):,} held-out hours: {np.abs(errors).mean():.2f} degrees")
    print(f"Forecasting no change: {np.abs(changes).mean():.2f} degrees")
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*", help="CSV files, sorted by station and then by time")
    parser.add_argument("--test-from", default="2013-10-15", help="the first day to hold out")
    parser.add_argument("--backup", help="a folder to save to and resume from")
    main(**vars(parser.parse_args()))
