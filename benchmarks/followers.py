"""What followers cost: queries while they are idle, the delay of a delta, and the bytes of its log.

Run `python benchmarks/followers.py`. The runs are in a second process, as on another replica.
"""

import asyncio
import multiprocessing
import time
from collections.abc import AsyncIterator, Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from statistics import median
from typing import Any

from agentrt import Agent
from agentrt.events import TextDelta
from agentrt.stores import PostgresStore, SQLiteStore, Store
from agentrt.testing import Reply, ScriptedModel

import databases

IDLE_FOLLOWERS = 5000
SETTLE_S = 2.5  # A conversation counts as busy for 2 s after a follower arrives.
NEVER = datetime(9000, 1, 1, tzinfo=UTC)


def store_at(address: str, **options: Any) -> Store:
    kind = PostgresStore if address.startswith("postgresql:") else SQLiteStore
    return kind(address, drain_s=0, **options)


def talker(deltas: int, gap_s: float, delay_s: float = 0) -> Agent[Any, Any]:
    return Agent(ScriptedModel(lambda _: Reply(["abcd"] * deltas, gap_s=gap_s, delay_s=delay_s)))


async def detach(store: Store, agent: Agent[Any, Any], name: str | None = None) -> str:
    return (await agent.stream("Go.", conversation=store.conversation(name)).detach()).id


async def in_groups(count: int, make: Callable[[], Any]) -> list[Any]:
    made = []
    for start in range(0, count, 100):
        made += await asyncio.gather(*(make() for _ in range(min(100, count - start))))
    return made


@asynccontextmanager
async def following(store: Store, ids: Sequence[str]) -> AsyncIterator[None]:
    """A follower for each id. None of them may end."""

    async def follow(run_id: str) -> None:
        async for _ in store.run(run_id).follow(wait_s=600):
            pass

    tasks = [asyncio.create_task(follow(run_id)) for run_id in ids]
    try:
        yield
        assert not any(task.done() for task in tasks)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


async def idle_queries(address: str, ids: Sequence[str]) -> str:
    """The store is read-only, so every query is for its followers."""
    async with store_at(address, read_only=True) as store:
        times = []
        read = store._database.read

        async def counted(statement: str, parameters: Any) -> Any:
            times.append(time.monotonic())
            return await read(statement, parameters)

        store._database.read = counted
        async with following(store, ids):
            while sum(watch.watchers for watch in store._keeper.watcher._watches.values()) < len(ids):  # noqa: ASYNC110
                await asyncio.sleep(0.05)
            await asyncio.sleep(SETTLE_S)
            arriving = len(times)
            began = time.monotonic()
            await asyncio.sleep(1.5)
            rate = (len(times) - arriving) / (time.monotonic() - began)
        peak = max(sum(start <= moment < start + 1 for moment in times) for start in times)
    return f"{rate:.0f} a second ({peak} in the busiest second, as they arrived)"


def talk(address: str, name: str, delay_s: float) -> None:
    """The other replica: after a wait, a delta every 20 ms for two seconds."""

    async def run() -> None:
        async with store_at(address) as store:
            await finish(store, await detach(store, talker(100, 0.02, delay_s), name))

    asyncio.run(run())


async def finish(store: Store, run_id: str) -> None:
    async for _ in store.run(run_id).follow():
        pass


async def delay_ms(address: str, replica: ProcessPoolExecutor, followers: int, others: Sequence[str]) -> float:
    """The median over all of one run's deltas and followers, while `others` have a follower each."""
    name = f"{followers} and {len(others)}"
    delays = []

    async def follow(run_id: str) -> None:
        async for event in store.run(run_id).follow():
            if type(event) is TextDelta:
                delays.append(time.time() - event.time)

    async with store_at(address, read_only=True) as store, following(store, others):
        talking = asyncio.wrap_future(replica.submit(talk, address, name, 1))
        while (info := await store.conversation(name).info()) is None:
            await asyncio.wait([talking], timeout=0.02)
            if talking.done():
                talking.result()
        await asyncio.gather(talking, *(follow(info.run_id) for _ in range(followers)))
    return 1000 * median(delays)


async def log_bytes(address: str, deltas: int, gap_s: float) -> str:
    """Every column of every row, with the run's other events. On PostgreSQL the row's header counts too."""
    size = "8 + 8 + LENGTH(run) + LENGTH(conversation) + LENGTH(CAST(data AS BLOB))"
    if address.startswith("postgresql:"):
        size = "pg_column_size(ROW(run, last_seq, conversation, data || '', expires))"
    async with store_at(address) as store:
        await finish(store, await detach(store, talker(deltas, gap_s)))
        [(rows, total)] = await store._database.read(f"SELECT COUNT(*), SUM({size}) FROM agentrt_events", {})
    return f"{total / deltas:.0f} ({deltas / rows:.1f} deltas a batch)"


async def measure(new_database: databases.NewDatabase, replica: ProcessPoolExecutor) -> None:
    address = new_database()
    # The lease is long, and then the runs are left interrupted, so that this process has no upkeep to do.
    async with store_at(address, lease_s=600) as store:
        silent = talker(1, 0, delay_s=600)
        runs = await in_groups(IDLE_FOLLOWERS, lambda: detach(store, silent))
        sent = await in_groups(IDLE_FOLLOWERS, lambda: store.conversation().send("Go.", at=NEVER))
    crowds = {
        "20 runs": runs[:20] * (IDLE_FOLLOWERS // 20),
        "a run each": runs,
        "a queued message each": [message.id for message in sent],
    }
    for name, ids in crowds.items():
        print(f"  Queries for {len(ids):,} idle followers of {name}: {await idle_queries(address, ids)}")

    few = await delay_ms(address, replica, 10, [])
    print(f"  Median delay of a delta, 10 followers: {few:.0f} ms")
    for name, followers, others in (("the same run", 1000, []), ("other runs", 10, runs[:1000])):
        many = await delay_ms(address, replica, followers, others)
        print(f"  Median delay beside 1,000 followers of {name}: {many:.0f} ms ({many / few:.2f}x)")

    paces = {"unpaced": (5000, 0), "every 15 ms": (500, 0.015), "every 20 ms": (400, 0.02), "every 60 ms": (130, 0.06)}
    addresses = [new_database() for _ in paces]
    sizes = await asyncio.gather(*map(lambda where, pace: log_bytes(where, *pace), addresses, paces.values()))
    for name, size in zip(paces, sizes, strict=True):
        print(f"  Bytes of log for a 4-character delta, {name}: {size}")


def main() -> None:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as replica:
        for name, server in (("SQLite", databases.sqlite), ("PostgreSQL", databases.postgres)):
            print(name)
            try:
                with server() as new_database:
                    asyncio.run(measure(new_database, replica))
            except databases.NoPostgres as reason:
                print(f"  Not measured: {reason}")


if __name__ == "__main__":
    main()
