"""`override`, `recording` and a missing key, with workers, caches, hosted tools and runs that outlive a block."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from agentrt import Agent, CachePolicy, ConfigError, RunPolicy
from agentrt.core.hosted_tools import HostedTool
from agentrt.middleware import MemoryCache
from agentrt.providers import OpenAIResponses
from agentrt.stores import SQLiteStore, Worker
from agentrt.testing import ScriptedModel, call, forbid_requests, override, recording
from tests.support.dialects import reply
from tests.support.server import Server


async def test_a_worker_with_no_key_does_not_start_and_its_messages_stay_queued(tmp_path, monkeypatch):
    monkeypatch.delenv("GROQ_API_KEY", raising=False)
    agent = Agent("groq:m")
    async with SQLiteStore(tmp_path / "agents.db") as store:
        run = await store.conversation("c").send("Hi")
        with forbid_requests(), pytest.raises(ConfigError, match="GROQ_API_KEY"):
            async with Worker(store, agent):
                pass
        with forbid_requests(), override(model=ScriptedModel(["Hello."])):
            async with Worker(store, agent):
                events = [event async for event in run.follow()]
    assert type(events[-1]).__name__ == "RunCompleted"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    return tmp_path / "recording.json"


async def test_what_was_recorded_with_a_warm_cache_replays_with_a_cold_one(path):
    def cached(*script):
        return Agent(ScriptedModel(script), cache=MemoryCache(), policy=RunPolicy(cache=CachePolicy(ttl_s=3600)))

    warm = cached("Paris.", "Paris.")
    await warm.run("Capital?")
    with recording(path):
        await warm.run("Capital?")
        await warm.run("Capital?")
    cold = cached()
    with recording(path):
        assert [(await cold.run("Capital?")).output for _ in range(2)] == ["Paris.", "Paris."]


async def test_a_hosted_tools_token_is_neither_recorded_nor_needed(path):
    def agent(url, token):
        tool = HostedTool(dialect="responses", spec={"type": "mcp", "authorization": token})
        return Agent(OpenAIResponses("m", base_url=url), tools=[tool])

    async with Server(reply(OpenAIResponses, "Hi")) as server:
        with recording(path):
            await agent(server.url, "a-secret-token").run("Go.")
    assert "a-secret-token" not in path.read_text()
    with forbid_requests(), recording(path):
        assert (await agent(server.url, "").run("Go.")).output == "Hi"


@pytest.mark.parametrize("order", ["ab", "ba"])
async def test_a_replacement_that_a_key_names_too_is_replaced_only_where_it_is_the_original(order):
    models = {name: ScriptedModel([name], name=name) for name in "abc"}
    with override(model={"a": models["b"], "b": models["c"]}):
        outputs = {name: (await Agent(models[name]).run("Go.")).output for name in order}
    assert outputs == {"a": "b", "b": "c"}


def test_a_run_that_a_tool_starts_after_the_block_is_still_replaced():
    started, block_ended = threading.Event(), threading.Event()

    def ask() -> str:
        started.set()
        block_ended.wait(10)
        return Agent(ScriptedModel(["Production."])).run_sync("Who?").output

    model = ScriptedModel([call("ask"), "Replaced.", "Done."])
    with ThreadPoolExecutor() as pool:
        with override(model=model):
            result = pool.submit(Agent(ScriptedModel([]), tools=[ask]).run_sync, "Go.")
            started.wait(10)
        block_ended.set()
        assert result.result().output == "Done."
