import pytest

from agentrt import Agent, FallbackPolicy, ModelError
from agentrt.events import ReplyReissued
from agentrt.providers import OpenAIChat
from agentrt.testing import Reply, ScriptedModel
from tests.support.dialects import gemini_chunk
from tests.support.hosts import hosted, says
from tests.support.runs import read
from tests.support.server import Server, as_json, call_delta, error, sse, streamed, whole, wire_call

CALL = '{"name": "find", "arguments": {"city": "Oslo"}}'
OSLO = '{"city":"Oslo"}'


def finder(cities):
    def find(city: str = "nowhere") -> None:
        cities.append(city)

    return find


@pytest.mark.parametrize(
    "text",
    [
        CALL,
        f"```json\n{CALL}\n```",
        f"[{CALL}]",
        '{"type": "function", "function": {"name": "find", "parameters": {}}}',
        f"I will look.\n<tool_call>\n{CALL}\n</tool_call>",
        "<function=find>\n<parameter=city>Oslo</parameter>\n</function>",
        f"[TOOL_CALLS]find[ARGS]{OSLO}",
        '[find(city="Oslo")]',
        '```tool_code\nprint(default_api.find(city="Oslo"))\n```',
        "<tool_call>\n<function=find>\n<parameter=city>Oslo</parameter>",
        '<function_calls>\n<invoke name="find">',
        "<|channel|>commentary to=functions.find<|message|>{}",
    ],
)
async def test_a_call_written_as_text_never_runs_and_the_model_is_asked_again(text):
    cities, model = [], ScriptedModel([text, "Sunny."])
    events, result = await read(Agent(model, tools=[finder(cities)]).stream("go"))
    assert result.output == events.text == "Sunny."
    assert not cities
    assert [event.reason for event in events.of(ReplyReissued)] == ["bad_call"]
    assert "written as text" in model.requests[1].messages[-1].text


@pytest.mark.parametrize(
    "text",
    [
        f"You can call it like this: {CALL}",
        f"The format is:\n```\n<tool_call>{CALL}</tool_call>\n```",
        '{"name": "other", "arguments": {}}',
        '{"name": "find", "size": 3}',
        "find (the city)",
        'find(city="Oslo") found nothing (sorry)',
        '```python\ntext.find(sub="a")\n```',
        "```python\nfind(city=name)\n```",
        'Add this:\n\n<invoke partnerLink="a"/>\n\nThen find errors.',
        pytest.param("```" + "\n" * 200_000 + "<b>x", id="many blank lines"),
    ],
)
async def test_text_that_only_speaks_of_a_call_is_an_answer(text):
    assert (await Agent(ScriptedModel([text]), tools=[finder([])]).run("go")).output == text


async def test_a_typed_answer_may_look_like_a_call():
    assert (await Agent(ScriptedModel([CALL]), tools=[finder([])], output_type=dict).run("go")).output["name"] == "find"


async def test_a_model_that_keeps_writing_calls_fails_over():
    stubborn = ScriptedModel(lambda _: CALL)
    with pytest.raises(ModelError, match="as text"):
        await Agent(stubborn, tools=[finder([])]).run("go")
    assert len(stubborn.requests) == 3
    policy = {"fallback": FallbackPolicy([ScriptedModel(["Sunny."])])}
    assert (await Agent(stubborn, tools=[finder([])], policy=policy).run("go")).output == "Sunny."


async def test_a_finish_that_announces_calls_and_has_none_is_asked_again():
    model = ScriptedModel([Reply("Let me look.", finish="tool_calls"), "Sunny."])
    assert (await Agent(model, tools=[finder([])]).run("go")).output == "Sunny."


@pytest.mark.parametrize(
    ("spec", "reply"),
    [
        ("groq:m", error(400, "Tool call validation failed: missing city", code="tool_use_failed")),
        ("groq:m", sse({"error": {"message": "Failed to call a function.", "code": "tool_use_failed"}})),
        ("ollama:m", error(500, "error parsing tool call: raw='{'")),
        ("google:m", as_json(gemini_chunk(finishReason="MALFORMED_FUNCTION_CALL"))),
        (
            "openrouter:m",
            sse({"choices": [{"finish_reason": "stop", "native_finish_reason": "MALFORMED_FUNCTION_CALL"}]}),
        ),
    ],
)
async def test_a_bad_call_that_the_host_reports_gets_another_try(spec, reply):
    async with Server(reply, says()) as server:
        assert (await Agent(hosted(spec, server), tools=[finder([])]).run("go")).output == "ok"
    assert b"could not be read" in server.requests[1].body


def pieces(*arguments, repeat_head=False):
    head = {"name": "find", "id": "a"}
    return [call_delta(text, index=0, **(head if repeat_head or not n else {})) for n, text in enumerate(arguments)]


@pytest.mark.parametrize(
    ("reply", "cities"),
    [
        (streamed(*pieces("{}", '{"city":', '"Oslo"}')), ["Oslo"]),
        (streamed(*pieces('{"city":', '"Oslo"}', OSLO)), ["Oslo"]),
        (streamed(*pieces(OSLO, "{}")), ["Oslo"]),
        (streamed(*pieces('{"ci', '{"city":"O', OSLO)), ["Oslo"]),
        (streamed(*pieces("{}", OSLO, repeat_head=True)), ["Oslo"]),
        (streamed(*pieces(OSLO, OSLO, repeat_head=True)), ["Oslo"]),
        (whole(None, [wire_call("find", OSLO + OSLO)]), ["Oslo"]),
        (streamed(*pieces(OSLO, '{"city":"Rome"}')), []),
        (whole(None, [wire_call("find<|channel|>commentary", OSLO)]), ["Oslo"]),
        (whole(None, [wire_call("functions.find:0", OSLO)]), ["Oslo"]),
        (whole(None, [wire_call("find_all", OSLO)]), []),
    ],
)
async def test_only_what_is_unambiguous_is_read(reply, cities):
    found = []
    async with Server(reply, whole("ok")) as server:
        await Agent(OpenAIChat("m", base_url=server.url), tools=[finder(found)]).run("go")
    assert found == cities
