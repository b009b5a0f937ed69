"""What the two drivers promise: poolers, isolation levels, the urgent lane and one event loop."""

import asyncio
import os
import signal
import sqlite3
import threading
from contextlib import AsyncExitStack, closing

import asyncpg
import pytest

from agentrt import Agent, StoreError
from agentrt.stores import PostgresStore, SQLiteStore
from agentrt.testing import ScriptedModel
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time

NOTES = ("CREATE TABLE notes (name TEXT, at DOUBLE PRECISION)",)
NOTE = ("INSERT INTO notes VALUES (:name, {now}) RETURNING at",)
COUNT = "SELECT count(*) FROM notes"


async def many_runs(stores, count):
    """They share one budget, whose row they all change at once."""
    runs = []
    for store in stores:
        budget = store.budget(tokens=10**9)
        agent = Agent(ScriptedModel(lambda request: "hi"), meters=[budget])
        runs += [agent.run("Hi", conversation=store.conversation()) for _ in range(count)]
    results = await asyncio.gather(*runs)
    assert {result.output for result in results} == {"hi"}
    assert await budget.spent(None) == 15 * len(results)


async def test_pgbouncer_serves_a_plain_dsn(postgres, pooled):
    dsn = pooled(postgres.new_database())
    for _ in range(2):  # The second store meets server connections that the first has used.
        async with PostgresStore(dsn, reconnect_s=2) as store:
            agent = Agent(ScriptedModel(lambda request: "hi"))
            await asyncio.gather(*(agent.run("Hi", conversation=store.conversation()) for _ in range(50)))
            assert not await store._database.urgent.read("SELECT name FROM pg_prepared_statements", {})


async def test_a_direct_connection_keeps_its_prepared_statements(postgres):
    async with PostgresStore(postgres.new_database()) as store:
        assert await store._database.read("SELECT name FROM pg_prepared_statements", {})


async def test_pgbouncer_names_a_setting_that_it_refuses(postgres, pooled):
    with pytest.raises(StoreError, match="work_mem"):
        await PostgresStore(pooled(postgres.new_database()) + "&work_mem=8MB").__aenter__()


@pytest.mark.parametrize("through_pgbouncer", [False, True])
@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
async def test_replicas_start_together_and_work_at_any_default_isolation(postgres, pooled, level, through_pgbouncer):
    dsn = postgres.new_database()
    admin = await asyncpg.connect(dsn)
    name = await admin.fetchval("SELECT current_database()")
    await admin.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
    await admin.close()
    if through_pgbouncer:
        dsn = pooled(dsn)
    async with AsyncExitStack() as stack:
        stores = await asyncio.gather(*(stack.enter_async_context(PostgresStore(dsn, pool_size=3)) for _ in range(4)))
        await many_runs(stores, 10)
        for lane in (stores[0]._database, stores[0]._database.urgent):
            with pytest.raises(StoreError, match="division by zero"):
                await lane.read("SELECT 1 / :zero", {"zero": 0})
            [(found,)] = await lane.read("SELECT current_setting('transaction_isolation')", {})
            assert found == "read committed"


async def test_an_old_sqlite_is_refused_before_a_file_is_made(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(StoreError, match=r"3\.35.*3\.34\.1"):
        await SQLiteStore(tmp_path / "store.db").__aenter__()
    assert not os.listdir(tmp_path)


async def test_another_event_loop_is_refused_and_does_no_harm(address):
    async with store_at(address) as store:
        database = store._database
        conversation = store.conversation("c")
        agent = Agent(ScriptedModel(lambda request: "hi"))
        for use in [
            lambda: agent.run("Hi", conversation=conversation),
            lambda: conversation.append("Hi"),
            conversation.messages,
            conversation.delete,
            store.conversations,
            store.run("r").cancel,
            lambda: store.cache().get("key"),
            lambda: store.budget(tokens=1).spent(None),
            lambda: database.urgent.read("SELECT 1", {}),
            lambda: database.urgent.write(("SELECT 1",), {}),
            database.scrub,
        ]:
            with pytest.raises(StoreError, match="another event loop"):
                await asyncio.to_thread(asyncio.run, use())
        assert (await agent.run("Hi", conversation=conversation)).output == "hi"


async def test_urgent_statements_pass_a_full_postgres_pool(postgres):
    dsn = postgres.new_database()
    async with PostgresStore(dsn, pool_size=1) as store:
        database = store._database
        await database.write(NOTES, {})
        holder = await asyncpg.connect(dsn)
        await holder.execute("SELECT pg_advisory_lock(1)")
        stuck = asyncio.gather(*(database.read("SELECT pg_advisory_xact_lock(1)", {}) for _ in range(5)))
        await asyncio.sleep(0)
        await database.urgent.write(NOTE, {"name": "urgent"})
        assert (await database.urgent.read(COUNT, {}))[0][0] == 1
        assert not stuck.done()
        await holder.close()
        await stuck


async def test_the_urgent_connection_is_replaced_after_a_restart_or_a_silence(postgres):
    async with PostgresStore(postgres.new_database(), reconnect_s=3600) as store:
        urgent = store._database.urgent
        for action in ("stop", "start"):
            await asyncio.to_thread(postgres.control, action)
        [(silent,)] = await urgent.read("SELECT pg_backend_pid()", {})
        os.kill(silent, signal.SIGSTOP)
        try:
            [(replacement,)] = await asyncio.wait_for(urgent.read("SELECT pg_backend_pid()", {}), 60)
        finally:
            os.kill(silent, signal.SIGCONT)
        assert replacement != silent


async def test_a_slow_sqlite_read_holds_up_no_write_and_no_urgent_read(tmp_path):
    async with SQLiteStore(tmp_path / "store.db") as store:
        database = store._database
        await database.write(NOTES, {})
        gate = threading.Event()
        database._reader._connection.create_function("wait_at_gate", 0, lambda: gate.wait(60))
        slow = asyncio.create_task(database.read("SELECT wait_at_gate() FROM agentrt_format", {}))
        await database.write(NOTE, {"name": "ordinary"})
        await database.urgent.write(NOTE, {"name": "urgent"})
        assert await database.urgent.read(COUNT, {}) == [(2,)]
        assert not slow.done()
        gate.set()
        await slow


async def test_an_urgent_sqlite_write_passes_a_backlog_whose_jobs_have_their_own_times(tmp_path):
    async with SQLiteStore(tmp_path / "store.db") as store:
        database = store._database
        await database.write(NOTES, {})
        with closing(sqlite3.connect(tmp_path / "store.db")) as other:
            other.execute("BEGIN IMMEDIATE")
            backlog = [database.write(NOTE, {"name": "ordinary"}) for _ in range(500)]
            writes = asyncio.gather(*backlog, database.urgent.write(NOTE, {"name": "urgent"}))
            await asyncio.sleep(0)
        *ordinary, urgent = [at for [(at,)] in await writes]
        assert urgent < ordinary[0]
        assert ordinary == sorted(set(ordinary))


async def test_a_sqlite_backlog_lets_another_store_on_the_file_write(tmp_path):
    async with SQLiteStore(tmp_path / "store.db") as busy, SQLiteStore(tmp_path / "store.db") as other:
        await busy._database.write(NOTES, {})
        passed = threading.Event()
        busy._database.writer._connection.create_function("dawdle", 0, lambda: passed.wait(0.02))
        slow = ("INSERT INTO notes VALUES (dawdle(), {now})",)
        first, *rest = [asyncio.create_task(busy._database.write(slow, {})) for _ in range(1000)]
        await first
        await other._database.urgent.write(NOTE, {"name": "urgent"})
        assert not rest[-1].done()
        passed.set()
        await asyncio.gather(*rest)


async def test_a_faulty_write_fails_no_other(address):
    async with store_at(address) as store:
        database = store._database
        await database.write(NOTES, {})
        statements = [NOTE, (*NOTE, "INSERT INTO nowhere VALUES (1)"), NOTE]
        writes = [database.write(each, {"name": "n"}) for each in statements]
        outcomes = await asyncio.gather(*writes, return_exceptions=True)
        assert [isinstance(outcome, StoreError) for outcome in outcomes] == [False, True, False]
        assert (await database.read(COUNT, {}))[0][0] == 2
