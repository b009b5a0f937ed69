"""From the input to items, each with its key and prompt. Every mistake in the input is found here."""

from __future__ import annotations

import asyncio
import hashlib
from collections.abc import Iterator
from pathlib import Path

from attrs import frozen

from agentrt import ConfigError, Prompt
from agentrt.cli.map import folders, json_lines, tables
from agentrt.cli.map.arguments import Arguments
from agentrt.cli.map.files import lines_of
from agentrt.cli.map.rows import Row, folded
from agentrt.cli.map.template import Template

_SPREADSHEETS = (".xlsx", ".xls", ".ods", ".numbers", ".parquet")


@frozen
class Item:
    """One prompt to answer."""

    key: str | int
    """What names it in the output."""
    place: str
    """Where it is in the input."""
    text: str
    """The filled template."""
    attachment: str | None
    """The path of a file to send after the text."""
    media_type: str | None
    """The attachment's type."""
    digest: str
    """A hash of the text and the attachment, which tells whether an earlier answer is to this prompt."""

    async def prompt(self) -> Prompt:
        """What is sent. An attachment is read now, so that only those under way are in memory."""
        if self.attachment is None:
            return self.text
        media = await asyncio.to_thread(folders.attachment, Path(self.attachment))
        if _digest(self.text, media.data) != self.digest:  # Its answer would be kept as the old content's.
            raise ConfigError(f"{self.place} has changed since the command started")
        return [self.text, media]


def read(arguments: Arguments, template: Template) -> Iterator[Item]:
    """The input's items, one at a time. Raises `ConfigError` at the first mistake, with its place."""
    for number, row in enumerate(_rows(arguments, template), 1):
        text = template.fill(row)
        if not template.columns and row.attachment is None:
            fields = ", ".join("{" + name + "}" for name, _ in row.fields)
            raise ConfigError(f"the template has no field, so every item would get the same prompt; use {fields}")
        if not text.strip():
            raise ConfigError(f"{row.place}: the prompt would be empty")
        key = (row.name or number) if arguments.key is None else _key(row, arguments.key)
        try:
            f"{key}{row.place}{text}".encode()
        except UnicodeEncodeError:
            raise ConfigError(f"{row.place}: its name or text is not valid Unicode") from None
        if row.attachment is None:
            yield Item(key, row.place, text, None, None, _digest(text, None))
        else:
            digest = _digest(text, row.attachment.read_bytes())
            yield Item(key, row.place, text, str(row.attachment.absolute()), row.media_type, digest)


def _rows(arguments: Arguments, template: Template) -> Iterator[Row]:
    source = arguments.source
    if source.is_dir():
        if arguments.encoding is not None:
            raise ConfigError("--encoding is for an input file; save a folder's text files as UTF-8")
        inline = "text" in map(folded, template.columns)
        return folders.rows(source, arguments.glob, arguments.own_files, inline=inline)
    if arguments.glob is not None:
        raise ConfigError(f"--glob is for a folder, and {source} is not one")
    if source.suffix.lower() in _SPREADSHEETS:
        raise ConfigError(f"{source}: save it as CSV, since the input is JSON Lines, CSV, TSV or a folder")
    if _is_json(source, arguments.encoding):
        return json_lines.rows(source, arguments.encoding)
    columns = template.columns if arguments.key is None else [*template.columns, arguments.key]
    return tables.rows(source, arguments.encoding, columns)


def _is_json(path: Path, encoding: str | None) -> bool:
    """Whether the file's name says so or, if it tells nothing, its first character."""
    suffix = path.suffix.lower()
    if suffix in (".csv", ".tsv"):
        return False
    if suffix in (".jsonl", ".ndjson", ".json"):
        return True
    first = next((line for line in lines_of(path, encoding) if line.strip()), "")
    return first.lstrip().startswith(("{", "["))


def _key(row: Row, column: str) -> str | int:
    key = row.value(column)
    if isinstance(key, str):
        key = key.strip()
    if key is None or key == "":
        raise ConfigError(f"{row.place}: the key {column!r} is empty")
    if isinstance(key, bool) or not isinstance(key, str | int):
        raise ConfigError(f"{row.place}: the key {column!r} must be text or a whole number, not {key!r:.80}")
    return key


def _digest(text: str, attachment: bytes | None) -> str:
    digest = hashlib.sha256(text.encode())
    if attachment is not None:
        digest.update(attachment)
    return digest.hexdigest()
