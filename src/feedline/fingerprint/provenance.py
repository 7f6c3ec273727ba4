"""Tells who owns a piece of code, and names the code that is not the user's."""

import functools
import hashlib
import importlib
import importlib.util
import itertools
import os
import sys
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

from feedline.base.errors import is_own_file
from feedline.tracing.inspection.bytecode import is_installed

_MAX_PACKAGE_FILES = 200

Owner = Literal["feedline", "python", "library", "user"]


def package_of(module: str) -> str:
    return module.partition(".")[0]


def owner_of_module(name: str) -> Owner:
    """Who owns a module. This does not import the module."""
    if (package := package_of(name)) == "feedline":
        return "feedline"
    place = None if package == "__main__" else _path_of(package)
    if package in sys.stdlib_module_names and (place is None or is_installed(place)):
        return "python"
    return "library" if place is not None and is_installed(place) else "user"


def module_of(value: Any) -> str:
    """The module that defines a function or a class, or else that of a value's class."""
    if isinstance(value, types.ModuleType):
        return value.__name__
    if isinstance(value, types.FunctionType):  # A decorator copies `__module__` to its wrapper.
        return str(value.__globals__.get("__name__"))
    return str((value if isinstance(value, type) else type(value)).__module__)


def owner_of(value: Any) -> Owner:
    if isinstance(value, types.FunctionType):
        if is_own_file(file := value.__code__.co_filename):
            return "feedline"
        if not is_installed(file):
            return "user"
        return "python" if owner_of_module(module_of(value)) == "python" else "library"
    return owner_of_module(module_of(value))


def importable_name(value: Any) -> tuple[str, str] | None:
    """The module and the name by which a function or class can be imported, if it can."""
    module, name = (getattr(value, x, None) for x in ("__module__", "__qualname__"))
    name = name if isinstance(name, str) else getattr(value, "__name__", None)
    if not isinstance(name, str):
        return None
    # These modules hand out ufuncs, and methods of their global generators, as functions.
    for source in (module, "random", "numpy.random", "numpy", "scipy.special"):
        for path in (name, name.rpartition(".")[2]):
            found: Any = sys.modules.get(source) if isinstance(source, str) else None
            for attribute in path.split("."):
                found = getattr(found, "__dict__", {}).get(attribute)
            if found is value:
                return str(source), path
    return None


def public_name(value: Any) -> str | None:
    """What the manual calls one of feedline's functions or classes, such as `strings.lower`."""
    name, root = getattr(value, "__name__", ""), sys.modules["feedline"]
    if name in root.__all__ and getattr(root, name) is value:
        return name
    return _names_in_submodules().get(id(value))


@functools.cache
def _names_in_submodules() -> dict[int, str]:
    """Public names by `id`. The first name of an object counts, so add new modules last."""
    names: dict[int, str] = {}
    for prefix in ("io", "strings", "image", "random", "experimental", "graph", "testing", "audio"):
        module = importlib.import_module(f"feedline.{prefix}")
        for name in module.__all__:
            names.setdefault(id(getattr(module, name)), f"{prefix}.{name}")
    return names


@functools.cache
def package_digest(package: str) -> bytes:
    """Differs between releases of a package, and between builds of a small one that keep a version.

    It covers the modules nearest to the package's top, where the version is kept.
    """
    digest = hashlib.sha256()
    place = _path_of(package)
    for file in itertools.islice(_modules_in(Path(place)), _MAX_PACKAGE_FILES) if place else ():
        is_large = (size := file.stat().st_size) > 1 << 22
        digest.update(b"%d:%b" % (size, b"" if is_large else file.read_bytes()))
    return digest.digest()


def _path_of(package: str) -> str | None:
    """The folder of a package, or the file of a single module."""
    if (module := sys.modules.get(package)) is not None:
        folders, file = vars(module).get("__path__"), vars(module).get("__file__")
    elif package.isidentifier() and (spec := importlib.util.find_spec(package)):
        folders, file = spec.submodule_search_locations, spec.origin if spec.has_location else None
    else:
        return None
    return next(iter(folders or ()), file)


def _modules_in(place: Path) -> Iterator[Path]:
    """The module files at or under a path, breadth first."""
    paths = [place]
    for path in paths:
        if path.suffix in (".py", ".so", ".pyd") and path.is_file():
            yield path
        elif path.name != "__pycache__" and path.is_dir():
            paths += (path / name for name in sorted(os.listdir(path)))
