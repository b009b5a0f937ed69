"""The jobs of `wide.py`. Replies come from a mock transport in this process, so that any size can be scripted."""

import asyncio
import io
import json
import os
import ssl
import sys
import tempfile
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, redirect_stdout
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple
from unittest.mock import patch

import httpx
import trustme
import uvloop
from agentrt import Agent, Conversation, Image, Usage, tool
from agentrt.cli.commands import execute
from agentrt.integrations.asgi import SSEResponse
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call

sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
from tests.support.dialects import reply
from tests.support.server import Seen, Server, call_delta, streamed

Job = Callable[[], Awaitable[object]]
Jobs = AsyncIterator[Job]


class Case(NamedTuple):
    title: str
    size: int
    prepare: Callable[[int], AbstractAsyncContextManager[Job]]


CASES: list[Case] = []


def case(title: str, size: int, **options: Any) -> Callable[[Any], Any]:
    def register(prepare: Any) -> Any:
        CASES.append(Case(title, size, partial(asynccontextmanager(prepare), **options)))
        return prepare

    return register


def served(*replies: Any, dialect: Any = OpenAIChat) -> Any:
    """A model that gives these replies in turn, and then repeats the last."""
    ready = [r(Seen("", {}, b"{}")) if callable(r) else r for r in replies]
    bodies = [(http.content_type, b"".join(http.chunks)) for http in ready]

    async def pieces(body: bytes) -> AsyncIterator[bytes]:
        for start in range(0, len(body), 2**16):
            await asyncio.sleep(0)
            yield body[start : start + 2**16]

    def respond(_: httpx.Request) -> httpx.Response:
        kind, body = bodies.pop(0) if len(bodies) > 1 else bodies[0]
        return httpx.Response(200, headers={"content-type": kind}, content=pieces(body))

    return dialect(
        "m", base_url="http://127.0.0.1", http_client=httpx.AsyncClient(transport=httpx.MockTransport(respond))
    )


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


@case("building an agent with {} tools", 200)
async def building(size: int) -> Jobs:
    async def job() -> None:
        Agent(ScriptedModel([]), tools=[tool(echo, name=f"t{n}") for n in range(size)])

    yield job


@case("{} parallel sync calls", 16, fn=lambda text: text)
@case("{} parallel calls", 16, fn=echo)
async def parallel(size: int, fn: Any) -> Jobs:
    fn.__annotations__ = {"text": str}
    yield partial(finish, Agent(served(calling("f", size), DONE), tools=[tool(fn, name="f")]))


@case("a result of {} records", 20_000, make=lambda n: [{"id": i, "name": "x" * 20, "tags": [1.5]} for i in range(n)])
@case("a result of {} MB", 5, make=lambda n: "é and text " * (n * 10**6 // 12))
async def large_result(size: int, make: Any) -> Jobs:
    value = make(size)

    async def fetch(text: str) -> Any:
        return value

    yield partial(finish, Agent(served(calling("fetch"), DONE), tools=[fetch]))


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


@case("typed output of {} records", 1000)
async def typed(size: int) -> Jobs:
    @dataclass
    class Line:
        sku: str
        cents: int
        note: str | None

    answer = json.dumps({"value": [{"sku": "A-1", "cents": n, "note": "ok"} for n in range(size)]})
    yield partial(finish, Agent(served(reply(OpenAIChat, answer)), output_type=list[Line]))


@case("compacting {} entries", 1000)
async def compacting(size: int) -> Jobs:
    conversation, model = (
        await history(size, Conversation()),
        ScriptedModel(lambda _: Reply("None.", usage=Usage(9, output_tokens=1))),
    )
    yield partial(finish, Agent(model, config={"compact_at_tokens": 5}), conversation=conversation)


@case("to_json and from_json of {} entries", 1000)
async def saving(size: int) -> Jobs:
    conversation = await history(size, Conversation())

    async def job() -> None:
        Conversation.from_json(conversation.to_json())

    yield job


@case("a turn after reopening {} entries in SQLite", 10_000)
async def reopening(size: int) -> Jobs:
    with tempfile.TemporaryDirectory() as folder:
        async with SQLiteStore(f"{folder}/db") as store:
            writer = await store.conversation("c")._open(None)  # In one commit, which is quicker than a real run.
            for entry in await (await history(size, Conversation())).transcript():
                writer.stage(entry)
            await writer.close()
            yield partial(finish, Agent(served(DONE)), conversation=store.conversation("c"))


@case("{} deltas, detached and followed in SQLite", 2000)
async def following(size: int) -> Jobs:
    async def job() -> None:
        run = await agent.stream("go", conversation=store.conversation()).detach()
        assert len([event async for event in run.follow()]) > size

    agent = Agent(served(streamed(*["word "] * size)))
    with tempfile.TemporaryDirectory() as folder:
        async with SQLiteStore(f"{folder}/db") as store:
            yield job


@case("{} deltas as Server-Sent Events", 2000)
async def sse(size: int) -> Jobs:
    async def send(_: object) -> None: ...

    agent, scope = Agent(served(streamed(*["word "] * size))), {"type": "http", "headers": []}
    yield lambda: SSEResponse(agent.stream("go"))(scope, asyncio.Event().wait, send)


@case("{} calls of run_sync", 10)
async def scripts(size: int) -> Jobs:
    agent = Agent(served(DONE))
    yield lambda: asyncio.to_thread(lambda: [agent.run_sync("go").output for _ in range(size)])


@case("{} sub-agents", 16)
async def delegating(size: int) -> Jobs:
    child = Agent(served(DONE), name="child").as_tool(description="Helps.")
    first = reply(OpenAIChat, calls=[(f"c{n}", "child", {"task": str(n)}) for n in range(size)])
    yield partial(finish, Agent(served(first, DONE), tools=[child]))


@case("{} turns on a socket with TLS, server included", 100, tls=True, loop=asyncio.new_event_loop)
@case("{} turns on a socket under uvloop, server included", 100, tls=False, loop=uvloop.new_event_loop)
@case("{} turns on a socket, server included", 100, tls=False, loop=asyncio.new_event_loop)
async def sockets(size: int, tls: bool, loop: Any) -> Jobs:
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    step, done = (answer(Seen("", {}, b"{}")) for answer in (calling("echo"), DONE))

    async def runs() -> None:
        async with Server(*[*[step] * 9, done] * (size // 10), ssl=context if tls else None) as server:
            agent = Agent(OpenAIChat("m", base_url=server.url), tools=[echo])
            for _ in range(size // 10):
                await finish(agent)

    def on_its_own_loop() -> None:
        with asyncio.Runner(loop_factory=loop) as runner:
            runner.run(runs())

    with authority.cert_pem.tempfile() as path, patch.dict(os.environ, SSL_CERT_FILE=path):
        yield partial(asyncio.to_thread, on_its_own_loop)


@case("`agentrt show` of {} entries", 400)
async def showing(size: int) -> Jobs:
    def show(path: str) -> None:
        with redirect_stdout(io.StringIO()):
            assert execute(["show", path, "c"]) == 0

    with tempfile.TemporaryDirectory() as folder:
        async with SQLiteStore(f"{folder}/db") as store:
            await history(size, store.conversation("c"))
        yield partial(asyncio.to_thread, show, f"{folder}/db")
