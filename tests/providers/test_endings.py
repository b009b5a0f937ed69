"""Each dialect's own stop reasons, pauses and errors."""

import pytest

from agentrt import Agent, ContextOverflow, ModelError, Stop, StopCause, Usage
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.tools import WebSearch
from tests.support.dialects import anthropic_stream, gemini_chunk, reply
from tests.support.runs import read
from tests.support.sdks import assert_accepted
from tests.support.server import Server, as_json, error, sse
from tests.support.wire import decode

TEXT = ({"type": "text", "text": ""}, [{"type": "text_delta", "text": "Hi"}])
CALL = ({"type": "tool_use", "id": "a", "name": "f"}, [])
SEARCH = (
    {"type": "server_tool_use", "id": "srv", "name": "web_search", "input": {}},
    [{"type": "input_json_delta", "partial_json": piece} for piece in ("", '{"q":', '"x"}')],
)


def response(status, *content, **fields):
    body = {"status": status, "output": [{"type": "message", "content": list(content)}], **fields}
    return {"type": f"response.{status}", "response": body}


def incomplete(reason):
    return [response("incomplete", {"type": "output_text", "text": "Hi"}, incomplete_details={"reason": reason})]


@pytest.mark.parametrize(
    ("dialect", "events", "finish"),
    [
        (Anthropic, anthropic_stream([TEXT], "stop_sequence"), "stop"),
        (Anthropic, anthropic_stream([TEXT], "refusal"), "content_filter"),
        (Anthropic, anthropic_stream([TEXT], "model_context_window_exceeded"), "length"),
        (Anthropic, anthropic_stream([TEXT], "server_timeout"), "other"),
        (Anthropic, anthropic_stream([TEXT, CALL], "server_timeout"), "length"),
        (Anthropic, anthropic_stream([TEXT, CALL], "max_tokens"), "length"),
        (OpenAIResponses, [response("completed", {"type": "refusal", "refusal": "Hi"})], "content_filter"),
        (OpenAIResponses, incomplete("content_filter"), "content_filter"),
        (OpenAIResponses, incomplete("max_output_tokens"), "length"),
        *[
            (OpenAIResponses, incomplete(why), "other")
            for why in ("max_messages", "steered", "reasoning_deadline_exceeded")
        ],
        *[(Gemini, [gemini_chunk({"text": "Hi"}, finishReason=why)], "content_filter") for why in ("SAFETY", "SPII")],
        *[
            (Gemini, [gemini_chunk({"text": "Hi"}, finishReason=why)], "other")
            for why in ("OTHER", "MISSING_THOUGHT_SIGNATURE", "CONTINUATION")
        ],
    ],
)
async def test_a_stop_reason(dialect, events, finish):
    answer, _ = await decode(dialect, sse(*events).chunks)
    assert (answer.text, answer.finish) == ("Hi", finish)


async def test_a_blocked_prompt_is_a_refusal():
    assert (await decode(Gemini, sse({"promptFeedback": {"blockReason": "OTHER"}}).chunks))[
        0
    ].finish == "content_filter"


def anthropic_error(kind, **fields):
    return {"type": "error", "error": {"type": kind, "message": "no", **fields}}


def gemini_429(detail):
    return error(429, status_name="RESOURCE_EXHAUSTED", details=[detail])


@pytest.mark.parametrize(
    ("dialect", "http", "retryable"),
    [
        *[
            (
                Anthropic,
                sse(*anthropic_stream([TEXT], None)[:3], anthropic_error(kind)),
                kind != "invalid_request_error",
            )
            for kind in ("overloaded_error", "api_error", "rate_limit_error", "timeout_error", "invalid_request_error")
        ],
        (Anthropic, as_json(anthropic_error("overloaded_error"), 529), True),
        (
            Anthropic,
            as_json(anthropic_error("rate_limit_error", details={"error_code": "enforced_spend_limit_reached"}), 429),
            False,
        ),
        (
            Anthropic,
            as_json(anthropic_error("rate_limit_error", details={"error_code": "ramp_limit_exceeded"}), 429),
            True,
        ),
        (Anthropic, sse(*anthropic_stream([CALL], "schema_enforcement_failed")), True),
        (OpenAIResponses, sse(response("failed", error={"code": "server_error", "message": "no"})), True),
        (OpenAIResponses, sse(response("failed", error={"code": "invalid_prompt", "message": "no"})), False),
        (OpenAIResponses, sse({"type": "error", "code": "rate_limit_exceeded", "message": "no"}), True),
        (OpenAIResponses, sse({"type": "error", "code": "insufficient_quota", "message": "no"}), False),
        (Gemini, sse(gemini_chunk({"text": "Hi"}), {"error": {"code": 503, "message": "no"}}), True),
        (Gemini, gemini_429({"violations": [{"quotaId": "RequestsPerDayPerProject"}]}), False),
        (Gemini, sse(gemini_chunk({"text": "4"}, finishReason="STOP"), gemini_chunk({"text": "2"})), True),
        (Gemini, sse(gemini_chunk({"text": "4"}), b'{\n  "error": {\n  "code": 400}\n}\n'), False),
        (OpenAIResponses, sse(response("failed", error={"code": "image_parse_error", "message": "no"})), False),
        (Gemini, gemini_429({"violations": [{"quotaId": "RequestsPerMinute"}]}), True),
    ],
)
async def test_an_error(dialect, http, retryable):
    with pytest.raises(ModelError) as caught:
        await decode(dialect, http.chunks, status=http.status, headers={"content-type": http.content_type})
    assert caught.value.retryable == retryable


async def test_gemini_asks_for_its_wait_in_the_body():
    with pytest.raises(ModelError) as caught:
        await decode(Gemini, gemini_429({"retryDelay": "17s"}).chunks, status=429)
    assert caught.value.retry_after_s == 17


async def test_an_overflow_inside_a_stream():
    with pytest.raises(ContextOverflow):
        await decode(OpenAIResponses, sse({"type": "error", "code": "context_length_exceeded", "message": "no"}).chunks)


async def test_anthropic_usage_adds_the_cache_and_an_incomplete_block_is_dropped():
    events = anthropic_stream([TEXT, CALL], "end_turn")
    events[-3]["incomplete"] = True
    events[-2]["usage"] |= {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}
    answer, _ = await decode(Anthropic, sse(*events).chunks)
    assert (answer.tool_calls, answer.usage) == ((), Usage(321, 20, 300, 5))


async def test_a_paused_turn_goes_back_as_it_is_and_the_answer_is_both_halves():
    async with Server(sse(*anthropic_stream([TEXT, SEARCH], "pause_turn")), reply(Anthropic, " there")) as server:
        agent = Agent(Anthropic("claude-sonnet-4-5", base_url=server.url), tools=[WebSearch()])
        events, result = await read(agent.stream("go"))
    assert events.text == result.output == "Hi there"
    assert server.bodies[1]["messages"][-1] == {
        "role": "assistant",
        "content": [{"type": "text", "text": "Hi"}, {**SEARCH[0], "input": {"q": "x"}}],
    }


@pytest.mark.parametrize("target", [Anthropic, OpenAIChat])
async def test_a_paused_turn_that_is_not_continued_leaves_a_valid_history(target):
    async with Server(sse(*anthropic_stream([TEXT, SEARCH], "pause_turn")), reply(target, " there")) as server:
        agent = Agent(Anthropic("m", base_url=server.url), stack=lambda _: [], guards=[stop_after_one_turn])
        paused = await agent.run("go")
        other = Agent(target("m", base_url=server.url))
        await other.run("next", conversation=await paused.conversation.fork())
        assert (await other.resume(paused.conversation)).output == "Hi there"
    assert b"srv" not in server.requests[1].body
    for body in server.bodies[1 : 2 if target is Anthropic else 3]:
        assert_accepted(target, body)


async def stop_after_one_turn(ctx):
    return Stop(StopCause.LOOP) if ctx.transcript.run.turns else None


async def test_a_gemini_continuation_repeats_the_request_with_the_newest_token():
    hops = [as_json(gemini_chunk({"text": text}, finishReason="CONTINUATION", continuationToken=text)) for text in "ab"]
    async with Server(*hops, reply(Gemini, "c")) as server:
        agent = Agent(Gemini("m", base_url=server.url))
        result = await agent.run("go")
        await agent.run("more", conversation=result.conversation)
    assert result.output == "abc"
    assert server.bodies[1:3] == [{**server.bodies[0], "continuationToken": token} for token in "ab"]
    assert server.bodies[3]["contents"][1]["parts"] == [{"text": text} for text in "abc"]
    assert_accepted(Gemini, server.bodies[3])


async def test_gemini_gets_its_own_ids_and_text_signatures_back():
    call = {"functionCall": {"id": "g1", "name": "f", "args": {}}}
    chunks = [
        gemini_chunk({"text": "Hi"}),
        gemini_chunk({"text": "", "thoughtSignature": "c2ln"}, call, finishReason="STOP"),
    ]
    async with Server(sse(*chunks), reply(Gemini, "Done.")) as server:
        await Agent(Gemini("m", base_url=server.url)).run("go")
    _, said, answered = server.bodies[1]["contents"]
    assert said["parts"] == [{"thoughtSignature": "c2ln", "text": "Hi"}, call]
    assert answered["parts"][0]["functionResponse"]["id"] == "g1"


@pytest.mark.parametrize(("status", "finish"), [("completed", "tool_calls"), ("incomplete", "length")])
async def test_responses_items_are_taken_once_whichever_event_brings_them(status, finish):
    call = {"type": "function_call", "id": "fc", "call_id": "a", "name": "f", "arguments": "{}", "status": status}
    events = [{"type": f"response.output_item.{step}", "output_index": 1, "item": call} for step in ("added", "done")]
    output = [{"type": "reasoning", "summary": [{"text": "Hm."}]}, call]
    answer, _ = await decode(OpenAIResponses, sse(*events, response("completed", output=output)).chunks)
    assert (len(answer.tool_calls), answer.reasoning, answer.finish) == (1, "Hm.", finish)


async def test_what_a_cut_left_unfinished_does_not_go_back():
    thinking = ({"type": "thinking", "thinking": "Hm", "signature": ""}, [])
    async with Server(sse(*anthropic_stream([TEXT, SEARCH, thinking], "max_tokens"))) as server:
        agent = Agent(Anthropic("m", base_url=server.url))
        await agent.run("more", conversation=(await agent.run("go")).conversation)
    assert server.bodies[1]["messages"][1]["content"] == [{"type": "text", "text": "Hi"}]
