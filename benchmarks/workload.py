"""What a workload is."""

import atexit
import os
import tempfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

FEEDLINE = "feedline"
BY_HAND = "by hand"
BEST_PEER = "the best peer"


@dataclass(frozen=True)
class Contender:
    build: Callable[..., Callable[[], Iterable]]
    """Takes the data, and returns a function that starts a pass."""
    share: float
    """How much of the data it gets. The slowest get less, so that a run ends in minutes."""

    def rows(self, workload):
        return round(workload.rows * self.share)


@dataclass
class Workload:
    description: str
    rows: int
    load: Callable[[int], tuple]
    """Makes the data for a number of rows."""
    check: Callable[..., None]
    """Takes a pass and the data, and raises unless the pass gives what the workload asks for."""
    targets: dict[str, float]
    """The least that feedline's rate should be, as a multiple of a contender's or `BEST_PEER`'s."""
    contenders: dict[str, Contender] = field(default_factory=dict)

    def contender(self, name, share=1.0):
        def register(build):
            self.contenders[name] = Contender(build, share)
            return build

        return register


def temporary_file(suffix):
    """The path of a file that is removed when the process ends."""
    handle, path = tempfile.mkstemp(suffix)
    os.close(handle)
    atexit.register(os.remove, path)
    return path


def tuned(dataset):
    """Starts passes of a tf.data pipeline, prefetched. Its tuner costs more than it gains here."""
    import tensorflow as tf

    options = tf.data.Options()
    options.autotune.enabled = False  # `AUTOTUNE` then means a thread for each core.
    return dataset.prefetch(tf.data.AUTOTUNE).with_options(options).__iter__
