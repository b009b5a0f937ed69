"""After a scrub, a SQLite store's files hold nothing of the rows that were deleted."""

import asyncio
import random
import re
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest

from agentrt import StoreError
from agentrt.stores import SQLiteStore, sqlite_scrub

pytestmark = pytest.mark.real_time

TABLES = (
    "CREATE TABLE heads (owner BIGINT, title TEXT, metadata TEXT, PRIMARY KEY (owner))",
    "CREATE INDEX heads_title ON heads (title)",
    "CREATE TABLE lines (owner BIGINT, data TEXT)",
    "CREATE INDEX lines_owner ON lines (owner)",
)
WRITE = (
    """INSERT INTO heads VALUES (:owner, :title, :metadata)
        ON CONFLICT DO UPDATE SET title = :title, metadata = :metadata RETURNING 1""",
    "INSERT INTO lines VALUES (:owner, :data)",
)
DELETE = ("DELETE FROM heads WHERE owner = :owner RETURNING 1", "DELETE FROM lines WHERE owner = :owner")
NEIGHBOUR = """
import itertools, select, sqlite3, sys
connection = sqlite3.connect(sys.argv[1], timeout=60, isolation_level=None)
connection.execute("PRAGMA secure_delete = ON")
print(flush=True)
for count in itertools.count(1):
    connection.execute("UPDATE heads SET metadata = metadata || '.' WHERE owner % 40 = ?", [count % 40])
    connection.execute("INSERT INTO lines VALUES (-1, 'neighbour')")
    if select.select([sys.stdin], [], [], 0.005)[0]:
        break
print(count)
"""


def owners_in_files(path):
    """Another process reads them, since closing the file here would drop this one's locks."""
    data = subprocess.run(["cat", *path.parent.iterdir()], capture_output=True, check=True).stdout
    return {int(number) for number in set(re.findall(rb"<(\d+):\1>", data))}


async def create_tables(database):
    for statement in TABLES:
        await database.write((statement,), {})


async def fill(database, chance, owners, count):
    def row(owner):
        mark = f"<{owner}:{owner}>"
        size = chance.choice([1, 4, 15, 45, 150, 1000])
        texts = {"title": mark * chance.randint(1, 9), "metadata": mark * chance.randint(1, 40), "data": mark * size}
        return {"owner": owner, **texts}

    await asyncio.gather(*(database.write(WRITE, row(chance.choice(owners))) for _ in range(count)))


async def churn(database, path, rounds):
    """Write and delete in turns, and check the files after each scrub. Gives the owners that are left."""
    chance = random.Random(0)
    owners = list(range(400))
    await fill(database, chance, owners, 4000)
    for _ in range(rounds):
        await fill(database, chance, owners, 400)
        chance.shuffle(owners)
        await asyncio.gather(*(database.write(DELETE, {"owner": owners.pop()}) for _ in range(40)))
        await asyncio.gather(database.scrub(), database.scrub())
        assert owners_in_files(path) == set(owners)
    return owners


async def test_nothing_is_left_while_another_process_writes(tmp_path):
    path = tmp_path / "store.db"
    async with SQLiteStore(path) as store:
        database = store._database
        await create_tables(database)
        await database.write(("PRAGMA user_version = 7",), {})
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        neighbour = await asyncio.create_subprocess_exec(sys.executable, "-c", NEIGHBOUR, path, **pipes)
        await neighbour.stdout.readline()
        try:
            owners = await churn(database, path, rounds=8)
        finally:
            written, _ = await neighbour.communicate(b"\n")
        assert owners_in_files(path) == set(owners)
        assert await database.read("SELECT count(*) FROM lines WHERE owner = -1", {}) == [(int(written),)]
        assert await database.read("PRAGMA integrity_check", {}) == [("ok",)]
        assert await database.read("PRAGMA user_version", {}) == [(7,)]


async def test_stores_on_one_file_scrub_at_once_beside_writers(tmp_path):
    async def work(number):
        async with SQLiteStore(path) as store:
            chance = random.Random(number)
            for owner in range(10 * number, 10 * number + 10):
                await fill(store._database, chance, [owner, 99], 30)
                await store._database.write(DELETE, {"owner": owner})
                await asyncio.gather(store._database.scrub(), fill(store._database, chance, [99], 30))

    path = tmp_path / "store.db"
    async with SQLiteStore(path) as store:
        await create_tables(store._database)
        await asyncio.gather(*map(work, range(4)))
        assert owners_in_files(path) == {99}


@pytest.mark.parametrize("layout", ["page_size = 512", "page_size = 65536", "auto_vacuum = FULL"])
async def test_nothing_is_left_in_a_file_that_the_application_made(tmp_path, layout):
    path = tmp_path / "store.db"
    with closing(sqlite3.connect(path)) as mine:
        mine.executescript(f"PRAGMA {layout}; CREATE TABLE mine (data)")
    async with SQLiteStore(path) as store:
        database = store._database
        await create_tables(database)
        await churn(database, path, rounds=3)
        assert await database.read("PRAGMA integrity_check", {}) == [("ok",)]
        for owner, data in await database.read("SELECT owner, data FROM lines", {}):
            assert not data.replace(f"<{owner}:{owner}>", "")


async def test_a_long_outside_reader_is_an_error_and_writers_go_on(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_scrub, "_READER_TIMEOUT_S", 0.5)
    path = tmp_path / "store.db"
    async with SQLiteStore(path) as store:
        database = store._database
        await create_tables(database)
        await fill(database, random.Random(0), [1, 2], 20)
        with closing(sqlite3.connect(path)) as backup:
            backup.executescript("BEGIN; SELECT count(*) FROM lines")
            await database.write(DELETE, {"owner": 1})
            writes = asyncio.create_task(fill(database, random.Random(0), [2], 20))
            with pytest.raises(StoreError, match=r"may still be in the files.*transaction open.*Repeat"):
                await database.scrub()
            await writes
        await database.scrub()
        assert owners_in_files(path) == {2}


async def test_the_application_keeps_its_lock_on_the_file(tmp_path):
    """Without the lock, another process would take itself for the last, and remove the log that is in use."""
    path = tmp_path / "store.db"
    visit = f"import sqlite3; c = sqlite3.connect({str(path)!r}); c.execute('SELECT * FROM sqlite_master'); c.close()"
    with closing(sqlite3.connect(path)) as mine:
        async with SQLiteStore(path) as store:
            mine.execute("SELECT * FROM agentrt_format").fetchall()
            await store._database.scrub()
        await asyncio.to_thread(subprocess.run, [sys.executable, "-c", visit], check=True)
        assert (tmp_path / "store.db-wal").exists()
    async with SQLiteStore(path) as store:
        await store._database.scrub()
    assert path.resolve() not in sqlite_scrub._spare
