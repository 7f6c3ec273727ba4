"""Compiles all of the package's kernels into the cache."""

import importlib
import pkgutil
from typing import Any

import click
from tqdm import tqdm

from feedline import kernels
from feedline.kernels import cache
from feedline.kernels.compiler import Kernel


def all_kernels() -> list[Kernel[..., Any]]:
    names = (x.name for x in pkgutil.walk_packages(kernels.__path__, f"{kernels.__name__}."))
    members = (x for name in names for x in vars(importlib.import_module(name)).values())
    return list(dict.fromkeys(x for x in members if isinstance(x, Kernel) and x.signatures))


def compile_all() -> str:
    """Compile what the cache lacks, and return a summary. Fails unless it is all on disk."""
    every = all_kernels()
    for kernel in tqdm(every, "Compiling", unit=" kernels", disable=None, leave=False):
        kernel.export()
        if not (files := kernel.files()) or not all(file.read_from_disk() for file in files):
            raise click.ClickException(
                f"Could not store the kernel {kernel.function.__name__} in {cache.folder()}. Set "
                "FEEDLINE_CACHE to a folder that can be written and has room."
            )
    return f"{len(every)} kernels for the processor {cache.processor()[1]} are in {cache.folder()}."
