import numpy as np
import pytest

import feedline as fl
from tests.helpers import full_message, plain


@pytest.mark.parametrize(
    ("predicate", "advice"),
    [
        (lambda x: x > 0, r"got bool\[2\]. Reduce it"),
        (lambda x: x[0], "got 1.0. Compare it"),
        (lambda x: None, "got None"),
        (lambda x: "no", "got 'no'"),
    ],
)
def test_a_predicate_has_to_return_one_boolean(predicate, advice):
    with pytest.raises(TypeError, match=advice) as caught:
        list(fl.Dataset.from_tensor_slices(np.ones((3, 2))).filter(predicate))
    assert "filter(<lambda>) at test_filter.py" in full_message(caught.value)


@pytest.mark.parametrize("answer", [True, False])
def test_a_constant_answer_keeps_all_or_none(answer):
    assert plain(fl.Dataset.range(3).filter(lambda x: answer)) == [0, 1, 2] * answer
