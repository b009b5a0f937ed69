"""Removes what deleted rows leave in a SQLite store's files, while other connections go on working.

`secure_delete` zeroes a deleted row and the pages that it frees. Two kinds of copy outlive it:

- The write-ahead log has earlier versions of pages. A checkpoint that truncates the log removes them.
- When SQLite moves rows between b-tree pages, their old bytes may stay in a page's gap, the unused space between its
  cell pointers and its cells. Only `VACUUM` clears gaps, and it locks out writers while it rewrites the whole file.

So this file zeroes the gaps itself, by the layout in https://www.sqlite.org/fileformat.html. It writes to nothing but
gaps, which SQLite never reads, and only while it has the write lock and the log is fully checkpointed. Nothing else
can change the file then.
"""

from __future__ import annotations

import os
import sqlite3
import struct
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from agentrt.core.errors import StoreError
from agentrt.stores.sqlite_threads import BUSY_TIMEOUT_S, begin_writing, execute_when_free

_READER_TIMEOUT_S = 10
_TURN_TIMEOUT_S = 120
_POLL_S = 0.002
_FIRST_WAIT_S = 0.05
_LONGEST_WAIT_S = 0.5  # For how long writers are held up at a time while a reader is waited for.
_SCAN_BYTES = 2**20

_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}  # By the first byte of a b-tree page, which gives its type.
_CELLS = struct.Struct(">3xHH")  # In that header: how many cells there are, and where they start.
# Overflow and freelist pages start with a page number. Below this count, its first byte is no b-tree page's type.
_MOST_PAGES = 2**25
_LOG_HEADER_BYTES = 32
_FRAME_HEADER_BYTES = 24


def scrub(path: Path) -> None:
    """Blocks until no deleted row is left in the files. Raises `StoreError` if that cannot be done."""
    address = f"{path.as_uri()}?mode=rw"
    try:
        with (
            in_use(path),
            closing(sqlite3.connect(address, uri=True, timeout=BUSY_TIMEOUT_S, isolation_level=None)) as reader,
            closing(sqlite3.connect(address, uri=True, timeout=0, isolation_level=None)) as writer,
        ):
            if _can_zero_gaps(reader):
                with _locked_log(path) as log, _descriptor(path) as file:
                    _zero_gaps(file, log, reader, writer)
                    _truncate_log(reader)
            else:
                execute_when_free(writer, "VACUUM")
                _truncate_log(reader)
    except (sqlite3.Error, OSError) as error:
        raise StoreError(
            f"the rows were deleted, but their text may still be in the files of {path}: {error}. "
            "Repeat the call to remove it."
        ) from None


def _can_zero_gaps(connection: sqlite3.Connection) -> bool:
    """It takes POSIX's file locks, a log, and pages whose first byte tells whether they belong to a b-tree."""
    if os.name != "posix" or _pragma(connection, "journal_mode") != "wal":
        return False
    if _pragma(connection, "auto_vacuum"):  # Its pointer maps can look like b-tree pages.
        return False
    return int(_pragma(connection, "page_count")) < _MOST_PAGES


@contextmanager
def _locked_log(path: Path) -> Iterator[int]:
    """The log's descriptor, once no other scrub has it. Two at once would block each other's checkpoints."""
    import fcntl

    deadline = time.monotonic() + _TURN_TIMEOUT_S
    with open(f"{path}-wal", "rb") as log:  # SQLite takes no lock on this file.
        while True:
            try:
                fcntl.flock(log, fcntl.LOCK_EX | fcntl.LOCK_NB)
                break
            except BlockingIOError:
                if time.monotonic() > deadline:
                    raise TimeoutError(f"another process has been scrubbing them for {_TURN_TIMEOUT_S} s") from None
                time.sleep(_POLL_S)
        try:
            yield log.fileno()
        finally:
            fcntl.flock(log, fcntl.LOCK_UN)  # Closing would not do it if a forked child has the descriptor too.


def _zero_gaps(file: int, log: int, reader: sqlite3.Connection, writer: sqlite3.Connection) -> None:
    page_size = int(_pragma(reader, "page_size"))
    # The long search takes no lock. The log is kept meanwhile, and it names every page that has changed since.
    _keep_log(reader)
    suspects = set(_pages_with_leftovers(file, page_size))
    for wait_s in _waits():
        begin_writing(writer)
        suspects.update(_logged_pages(log, page_size))
        reader.rollback()
        if _checkpoint(reader, wait_s):
            break
        _keep_log(reader)
        writer.rollback()
    for number in sorted(suspects):
        offset = (number - 1) * page_size
        if gap := _leftovers(os.pread(file, page_size, offset), 0, page_size):
            os.pwrite(file, bytes(len(gap)), offset + gap.start)
    # Any commit makes other connections drop their cached pages, whose gaps they would otherwise write back.
    writer.execute(f"PRAGMA user_version = {_pragma(writer, 'user_version')}")
    writer.commit()
    os.fsync(file)


def _keep_log(reader: sqlite3.Connection) -> None:
    """Begin a read transaction. Until it ends, SQLite discards no later commit from the log."""
    reader.execute("BEGIN")
    reader.execute("SELECT count(*) FROM sqlite_master").fetchall()


def _pages_with_leftovers(file: int, page_size: int) -> Iterator[int]:
    """Pages are numbered from 1. The first is skipped, since it holds only the schema."""
    for offset in range(page_size, os.fstat(file).st_size, _SCAN_BYTES):
        pages = os.pread(file, _SCAN_BYTES, offset)
        for start in range(0, len(pages), page_size):
            if _leftovers(pages, start, page_size):
                yield (offset + start) // page_size + 1


def _leftovers(data: bytes, page: int, page_size: int) -> range | None:
    """The gap of the page at that offset in `data`, if it is a b-tree page and the gap is not all zeros."""
    if len(data) < page + page_size or data[page] not in _HEADER_BYTES:
        return None
    cells, first_cell = _CELLS.unpack_from(data, page)
    start = page + _HEADER_BYTES[data[page]] + 2 * cells
    stop = page + (first_cell or 65536)
    if not start < stop <= page + page_size or data.startswith(bytes(stop - start), start):
        return None
    return range(start, stop)


def _logged_pages(log: int, page_size: int) -> Iterator[int]:
    """The pages that have a frame in the log. A frame that is out of date only adds a page to look at."""
    for offset in range(_LOG_HEADER_BYTES, os.fstat(log).st_size, _FRAME_HEADER_BYTES + page_size):
        number = int.from_bytes(os.pread(log, 4, offset), "big")
        if number > 1:
            yield number


def _checkpoint(connection: sqlite3.Connection, wait_s: float) -> bool:
    """Copy the whole log into the file. False if a reader still needs the older pages after `wait_s`."""
    deadline = time.monotonic() + wait_s
    while True:
        [(is_busy, frames, copied)] = connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
        if not is_busy and copied == frames:
            return True
        if time.monotonic() >= deadline:
            return False
        time.sleep(_POLL_S)


def _truncate_log(connection: sqlite3.Connection) -> None:
    for wait_s in _waits():
        connection.execute(f"PRAGMA busy_timeout = {round(wait_s * 1000)}")
        [(is_busy, _, _)] = connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()
        if not is_busy:
            return


def _waits() -> Iterator[float]:
    """For each try, how long it may hold up writers. They get as long again before the next. Raises at the end."""
    deadline = time.monotonic() + _READER_TIMEOUT_S
    wait_s = _FIRST_WAIT_S
    while time.monotonic() < deadline:
        yield wait_s
        time.sleep(wait_s)
        wait_s = min(2 * wait_s, _LONGEST_WAIT_S)
    raise TimeoutError(f"another connection has kept a transaction open for {_READER_TIMEOUT_S} s")


def _pragma(connection: sqlite3.Connection, name: str) -> int | str:
    value: int | str = connection.execute(f"PRAGMA {name}").fetchall()[0][0]
    return value


# Closing any descriptor of a file drops all of this process's locks on it, SQLite's too. So a descriptor is kept, and
# used again, until no connection has the file open.
_lock = threading.Lock()
_users: Counter[Path] = Counter()
_spare: dict[Path, list[int]] = {}


@contextmanager
def in_use(path: Path) -> Iterator[None]:
    """Wraps the life of every connection to the file at this resolved path, so that it keeps its locks."""
    with _lock:
        _users[path] += 1
    try:
        yield
    finally:
        with _lock:
            _users[path] -= 1
            if not _users[path]:
                del _users[path]
            for unused in _spare.keys() - _users.keys():
                # The application may have connections of its own. The last one to close removes the log.
                if not os.path.exists(f"{unused}-wal"):
                    for descriptor in _spare.pop(unused):
                        os.close(descriptor)


@contextmanager
def _descriptor(path: Path) -> Iterator[int]:
    with _lock:
        spare = _spare.setdefault(path, [])
        current = path.stat()  # The file may have been replaced since a spare descriptor was opened.
        descriptor = next((each for each in spare if os.path.samestat(os.fstat(each), current)), None)
        if descriptor is None:
            descriptor = os.open(path, os.O_RDWR)
        else:
            spare.remove(descriptor)
    try:
        yield descriptor
    finally:
        with _lock:
            spare.append(descriptor)
