"""A recording replays with the server off, on another day, and says what changed."""

import asyncio
import json
from datetime import UTC, datetime

import pytest

from agentrt import Agent, ConfigError, FallbackPolicy, Image, ModelError, RetryPolicy, RunPolicy
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.testing import ScriptedModel, call, forbid_requests, override, recording
from tests.support.dialects import reply
from tests.support.runs import read
from tests.support.server import Server, error

KEY = "a-secret-key-of-some-length"


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    return tmp_path / "recordings/test.json"


def add(a: int, b: int) -> int:
    return a + b


def on_day(day):
    return lambda: datetime(2030, 5, day, tzinfo=UTC)


@pytest.mark.parametrize("dialect", [OpenAIChat, OpenAIResponses, Anthropic, Gemini])
async def test_it_replays_on_another_day_with_the_server_off(path, dialect):
    replies = reply(dialect, calls=[("c1", "add", {"a": 2, "b": 3})]), reply(dialect, "Fünf.\nFive.")
    prompt = ["2 + 3?", Image(b"\x89PNG\r\n\x1a\n")]
    async with Server(*replies) as server:
        with recording(path):
            agent = Agent(dialect("m", base_url=server.url, api_key=KEY), tools=[add], clock=on_day(1))
            recorded = await agent.run(prompt)
    written = path.read_text()
    assert KEY not in written and "127.0.0.1" not in written
    assert "Fünf" in written and written.count("2 + 3?") == 1

    with forbid_requests(), recording(path):
        agent = Agent(dialect("m", base_url="http://127.0.0.1:9"), tools=[add], clock=on_day(2))
        events, replayed = await read(agent.stream(prompt))
    assert events.text == replayed.output == recorded.output == "Fünf.\nFive."
    assert replayed.usage == recorded.usage
    assert path.read_text() == written


async def test_a_replay_needs_no_key_and_blocks_nest_either_way(path):
    with recording(path), override(model=ScriptedModel(["Hi"], name="m")):
        await Agent("groq:other").run("Go.")
    with recording(path):
        assert (await Agent("groq:m").run("Go.")).output == "Hi"
    with override(model="groq:m"), recording(path):
        assert (await Agent("groq:other").run("Go.")).output == "Hi"


async def test_a_changed_request_fails_with_the_lines_that_changed(path):
    rules = [f"Rule {number}." for number in range(100)]

    def agent(script):
        model = ScriptedModel(script)
        helper = Agent(model, name="helper", instructions="\n".join(rules))
        return Agent(model, tools=[helper.as_tool(description="Helps.")])

    with recording(path):
        await agent([call("helper", task="Help."), "Helped.", "Done."]).run("Go.")
    rules[50] = "Be brief."
    with recording(path), pytest.raises(AssertionError) as caught:
        await agent([]).run("Go.")
    changed = [line for line in str(caught.value).splitlines() if line.startswith(("- ", "+ "))]
    assert [line[0] + line[1:].strip() for line in changed] == ['-"Rule 50.",', '+"Be brief.",']


async def test_equal_requests_get_their_replies_in_order_and_others_in_any(path):
    with recording(path):
        agent = Agent(ScriptedModel(["one", "two", "three \ud800"]))
        for prompt in "aab":
            await agent.run(prompt)
    with recording(path):
        results = await asyncio.gather(*map(agent.run, "baa"))
        assert [result.output for result in results] == ["three \ud800", "one", "two"]
        with pytest.raises(AssertionError, match="no more replies"):
            await agent.run("a")


async def test_a_fallback_replays_and_a_retry_that_worked_does_not(path):
    def agent(url):
        fallback = FallbackPolicy([OpenAIChat("spare", base_url=url)])
        policy = RunPolicy(fallback=fallback, retry=RetryPolicy(initial_backoff_s=0.001))
        return Agent(OpenAIChat("first", base_url=url, api_key=KEY), policy=policy)

    async with Server(error(401, f"Bad key {KEY}"), error(503, "Busy"), reply(OpenAIChat, "Hi")) as server:
        with recording(path):
            await agent(server.url).run("Go.")
    assert KEY not in path.read_text()
    assert [each.get("error", {}).get("status") for each in json.loads(path.read_text())["exchanges"]] == [401, None]
    with forbid_requests(), recording(path):
        events, result = await read(agent("http://127.0.0.1:9").stream("Go."))
    assert result.output == "Hi" and "RetryScheduled" not in events.names


async def test_nothing_is_recorded_in_ci_or_by_a_block_that_fails(path, monkeypatch):
    with pytest.raises(ModelError), recording(path):
        await Agent(ScriptedModel([ModelError("Down.")])).run("Go.")
    monkeypatch.setenv("CI", "true")
    with pytest.raises(ConfigError, match="while CI is set"), recording(path):
        pass
    assert not path.exists()


@pytest.mark.parametrize(
    "text", ["", "[]", '{"version": 9}', '{"version": 1, "windows": {}, "exchanges": [{"request": [], "reply": 3}]}']
)
def test_a_damaged_file_is_named_and_kept(tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    with pytest.raises(ConfigError, match=r"bad\.json cannot be read"), recording(tmp_path / "bad.json"):
        pass
    assert (tmp_path / "bad.json").read_text() == text
