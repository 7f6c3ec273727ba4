"""Looks into one folder, whether it is local or behind a URL."""

import os
import re
import urllib.parse

from feedline.files import local, remote
from feedline.files.locations import File


def entries_of(folder: File) -> dict[str, bool]:
    """The names in a folder, and whether each is a folder itself. Empty if it is no folder."""
    return (remote.entries if folder.is_remote else local.entries)(folder.name)


def plain_name(folder: File, name: str) -> str:
    """An entry's name as it is on disk. A web server's listing has it percent-encoded."""
    return urllib.parse.unquote(name) if re.match(r"(\w+::)*https?://", folder.name) else name


def child_of(folder: File, name: str) -> File:
    if not folder.is_remote:
        return File(os.path.join(folder.name, name))
    address, mark, query = folder.name.partition("?")
    return File(f"{address.rstrip('/')}/{name}{mark}{query}")
