"""Copies and pickles of conversations, results and errors."""

import copy
import pickle
import threading
from dataclasses import dataclass

import pytest

from agentrt import Agent, ConfigError, FinishRun, ModelError, tool
from agentrt.providers import OpenAIChat
from agentrt.stores import SQLiteStore
from agentrt.testing import ScriptedModel, call
from tests.support.server import Server, whole, wire_call


@dataclass
class Place:
    city: str


def through_pickle(value):
    return pickle.loads(pickle.dumps(value))


each_way = pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, through_pickle])


@each_way
@pytest.mark.real_time
async def test_a_copy_goes_on_by_itself(duplicate):
    def broken() -> str:
        raise RuntimeError(threading.Lock())

    async with Server(whole(calls=[wire_call("broken")]), whole('{"city": "Oslo"}')) as server:
        model = OpenAIChat("m", base_url=server.url, api_key="secret-key")
        async with Agent(ScriptedModel(["More."])) as agent:
            result = await agent.run("Go.", model=model, tools=[broken], output_type=Place)
    copied = duplicate(result)
    assert copied.output == Place("Oslo")
    assert copied.usage == result.usage
    assert b"secret-key" not in pickle.dumps(result)
    await agent.run("And?", conversation=copied.conversation)
    assert len(await copied.conversation.messages()) == 4
    assert len(await result.conversation.messages()) == 2


@each_way
async def test_a_copy_keeps_the_value_that_finished_the_run(duplicate):
    def finish() -> None:
        raise FinishRun(Place("Oslo"))

    agent = Agent(ScriptedModel([call("finish")]), tools=[finish], output_type=Place)
    copied = duplicate((await agent.run("Go.")).conversation)
    [result] = [entry for entry in await copied.transcript() if getattr(entry, "role", None) == "tool"]
    assert result.value == Place("Oslo")


async def test_a_pickled_error_is_resumed_with_the_runs_tools_given_again():
    tools = [tool(lambda: "noon", name="now")]
    agent = Agent(ScriptedModel([ModelError("Down.", status=400), "Hello."]))
    with pytest.raises(ModelError) as caught:
        await agent.run("Go.", tools=tools)
    error = through_pickle(caught.value)
    assert str(error) == "Down."
    assert error.status == 400
    with pytest.raises(ConfigError, match="tools="):
        await agent.resume(error.partial.conversation)
    assert (await agent.resume(error.partial.conversation, tools=tools)).output == "Hello."


@each_way
@pytest.mark.real_time
async def test_a_copy_of_a_stored_result_does_not_hold_the_store(duplicate, tmp_path):
    agent = Agent(ScriptedModel(["ok"]))
    async with SQLiteStore(tmp_path / "secret-address.db") as store:
        result = await agent.run("Go.", conversation=store.conversation("one", tenant="acme"))
    assert b"secret-address" not in pickle.dumps(result)
    copied = duplicate(duplicate(result))
    assert copied.output == "ok"
    assert copied.usage == result.usage
    with pytest.raises(ConfigError, match=r"store\.conversation\('one', tenant='acme'\)"):
        await agent.run("More.", conversation=copied.conversation)
    with pytest.raises(ConfigError, match="does not hold its store"):
        await copied.conversation.messages()
