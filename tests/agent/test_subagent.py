import asyncio

import pytest

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    Conversation,
    Deny,
    LimitExceeded,
    ModelError,
    Prices,
    StopCause,
    ToolCall,
    ToolContext,
    Usage,
    tool,
)
from agentrt.events import RunCompleted, RunStarted, ToolCompleted
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.databases import store_at
from tests.support.runs import continued, read

DELEGATE = call("helper", task="Do it.")


def helper(script, name="helper", prices=None, **options):
    return Agent(ScriptedModel(script, prices=prices), name=name, **options).as_tool(description="Helps.")


def lead(*tools, first=DELEGATE, prices=None, **options):
    """It delegates once, and answers with what it was told."""
    model = ScriptedModel(lambda r: r.messages[2].text if r.messages[1:] else first, prices=prices)
    return Agent(model, tools=tools, **options)


async def whoami(ctx: ToolContext) -> str:
    return f"{ctx.deps} {ctx.tenant}"


@pytest.mark.parametrize("children", [False, True])
async def test_a_child_gets_deps_and_tenant_and_its_spend_and_events_reach_the_parent(children):
    child = helper([call("whoami"), lambda r: r.messages[-1].text], tools=[whoami], prices=Prices(0, 1e6))
    observer = EventRecorder()
    agent = lead(child, prices=Prices(0, 2e6), observers=[observer])
    events, result = await read(agent.stream("go", deps="ann", tenant="acme", children=children))
    assert child.schema["required"] == list(child.schema["properties"]) == ["task"]
    assert (result.output, result.usage, result.cost_usd) == ("ann acme", Usage(40, output_tokens=20), 30)
    assert events.text == "ann acme" * (1 + children)
    assert [event.parent_run_id for event in observer.of(RunStarted)] == [None, result.run_id]
    assert [message.text for message in await result.conversation.messages()] == ["go", "ann acme"]


@pytest.mark.parametrize(
    ("script", "options", "told"),
    [
        ([Reply("Half", finish="length")], {}, "stopped with TRUNCATED before it had finished. It last said: Half"),
        ([ModelError("SECRET")], {}, "failed with ModelError."),
        ([call("whoami"), ModelError("x")], {"tools": [whoami]}, "whose effects may stand: whoami."),
        ([], {"policy": {"limits": {"max_model_calls": 0}}}, "failed with LimitExceeded."),
    ],
)
async def test_a_child_that_does_not_finish_is_an_error_result(script, options, told):
    agent = lead(helper(script, **options))
    assert (await agent.run("go")).output.endswith(told) and agent.model.requests[-1].messages[-1].is_error


@pytest.mark.parametrize("limits", [{"max_model_calls": 5}, {"max_tool_calls": 5}, {"max_wall_clock_s": 2.5}])
async def test_children_together_spend_the_parents_limits(limits):
    ran = []

    async def work() -> None:
        ran.append(await asyncio.sleep(1))

    child = helper(lambda _: call("work"), tools=[work])
    with pytest.raises(LimitExceeded, match=next(iter(limits))) as caught:
        await lead(child, first=[DELEGATE] * 2, policy={"limits": limits}).run("go")
    assert len(ran) == (3 if "max_tool_calls" in limits else 4)
    await continued(caught.value.partial.conversation)


async def test_children_spend_the_parents_budget_and_leave_its_wrap_up():
    child = helper(lambda r: Reply(calls=[call("x")], usage=Usage(1, output_tokens=min(100, r.max_tokens)), delay_s=1))
    result = await lead(child, first=[DELEGATE] * 3, config={"max_output_tokens": 1000}).run("go")
    assert result.stop_cause is StopCause.OUTPUT_TOKEN_BUDGET and "OUTPUT_TOKEN_BUDGET" in result.output
    assert 700 < result.usage.output_tokens <= 1000


@pytest.mark.parametrize("depth", [1, 2])
async def test_max_depth(depth):
    middle = helper([call("inner", task="Deeper."), "mid"], tools=[helper(["deep"], name="inner")])
    [outcome] = await asyncio.gather(
        lead(middle, policy={"limits": {"max_depth": depth}}).run("go"), return_exceptions=True
    )
    assert outcome.limit == "max_depth" if depth == 1 else (outcome.output, outcome.usage.output_tokens) == ("mid", 25)


async def test_cancellation_reaches_the_child_and_resuming_the_parent_resumes_it():
    ran, events, conversation = [], EventRecorder(), Conversation()
    child = helper([call("once"), Reply(delay_s=60), "Found."], tools=[tool(lambda: ran.append(1), name="once")])
    agent = lead(child, observers=[events])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("go", conversation=conversation), 5)
    assert [event.stop_cause for event in events.of(RunCompleted)] == [StopCause.CANCELLED] * 2
    assert (await agent.resume(Conversation.from_json(conversation.to_json()))).output == "Found." and ran == [1]
    assert len({event.run_id for event in events.events}) == 2


@pytest.mark.real_time
async def test_a_grandchilds_approval_pauses_the_root_and_is_answered_after_a_restart(address):
    paid = []

    def pay(cents: int) -> str:
        paid.append(cents)
        return "paid"

    def build():
        calls = [ToolCall(f"call_{n}", "pay", {"cents": n}) for n in range(2)]
        step = lambda r: " ".join(m.text for m in r.messages[2:]) if r.messages[1:] else calls  # noqa: E731
        inner = helper(step, name="inner", tools=[tool(pay, needs_approval=True)])
        middle = lead(inner, first=ToolCall("call_0", "inner", {"task": "Pay."}), name="helper")
        return lead(middle.as_tool(description="Helps."), first=ToolCall("call_0", "helper", {"task": "Pay."}))

    async with store_at(address) as store:
        events, paused = await read(build().stream("go", conversation=store.conversation("c")))
    first, second = paused.pending
    assert (first.name, second.arguments, events.of(ToolCompleted)[0].outcome) == ("pay", {"cents": 1}, "paused")
    for approvals, pending in (({second.id: Approve()}, (first,)), ({first.id: Deny("No.")}, ())):
        async with store_at(address) as store:
            result = await build().resume(store.conversation("c"), approvals=approvals)
        assert result.pending == pending
    assert (result.output, paid) == ("The call was denied, and did not run. No. paid", [1])


def test_a_wrong_sub_agent_fails_when_built():
    for build, says in [
        (lambda: helper([], name=None), "name"),
        (lambda: Agent(ScriptedModel([]), name="a").as_tool(), "description"),
        (lambda: lead(helper([]), prices=Prices(1, 1), config={"max_cost_usd": 1}), "prices"),
    ]:
        with pytest.raises(ConfigError, match=says):
            build()


async def test_a_childs_approval_is_neither_lost_nor_shared():
    paid = []

    def pay(cents: int) -> None:
        paid.append(cents)

    pay = tool(pay, needs_approval=True)
    first = [ToolCall("a", "helper", {"task": "Pay."}), ToolCall("a/b", "pay", {"cents": 999})]
    agent = lead(helper([ToolCall("b", "pay", {"cents": 1}), "Paid."], tools=[pay]), pay, first=first)
    paused = await agent.run("go")
    small = next(pending for pending in paused.pending if pending.arguments == {"cents": 1})
    assert "stopped at pay" in (await continued(Conversation.from_json(paused.conversation.to_json())))[2].text
    with pytest.raises(ConfigError, match="no tool pay"):
        await lead(helper([]), pay).resume(paused.conversation, approvals={small.id: Approve()})
    assert small in await paused.conversation.pending()
    assert len((await agent.resume(paused.conversation, approvals={small.id: Approve()})).pending) == 1
    assert paid == [1]


async def test_closing_a_parent_closes_its_children():
    seen = EventRecorder()

    async def slow(event):
        await asyncio.sleep(1)
        seen(event)

    async with lead(tool(helper(["x"], subscribers=[slow]), timeout_s=9)) as agent:
        await agent.run("go")
    assert seen.names[-1] == "RunCompleted"


def test_a_sub_agent_cannot_be_told_not_to_resume():
    with pytest.raises(ConfigError, match="idempotent"):
        Agent(ScriptedModel([]), name="helper").as_tool(description="Helps.", idempotent=False)
