import dataclasses
import time

import numpy as np
import pytest
import tensorflow as tf

import feedline as fl
from feedline.adapters.tensorflow import split_batches
from tests.helpers import plain, run_script

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


@dataclasses.dataclass
class Point:
    x: object


def test_it_has_the_spec_the_length_and_the_values():
    source = {"point": Point(np.ones((3, 2), np.float16)), "pair": (["a", "é", ""], None)}
    dataset = fl.Dataset.from_tensor_slices(source).batch(2).to_tf()
    assert dataset.element_spec["point"] == {"x": tf.TensorSpec([None, 2], tf.float16)}
    assert len(dataset) == 2
    assert [x["pair"][0].numpy().tolist() for x in dataset] == [[b"a", "é".encode()], [b""]]
    assert next(iter(dataset))["pair"][1] is None


def test_tensorflows_stages_go_on_from_it_and_each_pass_is_a_new_epoch():
    shuffled = fl.Dataset.range(9).shuffle(9, seed=0)
    dataset = shuffled.to_tf().map(tf.identity).repeat(2).batch(9)
    assert plain(dataset.as_numpy_iterator()) == [plain(shuffled.iterator(epoch=x)) for x in (0, 1)]


def test_cardinalities_carry_over():
    endless = fl.Dataset.counter()
    assert endless.to_tf().cardinality() == tf.data.INFINITE_CARDINALITY
    assert endless.take_while(lambda x: x < 2).to_tf().cardinality() == tf.data.UNKNOWN_CARDINALITY


def test_ragged_and_sparse_batches_become_tensorflows_own():
    rows = fl.Dataset.from_sequence([["a", "b"], ["c"]])
    assert rows.ragged_batch(2).to_tf().get_single_element().to_list() == [[b"a", b"b"], [b"c"]]
    (sparse,) = fl.Dataset.from_sequence([[1, 2], [3]]).sparse_batch(2, [3]).to_tf()
    assert tf.sparse.to_dense(sparse).numpy().tolist() == [[1, 2, 0], [3, 0, 0]]


def test_a_leaf_that_tensorflow_cannot_hold_is_named():
    with pytest.raises(fl.InvalidArgumentError, match=r"element\['day'\].*datetime64"):
        fl.Dataset.from_tensors({"day": np.datetime64("2020-01-01")}).to_tf()


def test_a_later_float_is_not_cut_to_the_first_elements_integer():
    dataset = fl.Dataset.from_generator(lambda: [1, 2.5]).to_tf()
    with pytest.raises(tf.errors.OpError, match="output_signature"):
        list(dataset)


def test_no_thread_of_tensorflows_reads_ahead():
    read = []
    source = fl.Dataset.from_generator(lambda: (read.append(x) or x for x in range(9)))
    loop = iter(source.to_tf())
    read.clear()
    assert next(loop) == 0
    time.sleep(0.2)
    assert read == [0]


def test_a_script_that_leaves_its_loop_exits():
    script = """
        import feedline as fl
        loop = iter(fl.Dataset.counter().prefetch().to_tf())
        print(int(next(loop)))
    """
    process = run_script(script)
    assert (process.communicate(timeout=120)[0], process.returncode) == (b"0\n", 0)


def test_a_strategy_is_told_not_to_shard_a_rank_again():
    batches, policies = fl.Dataset.range(8).batch(4), tf.data.experimental.AutoShardPolicy
    options = [x.to_tf().options() for x in (batches, batches.for_rank(0, 2))]
    found = [x.experimental_distribute.auto_shard_policy for x in options]
    assert found == [policies.AUTO, policies.OFF]


def test_a_workers_batch_is_split_among_its_replicas():
    pairs = fl.Dataset.range(5).batch(4).map(lambda x: ({"x": x}, -x)).to_tf()
    found = [(x["x"].tolist(), y.tolist()) for x, y in split_batches(pairs, 2).as_numpy_iterator()]
    assert found == [([0, 1], [0, -1]), ([2, 3], [-2, -3]), ([], []), ([4], [-4])]
