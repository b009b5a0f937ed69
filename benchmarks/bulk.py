"""What `Agent.map` costs beside the same runs under a bare semaphore. Usage: bulk.py

The model is a script that answers at once, so the runs themselves are as cheap as they can be. Beside a job with a
cap, the bare runs have the nearest thing to one: a budget in their store, or with no store one for each run.
"""

import asyncio
import time
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from statistics import median
from typing import Any

from agentrt import Agent, Prices
from agentrt.stores import Store
from agentrt.testing import ScriptedModel

import databases
from followers import store_at
from report import figure, header, row

CONCURRENCY = 32
SAMPLES = 7
Way = Callable[[Agent[Any, Any], list[str], Store | None], Awaitable[int]]


async def bare(agent: Agent[Any, Any], items: list[str], store: Store | None) -> int:
    places = asyncio.Semaphore(CONCURRENCY)

    async def one(item: str) -> str:
        async with places:
            conversation = None if store is None else store.conversation(item)
            return (await agent.run(item, conversation=conversation)).output

    return (await asyncio.gather(*map(one, items))).count("Done.")


async def bare_with_budget(agent: Agent[Any, Any], items: list[str], store: Store | None) -> int:
    if store is None:
        return await bare(Agent(agent.model, config={"max_cost_usd": 1000}), items, store)
    return await bare(Agent(agent.model, meters=[store.budget(usd=1000)]), items, store)


def mapped(**options: Any) -> Way:
    async def way(agent: Agent[Any, Any], items: list[str], store: Store | None) -> int:
        job = agent.map(items, key=str, store=store, concurrency=CONCURRENCY, **options)
        return [outcome.output async for outcome in job].count("Done.")

    return way


async def cost(way: Way, count: int, new_database: databases.NewDatabase | None) -> tuple[float, float]:
    """Microseconds of CPU and of wall time for an item."""
    model = ScriptedModel(lambda _: "Done.", prices=Prices(input=1, output=5))
    model.requests = deque(maxlen=1)
    items = [f"Document {number}" for number in range(count)]
    async with AsyncExitStack() as stack:
        store = None if new_database is None else await stack.enter_async_context(store_at(new_database()))
        cpu = time.process_time()
        wall = time.perf_counter()
        if await way(Agent(model), items, store) != count:
            raise SystemExit("wrong answer")
        return (time.process_time() - cpu) / count * 1e6, (time.perf_counter() - wall) / count * 1e6


async def compare(title: str, count: int, new_database: databases.NewDatabase | None) -> None:
    ways = (bare, mapped(), mapped(max_cost_usd=1000), bare_with_budget)
    samples = [[await cost(way, count, new_database) for way in ways] for _ in range(SAMPLES + 1)][1:]
    cells = []
    for clock in (0, 1):
        cells.append(figure(median(sample[0][clock] for sample in samples)))
        for side, base in ((1, 0), (2, 0), (2, 3)):
            cells.append(f"{median(sample[side][clock] / sample[base][clock] for sample in samples):.2f}x")
    row(title, f"{count:,}", *cells)


async def main() -> None:
    ratios = "map", "with a cap", "with a cap, beside a budget"
    header("map", "store", "items", "bare, CPU µs", *ratios, "bare, wall µs", *ratios)
    for count in (200, 5000):
        await compare("none", count, None)
    for title, server in (("SQLite", databases.sqlite), ("PostgreSQL", databases.postgres)):
        with server() as new_database:
            await compare(title, 1000, new_database)


if __name__ == "__main__":
    asyncio.run(main())
