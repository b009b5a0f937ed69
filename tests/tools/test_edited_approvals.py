"""`Approve(arguments=...)`."""

from decimal import Decimal

import pytest
from attrs import evolve
from pydantic import SecretStr

from agentrt import Agent, Approve, ConfigError, Conversation, StopCause, ToolResult, tool
from agentrt.testing import EventRecorder, ScriptedModel, call


def desk(paid, **keywords):
    @tool(needs_approval=lambda arguments, ctx: arguments["amount"] != "1")
    async def refund(amount: Decimal, note: str = "") -> str:
        paid.append((amount, note))
        return "refunded"

    script = [call("refund", amount="5000", note="model's"), "Done."]
    return Agent(ScriptedModel(script), tools=[refund], name="desk", **keywords)


async def approve(agent, result, **arguments):
    conversation = Conversation.from_json(result.conversation.to_json())
    return await agent.resume(conversation, approvals={result.pending[0].id: Approve(arguments=arguments or None)})


async def test_the_call_runs_with_the_approvers_arguments_which_are_recorded_and_told():
    paid = []
    agent = desk(paid)
    paused = await agent.run("Go.")
    approvals = {paused.pending[0].id: Approve(by="boss", arguments={"amount": Decimal("30.10")})}
    async with agent.stream_resume(paused.conversation, approvals=approvals, capture={"tool_io": True}) as run:
        seen = await EventRecorder().read(run)
    assert paid == [(Decimal("30.10"), "")]
    assert [event.arguments for event in seen.events if hasattr(event, "arguments")] == [{"amount": "30.10"}] * 3
    _, asked, told = agent.model.requests[1].messages
    assert asked.tool_calls[0].arguments["amount"] == "5000"
    assert told.text == (
        '[The person who approved this call changed these arguments: {"amount":"30.10"}, '
        'and left these out: ["note"]]\nrefunded'
    )
    items = await Conversation.from_json(paused.conversation.to_json()).messages(activity=True)
    assert [(item.by, item.arguments) for item in items if item.kind == "decision"] == [("boss", {"amount": "30.10"})]


@pytest.mark.parametrize("in_a_sub_agent", [False, True])
@pytest.mark.parametrize("arguments", [{"amount": "lots"}, {"note": "x"}, {"amount": "3", "amuont": "4"}])
async def test_invalid_arguments_run_nothing_and_the_call_goes_on_waiting(arguments, in_a_sub_agent):
    paid = []
    agent = desk(paid)
    if in_a_sub_agent:
        agent = Agent(ScriptedModel([call("desk", task="Refund."), "OK."]), tools=[agent.as_tool(description="d")])
    paused = await agent.run("Go.")
    with pytest.raises(ConfigError, match="approved arguments for refund are invalid"):
        await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve(arguments=arguments)})
    assert (paid, await paused.conversation.pending()) == ([], paused.pending)
    assert (await approve(agent, paused, amount="3")).stop_cause is StopCause.COMPLETED
    assert paid == [(3, "")]


async def test_tool_middleware_judges_the_edited_call():
    async def cap(tool_call, ctx, call_next):
        if int(tool_call.arguments["amount"]) > 5000:
            return ToolResult.rejected(tool_call, "Too much.")
        return await call_next(tool_call)

    paid = []
    agent = desk(paid, tool_middleware=[cap])
    await approve(agent, await agent.run("Go."), amount="9000")
    assert paid == []


async def test_if_middleware_changes_the_edit_the_approval_is_asked_for_again():
    async def stamp(tool_call, ctx, call_next):
        return await call_next(evolve(tool_call, arguments={**tool_call.arguments, "note": "stamped"}))

    paid = []
    agent = desk(paid, tool_middleware=[stamp])
    again = await approve(agent, await agent.run("Go."), amount="30")
    assert again.pending[0].arguments == {"amount": "30", "note": "stamped"}
    await approve(agent, again)
    assert paid == [(30, "stamped")]
    assert "stamped" not in agent.model.requests[1].messages[-1].text


async def test_a_value_that_json_would_change_is_refused():
    agent = desk([])
    with pytest.raises(ConfigError, match="JSON values, not SecretStr"):
        await approve(agent, await agent.run("Go."), amount="3", note=SecretStr("hunter2"))
