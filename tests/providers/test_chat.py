import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentrt import Agent, AgentConfig, PayloadCapture, StopCause, Usage, tool
from agentrt.events import ModelCompleted, ReasoningDelta
from agentrt.providers import OpenAIChat
from tests.support.runs import read
from tests.support.server import Server, call_delta, delta, sse, streamed, whole, wire_call
from tests.support.wire import decode, split


def echo(value: str = "none") -> str:
    """Say it back."""
    return value


async def exchange(*replies, tools=(echo,), **options):
    async with Server(*replies) as server:
        agent = Agent(OpenAIChat("m", base_url=server.url), tools=tools, **options)
        events, result = await read(agent.stream("go", capture=PayloadCapture(True, True)))
    return events, result, server.bodies


def results(body):
    return [message["content"] for message in body["messages"] if message["role"] == "tool"]


async def test_the_request_on_the_wire():
    async with Server(whole(None, [wire_call("echo", '{"value": "é"}')]), whole("done")) as server:
        model = OpenAIChat(
            "m",
            base_url=server.url + "/?v=1",
            api_key="key\n",
            temperature=0,
            headers={"X-A": "b"},
            extra_body={"seed": 1},
        )
        result = await Agent(model, tools=[echo], config=AgentConfig(system_prompt="S", max_tokens=50)).run("go")
    request = server.requests[1]
    assert (request.path, request.headers["authorization"], request.headers["x-a"]) == (
        "/v1/chat/completions?v=1",
        "Bearer key",
        "b",
    )
    body = request.json
    assert body["messages"].pop(0)["content"].startswith("S")
    assert body == {
        "model": "m",
        "stream": False,
        "max_tokens": 50,
        "temperature": 0,
        "seed": 1,
        "tools": [
            {
                "type": "function",
                "function": {"name": "echo", "description": "Say it back.", "parameters": tool(echo).schema},
            }
        ],
        "messages": [
            {"role": "user", "content": "go"},
            {"role": "assistant", "content": None, "tool_calls": [wire_call("echo", '{"value":"é"}')]},
            {"role": "tool", "tool_call_id": "call_1", "content": "é"},
        ],
    }
    assert (result.output, result.usage, server.connections) == ("done", Usage(20, 0, 0, 10), 1)


@pytest.mark.parametrize(
    "pieces",
    [
        [call_delta('{"value":"a"}', "echo", index=0, id="x"), call_delta('{"value":"b"}', "echo", index=0, id="y")],
        [call_delta('{"value":"a"}', "echo", index=0), call_delta('{"value":"b"}', "echo", index=1, id="")],
        [call_delta('{"value":"a"}', "echo", index=0), call_delta('{"value":"b"}', "echo", index=0)],
        [call_delta('{"value":"a"}', "echo", index=0, id="x"), call_delta('{"value":"b"}', "echo", index=1, id="x")],
        [call_delta('{"value":', "echo"), call_delta('"a"}'), call_delta({"value": "b"}, "echo")],
        [
            call_delta('{"value":', "echo", index=0, id="x"),
            call_delta('{"value":', "echo", index=1, id="y"),
            call_delta('"a"}', index=0),
            call_delta('"b"}', "echo", index=1, id="y"),
        ],
        [
            call_delta('{"value":', "echo", index=0, id="x"),
            call_delta('{"value":', "echo", index=0, id="y"),
            call_delta('"a"}', "echo", index=0, id="x"),
            call_delta('"b"}', index=0, id="y"),
        ],
    ],
)
async def test_streamed_calls_are_kept_apart_whatever_their_ids_and_indexes(pieces):
    _, _, bodies = await exchange(streamed(*pieces), streamed("done"))
    calls, *answers = bodies[1]["messages"][-3:]
    ids = [call["id"] for call in calls["tool_calls"]]
    assert results(bodies[1]) == ["a", "b"]
    assert all(ids) and len(set(ids)) == 2 and ids == [answer["tool_call_id"] for answer in answers]


async def test_bad_arguments_and_names_are_replayed_in_a_legal_form():
    calls = [wire_call("echo", "{oops", "a"), wire_call("echo", "", "b"), wire_call("no such.tool!", "{}", "c/" * 40)]
    _, result, bodies = await exchange(whole(None, calls), whole("done"))
    replayed = bodies[1]["messages"][-4]["tool_calls"]
    assert [call["function"]["arguments"] for call in replayed] == ["{}"] * 3
    assert replayed[2]["function"]["name"].isidentifier()
    assert "{oops" in results(bodies[1])[0] and results(bodies[1])[1] == "none" and result.output == "done"


async def test_a_tool_whose_name_hosts_refuse_still_works():
    def first(request):
        return whole(None, [wire_call(request.json["tools"][0]["function"]["name"])])

    _, _, bodies = await exchange(first, whole("done"), tools=[tool(echo, name="météo.get")])
    assert bodies[0]["tools"][0]["function"]["name"].isascii() and results(bodies[1]) == ["none"]


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (sse(delta("Hi"), "[DONE]"), StopCause.COMPLETED),
        (sse(delta("Hi", "stop")), StopCause.COMPLETED),
        (sse(delta("Hi", "stop"), drop=True), StopCause.COMPLETED),
        (sse(delta("Hi", "stop"), "[DONE]", 1000), StopCause.COMPLETED),
        (sse(b'data: {"choices":[{"delta":{"content":"Hi"},"finish_reason":"stop"}]}'), StopCause.COMPLETED),
        (sse(b"event: ping\ndata: pong\n\n", b": hi\n\n", {"new": 1}, delta("Hi", "stop")), StopCause.COMPLETED),
        (whole("Hi", finish=None), StopCause.COMPLETED),
        (streamed("Hi", finish="length"), StopCause.TRUNCATED),
        (sse(delta("Hi", "length"), delta(finish="stop")), StopCause.TRUNCATED),
        (streamed("Hi", finish="brand_new"), StopCause.TRUNCATED),
        (streamed("Hi", finish="content_filter"), StopCause.REFUSED),
        (whole(None, refusal="Hi"), StopCause.REFUSED),
    ],
)
async def test_how_a_reply_ends(reply, cause):
    events, result, _ = await exchange(reply)
    assert (result.stop_cause, result.text, events.text) == (cause, "Hi", "Hi")


TEXT = "a\u2028é😀\r\n\x85z"


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.booleans(), st.randoms(use_true_random=False))
def test_chunk_boundaries_change_nothing(newline, escaped, random):
    events = [json.dumps(delta(piece), ensure_ascii=escaped) for piece in (TEXT, TEXT)]
    events += [json.dumps(delta("\ud83d")), json.dumps(delta("\ude00", "stop")), "[DONE]"]
    body = ("\ufeff" + "".join(f"data: {event}{newline * 2}" for event in events)).encode()
    response, seen = asyncio.run(decode(OpenAIChat, split(body, random)))
    assert response.text == seen.text == TEXT * 2 + "😀"


@given(st.randoms(use_true_random=False))
def test_inline_thinking_is_reasoning_however_it_is_cut(random):
    for written, reasoning, text in [
        ("\n<think>a < b</think>\n\nYes <think>", "a < b", "Yes <think>"),
        (" <thing>x", "", " <thing>x"),
        ("<thi", "", "<thi"),
    ]:
        response, seen = asyncio.run(decode(OpenAIChat, streamed(*split(written, random)).chunks))
        assert (response.reasoning, response.text, seen.text) == (reasoning, text, text)


@pytest.mark.parametrize("name", ["reasoning", "reasoning_content"])
async def test_reasoning_streams_apart_and_goes_back_under_its_own_name(name):
    first = streamed(delta(**{name: "Let me "}), delta(**{name: "see."}), call_delta("{}", "echo", id="a"))
    events, _, bodies = await exchange(first, streamed("done"))
    assert [event.text for event in events.of(ReasoningDelta)] == ["Let me ", "see."] and events.text == "done"
    assert bodies[1]["messages"][-2][name] == "Let me see."


async def test_usage_is_read_or_else_estimated_and_marked():
    usage = {
        "prompt_tokens": 100,
        "completion_tokens": 12,
        "total_tokens": 174,
        "prompt_tokens_details": {"cached_tokens": 60},
    }
    events, _, _ = await exchange(whole(None, [wire_call("echo")], usage=usage), whole("done", usage=None))
    reported, estimated = events.of(ModelCompleted)
    assert (reported.usage, reported.estimated, reported.request_id) == (Usage(100, 60, 0, 74), False, "reply-1")
    assert estimated.estimated and estimated.usage.input_tokens > 0 and estimated.usage.output_tokens > 0


async def test_a_call_left_blank_by_an_unknown_stop_does_not_run():
    _, _, bodies = await exchange(streamed(call_delta("", "echo", id="a"), finish="abort"), streamed("done"))
    assert "not run" in results(bodies[1])[0]
