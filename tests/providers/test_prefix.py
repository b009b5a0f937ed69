"""What has been sent stays as it was, so that providers can cache it."""

from datetime import UTC, datetime, timedelta

import pytest
from attrs import evolve

from agentrt import Agent, Conversation
from agentrt.events import NoteAdded
from agentrt.testing import EventRecorder, ScriptedModel
from tests.support.hosts import sent


async def test_the_date_line_is_fixed_and_each_later_date_is_one_note_before_its_prompt():
    now, events, model = datetime(2030, 6, 30, 12, tzinfo=UTC), EventRecorder(), ScriptedModel(lambda _: "ok")
    agent, conversation = (
        Agent(model, clock=lambda: now, config={"timezone": "UTC"}, observers=[events]),
        Conversation(),
    )
    for days, prompt in enumerate(["one", "two", "three"]):
        now += timedelta(days=days % 2)
        conversation = Conversation.from_json(conversation.to_json())
        await agent.run(prompt, conversation=conversation)
    note = "The date has changed. Today is Monday, 2030-07-01 (UTC, UTC+00:00)."
    assert len({request.system for request in model.requests}) == 1
    assert [message.text for message in model.requests[-1].messages] == ["one", "ok", note, "two", "ok", "three"]
    assert len(events.of(NoteAdded)) == 1
    fork = await conversation.fork(before=(await conversation.messages())[2].id)
    await agent.run("again", conversation=fork)
    assert [message.text for message in model.requests[-1].messages] == ["one", "ok", note, "again"]


@pytest.mark.parametrize(
    ("edit", "shared"),
    [
        (lambda text: text.replace("Write to", "Ask"), "Be kind.\n\nAsk a@shop.test."),
        (lambda text: text.replace("@shop.test", ""), "Be kind.\n\nWrite to a."),
        (lambda text: f"Rules:\n\n{text}", "Rules:\n\nBe kind.\n\nWrite to a@shop.test."),
        (lambda text: f"{text}\n\nMore for this user.", "Be kind.\n\nWrite to a@shop.test."),
        (lambda text: text.replace("\n\n", " ").replace("@", ""), "Be kind."),
    ],
)
async def test_the_cache_mark_stays_at_the_end_of_the_shared_part_when_a_layer_edits_the_prompt(edit, shared):
    async def layer(request, ctx, call_next):
        return await call_next(evolve(request, system=edit(request.system)))

    config = {"system_prompt": "Be kind.\n\nWrite to a@shop.test."}
    body = await sent(
        "anthropic:m", config=config, instructions=lambda _: "The user is b@shop.test.", middleware=[layer]
    )
    assert [block["text"].strip() for block in body["system"] if "cache_control" in block] == [shared]
