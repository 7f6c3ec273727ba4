"""The quick ways to call a function of text give what Python gives, however the text is held."""

import random
import sys

import numpy as np
import pyarrow
import pytest

import feedline as fl
from feedline.data.block import Columns
from feedline.data.elements import object_array, to_element
from feedline.data.nest import structure_of
from feedline.data.text import Text
from feedline.tracing.primitives import arrow_shortcuts
from tests.tracing.oracle import define, expressions

SPACES = [character for character in map(chr, range(sys.maxunicode)) if character.isspace()]
PIECES = [*"aabAB1  ,.-]^\\", "ab ", " a "] * 9 + [*"éßİΣ\u2019\0😀", *SPACES]

EXPRESSIONS = expressions(r"""
    t.lower(); t.upper(); t.strip(); t.rstrip(); t.lstrip("a "); t.strip("é"); t.split()
    t.split(","); t.lower().split()[:3]; " ".join(t.split()); u.join(t.split("a")); t + u + "!"
    f"<{t}|{u}>"; f"{t:>9}{len(u)}"; "-".join([t, "", u]); t.partition(",")[2]; t[1:5]; t[::-1]
    (t.encode() + b"\xff").split(b","); b" ".join(t.encode().split()); list(t); "".join(list(t)[1:])
    [IDS.get(w, 9) for w in t.split()]; [IDS[w] for w in t.lower().split() if w in IDS]
    [5, *[len(w) for w in t.split()], 6]; [IDS[c] for c in t if c in IDS]; [ord(c) for c in t]
    "".join(c.upper() for c in t if c != "a"); [c if c.isalpha() else u for c in t]
    [c if c in "ab" else "?" for c in t]; list(t) + list(u); [c for c in t[:3] if c == "none"]
    t.translate({44: None, 97: "b", 98: 233}); t.translate({44: None, 97: 32, 233: "e"})
    np.frombuffer(t.encode(), np.uint8) + 3; np.frombuffer(t.encode() * 2 + b"ab", "i2", offset=2)
    t.translate({97: "xy"}); re.sub(r"[^\w\s]", "", t); re.sub(r"[]^\\a]", "_", t)
    re.sub(r"\s+", "", t); re.sub(r"\s+", " ", t); re.sub(r"[ab]", r"\g<0>", t)
    re.sub(r"[a][b]", "", t); re.sub("[a]", "", t, flags=re.I); re.sub(r"\d", "", t, count=1)
""")


@pytest.mark.parametrize("rows", [9, 900])
@pytest.mark.parametrize("in_arrow", [False, True])
@pytest.mark.parametrize("body", EXPRESSIONS)
def test_a_whole_column_gives_what_each_call_gives(body, in_arrow, rows):
    pick = random.Random(rows)
    texts = [
        ["".join(pick.choices(PIECES, k=pick.randrange(40))) for _ in range(rows + 1)] for _ in "tu"
    ]
    function = define("t, u", body)
    source = fl.Dataset.from_tensor_slices(tuple(map(object_array, texts)))
    evaluator = source.map(function, vectorize=True)._node.analysis.evaluator
    held = (
        pyarrow.array(x, pyarrow.large_string()) if in_arrow else object_array(x) for x in texts
    )
    block = Columns(structure_of((0, 0)), [Text(x, str)[1:] for x in held], rows)
    expected = list(map(function, *texts))[1:]
    found = [np.asarray(x, object).tolist() for x in evaluator(block).elements()]
    assert found == [np.asarray(to_element(x), object).tolist() for x in expected]


def test_every_space_that_arrow_does_not_know_is_noticed():
    rare = [space.encode()[0] for space in SPACES if space not in arrow_shortcuts.SPACES]
    assert arrow_shortcuts._may_start_rare_space(np.array(rare, np.uint8)).all()


@pytest.mark.parametrize("body", ["t.split()", "[ord(c) for c in t]", "re.sub('[a]', '', t)"])
def test_a_lone_surrogate_is_kept(body):
    texts, function = ["a \ud83d\ude00 b " * 9] * 600, define("t", body)
    mapped = fl.Dataset.from_tensor_slices(object_array(texts)).map(function, vectorize=True)
    assert np.asarray(next(iter(mapped)), object).tolist() == function(texts[0])
