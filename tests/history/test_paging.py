"""Pages of `messages()`, in memory and in both stores."""

from collections import Counter

import pytest

from agentrt import Agent, ConfigError, Conversation, Deny, ModelError, StopCause, tool
from agentrt.testing import Reply, ScriptedModel, call
from tests.stores.test_long import World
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
        between = await conversation.messages(after=everything[1].id, before=everything[-1].id, activity=activity)
        assert between == everything[2:-1]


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


def outcomes(items):
    return [(item.name, item.outcome) for item in items if item.kind == "result"]


@pytest.mark.parametrize("how", ["prompt", "answer", "fork"])
async def test_a_page_is_told_that_a_waiting_call_will_not_run(address, how):
    agent = Agent(ScriptedModel([Reply("", [call("add", a=1), call("pay", amount=5)]), "Fine."]), tools=[add, pay])
    async with store_at(address) as store:
        conversation = store.conversation("c")
        await agent.run("Go", conversation=conversation)
        for _ in range(20):
            await conversation.append("Still there?")
        shown = await conversation.messages(activity=True)
        assert outcomes(shown) == [("add", "ok")]
        if how == "prompt":
            later = await agent.run("Never mind", conversation=conversation)
        elif how == "answer":
            await conversation.append("An operator has paid.", role="assistant")
        else:
            conversation = await conversation.fork()
        update = await conversation.messages(after=shown[-1].id, activity=True)
        assert outcomes(update) == [("pay", "rejected")]
        [result] = [item for item in update if item.kind == "result"]
        assert result.call_id == next(item.call_id for item in shown if item.kind == "approval")
        assert result.text == (await conversation.transcript()).messages[3].text
        assert how != "prompt" or result.run_id != later.run_id
        assert await conversation.messages(activity=True) == shown + update
        await check_pages(conversation)


async def test_a_call_that_had_started_has_an_unknown_outcome():
    child = Agent(ScriptedModel([call("pay", amount=5)]), name="child", tools=[pay])
    agent = Agent(ScriptedModel([call("child", task="Pay."), "Fine."]), tools=[child.as_tool(description="Pays.")])
    conversation = Conversation()
    await agent.run("Go", conversation=conversation)
    await agent.run("Never mind", conversation=conversation)
    assert outcomes(await conversation.messages(activity=True)) == [("child", "unknown")]


async def test_the_calls_of_a_refused_reply_and_of_a_wrap_up_are_closed_at_once():
    script = [Reply("", [call("add", a=1)], finish="content_filter"), call("add", a=2), call("add", a=3)]
    agent = Agent(ScriptedModel(script), tools=[add], config={"max_turns": 1})
    conversation = Conversation()
    await agent.run("Go", conversation=conversation)
    assert outcomes(await conversation.messages(activity=True)) == [("add", "rejected")]
    await agent.run("Again", conversation=conversation)
    assert outcomes(await conversation.messages(activity=True))[1:] == [("add", "ok"), ("add", "rejected")]
    await check_pages(conversation)


@pytest.mark.parametrize("seed", range(4))
async def test_the_calls_without_a_result_are_exactly_those_that_are_open(seed):
    world = World(seed)
    conversation = Conversation()
    used = []
    page = []
    for _ in range(50):
        await world.step(conversation, used)
        page += await conversation.messages(after=page[-1].id if page else None, activity=True)
        called = Counter(item.call_id for item in page if item.kind == "call")
        called.subtract(item.call_id for item in page if item.kind == "result")
        transcript = await conversation.transcript()
        if not (transcript.run.wrap_up and transcript.run.start.resumed):  # The next prompt closes such calls.
            assert called == Counter(each.call.id for each in transcript.open_calls)
    assert page == await conversation.messages(activity=True)
