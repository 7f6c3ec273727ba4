import contextlib
import copy
import dataclasses
import gc
import itertools
import json
import multiprocessing
import os
import pickle
import tempfile
import threading
import types
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import ChainDataset, DataLoader, IterableDataset, get_worker_info
from torchdata.stateful_dataloader import StatefulDataLoader

import feedline as fl
from tests.helpers import our_threads, plain

pytestmark = pytest.mark.filterwarnings(
    "ignore:This DataLoader will create",
    "ignore:This process .* is multi-threaded",
    "ignore:'set_vital' is deprecated",
)
on_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU")


def batches(seed=0):
    return fl.Dataset.range(22).shuffle(22, seed=seed).map(lambda x: x * 10).batch(3)


def lists(elements):
    return [x.tolist() for x in elements]


def epochs(dataset, count):
    return [plain(dataset.iterator(epoch=epoch)) for epoch in range(count)]


def loader(dataset, workers=2, kind=DataLoader, **options):
    return kind(dataset, batch_size=None, num_workers=workers, **options)


def assert_refused(dataset, message):
    loop = iter(loader(dataset))
    with pytest.raises(fl.InvalidArgumentError, match=message):
        list(loop)
    loop._shutdown_workers()  # Left to the collector, that takes five seconds for each.


@dataclasses.dataclass
class Example:
    pixels: object
    name: object


def test_tensors_keep_structure_and_dtypes_and_the_rest_stays():
    source = {
        "example": Example(np.zeros((2, 3), np.uint8), np.array(["a", "b"])),
        "pair": (np.array([True, False]), np.array(["2020-01-01", "2021-01-01"], "M8[D]")),
        "none": None,
    }
    dataset = fl.Dataset.from_tensor_slices(source)
    assert isinstance(dataset.to_torch(), IterableDataset)
    (batch,) = dataset.batch(2).to_torch()
    assert (batch["example"].pixels.dtype, batch["pair"][0].dtype) == (torch.uint8, torch.bool)
    assert batch["example"].name.tolist() == ["a", "b"]
    assert (batch["pair"][1].dtype, batch["none"]) == ("M8[D]", None)
    assert next(iter(dataset.to_torch()))["pair"][0].shape == ()


WITHOUT_DTYPE = {
    "day": np.array(["2020-01-01", "NaT", "1969-12-31", "2262-01-01"], "M8[D]"),
    "moment": np.arange(4).astype("M8[ns]"),
    "delays": np.arange(8).reshape(4, 2).astype("m8[s]"),
    "record": np.arange(4).astype("i4,f4"),
    "precise": np.arange(4, dtype=np.longdouble),
}


@pytest.mark.parametrize("kind", [DataLoader, StatefulDataLoader])
@pytest.mark.parametrize("workers", [0, 1])
def test_dates_and_other_leaves_without_a_dtype_pass_through_a_loader(kind, workers):
    rows = fl.Dataset.from_tensor_slices({**WITHOUT_DTYPE, "x": np.arange(4)})
    for elements, join in [
        (loader(rows.to_torch(), workers, kind), np.stack),
        (loader(rows.batch(3).to_torch(), workers, kind), np.concatenate),
        (kind(rows.to_torch(), batch_size=3, num_workers=workers), np.concatenate),
    ]:
        elements = list(elements)
        assert isinstance(elements[0]["x"], torch.Tensor)
        for name, expected in WITHOUT_DTYPE.items():
            np.testing.assert_array_equal(join([x[name] for x in elements]), expected, strict=True)


def test_dates_keep_numpys_own_classes_without_a_loader_and_after_a_worker():
    days = fl.Dataset.from_tensor_slices(WITHOUT_DTYPE["day"])
    for dataset, expected in [(days, np.datetime64), (days.batch(2), np.ndarray)]:
        found = [*dataset.to_torch(), *loader(dataset.to_torch(), 1)]
        assert set(map(type, found)) == {expected}


def test_a_loader_with_dates_resumes():
    def days():
        rows = fl.Dataset.from_tensor_slices(np.arange(6).astype("M8[D]"))
        return loader(rows.batch(2).to_torch(), 0, StatefulDataLoader)

    next(iter(first := days()))
    (second := days()).load_state_dict(first.state_dict())
    assert lists(x.astype(int) for x in second) == [[2, 3], [4, 5]]


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "ulonglong"])
def test_numbers_that_pytorch_takes_only_by_their_bits_become_tensors(name):
    ml_dtypes = pytest.importorskip("ml_dtypes")
    values = np.arange(4).astype(getattr(ml_dtypes, name, name))
    rows = fl.Dataset.from_tensor_slices(values)
    for found in (torch.stack(list(rows.to_torch())), *loader(rows.batch(4).to_torch(), 0)):
        assert (str(found.dtype), found.tolist()) == (f"torch.{values.dtype}", [0, 1, 2, 3])


def test_tensors_share_memory_with_the_batches_and_not_with_the_source():
    source, addresses = np.zeros((4, 2)), []
    noted = fl.Dataset.from_tensor_slices(source).batch(2)
    from_numpy = torch.from_numpy
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(torch, "from_numpy", lambda x: addresses.append(x) or from_numpy(x))
        tensors = [x.add_(1) for x in noted.to_torch()]
    assert [x.data_ptr() for x in tensors] == [x.ctypes.data for x in addresses]
    assert not source.any()


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.filterwarnings("ignore:Sparse invariant checks")
def test_ragged_and_sparse_batches_become_pytorchs_own(workers):
    rows = fl.Dataset.from_sequence([[1, 2], [3]])
    (nested,) = loader(rows.ragged_batch(2).to_torch(), workers)
    assert lists(nested.unbind()) == [[1, 2], [3]]
    (sparse,) = loader(rows.sparse_batch(2, [3]).to_torch(), workers)
    assert sparse.to_dense().tolist() == [[1, 2, 0], [3, 0, 0]]


def test_a_pytorch_datasets_tensors_are_stacked_as_a_loader_would():
    source = torch.utils.data.TensorDataset(torch.rand(5, 2).bfloat16(), torch.arange(5))
    ours = fl.Dataset.from_sequence(source).batch(3).to_torch()
    torch.testing.assert_close(list(ours), list(DataLoader(source, 3)), rtol=0, atol=0)
    rows = [torch.ones(size).bfloat16() for size in (2, 1)]
    with pytest.raises(fl.InvalidArgumentError, match=r"\(1,\) and \(2,\).*padded_batch"):
        list(fl.Dataset.from_sequence(rows).batch(2).to_torch())


def test_it_has_a_length_where_that_is_known():
    assert len(loader(batches().to_torch())) == 8
    unknown = batches().filter(lambda x: True).to_torch()
    with pytest.raises(TypeError, match="filter"):
        len(unknown)
    assert len(list(loader(unknown))) == 8


@pytest.mark.parametrize(
    "options",
    [
        {"workers": 0},
        {"workers": 1},
        {"workers": 2},
        {"workers": 3, "persistent_workers": True},
        {"workers": 9},
        {"multiprocessing_context": "spawn", "persistent_workers": True},
        {"multiprocessing_context": "forkserver", "workers": 1},
    ],
    ids=str,
)
def test_a_loader_gives_the_datasets_own_epochs(options):
    multiprocessing.set_forkserver_preload(["torch", "feedline"])
    dataset = batches(seed=None)
    found = loader(dataset.to_torch(), **options)
    expected = epochs(dataset, 4)
    assert [lists(found) for _ in range(3)] == expected[:3]
    assert plain(dataset) == expected[3]
    assert len(set(map(str, expected))) == 4


def test_loaders_that_are_built_anew_with_one_seed_still_reshuffle():
    rows, found = fl.Dataset.range(12).shuffle(12, seed=1), []
    for workers in (2, 2, 0, 3):
        torch.manual_seed(0)
        found.append(lists(loader(rows.batch(2).to_torch(), workers)))
    assert found == epochs(rows.batch(2), 4)


def test_two_loaders_at_once_each_give_a_whole_epoch():
    tensors = batches().to_torch()
    pairs = list(zip(loader(tensors), loader(tensors, 3), strict=True))
    assert sorted(map(lists, zip(*pairs, strict=True))) == sorted(epochs(batches(), 2))


@pytest.mark.parametrize("persistent", [False, True])
def test_a_peek_sets_no_worker_apart(persistent):
    found = loader(batches().to_torch(), 3, persistent_workers=persistent)
    next(iter(found))
    iter(found)
    assert lists(found) == epochs(batches(), 3)[2]


@pytest.mark.parametrize("persistent", [False, True])
def test_a_ranks_loader_that_keeps_being_left_is_told_to_set_the_epoch(persistent):
    own = fl.Dataset.range(200).shuffle(seed=0).batch(4).for_rank(0, 2)
    data = loader(tensors := own.to_torch(), persistent_workers=persistent)
    for _ in range(2):
        list(itertools.islice(data, 9))
    with pytest.raises(fl.LeakError, match="set_epoch"):
        list(loop := iter(data))
    loop._shutdown_workers()
    tensors.set_epoch(2)
    assert lists(loader(tensors)) == epochs(own, 3)[2]


@pytest.mark.parametrize("persistent", [False, True])
def test_a_chain_that_is_left_where_one_worker_has_moved_on_loses_nothing_later(persistent):
    parts = fl.Dataset.range(12, 18), fl.Dataset.range(12).shuffle(seed=0)
    chain = ChainDataset([part.to_torch() for part in parts])
    found = loader(chain, persistent_workers=persistent)
    torch.manual_seed(0)
    list(itertools.islice(found, 3))  # Four more are under way.
    torch.manual_seed(0)
    assert sorted(lists(found)) == list(range(18))


def test_a_loader_can_do_the_batching():
    found = DataLoader(fl.Dataset.range(11).to_torch(), batch_size=4, num_workers=2)
    assert sorted(torch.cat(list(found)).tolist()) == list(range(11))


def test_workers_divide_the_calls_among_them(tmp_path):
    def noting(x):
        with open(tmp_path / str(os.getpid()), "a") as file:
            print(x, file=file)
        return x

    dataset = fl.Dataset.range(24).map(noting).shuffle(8, seed=0).batch(4).prefetch()
    assert len(list(loader(dataset.to_torch()))) == 6
    calls = [list(map(int, path.read_text().split())) for path in tmp_path.iterdir()]
    assert list(map(len, calls)) == [12, 12]
    assert sorted(itertools.chain(*calls)) == list(range(24))


def test_workers_mix_batches_as_one_process_does():
    def mix(images, ids):
        return fl.image.cutmix(*fl.image.mixup(images, ids, num_classes=12))

    images = np.random.default_rng(0).random((12, 6, 8, 3), np.float32)
    rows = fl.Dataset.from_tensor_slices((images, np.arange(12))).shuffle(seed=0)
    mixed = rows.batch(4).for_rank(1, 2).map(mix, seed=0)
    expected = [lists(batch) for batch in mixed.iterator(epoch=0)]
    assert list(map(lists, loader(mixed.to_torch()))) == expected


def test_a_workers_error_comes_once_and_in_its_turn():
    found = iter(loader(fl.Dataset.range(4).map(lambda x: 6 // (int(x) - 1)).to_torch()))
    assert next(found) == -6
    with pytest.raises(ZeroDivisionError, match="element 1"):
        next(found)
    assert lists(found) == [6, 3]


def test_workers_refuse_an_order_that_each_would_draw_for_itself():
    dataset = fl.Dataset.range(9).filter(lambda x: np.random.rand() < 0.5)
    assert_refused(dataset.to_torch(), "order of its own")


class Stream(IterableDataset):
    def __init__(self, order):
        self.order = order

    def __iter__(self):
        return ({"n": torch.tensor(n), "other": object()} for n in self.order())


def streamed(order):
    stream = Stream(order)
    return fl.Dataset.from_generator(lambda: iter(stream)).map(lambda row: row["n"]).to_torch()


@pytest.mark.parametrize(
    "order", [lambda: np.random.permutation(20), lambda: range(get_worker_info().id, 20, 2)]
)
def test_workers_refuse_a_generator_that_gives_each_something_else(order):
    assert_refused(
        streamed(order), r"Each worker would have an order of its own, since.*from_generator"
    )


def test_a_generator_that_workers_agree_on_may_change_between_epochs_and_resumes():
    numbers = list(range(20))
    found = loader(streamed(lambda: numbers), 2, StatefulDataLoader)
    assert lists(found) == numbers
    numbers.reverse()
    next(iter(found))
    found.load_state_dict(found.state_dict())
    assert lists(found) == numbers[1:]


def test_a_generator_that_is_used_twice_is_no_disagreement():
    numbers = fl.Dataset.from_generator(lambda: range(9))
    pairs = loader(fl.Dataset.zip(numbers, numbers).repeat(2).to_torch(), 3)
    assert list(map(lists, pairs)) == [[x, x] for x in range(9)] * 2


def test_a_captured_generators_draws_are_keyed_to_the_element_in_a_loaders_workers():
    def two_epochs(workers):
        rng = np.random.default_rng(0)
        found = loader(fl.Dataset.range(6).map(lambda x: rng.random()).to_torch(), workers)
        return lists(found) + lists(found)

    assert len(set(draws := two_epochs(2))) == 12
    assert two_epochs(3) == draws


def test_set_epoch_and_a_loaded_state_reach_workers_that_persist():
    found = loader(tensors := batches().to_torch(), persistent_workers=True)
    expected = epochs(batches(), 7)
    assert lists(found) == expected[0]
    tensors.set_epoch(5)
    assert lists(found) == expected[5]
    (elsewhere := batches().to_torch()).set_epoch(2)
    list(itertools.islice(elsewhere, 3))
    tensors.load_state_dict(elsewhere.state_dict())
    assert [lists(found), lists(found)] == [expected[2][3:], expected[3]]


def test_it_refuses_a_state_that_only_the_loader_could_know():
    next(iter(loader(tensors := batches().to_torch())))
    with pytest.raises(fl.CheckpointError, match="StatefulDataLoader"):
        tensors.state_dict()


@pytest.mark.parametrize("options", [(0, False), (2, False), (3, True)], ids=str)
def test_a_stateful_loader_resumes_at_every_step_and_after_an_epoch(options):
    def build():
        workers, persistent = options
        tensors = batches(seed=None).to_torch()
        return loader(tensors, workers, StatefulDataLoader, persistent_workers=persistent)

    first, whole = build(), []
    states = [first.state_dict()]
    for batch in first:
        whole.append(batch.tolist())
        states.append(first.state_dict())
    ended, later = first.state_dict(), [lists(first), lists(first)]
    for step, state in enumerate(states):
        (second := build()).load_state_dict(pickle.loads(pickle.dumps(state)))
        assert [lists(second), lists(second)] == [whole[step:], later[0]], step
    (second := build()).load_state_dict(ended)
    assert [lists(second), lists(second)] == later


class Wrapper(IterableDataset):
    def __init__(self, dataset):
        self.dataset = dataset
        self.state_dict, self.load_state_dict = dataset.state_dict, dataset.load_state_dict

    def __iter__(self):
        return (x for x in self.dataset)


class LateWrapper(Wrapper):
    def __iter__(self):
        yield from self.dataset


def test_a_wrapper_resumes_if_it_starts_its_loop_at_once_and_is_refused_if_not():
    first, second, late = (
        loader(kind(batches().to_torch()), 2, StatefulDataLoader)
        for kind in (Wrapper, Wrapper, LateWrapper)
    )
    next(rest := iter(first))
    second.load_state_dict(first.state_dict())
    assert lists(second) == lists(rest)
    with pytest.raises(fl.CheckpointError, match="with no yield") as caught:
        iter(late)
    next(x for x in caught.traceback if x.name == "_reset").locals["self"]._shutdown_workers()


def test_restored_workers_are_reached_as_any_others_are():
    state = loader(batches().to_torch(), 2, StatefulDataLoader).state_dict()
    found = loader(tensors := batches().to_torch(), 2, StatefulDataLoader, persistent_workers=True)
    found.load_state_dict(state)
    list(found)
    with pytest.raises(fl.CheckpointError, match="StatefulDataLoader"):
        tensors.state_dict()
    tensors.load_state_dict(batches().iterator(epoch=5).state_dict())
    assert lists(found) == epochs(batches(), 6)[5]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_counts_its_own_epochs_from_where_it_was_made(duplicate):
    list(loader(first := batches().to_torch()))
    second, expected = duplicate(first), epochs(batches(), 3)[1:]
    assert [lists(loader(x)) for x in (first, second, second)] == [expected[0], *expected]


def test_it_leaves_no_file(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    list(tensors := batches().to_torch())
    assert not list(tmp_path.glob("feedline*"))
    list(loader(tensors))
    assert list(tmp_path.glob("feedline*"))
    del tensors
    gc.collect()
    assert not list(tmp_path.glob("feedline*"))


def regression():
    x = np.random.default_rng(0).normal(size=(48, 3))
    return fl.Dataset.from_tensor_slices((x, x @ [1, -2, 3])).shuffle(48, seed=0).batch(8)


def trained(data, wrap=lambda model: model):
    torch.manual_seed(0)
    model = wrap(torch.nn.Linear(3, 1, dtype=torch.float64))
    optimiser = torch.optim.SGD(model.parameters(), 0.05)
    for x, y in itertools.chain(data, data):
        optimiser.zero_grad()
        (model(x)[:, 0] - y).square().mean().backward()
        optimiser.step()
    return torch.nn.utils.parameters_to_vector(model.parameters()).tolist()


def one_rank(rank, folder, given):
    os.environ.update(RANK=str(rank), WORLD_SIZE="2", GLOO_SOCKET_IFNAME="lo")
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", rank=rank, world_size=2)
    forking = {"multiprocessing_context": "fork"}
    data = loader(regression().for_rank().to_torch(), rank * 2, **forking if rank else {})
    weights = trained(data, torch.nn.parallel.DistributedDataParallel)
    own = loader(given, **forking)
    Path(folder, str(rank)).write_text(json.dumps([weights, lists(own), lists(own)]))
    torch.distributed.destroy_process_group()


def test_two_ranks_train_the_model_that_one_process_does(tmp_path):
    torch.multiprocessing.spawn(one_rank, (tmp_path, batches().to_torch()), nprocs=2)
    for rank in "01":
        weights, *own_epochs = json.loads((tmp_path / rank).read_text())
        assert weights == pytest.approx(trained(regression().to_torch()))
        assert own_epochs == epochs(batches(), 2)


def test_any_device_gets_its_tensors_but_not_from_a_worker():
    tensors = batches().to_torch("meta")
    assert {x.device.type for x in tensors} == {"meta"}
    assert_refused(tensors, "pin_memory=True")


@pytest.fixture
def cuda(monkeypatch):
    """Stand-ins for CUDA. Each call is noted with the thread that made it."""
    cuda = types.SimpleNamespace(calls=[], device=0, targets=[])

    def thread():
        return "loop" if threading.current_thread() is threading.main_thread() else "copier"

    def noting(name):
        def call(subject=None, *_, **__):
            cuda.calls.append((name, thread()))
            return subject

        return call

    def stream_of(device):
        cuda.targets.append(str(device))
        return types.SimpleNamespace(
            synchronize=noting("synchronize"),
            wait_stream=lambda other: noting(f"wait for the {other}'s stream")(),
        )

    for name in ("pin_memory", "to", "record_stream"):
        monkeypatch.setattr(torch.Tensor, name, noting(name))
    monkeypatch.setattr("feedline.adapters.torch.tensors._stream", stream_of)
    for name in ("device", "stream"):
        monkeypatch.setattr(torch.cuda, name, contextlib.nullcontext)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: thread())
    monkeypatch.setattr(torch.cuda, "current_device", lambda: cuda.device * (thread() == "loop"))
    cuda.noting = noting
    return cuda


def test_a_batch_is_pinned_and_copied_on_a_thread_before_the_loop_claims_it(cuda):
    assert lists(fl.Dataset.range(2).batch(2).to_torch("cuda:0")) == [[0, 1]]
    assert cuda.calls == [
        ("wait for the loop's stream", "loop"),
        *[(name, "copier") for name in ("pin_memory", "to", "synchronize")],
        ("record_stream", "loop"),
    ]


@pytest.mark.parametrize(("device", "expected"), [("cuda", [1, 2]), ("cuda:3", [3, 3])])
def test_cuda_is_the_loops_current_device_as_each_pass_starts(cuda, device, expected):
    tensors = batches().to_torch(device)
    for cuda.device in (1, 2):
        list(tensors)
    assert cuda.targets == [f"cuda:{index}" for index in expected]


@pytest.mark.parametrize("form", [lambda x: x, lambda x: [x, x], lambda x: [{"mask": x}]])
@pytest.mark.parametrize("is_batched", [False, True])
def test_a_tensor_on_the_gpu_is_waited_for_before_it_is_read(cuda, monkeypatch, form, is_batched):
    stack = torch.stack
    monkeypatch.setattr(torch, "stack", lambda x: stack(cuda.noting("stack")(x)))
    monkeypatch.setattr(torch.Tensor, "is_cuda", property(lambda x: x.is_meta))
    rows = fl.Dataset.range(1).map(lambda _: {"x": form(torch.ones(2, device="meta"))})
    list((rows.batch(1) if is_batched else rows).to_torch("cuda"))
    names = [name for name, thread in cuda.calls if thread == "copier"]
    assert (names[0], names[-1]) == ("wait for the copier's stream", "synchronize")
    assert "pin_memory" not in names


@on_gpu
def test_a_graph_can_be_captured_within_a_loop():
    static, graph = torch.zeros(1 << 18, device="cuda"), torch.cuda.CUDAGraph()
    dataset = fl.Dataset.range(20).map(lambda x: np.full(1 << 18, x, np.float32))
    for step, batch in enumerate(dataset.to_torch("cuda")):
        static.copy_(batch)
        if step == 0:
            with torch.cuda.graph(graph, capture_error_mode="thread_local"):
                largest = static.max()
        graph.replay()
        assert largest.item() == step


@on_gpu
def test_a_gpu_gets_the_same_stream_and_state():
    first, second = batches().to_torch("cuda"), batches().to_torch()
    assert next(loop := iter(first)).is_cuda
    second.load_state_dict(first.state_dict())
    assert lists(loop) == lists(second) == epochs(batches(), 1)[0][1:]
    rows = fl.Dataset.from_sequence([[1, 2], [3]])
    (both,) = fl.Dataset.zip(rows.ragged_batch(2), rows.sparse_batch(2, [2])).to_torch("cuda")
    assert [lists(both[0].unbind()), lists(both[1].to_dense())] == [[[1, 2], [3]], [[1, 2], [3, 0]]]
    assert not our_threads()


@on_gpu
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_no_copy_overwrites_a_batch_that_a_slow_gpu_has_yet_to_read(has_own_stream):
    dataset = fl.Dataset.range(60).map(lambda x: np.zeros(1 << 18, np.int64) + x).to_torch("cuda")
    sums = []
    with torch.cuda.stream(torch.cuda.Stream() if has_own_stream else None):
        for batch in dataset:
            torch.cuda._sleep(20_000_000)
            sums.append(batch.sum())
        assert lists(sums) == [x << 18 for x in range(60)]
