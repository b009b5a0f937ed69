"""Reading a text file by lines, with errors that name the line."""

from __future__ import annotations

import codecs
import re
from collections.abc import Iterator
from pathlib import Path

from agentrt import ConfigError

# UTF-32 comes first, since its little-endian mark starts with that of UTF-16.
_ENCODINGS_BY_MARK = {
    (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE): "utf-32",
    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE): "utf-16",
    (codecs.BOM_UTF8,): "utf-8",
}
_UNDECODED = re.compile(r"[\udc80-\udcff]")


def lines_of(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The file's lines, with Unix line ends. A byte-order mark wins over `encoding`, which by default is UTF-8."""
    try:
        encoding = _marked_encoding(path) or encoding or "utf-8"
        with path.open(encoding=encoding, errors="surrogateescape") as file:
            for number, line in enumerate(file, 1):
                if "\0" in line:
                    raise ConfigError(
                        f"{path}, line {number}: it has a zero byte, as a spreadsheet, an archive or UTF-16 without a "
                        "byte-order mark does; save the file as UTF-8 text"
                    )
                if _UNDECODED.search(line):
                    raise ConfigError(
                        f"{path}, line {number}: it is not {encoding.upper()}; save the file as UTF-8, "
                        "or name the input's encoding, as in --encoding cp1252"
                    )
                yield line.removeprefix("\ufeff")  # Files that were joined have a mark at the start of each.
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError as error:
        raise ConfigError(f"{path} is damaged: {error}") from None
    except LookupError:
        raise ConfigError(f"--encoding: there is no text encoding named {encoding!r}") from None


def text_of(path: Path) -> str:
    """All of a small file's text."""
    return "".join(lines_of(path))


def _marked_encoding(path: Path) -> str | None:
    if path.exists() and not path.is_file():  # A pipe would lose the bytes that are read here.
        raise ConfigError(f"cannot read {path}: it is not an ordinary file")
    with path.open("rb") as file:
        start = file.read(4)
    for marks, encoding in _ENCODINGS_BY_MARK.items():
        if start.startswith(marks):
            return encoding
    return None
