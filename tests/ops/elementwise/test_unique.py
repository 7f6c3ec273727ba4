import pytest

import feedline as fl
from tests.helpers import assert_resumes, plain


@pytest.mark.parametrize("source", [fl.Dataset.from_tensor_slices, fl.Dataset.from_sequence])
@pytest.mark.parametrize("values", [[3, 1, 3, 2, 1], list("cacba"), [b"\xff", b"", b"\xff"]])
def test_it_keeps_the_first_of_each_and_resumes(source, values):
    assert plain(source(values).unique()) == list(dict.fromkeys(values))
    assert_resumes(lambda: source(values).repeat(2).unique())


@pytest.mark.parametrize("values", [[0.5], [[1]], ([1], [2])])
def test_only_integers_and_strings_have_an_identity(values):
    with pytest.raises(TypeError, match="one integer or string"):
        list(fl.Dataset.from_tensor_slices(values).unique())
