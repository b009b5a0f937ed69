"""Pages of `messages()`, in memory and in both stores."""

import pytest

from agentrt import Agent, ConfigError, Conversation, Deny, ModelError, StopCause, tool
from agentrt.testing import Reply, ScriptedModel, call
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time


async def add(a: int) -> int:
    return a + 1


@tool(needs_approval=True)
async def pay(amount: int) -> str:
    return "paid"


async def eventful(conversation):
    """Gives the ids of a run with an approval, and of one that fails."""
    script = [Reply("Adding.", [call("add", a=1), call("pay", amount=5)]), "Not paid.", ModelError("down")]
    agent = Agent(ScriptedModel(script), tools=[add, pay])
    await conversation.append("Hello.", role="assistant")
    first = await agent.run("Go", conversation=conversation)
    await agent.resume(conversation, approvals={first.pending[0].id: Deny("Too much.", by="ann")})
    with pytest.raises(ModelError) as failed:
        await agent.run("Again", conversation=conversation)
    return first.run_id, failed.value.partial.run_id


async def check_pages(conversation):
    for activity in (False, True):
        everything = await conversation.messages(activity=activity)
        for limit in (1, 3, 1000):
            backwards = []
            forwards = everything[:1]
            while page := await conversation.messages(
                limit=limit, before=backwards[0].id if backwards else None, activity=activity
            ):
                assert len(page) == min(limit, len(everything) - len(backwards))
                backwards[:0] = page
            while page := await conversation.messages(limit=limit, after=forwards[-1].id, activity=activity):
                forwards += page
            for found in (backwards, forwards):
                assert found == everything
                assert [item.run_id for item in found] == [item.run_id for item in everything]
        between = await conversation.messages(after=everything[1].id, before=everything[4].id, activity=activity)
        assert between == everything[2:4]


async def test_activity_redraws_all_that_happened():
    conversation = Conversation()
    first, second = await eventful(conversation)
    items = await conversation.messages(activity=True)
    kinds = "message message message call call result approval decision result message message stop"
    assert sorted(item.kind for item in items) == sorted(kinds.split())
    assert [item.run_id for item in items] == [None, *[first] * 9, second, second]
    assert [item for item in items if item.kind == "message"] == await conversation.messages()
    last = {item.kind: item for item in items}
    assert (last["call"].name, last["call"].arguments) == ("pay", {"amount": 5})
    assert last["approval"].call_id == last["result"].call_id == last["call"].call_id
    assert last["decision"].approval_id == last["approval"].approval_id
    assert (last["decision"].decision, last["decision"].by, last["decision"].reason) == ("deny", "ann", "Too much.")
    assert last["result"].outcome == "rejected"
    assert (last["stop"].cause, last["stop"].error) == (StopCause.FAILED, "ModelError")
    last["call"].arguments.clear()
    assert (await conversation.messages(activity=True))[4].arguments == {"amount": 5}
    await check_pages(conversation)


async def test_a_store_gives_the_same_pages(address, monkeypatch):
    monkeypatch.setattr("agentrt.stores.transcripts._LONGEST_ROW", 7)
    async with store_at(address) as store:
        conversation = store.conversation("c")
        assert await conversation.messages(limit=5) == []
        await eventful(conversation)
        await eventful(conversation)
        fork = await conversation.fork()
        await fork.append('\n{"type":"run_start"} \0 \ud83d é')
        for stored in (conversation, await fork.fork()):
            await check_pages(stored)
            assert await stored.messages(activity=True) == await (await stored.snapshot()).messages(activity=True)


@pytest.mark.parametrize(
    "wrong",
    [{"limit": 0}, {"limit": "3"}, {"before": 0}, {"before": "x"}, {"after": "99"}, {"after": "0.1"}, {"activity": 1}],
)
async def test_a_wrong_argument_is_refused(wrong):
    conversation = Conversation()
    await conversation.append("Hi")
    with pytest.raises(ConfigError, match=r"limit|before|activity|no message with id"):
        await conversation.messages(**wrong)
