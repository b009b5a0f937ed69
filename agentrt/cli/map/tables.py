"""The rows of a CSV or TSV file.

The header is the row that has the columns which the command uses. That one rule also tells the delimiter, and tells a
title from the header, so neither is guessed from the look of the data.
"""

from __future__ import annotations

import csv
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path

from attrs import frozen

from agentrt import ConfigError
from agentrt.cli.map.files import lines_of
from agentrt.cli.map.rows import Row, folded, no_column

_DELIMITERS = ",;\t|"
_MOST_TITLE_ROWS = 20
_LONGEST_FIELD = 16 * 2**20  # Without a limit, an unclosed quote would take the rest of the file into memory.


@frozen
class _Record:
    line: int
    """The line on which it starts. A quoted field may run over several."""
    delimiter: str
    cells: list[str]

    @property
    def width(self) -> int:
        """How many cells are not blank."""
        return sum(1 for cell in self.cells if cell.strip())

    def lacks(self, columns: Sequence[str]) -> list[str]:
        """Those of `columns` that no cell names."""
        names = {folded(cell) for cell in self.cells}
        return [column for column in columns if folded(column) not in names]


def rows(path: Path, encoding: str | None, columns: Sequence[str]) -> Iterator[Row]:
    """A row for each record under the header that has `columns`. Raises `ConfigError` at the first bad one."""
    csv.field_size_limit(_LONGEST_FIELD)
    header = _header(path, encoding, columns)
    names = [cell.strip() for cell in header.cells]
    for record in _records(path, encoding, header.delimiter, start=header.line):
        if record.cells == header.cells:  # Files that were joined have it more than once.
            continue
        place = f"{path}, line {record.line}"
        if len(record.cells) != len(names):
            raise ConfigError(
                f"{place}: the header on line {header.line} has {len(names)} fields, and this row has "
                f"{len(record.cells)}; a field with {header.delimiter!r} or a line break in it needs double quotes"
            )
        yield Row(place, list(zip(names, record.cells, strict=True)))


def _header(path: Path, encoding: str | None, columns: Sequence[str]) -> _Record:
    """The widest of the first rows that has `columns`, with any delimiter."""
    # With one column every delimiter fits, and the first wins.
    delimiters = "\t" + _DELIMITERS if path.suffix.lower() == ".tsv" else _DELIMITERS
    candidates = [record for each in delimiters for record in _possible_headers(path, encoding, each)]
    if not candidates:
        raise ConfigError(f"{path} has no items")
    best = max(candidates, key=lambda record: (-len(record.lacks(columns)), record.width))
    if missing := best.lacks(columns):
        raise no_column(f"{path}, line {best.line}", missing[0], best.cells)
    # Split at another delimiter, a row of data such as "images, text, audio" may seem to be a wider header.
    above = [each for each in candidates if each.line < best.line and each.delimiter != best.delimiter]
    tables = [each for each in above if each.width > 1 and not each.lacks(columns)]
    return max(tables, key=lambda record: record.width, default=best)


def _possible_headers(path: Path, encoding: str | None, delimiter: str) -> Iterator[_Record]:
    """Each of the first rows that has only narrower ones above it, as a header has under a title."""
    widest = 0
    lines = lines_of(path, encoding)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)  # It is not strict: a title is free text.
    line = 1
    with suppress(csv.Error):  # With the wrong delimiter, a quote may seem never to close.
        for cells in islice(reader, _MOST_TITLE_ROWS + 1):
            record = _Record(line, delimiter, cells)
            if record.width > widest or record.width == widest == 1:
                yield record
                widest = record.width
            line = reader.line_num + 1


def _records(path: Path, encoding: str | None, delimiter: str, start: int) -> Iterator[_Record]:
    """The records that are not blank, from the line `start` on."""
    lines = islice(lines_of(path, encoding), start - 1, None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = start
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                yield _Record(line, delimiter, cells)
            line = start + reader.line_num
    except csv.Error as error:
        raise ConfigError(f"{path}, line {line}: {_explained(error)}") from None


def _explained(error: csv.Error) -> str:
    if "end of data" in str(error):
        return "a double quote opens a field and is never closed"
    if "field limit" in str(error):
        return f"a field has more than {_LONGEST_FIELD:,} characters, or its double quote is never closed"
    if "expected after" in str(error):
        return 'a quoted field is not closed, or has text after its closing quote; inside one, write " as ""'
    return str(error)
