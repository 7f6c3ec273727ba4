"""A name of TensorFlow's that feedline lacks raises an `AttributeError` with its replacement."""

import functools
import re

import pytest

import feedline as fl
from feedline.base import porting
from tests.helpers import ROOT

PAGE = (ROOT / "docs" / "from-tf-data.md").read_text()


def by_name(table):
    return {name: advice for names, advice in table.items() for name in names.split()}


def message(owner, path):
    with pytest.raises(AttributeError) as caught:
        functools.reduce(getattr, path.replace("*", "anything").split("."), owner)
    return str(caught.value)


def test_the_guide_gives_the_replacements_that_the_errors_give():
    table = PAGE.split("| TensorFlow | in feedline |")[1].split("\n\n")[0]
    rows = dict(re.findall(r"\| `(.*)` \| `(.*)` \|", table))
    assert rows
    assert rows.items() <= porting.FUNCTIONS.items()


def test_each_name_gives_its_replacement():
    for name, advice in {**porting.FUNCTIONS, **by_name(porting.ADVICE)}.items():
        path = name.split("(")[0].removeprefix("tf.").removeprefix("data.")
        if path != "one_hot":
            assert advice.rstrip(".") in message(fl, path), name


def test_each_option_gives_its_replacement_when_read_or_set():
    for name, advice in by_name(porting.OPTIONS).items():
        assert advice in message(fl.Options(), name)
    with pytest.raises(AttributeError, match="Leave them out"):
        fl.Options().experimental_slack = True


def test_other_names_get_no_advice():
    assert message(fl, "Datset") == "module 'feedline' has no attribute 'Datset'"
    assert message(fl.image, "__wrapped__").endswith("'__wrapped__'")


def test_the_advice_reaches_a_function_in_a_map():
    with pytest.raises(AttributeError, match=r"image \+ 0\.1"):
        list(fl.Dataset.range(3).map(lambda x: fl.image.adjust_brightness(x, 0.2)))
