"""Decides where a plan is cut into lanes, and refuses the stages that can't run in one.

The cut comes after the stages that only rearrange a source's indices. All lanes run those alike,
and each then takes a part of the result. Every later stage runs in each lane on its own.
"""

import dataclasses
import os
from dataclasses import dataclass

import numpy as np

from feedline.base.arguments import AUTOTUNE
from feedline.base.errors import InvalidArgumentError
from feedline.engine.node import Node
from feedline.engine.requirement import LANES, SPLIT
from feedline.engine.seeds import Randomness
from feedline.files.file_list import FileList, sizes_of
from feedline.files.folders import COMPRESSION_SUFFIXES
from feedline.files.locations import File
from feedline.formats.divisible import Divisible
from feedline.formats.reader import Reader
from feedline.lanes.lanes import Lanes
from feedline.lanes.lengths import is_endless
from feedline.lanes.parts import BeforeCut, CounterPart, FilesPart, IndexPart, StoredIndices
from feedline.lanes.repeating import for_endless_repeats
from feedline.lanes.source_part import SourcePart
from feedline.leaks.repeatability import require
from feedline.ops.combining.choose import Choose
from feedline.ops.combining.interleave import Interleaving
from feedline.ops.combining.zip import Zip
from feedline.ops.ordering.shuffle import Shuffle
from feedline.ops.passthrough.prefetch import Prefetch
from feedline.ops.passthrough.progress import Progress
from feedline.ops.sources.endless import Counter
from feedline.ops.sources.gather import Gather
from feedline.ops.sources.indexed import Range
from feedline.ranks.for_rank import ForRank

_FINE_SLACK, _COARSE_SLACK = 1 / 64, 1 / 8
"""How far a part may be from the mean size, to keep files whole.

The coarse limit is for formats in which lanes that share a file each have to read all of it.
"""


def in_lanes(plan: Node, count: int, name: str | None) -> Node:
    """The plan in `count` lanes. A `prefetch` or a progress bar within it is for all the lanes."""
    cutter = _Cutter(count, Randomness.create("lanes", 0))
    lane = for_endless_repeats(cutter.cut(plan), cutter.rotation)
    node: Node = Lanes(lane, count, cutter.rotation, name=name)
    if any(isinstance(stage, Prefetch) and stage.buffer_size for stage in cutter.shared):
        node = Prefetch(node, AUTOTUNE)
    bars = [stage for stage in cutter.shared if isinstance(stage, Progress)]
    return bars[-1].with_inputs(node) if bars else node


@dataclass
class _Cutter:
    count: int
    rotation: Randomness
    shared: list[Node] = dataclasses.field(default_factory=list)
    """The stages that were taken out, since each lane would have a thread or a bar of its own."""

    def cut(self, node: Node, opener: Node | None = None) -> Node:
        """`opener` is the later stage, if any, that opens a dataset for each of these elements."""
        if _rearranges(node) and (indexed := _with_random_access(node)) is not None:
            return self._part_of(indexed, opener)
        if isinstance(node, Divisible):
            node.check_lanes(self.count)
            return SourcePart(node, count=self.count, rotation=self.rotation, site=node.site)
        if node.traits.whole_stream:
            raise _needs_whole_stream(node)
        if isinstance(node, Counter):
            return CounterPart(node.dtype, node.start, node.step, name=node.name, site=node.site)
        if isinstance(node, Prefetch | Progress):
            self.shared.append(node)
            return self.cut(node.input, opener)
        if isinstance(node, Reader) and (files := _list_of_files(node.input)) is not None:
            reader = dataclasses.replace(node, catalogue=None)
            return reader.with_inputs(self._files_part(files, node))
        if isinstance(node, Choose):
            choices, *datasets = node.parts
            if not is_endless(choices):  # A part of them would not fit a part of each dataset.
                raise _needs_whole_stream(node)
            # Endless choices are no data. Each lane follows them all, and draws its own.
            return node.with_inputs(choices, *(self.cut(x, opener) for x in datasets))
        opener = node if isinstance(node, Interleaving) else None if node.fixes_epoch else opener
        return node.with_inputs(*(self.cut(source, opener) for source in node.inputs))

    def _part_of(self, source: Node, opener: Node | None) -> Node:
        require(source, LANES)
        stages = list(source.walk())
        is_read = any(isinstance(node, Reader) for node in stages)  # It gives rows, not names.
        if opener is not None and not is_read and any(isinstance(x, FileList) for x in stages):
            if source.cardinality < self.count:
                raise InvalidArgumentError(
                    f"{opener} gives each lane whole files, and {source.cardinality} are too few "
                    f"for {self.count} lanes. Use fewer lanes, or pass the list of files straight "
                    "to a reader, as in fl.TFRecordDataset(files), which cuts the files too."
                )
            if _list_of_files(source) is not None:
                return self._files_part(source, None)
        indices = IndexPart(source.cardinality, count=self.count, rotation=self.rotation)
        shared = BeforeCut(source) if source.inputs else source
        return Gather((shared, indices))

    def _files_part(self, names: Node, reader: Reader | None) -> Node:
        require(names, LANES)
        listed = [x for node in names.walk() if isinstance(node, FileList) for x in node.files]
        sizes = dict(zip((x.name for x in listed), sizes_of(listed, {}), strict=True))
        for file in (File(name) for name, size in sizes.items() if not size):
            _refuse_pipe(file)
        slack = None
        if reader is not None:
            is_fine = reader.cuts_finely and not any(
                file.base_name.lower().endswith(COMPRESSION_SUFFIXES) for file in listed
            )
            slack = _FINE_SLACK if is_fine else _COARSE_SLACK
        sizes = {name: max(size, 1) for name, size in sizes.items()}
        digest = FilesPart.digest_of(sizes)
        return FilesPart(names, sizes, slack, digest, count=self.count, rotation=self.rotation)


def _rearranges(node: Node) -> bool:
    """Whether the cut belongs after a stage, provided that its input has random access."""
    is_whole_shuffle = isinstance(node, Shuffle) and node.size is None
    needs_all = is_whole_shuffle or isinstance(node, Gather) or node.traits.whole_stream
    return needs_all or not node.inputs


def _with_random_access(node: Node) -> Node | None:
    """The same elements in the same order, with random access. `None` if they can't have it."""
    if node.random_access:
        return node
    inputs = [found for source in node.inputs if (found := _with_random_access(source))]
    if not inputs or len(inputs) < len(node.inputs):
        return None
    if (same := node.with_inputs(*inputs)).random_access:
        return same
    if not node.traits.only_moves_rows:
        return None
    indices = Range(range(inputs[0].cardinality), np.dtype(np.int64), site=node.site)
    order = StoredIndices(node.with_inputs(indices), site=node.site)
    return Gather((inputs[0], order), site=node.site)


def _list_of_files(node: Node) -> Node | None:
    """The stream with random access, if its elements are names as they were listed."""
    if not isinstance(_data_source(node), FileList):
        return None
    indexed = _with_random_access(node)
    return indexed if indexed is not None and indexed.cardinality > 0 else None


def _data_source(node: Node) -> Node:
    """The stage that makes, or joins, the elements which `node` hands on."""
    while node.traits.rows == "same" and (len(node.inputs) == 1 or isinstance(node, Gather)):
        node = node.inputs[0]
    return node


def _refuse_pipe(file: File) -> None:
    if os.path.exists(file.name) and not (os.path.isfile(file.name) or os.path.isdir(file.name)):
        raise InvalidArgumentError(
            f"{file} is a pipe, which lanes can't share. Write it to a file."
        )


def _needs_whole_stream(node: Node) -> InvalidArgumentError:
    if not node.inputs:
        cure = (
            "Give the data as files, arrays or a sequence. Or list its shards, and read each in a "
            "function: from_tensor_slices(shards).flat_map(read_shard).lanes(n)."
        )
    elif node.requirement is SPLIT:
        cure = "Pass key= to split, so that a row's own value decides its part, or split the files."
    elif isinstance(node, Lanes):
        cure = "Call lanes once, after the datasets have been mixed."
    elif isinstance(node, ForRank):
        cure = "Call lanes first: rows.lanes(n).batch(size).for_rank()."
    elif isinstance(node, Choose):
        cure = "Its choices or weights end. Repeat them for ever, and put a take after lanes."
    elif isinstance(node, Zip):
        cure = "Put it after lanes, or zip only sources with random access, such as arrays."
    elif node.traits.count == "cut":
        cure = "Put it after lanes, or apply it to the list of files, or to a source with an index."
    else:
        cure = "Put it after lanes, or apply it to each file within a flat_map."
    return InvalidArgumentError(
        f"{node} needs the whole stream, and so can't run in a lane. {cure}"
    )
