"""What a fresh handle costs on a compacted conversation of 20,000 entries, beside one of 200.

Run it with `python benchmarks/long_conversation.py`. Each figure is the median of its samples, in milliseconds.
"""

import asyncio
import time
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median

from agentrt import Agent, Approve, Conversation, Request, ToolContext, Usage, tool
from agentrt.extend import request_tokens
from agentrt.stores import PostgresStore, SQLiteStore, Store
from agentrt.testing import Reply, ScriptedModel, call

import databases

SIZES = (200, 20_000)
SAMPLES = 30
Samples = dict[tuple[str, int], list[tuple[float, float]]]


async def look_up(ctx: ToolContext, order: int) -> str:
    return f"Order {order} of {ctx.tenant} is on its way. " * 5


@tool(needs_approval=True)
async def refund(order: int) -> str:
    return "Refunded."


def reply(request: Request) -> Reply:
    usage = Usage(request_tokens(request), output_tokens=40)
    last = request.messages[-1]
    if request.purpose == "turn" and last.role == "user":
        return Reply(calls=[call("refund" if last.text == "Refund it." else "look_up", order=7)], usage=usage)
    return Reply("It is on its way, and should be with you tomorrow. " * 3, usage=usage)


AGENT = Agent(ScriptedModel(reply), tools=[look_up, refund], config={"compact_at_tokens": 3000})


async def history(size: int) -> Conversation:
    """Runs with one tool call each, compacted as they go."""
    conversation = Conversation()
    while len(await conversation.transcript()) < size:
        await AGENT.run("Where is my order?", conversation=conversation)
    return conversation


async def put(store: Store, name: str, conversation: Conversation) -> None:
    """Store the entries, the newest thousand in small commits as runs make. Running the agent would take minutes."""
    transcript = await conversation.transcript()
    writer = await store.conversation(name)._open()
    for position, entry in enumerate(transcript):
        writer.stage(entry)
        if position % 2 and position > len(transcript) - 1000:
            await writer.flush()
    await writer.close()


async def measure(store: Store, histories: dict[int, Conversation]) -> Samples:
    samples: Samples = defaultdict(list)

    @contextmanager
    def timed(what: str, size: int) -> Iterator[None]:
        wall = time.perf_counter()
        cpu = time.process_time()
        yield
        samples[what, size].append((time.perf_counter() - wall, time.process_time() - cpu))

    for size, conversation in histories.items():
        await put(store, str(size), conversation)
    for sample in range(SAMPLES):
        for size, conversation in histories.items():
            name = str(size)
            if size == SIZES[0] and sample % 5 == 0:  # Otherwise the samples would make it long.
                await store.conversation(name).delete()
                await put(store, name, conversation)
            with timed("run", size):
                await AGENT.run("Where is my order?", conversation=store.conversation(name))
            await AGENT.run("Refund it.", conversation=store.conversation(name))
            with timed("pending", size):
                [pending] = await store.conversation(name).pending()
            with timed("resume", size):
                await AGENT.resume(store.conversation(name), approvals={pending.id: Approve()})
            with timed("append", size):
                await store.conversation(name).append("Anything else?", role="assistant")
            with timed("messages(limit=20)", size):
                await store.conversation(name).messages(limit=20, activity=True)
    return samples


def show(store_name: str, samples: Samples) -> None:
    for what in dict.fromkeys(what for what, _ in samples):
        cells = [store_name, what]
        for clock in (0, 1):
            short, long = (1000 * median(sample[clock] for sample in samples[what, size]) for size in SIZES)
            cells += [f"{short:.1f}", f"{long:.1f}", f"{long / short:.1f}x"]
        print(f"| {' | '.join(cells)} |")


async def main() -> None:
    histories = {size: await history(size) for size in SIZES}
    print("| Store | On a fresh handle | Wall, 200 | Wall, 20,000 | Ratio | CPU, 200 | CPU, 20,000 | Ratio |")
    print("|---|---|--:|--:|--:|--:|--:|--:|")
    with databases.sqlite() as new_database:
        async with SQLiteStore(new_database()) as store:
            show("SQLite", await measure(store, histories))
    try:
        with databases.postgres() as new_database:
            async with PostgresStore(new_database()) as store:
                show("PostgreSQL", await measure(store, histories))
    except databases.NoPostgres as reason:
        print(f"PostgreSQL was not measured: {reason}")


if __name__ == "__main__":
    asyncio.run(main())
