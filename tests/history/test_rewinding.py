"""What a `Rewind` leaves of the prompt and of the page."""

import pytest

from agentrt import Agent, Approve, ConfigError, Conversation, Refuse, tool
from agentrt.entries import Compacted
from agentrt.history.rewinding import rewind
from agentrt.testing import ScriptedModel, call
from tests.support.databases import store_at
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer


async def append(conversation, entry):
    writer = await conversation._open()
    writer.stage(entry)
    await writer.close()


async def withdraw(conversation, text):
    [message] = [message for message in await conversation.messages() if message.text == text]
    await append(conversation, rewind(await conversation.transcript(), int(message.id)))


async def prompt_of(conversation):
    return [message.text for message in (await conversation._current()).messages if message.role != "note"]


async def test_a_withdrawn_compaction_gives_back_what_it_hid():
    agent = Agent(ScriptedModel(["1", "2", "3", "4"]))
    conversation = Conversation()
    for text in "abc":
        await agent.run(text, conversation=conversation)
    await append(conversation, Compacted("They said a, b and c.", 0))
    await withdraw(conversation, "c")
    for each in (conversation, Conversation.from_json(conversation.to_json()), await conversation.fork()):
        assert [message.text for message in (await each.transcript()).messages] == ["a", "1", "b", "2"]
        assert [message.text for message in await each.messages()] == ["a", "1", "b", "2"]


async def test_only_calls_that_ran_stay_and_none_waits():
    @tool(needs_approval=True)
    async def refund(cents: int) -> str:
        return "refunded"

    agent = Agent(ScriptedModel([call("refund", cents=5), call("refund", cents=6)]), tools=[refund])
    paused = await agent.run("Refund")
    conversation = paused.conversation
    await agent.resume(conversation, approvals={paused.pending[0].id: Approve(arguments={"cents": 3})})
    await withdraw(conversation, "Refund")
    _, result = await prompt_of(conversation)
    assert result.endswith('{"cents":3}]\nrefunded')
    assert await conversation.pending() == ()
    assert await conversation.messages(activity=True) == []


async def test_a_message_that_stays_keeps_its_check():
    model = ScriptedModel([call("look"), "Done."])
    agent = Agent(model, tools=[look], input_validator=redact)
    conversation = Conversation()
    await conversation.append("Card 4111")
    await agent.run("Look", conversation=conversation)
    await withdraw(conversation, "Look")
    assert await prompt_of(conversation) == ["Card ****", "", "seen"]


async def look() -> str:
    return "seen"


def redact(message, ctx):
    return message.text.replace("4111", "****")


async def test_a_message_that_came_while_a_call_waited_keeps_its_check():
    model = ScriptedModel([call("pay"), call("look"), "Done.", "Again."])
    agent = Agent(model, tools=[look, tool(look, name="pay", needs_approval=True)], input_validator=redact)
    conversation = (await agent.run("Pay")).conversation
    await conversation.append("Card 4111")
    await conversation.append("First")
    await agent.run("Second", conversation=conversation)
    await withdraw(conversation, "First")
    await agent.run("Edited", conversation=conversation)
    assert [each.text for each in model.requests[-1].messages if each.role == "user"] == ["Pay", "Card ****", "Edited"]


async def test_the_check_of_a_withdrawn_message_does_not_go_to_another():
    model = ScriptedModel([call("look"), "Done.", "Noted."])
    conversation = (await Agent(model, tools=[look]).run("Look")).conversation
    await Agent(model, input_validator=redact).run("Card 4111", conversation=conversation)
    [first_call] = [item for item in await conversation.messages(activity=True) if item.kind == "call"]
    await append(conversation, rewind(await conversation.transcript(), int(first_call.id.partition(".")[0])))
    assert await prompt_of(conversation) == ["Look", "", "seen"]


@pytest.mark.parametrize("ran", [True, False])
async def test_a_message_that_was_refused_before_the_withdrawn_part_stays_out(ran):
    async def screen(request, ctx, call_next):
        if request.messages[-1].text == "Forbidden":
            raise Refuse("No.")
        return await call_next(request)

    model = ScriptedModel(lambda request: "Yes.")
    agent = Agent(model, middleware=[screen])
    conversation = (await agent.run("Forbidden")).conversation
    await conversation.append("First")
    if ran:
        await agent.run("Second", conversation=conversation)
    await withdraw(conversation, "First")
    await agent.run("Edited", conversation=conversation)
    assert await prompt_of(conversation) == ["Edited", "Yes."]


@pytest.mark.real_time
async def test_pages_and_checkpoints_of_a_long_stored_conversation(address):
    history = [{"role": role, "content": f"{role} {number}"} for number in range(150) for role in ("user", "assistant")]
    async with store_at(address) as store:
        conversation = store.conversation("long")
        writer = await conversation._open()
        for entry in await Conversation.from_messages(history).transcript():
            writer.stage(entry)
        writer.stage(Compacted("Numbers.", 30))
        await writer.close()
        last = (await conversation.messages(limit=1))[0]
        await withdraw(conversation, "user 140")
        await conversation.append("edited")

        fresh = store.conversation("long")
        assert (await fresh._current())._offset > 0  # It is read from its checkpoint.
        expected = [*(message["content"] for message in history[:280]), "edited"]
        assert await prompt_of(fresh) == expected
        everything = await fresh.messages()
        assert [message.text for message in everything] == expected
        assert await fresh.messages(limit=3) == everything[-3:]
        assert await fresh.messages(limit=3, before=everything[-1].id) == everything[-4:-1]
        assert await fresh.messages(limit=3, after=everything[-3].id, activity=True) == everything[-2:]
        with pytest.raises(ConfigError, match="was withdrawn"):
            await fresh.messages(after=last.id)


@pytest.mark.parametrize("spec", MODELS)
async def test_strict_hosts_take_the_calls_that_stay(spec):
    steps = iter([True, False, False, False])

    def answer(asked):
        return asked.reply("Paying.", [(asked.call_id("pay", 0), "pay", {})]) if next(steps) else asked.reply("Paid.")

    async with (
        StrictServer(spec, answer) as server,
        Agent(server.model(), tools=[tool(lambda: "paid", name="pay")]) as agent,
    ):
        conversation = (await agent.run("Pay.")).conversation
        await withdraw(conversation, "Paying.")
        assert (await agent.resume(conversation)).output == "Paid."
        await withdraw(conversation, "Pay.")
        assert (await agent.run("Pay now.", conversation=conversation)).output == "Paid."
