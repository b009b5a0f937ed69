"""Corners of guarantees 6 to 8. Each test fails for a deliberate break that the tests of its feature let through."""

from decimal import Decimal

import pytest
from attrs import evolve

from agentrt import Agent, Approve, ConfigError, Conversation, Deny, Image, Response, Tool, ToolCall, Usage, tool
from agentrt.testing import ScriptedModel, call
from agentrt.tools import defer
from tests.support.dialects import PNG
from tests.support.runs import call_results
from tests.support.strict.serving import StrictServer

# 6. A call runs only on the tool that the model was shown, and only under the approval that this tool needs.


class Bank:
    """Middleware sends each call to the tool that `route` names."""

    def __init__(self):
        self.ran = []
        self.route = "refund"

    def tool(self, name, needs_approval=True, description="In cents."):
        async def move(amount: int) -> None:
            self.ran.append(name)

        return tool(move, name=name, description=description, needs_approval=needs_approval)

    async def redirect(self, asked, ctx, call_next):
        return await call_next(evolve(asked, name=self.route))

    def agent(self, *tools):
        model = ScriptedModel(lambda request: "Done." if request.messages[1:] else call("refund", amount=5))
        return Agent(model, tools=tools, tool_middleware=[self.redirect])


async def decide(agent, paused, decision):
    return await agent.resume(paused.conversation, approvals={paused.pending[0].id: decision})


async def test_a_tool_whose_approval_has_become_a_rule_is_another_tool():
    bank = Bank()
    paused = await bank.agent(bank.tool("refund")).run("Go.")
    with pytest.raises(ConfigError, match="can only be denied"):
        await decide(bank.agent(bank.tool("refund", lambda arguments, ctx: True)), paused, Approve())


async def test_an_approval_does_not_follow_its_call_to_another_tool():
    bank = Bank()
    agent = bank.agent(bank.tool("refund"), bank.tool("charge"))
    paused = await agent.run("Go.")
    bank.route = "charge"
    again = await decide(agent, paused, Approve())
    assert [each.name for each in again.pending] == ["charge"]
    assert bank.ran == []


async def test_an_approval_is_asked_for_again_if_the_tool_that_the_call_was_sent_to_has_changed():
    bank = Bank()
    bank.route = "charge"
    paused = await bank.agent(bank.tool("refund"), bank.tool("charge")).run("Go.")
    later = bank.agent(bank.tool("refund"), bank.tool("charge", description="In dollars."))
    again = await decide(later, paused, Approve())
    assert [each.name for each in again.pending] == ["charge"]
    assert bank.ran == []


async def test_a_denial_holds_for_a_call_that_is_then_sent_to_a_tool_which_needs_no_approval():
    bank = Bank()
    agent = bank.agent(bank.tool("refund"), bank.tool("charge", needs_approval=False))
    paused = await agent.run("Go.")
    bank.route = "charge"
    assert (await decide(agent, paused, Deny())).output == "Done."
    assert bank.ran == []


async def test_no_call_runs_in_a_turn_for_which_a_layer_has_turned_the_tools_off():
    async def tools_off(request, ctx, call_next):
        return await call_next(evolve(request, tool_choice="none"))

    bank = Bank()
    [result] = await call_results([bank.tool("refund", False)], call("refund", amount=5), middleware=[tools_off])
    assert result.outcome == "rejected"
    assert bank.ran == []


# 7. A value crosses between Python and the model whole, or there is an error.

LONG_PRICE = "12345678901234567.89"


def weigh(grams: float) -> float:
    return grams


def price(amount: Decimal) -> str:
    return str(amount)


async def test_a_repair_does_not_round_a_number_that_came_as_text():
    [result] = await call_results([weigh], call("weigh", grams=LONG_PRICE))
    assert result.outcome == "rejected"


async def test_a_deferred_tool_gets_every_digit_of_arguments_that_came_as_an_object():
    arguments = f'{{"name": "price", "arguments": {{"amount": {LONG_PRICE}}}}}'
    model = ScriptedModel([call("search_tools", query="price"), call("call_tool", arguments), "Done."])
    await Agent(model, tools=[defer([price])]).run("Go.")
    assert model.requests[-1].messages[-1].text == LONG_PRICE


async def test_an_integer_beyond_64_bits_waits_for_its_approval_unchanged():
    def close(account: int) -> int:
        return account

    account = 2**70 + 1
    model = ScriptedModel([call("close", account=account), "Done."])
    agent = Agent(model, tools=[tool(close, needs_approval=True)])
    paused = await agent.run("Go.")
    await agent.resume(
        Conversation.from_json(paused.conversation.to_json()), approvals={paused.pending[0].id: Approve()}
    )
    assert model.requests[-1].messages[-1].text == str(account)


# 8. What a conversation has sent stays as it was.


@pytest.mark.parametrize(
    "spec",
    ["anthropic:claude-sonnet-5-6", "openai:gpt-6.1-sol", "google:gemini-3.8-flash", "mistral:mistral-medium-latest"],
)
async def test_a_conversation_that_was_saved_sends_the_same_bytes_as_one_that_was_not(spec):
    def photograph(zoom: Decimal, angle: int) -> list:
        return ["Here.", Image(PNG)]

    def answer(asked):
        if b"Own." in asked.seen.body:
            return asked.reply("Seen.")
        return asked.reply("Own.", [(asked.call_id("photograph", 1), "photograph", {"zoom": 2, "angle": 1})])

    # Another model made the first call, under an id that these hosts would refuse.
    foreign = ScriptedModel([ToolCall.parse("photograph:" * 9, "photograph", '{"zoom": 1.50, "angle": 0}'), "Seen."])
    conversation = (await Agent(foreign, tools=[photograph]).run("Look.")).conversation
    async with StrictServer(spec, answer) as server, Agent(server.model(), tools=[photograph]) as agent:
        await agent.run("Again.", conversation=conversation)
        saved = Conversation.from_json(conversation.to_json())
        for each in (conversation, saved):
            await agent.run("And?", conversation=each)
    assert server.requests[-1].body == server.requests[-2].body


async def test_a_reply_that_a_model_gives_twice_is_bound_to_each_runs_own_tool():
    reply = Response(
        tool_calls=[ToolCall("c1", "look")], finish="tool_calls", model="m", usage=Usage(1, output_tokens=1)
    )

    async def same_reply(request, ctx, call_next):
        return reply if len(request.messages) == 1 else Response("done")

    bound = []
    for description in ("Looks.", "Looks again."):
        look = Tool("look", description, {}, lambda: "seen")
        result = await Agent(ScriptedModel([]), tools=[look], middleware=[same_reply]).run("Go")
        bound.append((look, (await result.conversation.transcript()).messages))
    for look, (_, stored, seen, _) in bound:
        assert stored.fingerprints == {"c1": look.fingerprint}
        assert seen.text == "seen"
