"""Stages whose input has effects read no more than they must, and can be saved anywhere."""

import itertools

import pytest

import feedline as fl


def logged(log, count=20):
    def generate():
        for number in range(count):
            log.append(number)
            yield number

    return fl.Dataset.from_generator(generate)


def in_turn(dataset):
    return fl.Dataset.choose_from_datasets([dataset, dataset], fl.Dataset.range(2).repeat())


STAGES = {
    "shard": (lambda x: x.shard(4, 1), [1, 5, 9], 10),
    "unique": (lambda x: x.map(lambda n: n // 2).unique(), [0, 1, 2], 5),
    "choose": (in_turn, [0, 0, 1], 3),
    "cache": (lambda x: x.cache(), [0, 1, 2], 3),
    "sliding_window": (lambda x: x.sliding_window(2, 2), [[0, 1], [2, 3], [4, 5]], 6),
}


@pytest.mark.parametrize(("stage", "first", "needed"), STAGES.values(), ids=STAGES)
def test_three_elements_read_only_what_they_need_singly_or_as_a_batch(stage, first, needed):
    singly, batched = [], []
    assert [x.tolist() for x in itertools.islice(stage(logged(singly)), 3)] == first
    assert next(iter(stage(logged(batched)).batch(3))).tolist() == first
    assert len(singly) == len(batched) == needed


@pytest.mark.parametrize("name", STAGES)
def test_a_state_from_any_position_resumes(name):
    def build():
        return STAGES[name][0](fl.Dataset.from_generator(lambda: range(20)))

    whole = [x.tolist() for x in build()]
    for position in range(len(whole) + 1):
        first, second = iter(build()), iter(build())
        seen = list(itertools.islice(first, position))
        second.load_state_dict(first.state_dict())
        assert [x.tolist() for x in [*seen, *second]] == whole


def test_a_shard_of_a_sequence_fetches_only_its_own_items_and_on_demand():
    fetched = []

    class Items:
        def __len__(self):
            return 20

        def __getitem__(self, index):
            fetched.append(index)
            return index

    iterator = iter(fl.Dataset.from_sequence(Items()).shard(4, 1))
    assert [next(iterator), next(iterator)] == fetched == [1, 5]
