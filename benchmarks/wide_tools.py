"""Jobs of `wide.py`: tools of every kind, and their results."""

import asyncio
import os
import socket
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from agentrt import (
    Agent,
    Conversation,
    Tool,
    Toolset,
    tool,
)
from agentrt.integrations.mcp import MCPClient
from agentrt.providers import OpenAIChat
from agentrt.testing import ScriptedModel, call
from agentrt.tools import Skills, defer
from attrs import evolve

from mcp_call import SERVER
from wide_case import (
    DONE,
    Jobs,
    answering,
    calling,
    case,
    case_in_each_store,
    echo,
    finish,
    megabytes,
    named_tools,
    served,
)
from wide_interfaces import Scene, case_through_each_interface, outcomes

# isort: split
from tests.support.dialects import reply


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


@case("{} parallel sync calls", 16, fn=lambda text: text)
@case("{} parallel calls", 16, fn=echo)
async def parallel(size: int, fn: Any) -> Jobs:
    fn.__annotations__ = {"text": str}
    yield partial(finish, Agent(served(calling("f", size), DONE), tools=[tool(fn, name="f")]))


@case("A result of {} records", 20_000, make=lambda n: [{"id": i, "name": "x" * 20, "tags": [1.5]} for i in range(n)])
@case("A result of {} MB", 5, make=megabytes)
async def large_result(size: int, make: Any) -> Jobs:
    value = make(size)

    async def fetch(text: str) -> Any:
        return value

    yield partial(finish, Agent(served(calling("fetch"), DONE), tools=[tool(fetch, max_result_chars=None)]))


@case_in_each_store("A result of {} MB", 5)
async def large_stored_result(size: int, new_store: Any) -> Jobs:
    async with asynccontextmanager(large_result)(size, megabytes) as job, new_store() as store:
        yield partial(job, conversation=store.conversation())


@case_through_each_interface("{0} unknown calls against {0} tools", 100)
async def unknown_calls(size: int, store: Any) -> AsyncIterator[Scene]:
    calls = [(f"shop.fnd_item{n}", {}) for n in range(size)]
    agent = Agent(served(answering(*calls), DONE), tools=named_tools(size))
    yield Scene(
        agent, lambda items: outcomes(items) == ["rejected"] * size and f"shop.find_item{size - 1}" in items[-2].text
    )


@case("{0} calls of {0} tools from a toolset, under a layer that filters them", 100)
async def filtered(size: int) -> Jobs:
    async def allow(request: Any, ctx: Any, call_next: Any) -> Any:
        return await call_next(evolve(request, tools=request.tools[:-1]))

    tools = named_tools(size + 1)
    calls = [(each.name, {"text": "x"}) for each in tools[:-1]]
    conversation = Conversation()
    agent = Agent(served(answering(*calls), DONE), tools=[Toolset(lambda ctx: tools)], middleware=[allow])
    yield partial(finish, agent, conversation=conversation)
    assert outcomes(await conversation.messages(activity=True)) == ["ok"] * size


@case_through_each_interface("5 turns with a toolset of {} tools", 100)
async def toolset(size: int, store: Any) -> AsyncIterator[Scene]:
    tools = named_tools(size)
    agent = Agent(served(*[calling(tools[0].name)] * 4, DONE), tools=[Toolset(lambda ctx: tools)])
    yield Scene(agent, lambda items: outcomes(items) == ["ok"] * 4)


@case_through_each_interface("3 searches and calls among {} deferred tools", 200)
async def deferred(size: int, store: Any) -> AsyncIterator[Scene]:
    replies = []
    for n in range(3):
        replies.append(answering(("search_tools", {"query": f"kind{n}"})))
        replies.append(answering(("call_tool", {"name": f"shop.find_item{n}", "arguments": '{"text": "x"}'})))
    agent = Agent(served(*replies, DONE), tools=[defer(named_tools(size))])
    yield Scene(agent, lambda items: outcomes(items) == ["ok"] * 6)


@contextmanager
def skills_folder(size: int) -> Iterator[str]:
    with TemporaryDirectory() as folder:
        for n in range(size):
            skill = Path(folder, f"s{n}")
            skill.mkdir()
            (skill / "SKILL.md").write_text(f"---\nname: s{n}\ndescription: Use for task {n}.\n---\n{'Do it. ' * 300}")
            (skill / "policy.md").write_text("A rule.\n" * 500)
        yield folder


@case("Reading a folder of {} skills", 30)
async def reading_skills(size: int) -> Jobs:
    async def job() -> None:
        Skills(folder)

    with skills_folder(size) as folder:
        yield job


@case_through_each_interface("{} skills, each loaded and read", 5)
async def skills(size: int, store: Any) -> AsyncIterator[Scene]:
    loading = answering(*[("load_skill", {"name": f"s{n}"}) for n in range(size)])
    reading = answering(*[("read_skill_file", {"name": f"s{n}", "path": "policy.md"}) for n in range(size)])
    with skills_folder(size) as folder:
        agent = Agent(served(loading, reading, DONE), tools=[Skills(folder)])
        yield Scene(agent, lambda items: outcomes(items) == ["ok"] * 2 * size)


@case_through_each_interface("{} notes kept in memory, and 3 searches", 20)
async def remembering(size: int, store: Any) -> AsyncIterator[Scene]:
    keeping = answering(*[("keep_note", {"text": f"Likes tea{n} in the morning."}) for n in range(size)])
    searching = answering(*[("search_notes", {"query": "tea7"})] * 3)
    agent = Agent(served(keeping, searching, DONE), tools=[store.memory()])
    yield Scene(agent, lambda items: outcomes(items) == ["ok"] * (size + 3) and "tea7" in items[-2].text)


@case_through_each_interface("A large result of {} KB, a page and 2 searches by `recall`", 500)
async def recalling(size: int, store: Any) -> AsyncIterator[Scene]:
    async def read_log(text: str) -> str:
        return log

    log = "a request went well\n" * (size * 50) + "disk 7 failed\n"
    asks = [{"message": 1}, {"query": "went badly"}, {"query": "disk failed"}]
    model = served(calling("read_log"), answering(*[("recall", ask) for ask in asks]), DONE)
    yield Scene(Agent(model, tools=[read_log]), lambda items: "disk 7 failed" in items[-2].text)


@case("{} large results of 100 KB, each previewed", 10)
async def previewing(size: int) -> Jobs:
    async def read_log(text: str) -> str:
        return log

    log = "a request went well\n" * 5000
    model = ScriptedModel([*[call("read_log", text="x")] * size, "Done."])
    yield partial(finish, Agent(model, tools=[read_log], config={"max_turns": size + 5}))
    assert all(len(message.text) < 2000 for message in model.requests[-1].messages)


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
