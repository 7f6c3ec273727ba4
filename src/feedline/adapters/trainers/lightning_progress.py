"""Makes Lightning's restored counters agree with where the data stopped.

Lightning infers how to go on from which of its counters differ, and that depends on the hook that
saved the checkpoint. Left alone, it skips the rest of an epoch that a time limit cut short, adds an
epoch of one batch under `max_steps`, and numbers batches on from the last epoch's if there is no
length. It has no public way to set them.
"""

from typing import Any

import lightning

from feedline.base.extras import require_internal

_COUNTERS = ("ready", "started", "processed", "completed")


def epochs_ended(trainer: Any) -> int:
    """Unlike `current_epoch`, it counts an epoch at whose end the restored checkpoint was saved."""
    return int(_progress(trainer)[0].current.processed)


def resume_within(trainer: Any, epoch: int, batches: int) -> None:
    """Go on in `epoch`, after so many of its batches."""
    epochs, steps = _progress(trainer)
    _set_epochs(epochs, begun=epoch + 1, ended=epoch)
    # Batches after the last optimiser step come again, since their gradients were not saved.
    change = batches - steps.current.processed
    _add(steps.current, change)
    _add(steps.total, change)
    steps.is_last_batch = False
    trainer.fit_loop.restarting = True


def resume_after(trainer: Any, epoch: int) -> None:
    """Go on at the start of the epoch that follows `epoch`."""
    epochs, steps = _progress(trainer)
    _set_epochs(epochs, begun=epoch + 1, ended=epoch + 1)
    _add(steps.current, -steps.current.processed)
    steps.is_last_batch = False


def has_yet_to_end(trainer: Any, epoch: int) -> bool:
    """Whether Lightning, left alone, reads no more of `epoch` and runs the hooks for its end.

    That is so after a checkpoint from the validation that follows the last batch.
    """
    epochs, steps = _progress(trainer)
    return bool(
        epochs.current.processed == epoch and steps.current.completed == steps.current.ready
    )


def _progress(trainer: Any) -> tuple[Any, Any]:
    loop = trainer.fit_loop
    epochs = getattr(loop, "epoch_progress", None)
    steps = getattr(getattr(loop, "epoch_loop", None), "batch_progress", None)
    trackers = [getattr(x, name, None) for x in (epochs, steps) for name in ("current", "total")]
    is_known = all(hasattr(tracker, name) for tracker in trackers for name in _COUNTERS)
    is_known = is_known and hasattr(steps, "is_last_batch") and hasattr(loop, "restarting")
    require_internal(is_known, lightning, "the progress counters of the fit loop")
    return epochs, steps


def _set_epochs(epochs: Any, *, begun: int, ended: int) -> None:
    for tracker in (epochs.current, epochs.total):
        tracker.ready = tracker.started = begun
        tracker.processed = tracker.completed = ended


def _add(tracker: Any, change: int) -> None:
    for name in _COUNTERS:
        setattr(tracker, name, getattr(tracker, name) + change)
