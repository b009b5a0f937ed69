"""The images that a model makes become files, since neither a terminal nor a pipe of text can hold them."""

from __future__ import annotations

import tempfile
from hashlib import sha256
from pathlib import Path

from agentrt import ConfigError, Image


def save(data: bytes, folder: Path = Path()) -> Path:
    """Write it to `folder` or, if that fails, to a new temporary one. No file is ever overwritten."""
    name = f"image-{sha256(data).hexdigest()[:12]}.{_suffix(data)}"
    try:
        folder.mkdir(exist_ok=True)
        return _write(folder / name, data)
    except OSError:
        return _write(Path(tempfile.mkdtemp(prefix="agentrt-"), name), data)


def _write(path: Path, data: bytes) -> Path:
    if not (path.is_file() and path.read_bytes() == data):
        with path.open("xb") as file:
            file.write(data)
    return path


def _suffix(data: bytes) -> str:
    """It comes from the bytes, so that a model cannot choose which program opens the file."""
    try:
        return str(Image(data).media_type).removeprefix("image/")
    except ConfigError:
        return "bin"
