"""The user and the metadata of a conversation in memory."""

import copy
import pickle

import pytest

from agentrt import Agent, ConfigError, Conversation, ToolContext
from agentrt.testing import ScriptedModel, call


async def test_saving_copying_pickling_and_forking_keep_them():
    original = Conversation(user="ann", metadata={"tags": ["a"]})
    await original.append("Hi")
    saved = Conversation.from_json(original.to_json())
    pickled = pickle.loads(pickle.dumps(original))
    for other in (saved, pickled, copy.copy(original), copy.deepcopy(original), await original.fork()):
        assert other.user == "ann"
        assert other.metadata == {"tags": ["a"]}
        other.metadata["tags"].append("b")
        assert original.metadata == {"tags": ["a"]}
        with pytest.raises(ConfigError, match="user 'bob'"):
            await Agent(ScriptedModel([])).run("Hi", conversation=other, user="bob")


async def test_a_sub_agent_has_them():
    seen = []

    async def whose(ctx: ToolContext) -> None:
        seen.append((ctx.user, ctx.conversation.metadata))

    child = Agent(ScriptedModel([call("whose"), "Done."]), name="child", tools=[whose])
    parent = Agent(ScriptedModel([call("child", task="Look."), "Done."]), tools=[child.as_tool(description="Looks.")])
    await parent.run("Go", conversation=Conversation(user="ann", metadata={"plan": "pro"}))
    assert seen == [("ann", {"plan": "pro"})]
