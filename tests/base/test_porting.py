"""Each name in the porting guide raises an `AttributeError` that gives the guide's replacement."""

import functools
import re

import pytest

import feedline as fl
from feedline.base import porting
from tests.helpers import ROOT

PAGE = (ROOT / "docs" / "from-tf-data.md").read_text()


def rows_under(header):
    """The two cells of each row, without their links, in every table whose header ends so."""
    tables = (rest.split("\n\n")[0] for rest in PAGE.split(header)[1:])
    lines = (line for table in tables for line in table.splitlines()[2:])
    return [re.sub(r"\[([^]]*)\]\([\w.#-]+\)", r"\1", line)[2:-2].split(" | ") for line in lines]


def by_name(rows, prefix=""):
    pairs = ((name, advice) for names, advice in rows for name in re.findall("`([^`]*)`", names))
    return {name: advice for name, advice in pairs if name.startswith(prefix)}


FUNCTIONS = {x.strip("`"): y.strip("`") for x, y in rows_under("| TensorFlow | in feedline |")}
ADVICE = by_name(rows_under(" | what to do |"), "tf.")
OPTIONS = by_name(rows_under("`experimental`\n\n| tf.data | feedline |")[1:])


def message(owner, path):
    with pytest.raises(AttributeError) as caught:
        functools.reduce(getattr, path.replace("*", "anything").split("."), owner)
    return str(caught.value)


def test_the_code_has_the_guides_tables():
    def spread(table):
        return {name: advice for names, advice in table.items() for name in names.split()}

    assert porting.FUNCTIONS == FUNCTIONS
    assert (spread(porting.ADVICE), spread(porting.OPTIONS)) == (ADVICE, OPTIONS)


def test_each_name_gives_its_replacement():
    for name, advice in {**FUNCTIONS, **ADVICE}.items():
        path = name.split("(")[0].removeprefix("tf.").removeprefix("data.")
        if path != "one_hot":
            assert advice.rstrip(".") in message(fl, path), name


def test_each_option_gives_its_replacement_when_read_or_set():
    for name, advice in OPTIONS.items():
        assert advice in message(fl.Options(), name)
    with pytest.raises(AttributeError, match="Leave them out"):
        fl.Options().experimental_slack = True


def test_other_names_get_no_advice():
    assert message(fl, "Datset") == "module 'feedline' has no attribute 'Datset'"
    assert message(fl.image, "__wrapped__").endswith("'__wrapped__'")


def test_the_advice_reaches_a_function_in_a_map():
    with pytest.raises(AttributeError, match=r"image \+ 0\.1"):
        list(fl.Dataset.range(3).map(lambda x: fl.image.adjust_brightness(x, 0.2)))
