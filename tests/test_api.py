"""The public names are promises: each is there, for editors too, and says what it does."""

import ast
import importlib
import inspect

import pytest

import feedline as fl

MODULES = [fl, fl.experimental, fl.graph, fl.testing]


def names_that_editors_see(module):
    """What the source defines or imports, with the module that each import is from."""
    found, statements = {}, ast.parse(inspect.getsource(module)).body
    for statement in statements:
        if isinstance(statement, ast.If) and ast.unparse(statement.test) == "TYPE_CHECKING":
            statements += statement.body
        elif isinstance(statement, ast.ImportFrom):
            found |= {alias.name: statement.module for alias in statement.names}
        elif isinstance(statement, ast.FunctionDef | ast.ClassDef):
            found[statement.name] = module.__name__
    return found


def public(thing):
    return {name for name in dir(thing) if not name.startswith("_")}


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_editors_see_each_exported_name_where_it_really_is(module):
    homes = names_that_editors_see(module)
    for name in module.__all__:
        assert getattr(module, name) is getattr(importlib.import_module(homes[name]), name)


def test_all_that_the_package_imports_or_loads_on_demand_is_exported():
    imported = {name for name, home in names_that_editors_see(fl).items() if home != "typing"}
    assert imported == set(fl.__all__) == public(fl)
    assert {*fl._LAZY_NAMES, *fl._LAZY_MODULES} <= imported


@pytest.mark.parametrize("module", MODULES, ids=lambda module: module.__name__)
def test_each_public_function_class_and_method_has_a_docstring(module):
    things = {name: getattr(module, name) for name in module.__all__}
    for name, thing in list(things.items()):
        if inspect.isclass(thing) and not issubclass(thing, Exception):
            things |= {f"{name}.{member}": getattr(thing, member) for member in public(thing)}
    assert [name for name, x in things.items() if callable(x) and not inspect.getdoc(x)] == []


def test_iterators_graphs_and_sessions_show_none_of_their_workings():
    iterator = iter(fl.Dataset.range(3))
    assert public(iterator) == public(iterator.map(abs)) == public(fl.Iterator)
    assert public(iterator.initializer) == set()
    assert public(fl.graph.Graph()) == {"as_default", "get_tensor_by_name"}
    assert public(fl.graph.Session()) == {"as_default", "close", "graph", "run"}


def test_experimental_functions_take_the_keywords_of_tf_data(tmp_path):
    numbers = fl.experimental.from_list(elements=[5, 6, 7])
    assert fl.experimental.cardinality(dataset=numbers) == 3
    assert fl.experimental.at(dataset=numbers, index=1) == 6
    fl.experimental.save(dataset=numbers, path=tmp_path / "saved")
    counted = fl.experimental.enumerate_dataset(start=1)
    assert list(fl.experimental.load(tmp_path / "saved").apply(counted)) == [(1, 5), (2, 6), (3, 7)]


def test_map_and_batch_takes_autotune_for_its_batches():
    negated = fl.experimental.map_and_batch(lambda x: -x, 2, num_parallel_batches=fl.AUTOTUNE)
    assert [batch.tolist() for batch in fl.Dataset.range(3).apply(negated)] == [[0, -1], [-2]]


def test_an_iterator_has_next_as_a_method_too():
    iterator = fl.Dataset.range(5, 9).as_numpy_iterator()
    assert (iterator.next(), next(iterator), iterator.next()) == (5, 6, 7)
