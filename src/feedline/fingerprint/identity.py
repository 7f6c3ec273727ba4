"""A digest of all that decides a pipeline's elements: stages, data, code and captured values.

Digests name folders on users' disks, so they must outlive any change to how feedline is laid out.
They hold `kind` strings, public names and values, and none of our modules or private classes.
"""

import dataclasses
import hashlib
import re
import types
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from feedline.base.errors import InvalidArgumentError
from feedline.data.block import Block
from feedline.data.nest import Structure
from feedline.data.signature import Signature
from feedline.engine.handle import Handle, node_of
from feedline.engine.node import Node
from feedline.engine.seeds import Randomness, SeedAndEpoch
from feedline.fingerprint.code_hasher import CodeHasher, as_called
from feedline.fingerprint.provenance import public_name
from feedline.fingerprint.value_hasher import Dependencies, Hashed, combined
from feedline.ops.calling.user_function import AnalysedNode
from feedline.ops.combining.flat_map import Interleave
from feedline.ops.elementwise.random_map import RandomMap

_PUBLIC_NAMES = {
    "arrays": "tensors",
    "boundaries": "bucket_boundaries",
    "chunks": "table",
    "compression": "compression_type",
    "connect": "driver_name",
    "declared": "output_signature",
    "delimiter": "field_delim",
    "each_epoch": "reshuffle_each_iteration",
    "exclude": "exclude_cols",
    "expected": "expected_cardinality",
    "factory": "generator",
    "factory_arguments": "args",
    "func": "function",
    "initial": "initial_state",
    "limit": "max_record_bytes",
    "quoted": "use_quote_delim",
    "selected": "columns",
    "shapes": "padded_shapes",
    "shards": "num_shards",
    "splits_dtype": "row_splits_dtype",
    "stop_on_empty": "stop_on_empty_dataset",
    "target": "target_dist",
    "to_boundary": "pad_to_bucket_boundary",
    "types": "column_types",
}
"""The label under which a field is hashed, where that is not the field's own name.

Without labels, `window(3, 2)` and `window(2, 3)` would have one key. Labels never change: when a
field is renamed, enter its old label here, and the tests' pinned keys hold again.
"""
_DRAWS_NOTHING = re.compile(
    r"(io|strings)\..*|Vocabulary|one_hot|Ragged|Sparse|TensorSpec|\w+Error"
    r"|image\.(adjust_\w+|central_crop|convert_image_dtype|flip_left_right|normalize|resize\w*)"
)

_left_by_passes: set[tuple[Hashable, bytes]] = set()
"""The address and digest of each object that a pipeline's own functions have changed."""


@dataclass(frozen=True)
class Identity:
    """A pipeline's fingerprint, and what hashing the pipeline found out about it."""

    unseeded: bytes
    """Equal for two pipelines, in any process, only if equal seeds give them equal elements."""
    seeded: list[Randomness]
    """The seeds that belong in the key. The others were drawn at random, or are never used."""
    dependencies: Dependencies
    settings: Mapping[Hashable, tuple[str, bytes]]
    """The name and digest of each value that only code outside the pipeline can change."""
    objects: Mapping[Hashable, Hashed]
    """Every object that was hashed, by address."""

    @classmethod
    def of(cls, plan: Node, earlier: Mapping[Hashable, bytes] | None = None) -> Self:
        """Hash a plan. An object that only passes have changed keeps its digest in `earlier`."""

        def adjust(address: Hashable, digest: bytes) -> bytes:
            if earlier and (address, digest) in _left_by_passes:
                return earlier.get(address, digest)
            return digest

        hasher = _PipelineHasher(adjust)
        for node in plan.walk():  # From the sources down, so that a long chain needs no recursion.
            digest = hasher.digest(node)
        return cls(digest, hasher.seeded(), hasher.dependencies, hasher.settings(), hasher.hashed)

    @property
    def digest(self) -> bytes:
        """The key with the present seeds. Raises if part of the pipeline can't be hashed."""
        if unkeyable := self.dependencies.unkeyable:
            raise InvalidArgumentError(
                f"The pipeline can't be fingerprinted, since it uses {unkeyable[0]}."
            )
        return self.key()

    def key(
        self, draws: Mapping[Randomness, SeedAndEpoch] | None = None, name: str | None = None
    ) -> bytes:
        """The digest, with the seeds of a pass and the user's own `key=`."""
        seeds = [draws[x].seed if draws and x in draws else x.seed for x in self.seeded]
        return hashlib.sha256(self.unseeded + ascii([seeds, name]).encode()).digest()

    def changed_setting(self, later: Self) -> str | None:
        """The name of a value that code outside the pipeline has changed since, if one has."""
        for address, (name, digest) in self.settings.items():
            if later.settings.get(address, (name, digest))[1] != digest:
                return name
        return None

    def changed_by_pass(self, later: Self) -> dict[Hashable, bytes]:
        """Record the objects that a pass has changed, and return their earlier digests."""
        both = self.objects.keys() & later.objects.keys()
        changed = [x for x in both if self.objects[x].digest != later.objects[x].digest]
        _left_by_passes.update((x, later.objects[x].digest) for x in changed)
        return {x: self.objects[x].digest for x in changed}


def digest_of(value: Any) -> bytes:
    return _PipelineHasher(lambda _, digest: digest).digest(value)


class _PipelineHasher(CodeHasher):
    def __init__(self, adjust: Callable[[Hashable, bytes], bytes]):
        super().__init__(adjust)
        self._sources: dict[Randomness, int] = {}
        self._for_functions: set[Randomness] = set()
        """The seeds that stages have only in case their functions draw."""
        self._data: dict[Hashable, tuple[str, bytes]] = {}

    def seeded(self) -> list[Randomness]:
        unused = () if self.may_draw else self._for_functions
        # In a dataset that `flat_map` builds, 0 stands in for the seed of the outer stage.
        return [x for x in self._sources if x.chosen and (x.given or (x.seed and x not in unused))]

    def settings(self) -> dict[Hashable, tuple[str, bytes]]:
        return super().settings() | self._data

    def _refuse(self, what: str) -> bytes:
        self.may_draw = self.dependencies.opens_unseen = True
        return super()._refuse(what)

    def _of_code(self, value: Any) -> bytes | None:
        # A user's subclass of `Dataset` is its node too.
        if isinstance(value, Handle):
            return self._of_all("dataset", [node_of("A fingerprint", value)])
        return super()._of_code(value)

    def _of_feedline(self, value: Any) -> bytes | None:
        if isinstance(value, Node):
            return self._of_node(value)
        if isinstance(value, Randomness):
            return combined("seed", b"%d" % self._sources.setdefault(value, len(self._sources)))
        if isinstance(value, Signature):
            return self.digest(value.spec)
        if isinstance(value, Structure):
            return self._of_all("structure", [value.kind, value.keys, value.children])
        if isinstance(value, Block):
            return self._of_all("elements", value.borrowed().elements())
        if isinstance(value, types.ModuleType):  # Hashed by name: users refer to public modules.
            self.may_draw = True
            return combined(value.__name__)
        if isinstance(value, type | types.FunctionType):
            return self._of_own_code(value)
        is_named_tuple = isinstance(value, tuple) and hasattr(value, "_fields")
        if is_named_tuple or dataclasses.is_dataclass(value):
            return combined(public_name(type(value)) or "record", *self._of_fields(value))
        # A private object that is no record does not say which of its attributes matter.
        return None if public_name(type(value)) else self._refuse_object(value)

    def _of_node(self, node: Node) -> bytes:
        self.dependencies.opens_unseen |= node.is_remote
        if not node.in_fingerprint:
            return self.digest(node.inputs[0])
        if isinstance(node, AnalysedNode) and not isinstance(node, RandomMap | Interleave):
            self._for_functions.add(node.randomness)
        if node.has_hidden_input:
            self._refuse(f"a database, and could not tell when {node.kind} at {node.site} changes")
        inputs, unkeyable = list(map(self.digest, node.inputs)), self.dependencies.unkeyable
        mark = len(unkeyable)
        try:
            digest = combined(node.kind, *inputs, *self._of_fields(node))
        except RecursionError:
            refusal = self._refuse("objects that are nested too deeply")
            digest = combined(node.kind, *inputs, refusal)
        unkeyable[mark:] = (f"{x}, in {node}" for x in unkeyable[mark:][:1])
        if not node.inputs and node.pure:
            self._data[id(node)] = f"the data of {node}", digest
        return digest

    def _of_fields(self, record: Any) -> list[bytes]:
        """Digests of the fields that affect the elements, sorted so that field order is free.

        A field left at a default of `None`, `False` or a function is skipped, so that adding an
        option to a stage changes no key of a pipeline that does not use it.
        """
        if isinstance(record, tuple):
            values = dict(zip(record._fields, record, strict=True))  # type: ignore[attr-defined]
        else:
            fields = (x for x in dataclasses.fields(record) if x.compare)
            values = {
                field.name: value
                for field in fields
                if (value := getattr(record, field.name)) is not field.default
                or not (value is None or value is False or callable(value))
            }
        inputs = record.inputs if isinstance(record, Node) else ()
        kinds = list(map(type, values.values()))
        parts = []
        for name in sorted(values, key=lambda name: _PUBLIC_NAMES.get(name, name)):
            label, value = _PUBLIC_NAMES.get(name, name), values[name]
            if inputs and (value is inputs or value is inputs[0]):
                continue
            value = as_called(value) if label == "function" else value
            # Our own objects need no label, unless the record has two of one type.
            is_ours = type(value).__module__.startswith("feedline.") and not callable(value)
            needs_label = not is_ours or kinds.count(type(value)) > 1
            parts.append(combined(label if needs_label else "", self.digest(value)))
        return sorted(parts)

    def _of_own_code(self, code: Any) -> bytes:
        if (name := public_name(code)) is not None:
            self.may_draw |= not _DRAWS_NOTHING.fullmatch(name)
            return combined(name)
        if isinstance(code, type):
            return combined("private class")
        if (original := getattr(code, "__wrapped__", None)) is not None:
            return self.digest(original)
        if re.fullmatch(r"\w+\.[a-z]\w*", code.__qualname__):
            self.may_draw |= not code.__qualname__.startswith("Vocabulary.")
            return combined("method", code.__name__.encode())
        # A private helper belongs to one stage, so its captured values are enough to identify it.
        cells = [cell.cell_contents for cell in code.__closure__ or ()]
        return self._of_all("helper", [code.__code__.co_argcount, code.__defaults__, *cells])
