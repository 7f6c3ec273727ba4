"""What the readers share whose elements' types come from the files."""

from __future__ import annotations

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Generic, TypeVar

from feedline.core.node import Node
from feedline.core.options import Options
from feedline.core.spec import UNKNOWN_SPEC, Spec
from feedline.formats.locations import File
from feedline.formats.reader import Reader
from feedline.ops.templates import AnyName

INFERENCE_BYTES = 64 << 20

T = TypeVar("T")


@dataclass
class Inferring(ABC, Generic[T]):
    """Looks at a dataset's files once, when that is first needed. Rewritten nodes share it."""

    list_files: Callable[[], list[File]] = field(compare=False)

    @abstractmethod
    def infer(self, files: list[File]) -> T: ...

    @cached_property
    def found(self) -> T:
        return self.infer(self.list_files())


@dataclass(frozen=True, eq=False, repr=False)
class InferringReader(Reader):
    schema: Inferring[Any]
    leaves: frozenset[int] | None = field(default=None, kw_only=True, compare=False)
    """Those that anything downstream reads. A format may fill the others with zeros."""

    @abstractmethod
    def known_spec(self) -> Spec: ...

    @property
    def spec(self) -> Spec:
        has_names = self.input.pure and not isinstance(self.input, AnyName)
        return self.known_spec() if has_names else UNKNOWN_SPEC

    def prepared(self, options: Options) -> Node:
        self.spec  # noqa: B018 (so that inference raises and warns here, and not as an element)
        return super().prepared(options)

    def reading(self, leaves: frozenset[int] | None) -> Node:
        return dataclasses.replace(self, input=self.input.reading(None), leaves=leaves)
