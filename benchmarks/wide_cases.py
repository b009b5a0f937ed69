"""The jobs of `wide.py`."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, redirect_stderr
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import uvloop
from agentrt import Agent, Conversation, Image, ResponseFormat, Tool, Usage, tool
from agentrt.cli.commands import execute
from agentrt.integrations.asgi import SSEResponse
from agentrt.integrations.mcp import MCPClient
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.stores import PostgresStore, SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call

import databases
from mcp_call import SERVER
from wide_host import HOST

# isort: split
from tests.support.dialects import reply
from tests.support.server import call_delta, streamed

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


@case("10 turns with {} tools", 200)
@case("10 turns with {} tool", 1)
async def many_tools(size: int) -> Jobs:
    tools = [tool(echo, name=f"t{n}") for n in range(size)]
    yield partial(finish, Agent(served(*[calling("t0")] * 10, DONE), tools=tools))


@case("Building an agent with {} tools", 200)
async def building(size: int) -> Jobs:
    async def job() -> None:
        Agent(ScriptedModel([]), tools=[tool(echo, name=f"t{n}") for n in range(size)])

    yield job


@case("Building an agent with {} new raw schemas", 20)
async def building_raw(size: int) -> Jobs:
    async def job() -> None:
        Agent(ScriptedModel([]), tools=[Tool(f"t{n}", "", schema, dict_of) for n, schema in enumerate(schemas)])

    def dict_of(**arguments: str) -> object:
        return arguments

    schemas = [{"properties": {os.urandom(4).hex(): {"type": "string"} for _ in range(5)}} for _ in range(size)]
    yield job


@case("One run of {} turns, whose first result is an image", 50)
async def long_run(size: int) -> Jobs:
    async def shot(text: str) -> Image:
        return Image(b"\x89PNG" + bytes(200_000))

    model = served(calling("shot"), *[calling("echo")] * (size - 2), DONE)
    yield partial(finish, Agent(model, tools=[shot, echo], config={"max_turns": size}))


@case("{} parallel sync calls", 16, fn=lambda text: text)
@case("{} parallel calls", 16, fn=echo)
async def parallel(size: int, fn: Any) -> Jobs:
    fn.__annotations__ = {"text": str}
    yield partial(finish, Agent(served(calling("f", size), DONE), tools=[tool(fn, name="f")]))


def megabytes(size: int) -> str:
    return "é and text " * (size * 10**6 // 12)


@case("A result of {} records", 20_000, make=lambda n: [{"id": i, "name": "x" * 20, "tags": [1.5]} for i in range(n)])
@case("A result of {} MB", 5, make=megabytes)
async def large_result(size: int, make: Any) -> Jobs:
    value = make(size)

    async def fetch(text: str) -> Any:
        return value

    yield partial(finish, Agent(served(calling("fetch"), DONE), tools=[tool(fetch, max_result_chars=None)]))


@case("{} KB of arguments in 16-byte deltas", 1000)
async def long_arguments(size: int) -> Jobs:
    deltas = [call_delta('{"text":"', "echo", index=0, id="a"), *[call_delta("x" * 16, index=0)] * (size * 1000 // 16)]
    yield partial(read, Agent(served(streamed(*deltas, call_delta('"}', index=0)), DONE), tools=[echo]))


async def images(size: int, dialect: Any) -> Jobs:
    conversation = Conversation()
    for _ in range(size):
        await conversation.append(["See.", Image(b"\x89PNG" + os.urandom(200_000))])
        await conversation.append("Seen.", role="assistant")
    step = reply(dialect, calls=[("a", "echo", {"text": "x"})])
    agent = Agent(served(step, step, reply(dialect, "Done."), dialect=dialect), tools=[echo])
    yield partial(finish, agent, conversation=conversation)


for kind in (OpenAIChat, OpenAIResponses, Anthropic, Gemini):
    case(f"3 turns after {{}} images of 200 KB, {kind.__name__}", 20, dialect=kind)(images)


@case("10 turns with {} async subscribers", 100, is_async=True)
@case("10 turns with {} subscribers", 100, is_async=False)
async def subscribers(size: int, is_async: bool) -> Jobs:
    async def later(_: object) -> None: ...

    agent = Agent(served(*[calling("echo")] * 10, DONE), tools=[echo], subscribers=[later if is_async else id] * size)

    async def job() -> None:
        async with agent:
            await finish(agent)

    yield job


@case("Typed output of {} records", 1000)
async def typed(size: int) -> Jobs:
    @dataclass
    class Line:
        sku: str
        cents: int
        note: str | None

    answer = json.dumps({"value": [{"sku": "A-1", "cents": n, "note": "ok"} for n in range(size)]})
    yield partial(finish, Agent(served(reply(OpenAIChat, answer)), output_type=list[Line]))


@case("{} KB of JSON records in 16-byte deltas, with partial output", 100, partial_output=True)
@case("{} KB of JSON records in 16-byte deltas, without partial output", 100, partial_output=False)
async def partial_answer(size: int, partial_output: bool) -> Jobs:
    """The format has no schema, so that the time of validation does not hide that of partial output."""
    lines = [{"sku": f"A-{n:06}", "cents": 100_000 + n, "note": "ok"} for n in range(size * 1000 // 52)]
    answer = json.dumps({"lines": lines})
    pieces = [answer[start : start + 16] for start in range(0, len(answer), 16)]
    agent = Agent(served(streamed(*pieces)), policy={"default_response_format": ResponseFormat.json_object()})
    yield partial(read, agent, partial_output=partial_output)


@case("Compacting {} entries", 1000)
async def compacting(size: int) -> Jobs:
    conversation, model = (
        await history(size, Conversation()),
        ScriptedModel(lambda _: Reply("None.", usage=Usage(9, output_tokens=1))),
    )
    yield partial(finish, Agent(model, config={"compact_at_tokens": 5}), conversation=conversation)


@case("`to_json` and `from_json` of {} entries", 1000)
async def saving(size: int) -> Jobs:
    conversation = await history(size, Conversation())

    async def job() -> None:
        Conversation.from_json(conversation.to_json())

    yield job


@case_in_each_store("{} turns", 20)
async def durable(size: int, new_store: Any) -> Jobs:
    agent = Agent(served(*[calling("echo")] * (size - 1), DONE), tools=[echo], config={"max_turns": size})
    async with new_store() as store:
        yield partial(finish, agent, conversation=store.conversation())


@case_in_each_store("A result of {} MB", 5)
async def large_stored_result(size: int, new_store: Any) -> Jobs:
    async with asynccontextmanager(large_result)(size, megabytes) as job, new_store() as store:
        yield partial(job, conversation=store.conversation())


@case_in_each_store("A turn after reopening {} entries", 10_000)
async def reopening(size: int, new_store: Any) -> Jobs:
    async with new_store() as store:
        writer = await store.conversation("c")._open(None)  # In one commit, which is quicker than a real run.
        for _ in range(size // 1000):
            for entry in await (await history(1000, Conversation())).transcript():
                writer.stage(entry)
        await writer.close()
        del writer
        yield partial(finish, Agent(served(DONE)), conversation=store.conversation("c"))


@case_in_each_store("{} deltas, detached and followed", 2000)
async def following(size: int, new_store: Any) -> Jobs:
    async def job() -> None:
        run = await agent.stream("go", conversation=store.conversation()).detach()
        assert len([event async for event in run.follow()]) > size

    agent = Agent(served(streamed(*["word "] * size)))
    async with new_store() as store:
        yield job


@case("{} deltas as Server-Sent Events", 2000)
async def sse(size: int) -> Jobs:
    async def send(message: dict[str, Any]) -> None:
        counts.append(message.get("body", b"").count(b'"type":"TextDelta"'))

    agent, scope, counts = Agent(served(streamed(*["word "] * size))), {"type": "http", "headers": []}, []
    yield lambda: SSEResponse(agent.stream("go"))(scope, asyncio.Event().wait, send)
    assert sum(counts) == size


@case("{} calls of `run_sync`", 10, has_own_loop=True)
async def scripts(size: int) -> Jobs:
    agent = Agent(served(DONE))
    yield lambda: [agent.run_sync("go").output for _ in range(size)]


@case("{} sub-agents", 16)
async def delegating(size: int) -> Jobs:
    child = Agent(served(DONE, name="child"), name="child").as_tool(description="Helps.")
    first = reply(OpenAIChat, calls=[(f"c{n}", "child", {"task": str(n)}) for n in range(size)])
    yield partial(finish, Agent(served(first, DONE), tools=[child]))


@case("{} runs over TLS", 10, tls=True)
@case("{} runs under uvloop", 10, tls=False, loop=uvloop.new_event_loop)
@case("{} runs of ten turns", 10, tls=False)
async def turns(size: int, tls: bool) -> Jobs:
    async def job() -> None:
        async with agent:  # So that each sample pays for its connection.
            for _ in range(size):
                await finish(agent)

    agent = Agent(served(*[calling("echo")] * 9, DONE, tls=tls), tools=[echo])
    yield job


@asynccontextmanager
async def mcp_over_http() -> AsyncIterator[MCPClient]:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        descriptor = listener.fileno()
        server = await asyncio.create_subprocess_exec(sys.executable, SERVER, str(descriptor), pass_fds=[descriptor])
        try:
            async with MCPClient.http(f"http://127.0.0.1:{listener.getsockname()[1]}/mcp") as client:
                yield client
        finally:
            server.kill()
            await server.wait()


async def mcp_calls(size: int, connect: Any, calls: Any) -> Jobs:
    async def job() -> None:
        transcript = await (await agent.run("go")).conversation.transcript()
        assert [m.outcome for m in transcript.messages if m.role == "tool"] == ["ok"] * len(wanted)

    wanted = calls(size)
    async with connect() as client:
        agent = Agent(served(reply(OpenAIChat, calls=wanted), DONE), tools=await client.tools(include=["add", "big"]))
        yield job


for over, connect in (("stdio", partial(MCPClient.stdio, sys.executable, SERVER)), ("HTTP", mcp_over_http)):
    for title, usual, calls in (
        ("{} parallel MCP calls", 16, lambda size: [(f"c{n}", "add", {"a": n, "b": 1}) for n in range(size)]),
        ("An MCP result of {} KB", 500, lambda size: [("c", "big", {"size": size * 1000})]),
    ):
        case(f"{title} over {over}", usual, connect=connect, calls=calls)(mcp_calls)


def command(*arguments: str) -> None:
    """`agentrt run` writes to the descriptor, so replacing `sys.stdout` would not silence it."""
    with open(os.devnull, "w") as nowhere, open(os.dup(1), "w") as table, redirect_stderr(nowhere):
        os.dup2(nowhere.fileno(), 1)
        try:
            assert execute(arguments) == 0
            sys.stdout.flush()
        finally:
            os.dup2(table.fileno(), 1)


@case("`agentrt run --json` of {} deltas", 2000, has_own_loop=True, flags=["--json"])
@case("`agentrt run` of {} deltas", 2000, has_own_loop=True, flags=[])
async def running(size: int, flags: list[str]) -> Jobs:
    with patch.dict(os.environ, VLLM_BASE_URL=HOST.script(streamed(*["word "] * size))):
        yield partial(command, "run", "--model", "vllm:m", *flags, "go")


@case("`agentrt show` of {} entries", 400, has_own_loop=True)
async def showing(size: int) -> Jobs:
    async with SQLiteStore(path := NEW_DATABASE["SQLite"]()) as store:
        await history(size, store.conversation("c"))
    yield partial(command, "show", path, "c")
