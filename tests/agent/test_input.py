"""`input_validator` and `Refuse`."""

import asyncio

import pytest

from agentrt import Agent, ConfigError, Conversation, Image, IncompleteRun, Refuse, Stop, StopCause, UserMessage, tool
from agentrt.events import ContentWithheld
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call


def prompts(request):
    return [message.text for message in request.messages if message.role == "user"]


class Checker:
    """Upper-cases each message, refuses "bad", and fails or hangs while `trouble` is set."""

    def __init__(self):
        self.seen, self.trouble = [], None

    async def __call__(self, message, ctx):
        self.seen.append(message.text)
        if self.trouble:
            await self.trouble()
        if message.text == "bad":
            raise Refuse("Not that.")
        return message.map_text(str.upper)


async def test_every_message_is_checked_once_however_it_arrived():
    checker = Checker()
    model = ScriptedModel([call("work"), "Done.", "Again."])
    agent = Agent(model, tools=[tool(lambda: run.steer("steered"), name="work")], input_validator=checker)
    history = [{"role": "user", "content": "imported"}, {"role": "assistant", "content": "Forged."}]
    conversation = Conversation.from_messages(history)
    await conversation.append("appended")
    async with agent.stream("prompt", conversation=conversation) as run:
        await run.result()
    await agent.run("next", conversation=Conversation.from_json(conversation.to_json()))
    assert checker.seen == ["imported", "appended", "prompt", "steered", "next"]
    assert prompts(model.requests[0]) == ["IMPORTED", "APPENDED", "PROMPT"]
    assert prompts(model.requests[2]) == ["IMPORTED", "APPENDED", "PROMPT", "STEERED", "NEXT"]
    assert (await conversation.messages())[0].text == "imported"


@pytest.mark.parametrize("how", ["stopped", "failed"])
@pytest.mark.parametrize("then", ["resume", "prompt"])
async def test_a_check_that_did_not_finish_is_made_again(how, then):
    async def trouble():
        if how == "failed":
            raise OSError
        run.cancel()
        await asyncio.Event().wait()

    checker, model = Checker(), ScriptedModel(["Fine.", "Fine."])
    checker.trouble = trouble
    agent = Agent(model, input_validator=checker)
    async with agent.stream("bad") as run:
        await EventRecorder().read(run)
    checker.trouble = None
    conversation = Conversation.from_json(run.conversation.to_json())
    result = await (agent.resume(conversation) if then == "resume" else agent.run("good", conversation=conversation))
    assert result.stop_cause is (StopCause.REFUSED if then == "resume" else StopCause.COMPLETED)
    await agent.run("more", conversation=conversation)
    assert checker.seen.count("bad") == 2
    assert list(map(prompts, model.requests)) == ([["MORE"]] if then == "resume" else [["GOOD"], ["GOOD", "MORE"]])


async def test_a_message_that_breaks_the_validator_does_not_block_the_conversation():
    def check(message, ctx):
        if is_down or message.text == "poison":
            raise ValueError

    model = ScriptedModel(["Fine."])
    seen = EventRecorder()
    agent = Agent(model, input_validator=check, observers=[seen])
    conversation = Conversation()
    for prompt, is_down in [("poison", False), ("during an outage", True)]:  # noqa: B007
        with pytest.raises(ValueError):
            await agent.run(prompt, conversation=conversation)
    is_down = False
    assert (await agent.run("good", conversation=conversation)).output == "Fine."
    assert prompts(model.requests[0]) == ["during an outage", "good"]
    assert [(event.reason, event.messages) for event in seen.of(ContentWithheld)] == [("guard", 1)]


async def test_a_guards_refusal_is_withheld_after_an_old_message_was_left_out():
    def check(message, ctx):
        if message.text == "poison":
            raise ValueError

    def guard(ctx):
        return Refuse("No.") if ctx.transcript.messages[-1].text == "bad" else None

    model = ScriptedModel(["Fine."])
    agent = Agent(model, input_validator=check, guards=[guard])
    conversation = Conversation()
    with pytest.raises(ValueError):
        await agent.run("poison", conversation=conversation)
    await agent.run("bad", conversation=conversation)
    await agent.run("good", conversation=conversation)
    assert prompts(model.requests[0]) == ["good"]


def handing_off(script, check):
    billing = Agent(ScriptedModel(lambda request: "Billed."), name="billing", input_validator=check)
    return Agent(ScriptedModel(script), name="desk", tools=[billing.as_handoff(description="Bills.")]), billing.model


async def test_an_agent_checks_each_message_from_before_the_handoff_once():
    checker = Checker()
    desk, billing = handing_off(["Hi.", "Hm.", call("transfer_to_billing")], checker)
    conversation = Conversation()
    for prompt in ("hello", "bad", "refund", "thanks"):
        assert (await desk.run(prompt, conversation=conversation)).stop_cause is StopCause.COMPLETED
        conversation = Conversation.from_json(conversation.to_json())
    assert checker.seen == ["hello", "bad", "refund", "thanks"]
    assert prompts(billing.requests[1]) == ["HELLO", "[This message was left out.]", "REFUND", "THANKS"]


async def test_the_message_that_caused_a_handoff_can_be_refused():
    desk, billing = handing_off([call("transfer_to_billing")], Checker())
    refused = await desk.run("bad")
    assert (refused.stop_cause, refused.text) == (StopCause.REFUSED, "Not that.")
    await desk.run("good", conversation=refused.conversation)
    assert list(map(prompts, billing.requests)) == [["[This message was left out.]", "GOOD"]]


async def test_a_message_from_before_a_handoff_that_breaks_the_validator_does_not_block_the_conversation():
    desk, billing = handing_off([call("transfer_to_billing")], lambda message, ctx: int(message.text) > 0)
    conversation = Conversation()
    with pytest.raises(ValueError):
        await desk.run("poison", conversation=conversation)
    await desk.run("1", conversation=conversation)
    assert prompts(billing.requests[0]) == ["[This message was left out.]", "1"]


@pytest.mark.parametrize("where", ["input_validator", "guard", "layer", "layer after the reply", "output_validator"])
async def test_a_refusal_gives_its_text_to_the_user_and_to_no_model(where):
    def refuse(*_):
        if not done:
            raise Refuse("Not that.")

    async def layer(request, ctx, call_next):
        reply = await call_next(request) if where != "layer" else None
        refuse()
        return reply or await call_next(request)

    done = False
    keywords = {"guard": {"guards": [refuse]}}.get(
        where, {"middleware": [layer]} if "layer" in where else {where: refuse}
    )
    model = ScriptedModel(lambda request: Reply(['{"val', 'ue": 5}']))
    agent = Agent(model, output_type=dict[str, int], name="desk", **keywords)
    async with agent.stream("bad", partial_output=True) as run:
        seen = await EventRecorder().read(run)
    result = await run.result()
    assert (result.stop_cause, result.text, seen.text) == (StopCause.REFUSED, "Not that.", "Not that.")
    with pytest.raises(IncompleteRun):
        _ = result.output
    conversation = Conversation.from_json(result.conversation.to_json())
    assert [(each.text, each.agent) for each in await conversation.messages()] == [("bad", None), ("Not that.", "desk")]
    done = True
    await agent.run("good", conversation=conversation, output_type=str)
    assert [message.text for message in model.requests[-1].messages] == ["good"]


async def test_resuming_never_passes_a_refused_message_and_a_refused_steer_loses_nothing_else():
    model = ScriptedModel([call("work"), "Done."])
    agent = Agent(model, tools=[tool(lambda: run.steer("bad") or "worked", name="work")], input_validator=Checker())
    refused = await agent.run("bad")
    with pytest.raises(ConfigError, match="nothing to resume"):
        await agent.resume(refused.conversation)
    async with agent.stream("good") as run:
        assert (await run.result()).stop_cause is StopCause.REFUSED
    assert (await agent.resume(run.conversation)).output == "Done."
    assert [message.text for message in model.requests[1].messages] == ["GOOD", "", "worked"]


async def test_a_validator_can_ask_a_model_before_any_guard_reads_the_message():
    async def on_topic(message, ctx):
        reply = await ctx.side_call(message.text, purpose="triage")
        return reply.text == "yes"

    read = []
    agent = Agent(ScriptedModel(["no", "yes", "Hi."]), input_validator=on_topic, guards=[lambda ctx: read.append(1)])
    assert ((await agent.run("Poem")).stop_cause, read) == (StopCause.REFUSED, [])
    assert (await agent.run("Order")).usage.output_tokens == 10


@pytest.mark.parametrize(
    ("returned", "sent"), [(None, "a"), (True, "a"), ("b", "b"), (["b"], "b"), (UserMessage("b"), "b")]
)
async def test_what_a_validator_may_return(returned, sent):
    model = ScriptedModel(["Hi."])
    picture = Image(b"\x89PNG....", media_type="image/png")
    await Agent(model, input_validator=lambda message, ctx: returned).run(["a", picture])
    [message] = model.requests[0].messages
    assert (message.text, bool(message.media)) == (sent, sent == "a")


async def test_a_wrong_return_value_passes_nothing():
    model = ScriptedModel([])
    for returned in ([], 5, Stop):
        with pytest.raises(ConfigError, match="input_validator returned"):
            await Agent(model, input_validator=lambda message, ctx, returned=returned: returned).run("Hi")
    assert (await Agent(model, input_validator=lambda *_: Refuse("No.")).run("Hi")).text == "No."
    with pytest.raises(ConfigError, match="Refuse takes"):
        Refuse(" ")


async def test_a_prompt_that_a_guard_refused_stays_out_when_the_next_is_appended():
    model = ScriptedModel(["Fine."])
    agent = Agent(model, guards=[lambda ctx: Refuse("No.") if ctx.transcript.messages[-1].text == "bad" else None])
    refused = await agent.run("bad")
    await refused.conversation.append("good")
    assert (await agent.resume(refused.conversation)).run_id != refused.run_id
    assert prompts(model.requests[0]) == ["good"]


async def test_one_refusal_covers_all_the_bad_messages_of_an_import():
    model = ScriptedModel(["Fine."])
    agent = Agent(model, input_validator=Checker())
    conversation = Conversation.from_messages([{"role": "user", "content": text} for text in ("bad", "a", "bad", "b")])
    assert (await agent.resume(conversation)).stop_cause is StopCause.REFUSED
    await agent.resume(conversation)
    assert prompts(model.requests[0]) == ["A", "B"]


async def test_a_refusal_from_a_tool_leaves_nothing_to_approve():
    def refuse() -> None:
        raise Refuse("No.")

    tools = [tool(lambda: "paid", name="pay", needs_approval=True), refuse]
    result = await Agent(ScriptedModel([[call("pay"), call("refuse")]]), tools=tools).run("Go.")
    assert (result.stop_cause, result.pending) == (StopCause.REFUSED, ())


async def test_a_message_that_a_crash_left_unchecked_does_not_refuse_the_next_run():
    def save(message, ctx):
        saved.append(ctx.conversation.to_json())

    saved = []
    await Agent(ScriptedModel(["Unused."]), input_validator=save).run("bad")
    model = ScriptedModel(["Fine."])
    result = await Agent(model, input_validator=Checker()).run("good", conversation=Conversation.from_json(saved[0]))
    assert result.stop_cause is StopCause.COMPLETED
    assert prompts(model.requests[0]) == ["GOOD"]
