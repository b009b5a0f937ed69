"""A checkpoint gives back every field of the state, wherever in a conversation it is made."""

import attrs

from agentrt import Conversation, Response, ToolCall, ToolResult, UserMessage
from agentrt.entries import Compacted, RunStart
from agentrt.guards.loop_guard import _Watch
from agentrt.history import checkpoint
from agentrt.history.prefix import checksums_of
from agentrt.history.transcript import CHECKPOINTED, Transcript
from tests.stores.test_long import World

# The test has its own list, so that it notices a field which is wrongly marked as transient.
NOT_KEPT = {
    *(f"Transcript.{name}" for name in ("_entries", "_offset", "_earlier", "_checkpointed")),
    *(f"Transcript.{name}" for name in ("_run_folds", "_conversation_folds")),
    "View.hidden",
}


def fields_of(value):
    """`value` as something that is compared field by field, as many state classes are not."""
    kind = type(value)
    if attrs.has(kind) and not kind.__module__.startswith("agentrt.core."):
        names = [field.name for field in attrs.fields(kind) if f"{kind.__name__}.{field.name}" not in NOT_KEPT]
        return {name: fields_of(getattr(value, name)) for name in names}
    if isinstance(value, dict):
        return [(key, fields_of(item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return kind, [fields_of(item) for item in value]
    return value


def state_of(transcript):
    folds = {name: transcript.fold(kind, whole=whole) for name, (kind, whole) in CHECKPOINTED.items()}
    return fields_of([transcript, folds])


def check_after_each(entries):
    """Gives the transcript after each entry, once its checkpoint has been checked."""
    transcript = Transcript()
    for entry in entries:
        transcript._add(entry)
        restored = checkpoint.load_checkpoint(checkpoint.dump_checkpoint(transcript, ""), "", len(transcript), None)
        assert state_of(restored) == state_of(transcript)
        yield transcript


async def test_every_field_comes_back_in_a_random_conversation():
    world = World(0)
    conversation = Conversation()
    used = []
    for _ in range(30):
        await world.step(conversation, used)
    entries = await conversation.transcript()
    *_, transcript = check_after_each(entries)
    assert transcript.prompt_count == sum(isinstance(entry, UserMessage) for entry in entries)


def test_a_paused_answer_comes_back():
    *_, transcript = check_after_each([RunStart("r", 0.0), UserMessage("Hi"), Response("Half", model="m", paused=True)])
    assert transcript.run.paused_text == "Half"


def test_a_message_that_came_while_calls_were_open_comes_back():
    reply = Response("", tool_calls=(ToolCall("c", "look", {}),), model="m")
    *_, transcript = check_after_each([RunStart("r", 0.0), reply, UserMessage("Also this")])
    assert transcript._view._after_calls == [UserMessage("Also this")]


def test_what_the_loop_guard_has_seen_comes_back():
    entries = [RunStart("r", 0.0), UserMessage("Hi")]
    for number in range(3):
        call = ToolCall(f"c{number}", "look", {})
        entries += [
            Compacted("So far.", 1),
            Response("", tool_calls=(call,), model="m"),
            ToolResult(call.id, "look", "the same"),
        ]
    *_, transcript = check_after_each(entries)
    assert transcript.fold(_Watch).tripped
    assert list(transcript.fold(_Watch)._earlier.values()) == [2]


def test_a_checkpoint_of_another_release_is_not_used(monkeypatch):
    text = checkpoint.dump_checkpoint(Transcript([UserMessage("Hi")]), "")
    monkeypatch.setattr(checkpoint, "_release", lambda: "another")
    monkeypatch.setattr(checkpoint, "_stamp", checkpoint._stamp.__wrapped__)
    assert checkpoint.load_checkpoint(text, "", 1, None) is None


def test_the_messages_come_back_with_their_checksums():
    reply = Response("", tool_calls=(ToolCall("c", "look", {"at": 1}),), model="m")
    transcript = Transcript([UserMessage("Hi"), reply, UserMessage("Also this")])
    restored = checkpoint.load_checkpoint(checkpoint.dump_checkpoint(transcript, ""), "", 3, None)
    assert restored.messages[0].memo["crc"]
    assert checksums_of(restored.messages) == checksums_of([attrs.evolve(each) for each in transcript.messages])
