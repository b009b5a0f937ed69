"""`from_messages(trusted=True)`."""

import base64

import pytest
from openai.types.chat import ChatCompletionMessage

from agentrt import Agent, ConfigError, Conversation, Image
from tests.support.dialects import PNG
from tests.support.server import wire_call
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer


def calling(*calls):
    return {"role": "assistant", "content": None, "tool_calls": list(calls)}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


HISTORY = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": [{"type": "text", "text": "Look."}]},
    ChatCompletionMessage.model_validate(calling(wire_call("look", "{}", "a"), wire_call("look", "{}", "x/y#1"))),
    result("x/y#1", "second"),
    {"role": "developer", "content": "Hurry."},
    result("a", "first"),
    calling(wire_call("look", '{"cut', "a"), wire_call("odd name!", "", "a"), wire_call("look", "[1]", None)),
    result("a", "third"),
    result("a", None),
    result(None, "fifth"),
    {"role": "assistant", "content": None, "refusal": "No."},
    {"role": "user", "content": "Please."},
    {"role": "assistant", "function_call": {"name": "look", "arguments": {"n": 1}}},
    {"role": "function", "name": "look", "content": "sixth"},
    calling(wire_call("look", "{}", "unanswered")),
]


async def test_each_call_is_followed_by_its_own_result():
    conversation = Conversation.from_messages(HISTORY, trusted=True)
    messages = (await Conversation.from_json(conversation.to_json()).transcript()).messages
    calls = [call for message in messages if message.role == "assistant" for call in message.tool_calls]
    results = [message for message in messages if message.role == "tool"]
    assert [each.call_id for each in results] == [call.id for call in calls]
    assert len({call.id for call in calls}) == 7
    assert [each.text for each in results[:6]] == ["first", "second", "third", "", "fifth", "sixth"]
    assert results[6].outcome == "unknown"
    assert calls[2].malformed == '{"cut'
    assert [message.text for message in messages if message.role == "note"] == ["Be brief.", "Hurry."]
    assert [message.text for message in await conversation.messages()] == ["Look.", "No.", "Please."]


@pytest.mark.real_time
@pytest.mark.parametrize("spec", MODELS)
async def test_every_host_takes_the_history_and_no_call_runs(spec):
    ran = []

    def look() -> None:
        ran.append(True)

    async with StrictServer(spec, lambda asked: asked.reply("Done.")) as server, Agent(server.model()) as agent:
        assert (await agent.run("Go.", conversation=Conversation.from_messages(HISTORY, trusted=True))).has_output
        try:
            resumed = await agent.resume(Conversation.from_messages(HISTORY, trusted=True), tools=[look])
        except ConfigError as error:
            pytest.skip(f"it takes no tools: {error}")
    assert resumed.output == "Done."
    assert not ran


async def test_images_are_kept():
    urls = ["data:image/png;base64," + base64.b64encode(PNG).decode(), "https://example.com/a.png"]
    content = [{"type": "image_url", "image_url": {"url": url}} for url in urls]
    [message] = await Conversation.from_messages([{"role": "user", "content": content}], trusted=True).messages()
    assert message.media == (Image(PNG), Image.from_url(urls[1]))


@pytest.mark.parametrize(
    "message",
    [
        "Hi",
        {"role": "robot", "content": "Hi"},
        {"role": "user", "text": "Hi"},
        {"role": "user", "content": [{"type": "input_audio"}]},
        {"role": "user", "content": [{"type": "file", "file": {"file_id": "f"}}]},
        {"role": "user", "content": [{"type": "image_url", "image_url": "data:image/png;base64,?"}]},
        result("nobody", "Hi"),
        calling({"id": "a", "function": {}}),
    ],
)
def test_what_cannot_be_imported_is_named(message):
    with pytest.raises(ConfigError, match=r"^message 1: "):
        Conversation.from_messages([{"role": "user", "content": "Hi"}, message], trusted=True)
