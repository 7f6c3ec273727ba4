import types
import warnings

import pytest

from tests.graph.programs import EXPECTED, FEEDLINE, listed

each_program = pytest.mark.parametrize("program", EXPECTED, ids=lambda program: program.__name__)


@each_program
def test_feedline_gives_what_is_expected(program, tmp_path):
    FEEDLINE.disable_eager_execution()
    assert listed(program(FEEDLINE, tmp_path)) == EXPECTED[program]


@pytest.mark.heavy
@each_program
def test_tensorflow_gives_the_same(program, tmp_path):
    with warnings.catch_warnings(action="ignore"):
        import tensorflow.compat.v1 as tf

        names = "Session placeholder cond while_loop control_dependencies errors".split()
        library = types.SimpleNamespace(
            **{name: getattr(tf, name) for name in names},
            **{name: getattr(tf.data, name) for name in ("Dataset", "Iterator", "TextLineDataset")},
            text=tf.string,
            sum=tf.reduce_sum,
        )
        with tf.Graph().as_default():
            assert listed(program(library, tmp_path)) == EXPECTED[program]
