"""Finds the positions of the lanes that a saved state lacks, by running those lanes again."""

import contextlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from feedline.base.errors import CheckpointError, CheckpointWarning, warn
from feedline.engine.cursor import Cursor, State
from feedline.engine.node import Node
from feedline.engine.requirement import Cause
from feedline.lanes.cursors import Deal
from feedline.lanes.dealing import UNENDED, positions_in_pass
from feedline.leaks.repeatability import Need, obstacles

_CURE = "Save the state of every rank, and pass them all to load_state_dict as a list."


def replayed_places(
    stage: Node,
    count: int,
    missing: list[int],
    deal: Deal,
    open_lane: Callable[[int, int, State], Cursor],
) -> dict[int, Any]:
    """The position and state of each missing lane, or `None` for one that has ended."""
    if not deal.dealt:
        return dict.fromkeys(missing, (0, None))
    problem = f"The state lacks {len(missing)} of the lanes that this rank has of {stage}"
    for _, _, reason in obstacles(stage, Need(Cause.HIDDEN_DRAW)):
        raise CheckpointError(f"{problem}. They can't be replayed, since {reason}. {_CURE}")
    warn(f"{problem}, which are replayed from the start of the pass. {_CURE}", CheckpointWarning)

    # When a lane ends, the others of its rank get its turns. So their ends matter too.
    # Two lanes can only have shared a rank if their numbers differ by a multiple of `stride`.
    stride = count if deal.is_endless else math.gcd(*(ranks for _, ranks in deal.history))
    offsets = {lane % stride for lane in missing}
    places: dict[int, Any] = {lane: (0, None) for lane in range(count) if lane % stride in offsets}
    # Each end that is found moves the other lanes further on, where more of them may end.
    lengths, has_found_an_end = np.full(count, UNENDED), True
    while has_found_an_end:
        positions, has_found_an_end = positions_in_pass(deal.dealt, deal.history, lengths), False
        for lane, place in places.items():
            if place is None or (position := int(positions[lane])) == place[0]:
                continue
            with contextlib.closing(open_lane(lane, *place)) as cursor:
                cursor.skip(position - cursor.position)
                if cursor.position == position:
                    places[lane] = position, cursor.state(position)
                else:
                    places[lane], lengths[lane], has_found_an_end = None, cursor.position, True
    return {lane: places[lane] for lane in missing}
