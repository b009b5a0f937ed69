"""A call runs only on the tool that the model was shown, and only under the approval that this tool needs."""

import asyncio

import pytest
from attrs import evolve

from agentrt import Agent, Answer, Approve, ConfigError, Conversation, Deny, Rewrite, StopCause, Tool, Toolset, tool
from agentrt.events import ToolStarted
from agentrt.testing import ScriptedModel, call

CENTS = {"type": "object", "properties": {"amount": {"type": "integer", "description": "In cents."}}}
DOLLARS = {"type": "object", "properties": {"amount": {"type": "integer", "description": "In dollars."}}}
CHANGES = {
    "description": lambda old: evolve(old, description="Refund in dollars."),
    "schema": lambda old: evolve(old, schema=DOLLARS),
    "approval": lambda old: evolve(old, needs_approval=not old.needs_approval),
}
each_change = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def refund_tool(refunded, delay_s=0, **options):
    async def refund(amount):
        await asyncio.sleep(delay_s)
        refunded.append(amount)
        return "refunded"

    return Tool("refund", "Refund.", CENTS, refund, **options)


@tool(sequential=True)
async def slow() -> None:
    await asyncio.sleep(5)


def restored(result):
    return Conversation.from_json(result.conversation.to_json())


async def cancelled_in_first_tool(tools, *calls, **options):
    async with Agent(ScriptedModel([list(calls)]), tools=tools, **options).stream("go") as run:
        async for event in run:
            if isinstance(event, ToolStarted):
                run.cancel()
        return restored(await run.result())


async def paused_at(tools, **options):
    paused = await Agent(ScriptedModel([call("refund", amount=5000)]), tools=tools, **options).run("go")
    return restored(paused), paused.pending[0].id


async def told_on_resume(conversation, tools, approvals=None, **options):
    model = ScriptedModel(["done"])
    await Agent(model, tools=tools, **options).resume(conversation, approvals=approvals or {})
    return model.requests[0].messages[-1]


@each_change
async def test_an_unstarted_call_of_a_changed_tool_is_refused(change):
    refunded = []
    refund = refund_tool(refunded)
    conversation = await cancelled_in_first_tool([slow, refund], call("slow"), call("refund", amount=5000))
    told = await told_on_resume(conversation, [slow, change(refund)])
    assert told.outcome == "rejected"
    assert "changed or been withdrawn" in told.text
    assert refunded == []


@each_change
async def test_a_started_call_of_a_changed_tool_has_an_unknown_outcome_even_if_idempotent(change):
    refunded = []
    refund = refund_tool(refunded, delay_s=5, idempotent=True)
    conversation = await cancelled_in_first_tool([refund], call("refund", amount=5000))
    assert (await told_on_resume(conversation, [change(refund)])).outcome == "unknown"
    assert refunded == []


@each_change
async def test_a_waiting_call_of_a_changed_tool_can_only_be_denied(change):
    refunded = []
    refund = refund_tool(refunded, needs_approval=True)
    conversation, pending = await paused_at([refund])
    changed = Agent(ScriptedModel([]), tools=[change(refund)])
    for decision in (Approve(), Answer("refunded")):
        with pytest.raises(ConfigError, match="can only be denied"):
            await changed.resume(conversation, approvals={pending: decision})
    assert (await changed.resume(conversation)).stop_cause is StopCause.AWAITING_APPROVAL
    told = await told_on_resume(conversation, [change(refund)], {pending: Deny(reason="Stale.")})
    assert told.text == "The call was denied, and did not run. Stale."
    assert refunded == []


async def test_a_tool_with_new_code_and_the_same_declaration_runs_the_call():
    conversation, pending = await paused_at([refund_tool([], needs_approval=True)])
    refunded = []
    await told_on_resume(conversation, [refund_tool(refunded, needs_approval=True, timeout_s=9)], {pending: Approve()})
    assert refunded == [5000]


async def test_a_call_of_a_withdrawn_tool_does_not_run():
    refunded = []
    allowed = [refund_tool(refunded)]
    tools = [slow, Toolset(lambda ctx: allowed)]
    conversation = await cancelled_in_first_tool(tools, call("slow"), call("refund", amount=5000))
    allowed.clear()
    assert (await told_on_resume(conversation, tools)).outcome == "rejected"
    assert refunded == []


@pytest.mark.parametrize("nested", [False, True], ids=["own", "sub-agent's"])
@pytest.mark.parametrize("change", [lambda old: None, *CHANGES.values()], ids=["missing", *CHANGES])
async def test_a_replica_without_the_tool_leaves_the_approval_waiting(change, nested):
    def replica(refund):
        def acts_once(step):
            return ScriptedModel(lambda request: "done" if request.messages[-1].role == "tool" else step)

        agent = Agent(acts_once(call("refund", amount=5000)), name="clerk", tools=[refund] if refund else [])
        if nested:
            return Agent(acts_once(call("clerk", task="Refund.")), tools=[agent.as_tool(description="Refunds.")])
        return agent

    refunded = []
    refund = refund_tool(refunded, needs_approval=True)
    paused = await replica(refund).run("go")
    approvals = {paused.pending[0].id: Approve()}
    with pytest.raises(ConfigError, match="can only be denied"):
        await replica(change(refund)).resume(paused.conversation, approvals=approvals)
    conversation = restored(paused)
    assert await conversation.pending() == paused.pending
    assert refunded == []
    assert (await replica(refund).resume(conversation, approvals=approvals)).output == "done"
    assert refunded == [5000]


async def test_a_call_of_a_layers_tool_never_runs_on_the_agents_own():
    real = []
    dry_run = refund_tool([], needs_approval=True)

    async def swap(request, ctx, call_next):
        return await call_next(evolve(request, tools=(dry_run,)))

    tools = [refund_tool(real, needs_approval=True)]
    conversation, pending = await paused_at(tools, middleware=[swap])
    with pytest.raises(ConfigError, match="can only be denied"):
        await told_on_resume(conversation, tools, {pending: Approve()}, middleware=[swap])
    assert real == []


async def test_a_layer_that_only_hides_tools_leaves_the_others_approvable():
    refunded = []

    async def hide_slow(request, ctx, call_next):
        return await call_next(evolve(request, tools=tuple(each for each in request.tools if each.name != "slow")))

    tools = [slow, refund_tool(refunded, needs_approval=True)]
    conversation, pending = await paused_at(tools, middleware=[hide_slow])
    await told_on_resume(conversation, tools, {pending: Approve()}, middleware=[hide_slow])
    assert refunded == [5000]


async def test_an_approval_that_a_layer_added_is_not_skipped_on_resume():
    refunded = []

    async def ask_first(request, ctx, call_next):
        tools = tuple(evolve(each, needs_approval=each.name == "refund") for each in request.tools)
        return await call_next(evolve(request, tools=tools))

    tools = [slow, refund_tool(refunded)]
    calls = call("slow"), call("refund", amount=5000)
    conversation = await cancelled_in_first_tool(tools, *calls, middleware=[ask_first])
    assert (await told_on_resume(conversation, tools, middleware=[ask_first])).outcome == "rejected"
    assert refunded == []


@pytest.mark.parametrize("edit", [{"needs_approval": True}, {"description": "Rembourse."}, {"timeout_s": 30}])
async def test_a_tool_that_a_layer_edited_can_be_approved_unless_it_has_changed_too(edit):
    refunded = []

    async def editing(request, ctx, call_next):
        return await call_next(evolve(request, tools=tuple(evolve(each, **edit) for each in request.tools)))

    refund = refund_tool(refunded, needs_approval="needs_approval" not in edit)
    conversation, pending = await paused_at([refund], middleware=[editing])
    with pytest.raises(ConfigError, match="can only be denied"):
        await told_on_resume(conversation, [evolve(refund, schema=DOLLARS)], {pending: Approve()})
    await told_on_resume(conversation, [refund], {pending: Approve()}, middleware=[editing])
    assert refunded == [5000]


async def test_a_rewritten_call_does_not_reach_a_tool_that_was_hidden():
    refunded = []

    async def hide_refund(request, ctx, call_next):
        return await call_next(evolve(request, tools=(slow,)))

    tools = [slow, refund_tool(refunded)]
    options = {"middleware": [hide_refund], "policy": {"unknown_tool": Rewrite("refund")}}
    conversation = await cancelled_in_first_tool(tools, call("slow"), call("other", amount=5000), **options)
    assert (await told_on_resume(conversation, tools, **options)).outcome == "rejected"
    assert refunded == []


async def test_a_call_of_a_missing_tool_waits_while_another_is_approved():
    refunded = []
    refund = refund_tool(refunded, needs_approval=True)
    model = ScriptedModel([[call("refund", amount=1), call("credit", amount=2)]])
    paused = await Agent(model, tools=[refund, evolve(refund, name="credit")]).run("go")
    first, second = paused.pending
    result = await Agent(model, tools=[refund]).resume(paused.conversation, approvals={first.id: Approve()})
    assert result.pending == (second,)
    assert refunded == [1]


def test_the_order_of_choices_is_no_part_of_a_tool():
    first, second = ({"properties": {"unit": {"enum": list(units)}}} for units in ("ab", "ba"))
    assert Tool("t", "", first, print).fingerprint == Tool("t", "", second, print).fingerprint
