"""Jobs of `wide.py`: stored runs, the inbox, listing and erasure."""

import asyncio
from datetime import UTC, datetime, timedelta
from functools import partial
from typing import Any

from agentrt import (
    Agent,
)
from agentrt.integrations.page import ConversationListResponse
from agentrt.stores import SQLiteStore, Worker

from wide_case import (
    DONE,
    NEW_DATABASE,
    Jobs,
    calling,
    case,
    case_in_each_store,
    echo,
    finish,
    served,
    stored_history,
)
from wide_interfaces import sent

# isort: split
from tests.support.server import streamed


@case_in_each_store("{} turns", 20)
async def durable(size: int, new_store: Any) -> Jobs:
    agent = Agent(served(*[calling("echo")] * (size - 1), DONE), tools=[echo], config={"max_turns": size})
    async with new_store() as store:
        yield partial(finish, agent, conversation=store.conversation())


@case_in_each_store("{} deltas, detached and followed", 2000)
async def following(size: int, new_store: Any) -> Jobs:
    async def job() -> None:
        run = await agent.stream("go", conversation=store.conversation()).detach()
        assert len([event async for event in run.follow()]) > size

    agent = Agent(served(streamed(*["word "] * size)))
    async with new_store() as store:
        yield job


async def answered(run: Any) -> None:
    assert [type(event).__name__ async for event in run.follow()][-1] == "RunCompleted"


@case_in_each_store("A `Worker` answers {} conversations", 10)
async def many_inboxes(size: int, new_store: Any) -> Jobs:
    async def job() -> None:
        async with Worker(store, agent):
            runs = [await store.conversation().send("go") for _ in range(size)]
            await asyncio.gather(*map(answered, runs))

    agent = Agent(served(DONE))
    async with new_store() as store:
        yield job


@case_in_each_store("A `Worker` answers {} messages of one conversation", 5)
async def one_inbox(size: int, new_store: Any) -> Jobs:
    async def job() -> None:
        runs = [await store.conversation("c").send(f"Message {n}") for n in range(size)]
        async with Worker(store, agent):
            await answered(runs[-1])

    agent = Agent(served(DONE))
    async with new_store() as store:
        yield job
        assert len(await store.conversation("c").messages()) == 2 * size


@case("Sending, listing and withdrawing {} later messages", 30)
async def reminders(size: int) -> Jobs:
    async def job() -> None:
        for n in range(size):
            await conversation.send("Remind me.", key=str(n), at=datetime.now(UTC) + timedelta(days=1))
        withdrawn = [await conversation.withdraw(message.id) for message in await conversation.queued()]
        assert withdrawn == [True] * size

    async with SQLiteStore(NEW_DATABASE["SQLite"]()) as store:
        conversation = store.conversation("c")
        yield job


async def fill(store: Any, size: int) -> None:
    await asyncio.gather(*(stored_history(3, store.conversation(tenant="acme", user="ann")) for _ in range(size)))


@case_in_each_store("Listing by pages, and erasing, a user's {} conversations", 30)
async def erasing(size: int, new_store: Any) -> Jobs:
    async def job() -> None:
        listed: list[Any] = []
        while page := await store.conversations(
            tenant="acme", user="ann", limit=20, after=listed[-1] if listed else None
        ):
            await sent(ConversationListResponse(page))
            listed += page
        assert await store.erase(tenant="acme", user="ann") == len(listed) == size

    async with new_store() as store:
        await fill(store, size)
        yield job


@case("Pruning {} conversations", 30)
async def pruning(size: int) -> Jobs:
    async def job() -> None:
        assert await store.prune(idle_for=0.001) == size

    async with SQLiteStore(NEW_DATABASE["SQLite"]()) as store:
        await fill(store, size)
        await asyncio.sleep(0.01)
        yield job
