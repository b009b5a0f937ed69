"""How a job of `wide.py` is declared, and what the jobs share."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from functools import partial
from typing import Any, NamedTuple

from agentrt import (
    Agent,
    Conversation,
    Tool,
    tool,
)
from agentrt.providers import OpenAIChat
from agentrt.stores import PostgresStore, SQLiteStore
from agentrt.testing import ScriptedModel, call

import databases
from wide_host import HOST

# isort: split
from tests.support.dialects import reply

Job = Callable[[], Any]
"""Async, unless its case has a loop of its own."""
Jobs = AsyncIterator[Job]


class Case(NamedTuple):
    title: str
    size: int
    prepare: Callable[[int], AbstractAsyncContextManager[Job]]
    loop: Callable[[], asyncio.AbstractEventLoop] | None
    has_own_loop: bool


CASES: list[Case] = []
NEW_DATABASE: dict[str, databases.NewDatabase] = {}


@contextmanager
def resources() -> Iterator[None]:
    with (
        HOST.running(),
        databases.sqlite() as NEW_DATABASE["SQLite"],
        databases.postgres() as NEW_DATABASE["PostgreSQL"],
    ):
        yield


def case(
    title: str, size: int, *, loop: Any = None, has_own_loop: bool = False, **options: Any
) -> Callable[[Any], Any]:
    def register(prepare: Any) -> Any:
        CASES.append(Case(title, size, partial(asynccontextmanager(prepare), **options), loop, has_own_loop))
        return prepare

    return register


def case_in_each_store(title: str, size: int) -> Callable[[Any], None]:
    def register(prepare: Any) -> None:
        for name, kind in (("SQLite", SQLiteStore), ("PostgreSQL", PostgresStore)):
            case(f"{title} in {name}", size, new_store=lambda name=name, kind=kind: kind(NEW_DATABASE[name]()))(prepare)

    return register


def served(*replies: Any, dialect: Any = OpenAIChat, **options: Any) -> Any:
    return dialect("m", base_url=HOST.script(*replies, **options))


DONE = reply(OpenAIChat, "Done.")


def calling(name: str, times: int = 1) -> Any:
    return reply(OpenAIChat, calls=[(f"c{n}", name, {"text": str(n)}) for n in range(times)])


async def echo(text: str) -> str:
    return text[:20]


async def finish(agent: Agent, **options: Any) -> None:
    assert (await agent.run("go", **options)).stop_cause.name == "COMPLETED"


async def read(agent: Agent, **options: Any) -> None:
    async with agent.stream("go", **options) as run:
        async for _ in run:
            pass
        assert (await run.result()).stop_cause.name == "COMPLETED"


async def history(entries: int, conversation: Conversation) -> Conversation:
    script = [*(call("echo", text=f"{n} " * 20) for n in range(entries // 4)), "Done."]
    await finish(Agent(ScriptedModel(script), tools=[echo], config={"max_turns": entries}), conversation=conversation)
    return conversation


def megabytes(size: int) -> str:
    return "é and text " * (size * 10**6 // 12)


def answering(*calls: tuple[str, dict[str, Any]]) -> Any:
    """A reply with these calls, each a name and its arguments."""
    return reply(OpenAIChat, calls=[(f"c{n}", name, arguments) for n, (name, arguments) in enumerate(calls)])


def named_tools(count: int) -> list[Tool]:
    return [tool(echo, name=f"shop.find_item{n}", description=f"Find an item of kind{n}.") for n in range(count)]


def chat_history(exchanges: int) -> list[dict[str, Any]]:
    """In the format of Chat Completions. Each exchange has a prompt, a call, its result and an answer."""
    messages: list[dict[str, Any]] = []
    for n in range(exchanges):
        made = {"id": f"c{n}", "type": "function", "function": {"name": "echo", "arguments": '{"text": "x"}'}}
        messages += [
            {"role": "user", "content": f"Question {n}?"},
            {"role": "assistant", "content": None, "tool_calls": [made]},
            {"role": "tool", "tool_call_id": f"c{n}", "content": "x"},
            {"role": "assistant", "content": f"Answer {n}. " * 10},
        ]
    return messages


async def stored_history(exchanges: int, conversation: Any) -> None:
    """Store these in one commit, which is quicker than real runs."""
    writer = await conversation._open(None, None)
    for entry in await Conversation.from_messages(chat_history(exchanges), trusted=True).transcript():
        writer.stage(entry)
    await writer.close()
