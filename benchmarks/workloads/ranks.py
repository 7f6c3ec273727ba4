import numpy as np

from benchmarks.workload import FEEDLINE, Workload
from benchmarks.workloads import pretrain

LANES = 64
WITHOUT = f"{FEEDLINE}, without lanes"


def check(batches, paths, tokenizer):
    """Each lane packs its own documents, so the tokens come in another order."""
    found = np.concatenate([x["tokens"][x["segment_ids"] > 0] for x in batches])
    rows = tokenizer(list(pretrain.documents(paths)))["input_ids"]
    expected = np.concatenate([[*ids, tokenizer.eos_token_id] for ids in rows])
    assert (np.sort(found) == np.sort(expected)).all()


WORKLOAD = Workload(
    f"`pretrain` in {LANES} lanes.", pretrain.WORKLOAD.rows, pretrain.load, check, {WITHOUT: 0.8}
)


@WORKLOAD.contender(FEEDLINE)
def in_lanes(paths, tokenizer):
    return pretrain.packed(paths, tokenizer).lanes(LANES).batch(pretrain.BATCH).__iter__


@WORKLOAD.contender(WITHOUT)
def without_lanes(paths, tokenizer):
    return pretrain.feedline(paths, tokenizer)
