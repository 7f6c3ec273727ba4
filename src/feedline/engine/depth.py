"""The limit on a pipeline's length, and room on Python's stack for those within it.

A stage reads by calling the stage before it, and its state holds that stage's. So a pass, and
`json` or `pickle` on its state, recurse once for each stage.
"""

import sys

from feedline.base.errors import InvalidArgumentError
from feedline.engine.node import Node

MAX_DEPTH = 1000

_FRAMES_PER_STAGE = 10
_SHALLOW = 50
"""Up to this depth, a pipeline leaves at least half of Python's default limit to its caller."""
_CALLERS_FRAMES = 1000


def make_room_for(node: Node) -> None:
    """Raise Python's recursion limit as far as a pipeline needs, or refuse one that is too long."""
    if (depth := node.depth) <= _SHALLOW:
        return
    if depth > MAX_DEPTH:
        raise InvalidArgumentError(
            f"A pipeline may be {MAX_DEPTH:,} stages long, and {node} makes it {depth:,}. Put "
            "several conditions or steps in one function. To join many datasets, use flat_map, "
            "or give one reader all the files."
        )
    # It is never lowered again, since another thread may be that deep.
    sys.setrecursionlimit(max(sys.getrecursionlimit(), _CALLERS_FRAMES + _FRAMES_PER_STAGE * depth))
