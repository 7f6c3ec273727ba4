"""The proof that a function is self-contained, which must never succeed for one that is not."""

import collections
import datetime
import functools
import heapq
import json
import random
import re
import statistics
import struct
import time

import numpy as np
import pytest

import feedline as fl
from feedline.tracing.conduct import conduct_of
from tests.tracing import oracle


def conduct(body, parameters="x"):
    names = {
        **{module.__name__: module for module in (collections, datetime, heapq, json, random)},
        **{module.__name__: module for module in (functools, re, statistics, struct, time)},
        "LOG": [],
        "NESTED": {"a": [1]},
        "BUFFER": np.zeros(3),
        "STREAM": iter(range(9)),
        "RNG": np.random.default_rng(0),
        "COUNTS": collections.defaultdict(int),
        "LIMIT": 3,
        "plus": np.add,
        "xp": np,
        "mix": random.shuffle,
    }
    names["remember"] = names["LOG"].append
    function = oracle.define(parameters, body)
    function.__globals__.update(names)
    exec(
        "def grow(items):\n    items.append(1)\ndef zeros():\n    return LOG", function.__globals__
    )
    return conduct_of(function)


@pytest.mark.parametrize(
    "body",
    [
        *oracle.expressions(
            """LOG.append(x); remember(x); list.append(LOG, x); NESTED["a"].sort(); grow(LOG)
            np.add(x, 1, BUFFER); np.add(x, 1, out=BUFFER); plus(x, 1, BUFFER); xp.add(x, 1, BUFFER)
            x.clip(0, 1, BUFFER); np.dot(x, x, BUFFER); np.add(*(x, 1, BUFFER)); BUFFER.fill(x)
            BUFFER.reshape(-1).fill(x); np.reshape(BUFFER, -1).fill(x); [LOG][:][0].append(x)
            np.copyto(BUFFER, x); np.add.at(BUFFER, 0, x); np.nan_to_num(BUFFER, False)
            np.add(x, 1, **{"out": BUFFER}); random.shuffle(LOG); mix(LOG); zeros().append(x)
            heapq.heappush(LOG, x); next(STREAM); RNG.random(); COUNTS[x]; time.time(); print(x)
            datetime.datetime.now(); open(x); np.load(x); np.seterr(all="raise"); json.load(x)
            struct.pack_into("b", BUFFER, 0, x); setattr(x, "a", 1); x.__class__; eval(x)
            [row.append(x) for row in NESTED.values()]; (lambda row: row.clear())(LOG)
            statistics.NormalDist(x).samples(1)"""
        ),
        *oracle.bodies(
            """
alias = LOG
alias += [x]
return x

alias = [] if x else LOG
alias.append(x)
return x

own = [LOG]
own[0].append(x)
return x

for row in NESTED.values():
    del row[0]
return x

view = BUFFER[1:]
view[0] = x
return BUFFER

view = BUFFER.astype(float, copy=False)
view *= x
return view

global LIMIT
LIMIT = x
return x

x.seen = True
return x

import os
return os.getpid()

yield x
return
"""
        ),
    ],
)
def test_a_function_that_may_have_an_effect_is_not_self_contained(body):
    assert conduct(body) is None


@pytest.mark.parametrize(
    ("body", "spares_items"),
    [
        ("x['b'] = x.pop('a') + 1\nreturn x", True),
        ("x['a'] += 1\nreturn x", False),
        ("x['a'][0] = 1\nreturn x", False),
        ("x = x['a']\nx[0] = 1\nreturn x", False),
    ],
)
def test_an_edit_of_a_dict_is_told_from_one_of_its_values(body, spares_items):
    assert conduct(body).spares_items == spares_items
    rows = [{"a": np.zeros(2)} for _ in range(40)]
    function = oracle.define("x", body)
    list(fl.Dataset.from_sequence(rows).map(function, vectorize=False).batch(20))
    assert [(*row, *row["a"]) for row in rows] == [("a", 0, 0)] * 40


def test_nor_is_one_that_changes_a_default():
    assert conduct("seen.append(x)\nreturn seen", "x, seen=[]") is None


@pytest.mark.parametrize(
    "body",
    oracle.expressions(
        """x.append(1); x["a"].sort(); random.shuffle(x); grow(x); np.add(x, 1, x); x[0].pop()
        [item.clear() for item in x]; np.negative(x, out=x); (x or []).reverse()"""
    ),
)
def test_a_change_to_the_argument_is_seen(body):
    assert conduct(body).changes_argument


@pytest.mark.parametrize(
    ("body", "is_closed", "draws"),
    [
        ("json.loads(x)", True, False),
        ("datetime.datetime.fromtimestamp(x, datetime.UTC).year", True, False),
        ("np.append(np.sort(x), np.pi)", True, False),
        ("own = []\nown.append(x)\nown += [1]\nreturn own", True, False),
        ("try:\n    return int(x)\nexcept ValueError:\n    return 0", True, False),
        ("own = np.array(x).reshape(-1, 4)\nown[:, 2:] += own[:, :2]\nreturn own", True, False),
        ("x[:LIMIT]", False, False),
        ("own = BUFFER.copy()\nown[0] = x\nreturn own", False, False),
        ("order = list(x)\nrandom.shuffle(order)\nreturn order", False, True),
        ("x + np.random.rand()", False, True),
    ],
)
def test_what_a_self_contained_function_reads(body, is_closed, draws):
    assert conduct(body)[:3] == (False, draws, is_closed)


@pytest.mark.parametrize(
    ("body", "keys"),
    [
        ("x['b'] + x['a'] + x['b']", ("b", "a")),
        ("x['a'], len(x)", None),
        ("x['a'], x", None),
        ("x['a'] if x else 0", None),
        ("x.get('a')", None),
        ("[x[name] for name in 'ab']", None),
        ("y = x\nreturn y['a'], x['b']", None),
        ("(x if LIMIT else {})['a'], x['b']", None),
    ],
)
def test_the_keys_that_are_read_are_known_only_if_nothing_else_is(body, keys):
    assert conduct(body).keys == keys
