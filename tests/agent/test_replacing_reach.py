"""How far `override` and `forbid_requests` reach, and recordings that people have saved again."""

import asyncio
from contextlib import AsyncExitStack

import pytest

from agentrt import Agent, ConfigError
from agentrt.providers import OpenAIChat
from agentrt.stores import SQLiteStore, Worker
from agentrt.testing import EventRecorder, ScriptedModel, call, forbid_requests, override, recording
from tests.support.dialects import reply
from tests.support.server import Server


def says(text):
    return ScriptedModel(lambda request: text)


async def answer_of_worker(store):
    run = await store.conversation().send("Hi")
    return (await EventRecorder().read(run.follow())).text


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    return tmp_path / "recording.json"


async def test_a_worker_that_started_earlier_is_covered_while_the_block_lasts(tmp_path, path):
    async with SQLiteStore(tmp_path / "a.db") as store, Worker(store, Agent(says("Production."))):
        with override(model=says("Test.")), recording(path):
            assert await answer_of_worker(store) == "Test."
        assert await answer_of_worker(store) == "Production."
    assert "Test." in path.read_text()


async def test_an_inner_block_takes_over_a_worker_that_started_in_an_outer_one(tmp_path):
    with override(model=says("Outer.")):
        async with SQLiteStore(tmp_path / "a.db") as store, Worker(store, Agent(says("Production."))):
            with override(model=says("Inner.")):
                assert await answer_of_worker(store) == "Inner."
            assert await answer_of_worker(store) == "Outer."


async def test_a_later_block_takes_over_a_worker_whose_own_has_ended(tmp_path):
    async with SQLiteStore(tmp_path / "a.db") as store, AsyncExitStack() as stack:
        with override(model=says("First.")):
            await stack.enter_async_context(Worker(store, Agent(says("Production."))))
        with override(model=says("Second.")):
            assert await answer_of_worker(store) == "Second."
        assert await answer_of_worker(store) == "First."


@pytest.mark.real_time
async def test_a_server_that_started_earlier_is_covered():
    async def handle(reader, writer):
        writer.write((await Agent(says("Production.")).run("Hi")).output.encode())
        writer.close()

    async with await asyncio.start_server(handle, "127.0.0.1", 0) as server:
        with override(model=says("Test.")):
            reader, writer = await asyncio.open_connection(*server.sockets[0].getsockname())
            assert await reader.read() == b"Test."
            writer.close()


async def test_concurrent_blocks_inside_a_shared_one_stay_apart():
    all_entered = asyncio.Barrier(3)

    async def answer(models):
        with override(model=models):
            await all_entered.wait()
            result = await Agent(says("own")).run("Go.")
            await all_entered.wait()
            return result.output

    with override(model=says("shared")):
        assert await asyncio.gather(answer(says("a")), answer({}), answer(says("b"))) == ["a", "shared", "b"]


@pytest.mark.parametrize("name", ["helper", "middle", "ask", "ask_sync"])
async def test_a_forbidden_request_under_a_tool_call_ends_the_run(name):
    async def ask(task: str) -> str:
        return (await helper.run(task)).output

    def ask_sync(task: str) -> str:
        return helper.run_sync(task).output

    async with Server(reply(OpenAIChat, "Hi")) as server:
        helper = Agent(OpenAIChat("real", base_url=server.url), name="helper")
        helps = helper.as_tool(description="Helps.")
        middle = Agent(ScriptedModel([call("helper", task="Go."), "Fine."]), name="middle", tools=[helps])
        tools = [helps, middle.as_tool(description="Delegates."), ask, ask_sync]
        lead = Agent(ScriptedModel([call(name, task="Go."), "Fine."]), name="lead", tools=tools)
        with forbid_requests(), pytest.raises(ConfigError, match=r"forbid_requests.* real at") as caught:
            await lead.run("Go.")
        assert not server.requests
    assert caught.value.partial.agent == "lead"


async def test_a_diff_shows_a_change_at_the_end_of_a_long_line(path):
    paragraph = "Read this closely. " * 100
    with recording(path):
        await Agent(says("Yes.")).run(paragraph + "Tea?")
    with recording(path), pytest.raises(AssertionError, match=r"\n-.*Tea\?.*\n\+.*Coffee\?"):
        await Agent(says("Yes.")).run(paragraph + "Coffee?")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_recording_that_was_saved_on_windows_replays(path, encoding):
    with recording(path):
        await Agent(says("Thé.\nCafé.")).run("Quoi,\nà boire?")
    path.write_text(path.read_text("utf-8"), encoding, newline="\r\n")
    with recording(path):
        assert (await Agent(says("Other.")).run("Quoi,\nà boire?")).output == "Thé.\nCafé."


@pytest.mark.parametrize("after", ["-1", "1", "null"])
async def test_a_wrong_reference_to_an_earlier_exchange_is_named(path, after):
    with recording(path):
        first = await Agent(says("Yes.")).run("One?")
        await Agent(says("Yes.")).run("Two?", conversation=first.conversation)
    path.write_text(path.read_text().replace('"after": 0', f'"after": {after}'))
    with pytest.raises(ConfigError, match='"after" must be'), recording(path):
        pass
