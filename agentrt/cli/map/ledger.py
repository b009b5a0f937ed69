"""The input's items, and every line that was written for one. Both are in SQLite, so memory stays flat.

`items` is temporary: it is the checked input, so a row that is edited while the job runs changes nothing. `lines` is
kept beside the output. It is what the output is rebuilt from, and how a line is known to be this command's.
"""

from __future__ import annotations

import sqlite3
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from attrs import frozen

from agentrt import ConfigError
from agentrt.cli.map.items import Item

_ITEMS = "CREATE TABLE items (key TEXT UNIQUE, is_number, place, text, attachment, media_type, digest)"
# The exclusive lock lasts until the process ends, however it ends, and keeps a second command off the output.
_LINES = """
    PRAGMA kept.locking_mode = EXCLUSIVE;
    PRAGMA kept.journal_mode = WAL;
    PRAGMA kept.synchronous = NORMAL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS kept.lines (job, key TEXT, digest, line, failed, cost, UNIQUE (job, key, digest));
    CREATE INDEX IF NOT EXISTS kept.by_line ON lines (line, job);
    COMMIT;
"""
_ITS_LINE = "lines.job = :job AND lines.key = items.key AND lines.digest = items.digest"


@frozen
class Written:
    """What is known of a line that was written."""

    job: str
    """The job that wrote it."""
    key: str
    """Its item's key."""
    failed: bool
    """Whether it has an error in place of an answer."""
    in_input: bool
    """Whether the input still has the item, with the same prompt."""


class Ledger:
    """Call `add_items` first, and `attach` before any method that needs the lines."""

    def __init__(self) -> None:
        self._database = sqlite3.connect("", isolation_level=None, timeout=0)  # With no name, it is a temporary file.
        self._database.execute(_ITEMS)
        self._job = {"job": ""}
        self.total = 0
        """How many items the input has."""

    def close(self) -> None:
        """Drop the items, and let another command use the output."""
        self._database.close()

    def add_items(self, items: Iterable[Item]) -> None:
        """Take the whole input. Raises `ConfigError` if two items have one key."""
        self._database.execute("BEGIN")
        for item in items:
            key = str(item.key)
            is_number = isinstance(item.key, int)
            values = (key, is_number, item.place, item.text, item.attachment, item.media_type, item.digest)
            try:
                self._database.execute("INSERT INTO items VALUES (?, ?, ?, ?, ?, ?, ?)", values)
            except sqlite3.IntegrityError:
                (first,) = self._database.execute("SELECT place FROM items WHERE key = ?", (key,)).fetchone()
                raise ConfigError(f"{item.place}: duplicate key {key!r:.80}, which is also at {first}") from None
            self.total += 1
        self._database.execute("COMMIT")

    def one_of_each_media_type(self) -> list[Item]:
        """For each type of attachment, the first item that has one."""
        query = "SELECT min(rowid), * FROM items WHERE attachment IS NOT NULL GROUP BY media_type ORDER BY 1"
        return [_item(*columns) for _, *columns in self._database.execute(query)]

    def attach(self, path: Path, job: str) -> None:
        """Open or create the file of lines, and work on those of `job`. Raises `ConfigError` if it is in use."""
        self._job = {"job": job}
        try:
            self._database.execute("ATTACH ? AS kept", (str(path),))
            self._database.executescript(_LINES)
        except sqlite3.Error as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise ConfigError(f"another agentrt map is using {path.parent}; wait for it, or stop it") from None
            raise ConfigError(f"cannot use {path}: {error}") from None

    def written(self, line: bytes) -> Written | None:
        """What is known of a line, or of the start of one. `None` if it was never written."""
        query = """
            SELECT job, lines.key, failed, items.key IS NOT NULL AS in_input
            FROM lines LEFT JOIN items USING (key, digest)
            WHERE line BETWEEN :line AND :last
            ORDER BY job = :job DESC, in_input DESC
        """
        last = line + b"\xff"  # UTF-8 has no such byte, so every line that starts with `line` sorts before this.
        found = self._database.execute(query, {"line": line, "last": last, **self._job}).fetchone()
        return None if found is None else Written(*found)

    def record(self, item: Item, line: bytes, *, failed: bool, cost_usd: float | None) -> None:
        """Keep an item's line."""
        values = (self._job["job"], str(item.key), item.digest, line, failed, cost_usd)
        self._database.execute("INSERT OR REPLACE INTO lines VALUES (?, ?, ?, ?, ?, ?)", values)

    def forget_failures(self) -> None:
        """Drop the lines that have errors, since their items are about to be tried again."""
        self._database.execute("DELETE FROM lines WHERE failed")

    def lines(self, *, failures: bool) -> Iterator[bytes]:
        """The lines of the input's items, in its order."""
        query = f"SELECT line, failed FROM items CROSS JOIN lines ON {_ITS_LINE} ORDER BY items.rowid"
        for line, failed in self._database.execute(query, self._job):
            if failures or not failed:
                yield line

    def answered(self) -> tuple[int, float | None]:
        """How many items have an answer, and what those cost. The cost is `None` if none has a price."""
        query = f"SELECT count(*), sum(cost) FROM items CROSS JOIN lines ON {_ITS_LINE} WHERE NOT failed"
        count, cost_usd = self._database.execute(query, self._job).fetchone()
        return count, cost_usd

    def unanswered(self) -> Iterator[Item]:
        """The items that have no answer, in the input's order."""
        query = f"""
            SELECT rowid, * FROM items
            WHERE rowid > :after AND NOT EXISTS (SELECT 1 FROM lines WHERE {_ITS_LINE} AND NOT failed)
            ORDER BY rowid LIMIT 1
        """
        position = 0
        # One query an item, since SQLite cannot empty its log while a query is open.
        while found := self._database.execute(query, {"after": position, **self._job}).fetchall():
            position, *columns = found[0]
            yield _item(*columns)


def _item(key: str, is_number: bool, *rest: Any) -> Item:
    """The item in a row of `items`."""
    return Item(int(key) if is_number else key, *rest)
