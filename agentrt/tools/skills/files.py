"""Reading a folder of skills. Only a regular file is read, and only if it really is in the folder and is not hidden."""

from __future__ import annotations

import json
import os
from collections.abc import Iterator
from pathlib import Path

_NOT_OF_THE_SKILL = frozenset({"node_modules", "__pycache__"})


class Unreadable(Exception):
    """A file may not be read, or cannot be. The message says why, and has no path, since a model may be shown it."""


def read_text(root: Path, path: Path, max_bytes: int) -> str:
    """The text of a file under `root`, with `\\n` for every line ending."""
    try:
        with real_file(root, path).open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise Unreadable(f"it cannot be read ({error.strerror})") from None
    if len(data) > max_bytes:
        raise Unreadable(f"it is larger than the limit of {max_bytes:,} bytes")
    try:
        text = data.decode(json.detect_encoding(data))  # This tells UTF-8 from UTF-16, and drops a byte-order mark.
    except UnicodeDecodeError:
        raise Unreadable("it is not text in UTF-8") from None
    if "\0" in text:
        raise Unreadable("it is not text in UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def real_file(root: Path, path: Path) -> Path:
    """Where `path` leads once links are followed. `root` must have no links in it."""
    try:
        real = Path(os.path.realpath(path))
        if not real.is_relative_to(root):
            raise Unreadable("a link leads outside the folder of skills")
        if any(part.startswith(".") for part in real.relative_to(root).parts):
            raise Unreadable("it is hidden")
        if not real.is_file():
            raise Unreadable("there is no regular file of that name")
    except (OSError, ValueError):  # The name is too long, or has a character that no file's name can have.
        raise Unreadable("there is no regular file of that name") from None
    return real


def readable_files(root: Path, folder: Path) -> Iterator[str]:
    """The paths of the files under `folder` that may be read, relative to it and in a fixed order."""
    for parent, folders, names in os.walk(folder):
        folders[:] = sorted(filter(is_listed, folders))
        for name in sorted(filter(is_listed, names)):
            path = Path(parent, name)
            try:
                real_file(root, path)
            except Unreadable:
                continue
            yield path.relative_to(folder).as_posix()


def is_listed(name: str) -> bool:
    """Whether a file or folder of this name is looked at when a folder is searched."""
    return not name.startswith(".") and name not in _NOT_OF_THE_SKILL
