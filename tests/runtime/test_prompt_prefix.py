"""`context_note`, fixed instructions, and `PromptCacheMissed`."""

from itertools import pairwise

import pytest
from attrs import evolve

from agentrt import Agent, ConfigError, Conversation, ModelError, Toolset, Usage, tool
from agentrt.events import PromptCacheMissed
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call

look = tool(lambda: "seen", name="look")


def looks_then_answers(request):
    return "Done." if request.messages[-1].role == "tool" else call("look")


def notes(request):
    return [message.text for message in request.messages if message.role == "note"]


async def test_a_note_is_added_only_when_it_differs_and_what_was_sent_stays():
    model, seen, asked = ScriptedModel(looks_then_answers), EventRecorder(), []
    agent = Agent(model, tools=[look], context_note=lambda ctx: asked.append(1) or ctx.deps, subscribers=[seen])
    conversation = Conversation()
    for page in (None, "a", "a", "b", None, "", "b"):
        conversation = Conversation.from_json(conversation.to_json())
        await agent.run("Hi", conversation=conversation, deps=page)
    assert notes(model.requests[-1]) == ["a", "b", "The last note about the context no longer applies.", "b"]
    assert len(asked) == 7
    assert all(later.messages[: len(first.messages)] == first.messages for first, later in pairwise(model.requests))
    assert seen.of(PromptCacheMissed) == []
    with pytest.raises(ConfigError, match="context_note must give text"):
        await agent.run("Hi", deps=5)


async def test_the_newest_note_survives_a_compaction():
    model = ScriptedModel(lambda request: Reply("Said.", usage=Usage(5000, output_tokens=5)))
    config = {"compact_at_tokens": 1000, "compact_keep_recent": 1, "compact_validate": False}
    agent = Agent(model, config=config, context_note=lambda ctx: ctx.deps)
    conversation = Conversation()
    for page in "abbbbbbbb":
        await agent.run("Hi", conversation=conversation, deps=page)
    assert notes(model.requests[-1])[1:] == ["b"]
    assert [entry.text for entry in await conversation.transcript() if getattr(entry, "pinned", False)] == ["a", "b"]


async def test_fixed_instructions_are_in_the_part_that_all_runs_share():
    model = ScriptedModel(lambda request: "Hi.")
    agent = Agent(model, config={"system_prompt": "One."}, instructions="Two.")
    await agent.run("Hi")
    await agent.run("Hi", config={"system_prompt": "Other."})
    assert [each.system[: each.stable_system] for each in model.requests] == ["One.\n\nTwo.", "Other.\n\nTwo."]


async def hide_second_prompt(request, ctx, call_next):
    messages = [each.map_text(str.upper) if each.text == "two" else each for each in request.messages]
    return await call_next(evolve(request, messages=messages))


@pytest.mark.parametrize(
    ("change", "missed"),
    [
        ({}, []),
        ({"tools": [look]}, [("tools", None)]),
        ({"instructions": "SECRET"}, [("system", None)]),
        ({"middleware": [hide_second_prompt]}, [("message", 2)]),
        ({"model": ScriptedModel([ModelError("busy", retryable=True), "Hi."], name="other")}, [("model", None)]),
    ],
)
async def test_a_miss_names_the_part_that_changed_in_another_process_too(change, missed):
    model, conversation, seen = ScriptedModel(lambda request: "Hi."), Conversation(), EventRecorder()
    for prompt in ("one", "two"):
        await Agent(model, subscribers=[seen]).run(prompt, conversation=conversation)
    changed = Agent(**{"model": model, **change}, subscribers=[seen])
    await changed.run("three", conversation=Conversation.from_json(conversation.to_json()))
    assert [(event.part, event.message_index) for event in seen.of(PromptCacheMissed)] == missed


async def test_an_agents_note_is_withdrawn_when_it_hands_back():
    model = ScriptedModel([call("transfer_to_shop"), call("transfer_to_front"), "Done."])
    back = Toolset(lambda ctx: [front.as_handoff(description="The rest.")])
    shop = Agent(model, name="shop", tools=[back], context_note=lambda ctx: "The cart has tea.")
    front = Agent(model, name="front", tools=[shop.as_handoff(description="Sells.")])
    await front.run("Hi")
    assert notes(model.requests[-1]) == ["The cart has tea.", "The last note about the context no longer applies."]


async def test_arguments_are_compared_as_the_json_that_is_sent():
    seen = EventRecorder()
    agent = Agent(ScriptedModel([call("look", at=(1, 10**30)), "Done.", "Again."]), tools=[look], subscribers=[seen])
    first = await agent.run("Hi")
    await agent.run("More", conversation=Conversation.from_json(first.conversation.to_json()))
    assert seen.of(PromptCacheMissed) == []
