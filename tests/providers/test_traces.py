"""What hosted tools leave in a reply: citations, calls, searches and images."""

import asyncio
import base64
import json

import httpx
import pytest

from agentrt import Agent, ModelError
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.providers.made_images import take_image, with_images
from tests.support.dialects import PNG, anthropic_stream, gemini_chunk
from tests.support.server import delta
from tests.support.wire import decode

URL = "https://example.com/a"
ENCODED = base64.b64encode(PNG).decode()
SEARCH = {"type": "server_tool_use", "id": "s1", "name": "web_search", "input": {}}
SEARCH_ITEM = {"type": "web_search_call", "id": "ws", "action": {"type": "search", "query": "q"}}
SEARCH_PART = {"toolCall": {"toolType": "GOOGLE_SEARCH_WEB", "args": {"queries": ["q"]}}}
JUNK = [None, 7, -1, 1e99, True, "x", [], [None], {}, {"a": []}, [[1]], "\ud800"]


def wire(body):
    """A list is a stream's events, and an object an unstreamed reply."""
    if isinstance(body, dict):
        return [json.dumps(body).encode()]
    return [f"data: {json.dumps(event)}\n\n".encode() for event in body]


async def read(dialect, body):
    return (await decode(dialect, wire(body)))[0]


def agent_for(dialect, bodies, *, name="m", sent=None, tools=(), output=None, **options):
    replies = iter(bodies)

    def respond(request):
        if sent is not None:
            sent.append(json.loads(request.content))
        return httpx.Response(200, content=b"".join(wire(next(replies))))

    http = httpx.AsyncClient(transport=httpx.MockTransport(respond))
    model = dialect(name, base_url="http://127.0.0.1/v1", http_client=http, **options)
    return Agent(model, tools=tools, stack=lambda _: [], **({"output_type": output} if output else {}))


def spans(reply):
    return [None if each.start is None else reply.text[each.start : each.end] for each in reply.citations]


def cite(start, end):
    return {"type": "url_citation", "url": URL, "title": "A", "start_index": start, "end_index": end}


def message(*contents, **fields):
    content = [{"type": "output_text", "text": text, "annotations": cited} for text, cited in contents]
    return {"type": "message", "content": content, **fields}


def chat(text, **fields):
    return {"choices": [{"message": {"content": text, **fields}, "finish_reason": "stop"}]}


def grounded(*segments, queries=("q",)):
    supports = [{"segment": segment, "groundingChunkIndices": [0]} for segment in segments]
    metadata = {"groundingChunks": [{"web": {"uri": URL}}], "groundingSupports": supports}
    return {"groundingMetadata": {**metadata, "webSearchQueries": list(queries)}, "finishReason": "STOP"}


async def test_gemini_counts_bytes_across_chunks_and_without_thoughts():
    segments = [{"startIndex": 7, "endIndex": 13}, {"endIndex": 1}, {"endIndex": 99}, {"endIndex": 2, "text": "no"}]
    chunks = [gemini_chunk({"text": "Hm", "thought": True}, {"text": "é😀 "})]
    reply = await read(Gemini, [*chunks, gemini_chunk({"text": "東京."}, **grounded(*segments))])
    assert spans(reply) == ["東京", None, None, None]


async def test_gemini_may_count_from_the_start_of_a_part():
    segment = {"partIndex": 1, "endIndex": 3, "text": "two"}
    reply = await read(Gemini, gemini_chunk({"text": "é one "}, {"text": "two"}, **grounded(segment)))
    assert spans(reply) == ["two"]


async def test_responses_counts_within_a_part_and_commentary_has_no_offsets():
    aside = message(("Looking.", [cite(0, 7)]), phase="commentary")
    answer = message(("😀 one ", [cite(2, 5), cite(2, 8)]), ("two", [cite(0, 3)]))
    assert spans(await read(OpenAIResponses, {"output": [aside, answer]})) == [None, "one", None, "two"]


async def test_responses_takes_annotations_that_come_only_as_events():
    events = [
        {"type": "response.output_item.added", "output_index": 0, "item": message()},
        {"type": "response.output_text.delta", "output_index": 0, "delta": "one two"},
        {"type": "response.output_text.annotation.added", "output_index": 0, "annotation": cite(4, 7)},
        {"type": "response.output_item.done", "output_index": 0, "item": message(("one two", []))},
        {"type": "response.completed", "response": {}},
    ]
    assert spans(await read(OpenAIResponses, events)) == ["two"]


async def test_offsets_allow_for_reasoning_tags():
    cited = [{"type": "url_citation", "url_citation": cite(*span)} for span in ((18, 21), (7, 9))]
    assert spans(await read(OpenAIChat, chat("<think>Hm</think> one", annotations=cited))) == ["one", None]


async def test_offsets_allow_for_a_surrogate_pair_in_two_deltas():
    halves = [{"type": "text_delta", "text": half} for half in ("\ud83d", "\ude00 ")]
    cited = [{"type": "citations_delta", "citation": {"url": URL}}, {"type": "text_delta", "text": "one"}]
    blocks = [({"type": "text"}, halves), ({"type": "text"}, cited), ({"type": "text", "text": "."}, [])]
    assert spans(await read(Anthropic, anthropic_stream(blocks, "end_turn"))) == ["one"]


async def test_a_citation_of_text_that_the_final_answer_replaces_has_no_offsets():
    content = [
        {"type": "text", "text": "It is one.", "citations": [{"url": URL}]},
        {"type": "tool_use", "id": "c", "name": "final_answer", "input": {"number": 1}},
    ]
    bodies = [{"content": content, "stop_reason": "tool_use"}]
    result = await agent_for(Anthropic, bodies, output=dict[str, int], profile={"formats": "never"}).run("go")
    assert [(each.url, each.start) for each in result.citations] == [(URL, None)]


def spoiled(value):
    """The value, with each piece of it in turn replaced by junk."""
    yield from JUNK
    if isinstance(value, dict):
        for key, item in value.items():
            yield from ({**value, key: other} for other in spoiled(item))
    elif isinstance(value, list):
        yield from ([other] for other in spoiled(value[0]))


@pytest.mark.parametrize(
    ("dialect", "good", "body"),
    [
        (OpenAIChat, [cite(0, 2)], lambda it: chat("ok", annotations=it)),
        (OpenAIChat, [{"image_url": {"url": ENCODED}}], lambda it: chat("ok", images=it)),
        (OpenAIChat, [{"type": "search", "index": 0, "arguments": "{}"}], lambda it: chat("ok", executed_tools=it)),
        (OpenAIResponses, [cite(0, 2)], lambda it: {"output": [message(("ok", it))]}),
        (
            OpenAIResponses,
            [{"type": "image", "url": ENCODED}],
            lambda it: {"output": [{"type": "code_interpreter_call", "outputs": it}, message(("ok", []))]},
        ),
        (Anthropic, [{"url": URL}], lambda it: {"content": [{"type": "text", "text": "ok", "citations": it}]}),
        (
            Gemini,
            grounded({"startIndex": 0, "endIndex": 2, "partIndex": 0, "text": "ok"})["groundingMetadata"],
            lambda it: gemini_chunk({"text": "ok"}, groundingMetadata=it),
        ),
        (Gemini, {"data": ENCODED}, lambda it: gemini_chunk({"text": "ok"}, {"inlineData": it})),
    ],
)
async def test_nothing_malformed_fails_a_good_reply(dialect, good, body):
    for other in spoiled(good):
        assert (await read(dialect, body(other))).text == "ok"


async def test_thousands_of_citations():
    segments = [{"startIndex": 2 * place, "endIndex": 2 * place + 2} for place in range(20_000)]
    reply = await read(Gemini, gemini_chunk({"text": "é" * 20_000}, **grounded(*segments)))
    assert [each.start for each in reply.citations] == list(range(20_000))


async def test_searches_are_worked_out_from_calls_where_the_body_has_no_count():
    page = {"type": "web_search_call", "action": {"type": "open_page", "url": URL}}
    files = {"type": "file_search_call", "queries": ["a", "b"]}
    own = {"type": "tool_search_call", "execution": "client"}
    output = [SEARCH_ITEM, {**SEARCH_ITEM, "id": "w2", "status": "failed"}, page, files, own, message(("ok", []))]
    reply = await read(OpenAIResponses, {"output": output})
    assert [call.kind for call in reply.hosted_calls] == ["web_search", "web_search", "web_fetch", "file_search"]
    assert reply.hosted_calls[0].input["query"] == "q"
    assert (reply.usage.searches, reply.usage.file_searches) == (1, 1)
    counted = await read(OpenAIResponses, {"output": output, "tool_usage": {"web_search": {"num_requests": 3}}})
    assert counted.usage.searches == 3


async def test_a_chat_search_model_bills_one_search():
    result = await agent_for(OpenAIChat, [chat("ok")], name="gpt-4o-search-preview").run("go")
    assert result.usage.searches == 1


async def test_a_call_that_groq_streams_twice_is_one():
    tool = {"index": 0, "type": "search", "arguments": '{"query": "q"}'}
    events = [delta(executed_tools=[tool]), delta(executed_tools=[{**tool, "output": "x"}]), delta("ok", "stop")]
    reply = await read(OpenAIChat, events)
    assert ([call.input for call in reply.hosted_calls], reply.usage.searches) == ([{"query": "q"}], 1)


@pytest.mark.parametrize(("model", "searches"), [("gemini-2.5-pro", 1), ("gemini-3-flash", 2)])
async def test_gemini_bills_by_the_reply_or_by_the_query(model, searches):
    body = gemini_chunk({"text": "ok"}, **grounded(queries=["", "a", "b", "a"])) | {"modelVersion": model}
    assert (await read(Gemini, body)).usage.searches == searches


async def test_a_query_that_gemini_reports_a_reply_late_is_counted_once():
    def add() -> int:
        """Add."""
        return 2

    first = gemini_chunk(SEARCH_PART, {"functionCall": {"name": "add"}}, finishReason="STOP")
    late = gemini_chunk({"text": "ok"}, **grounded())
    agent = agent_for(Gemini, [first, late, late], tools=[add])
    result = await agent.run("go")
    assert result.usage.searches == 1
    assert (await agent.run("again", conversation=result.conversation)).usage.searches == 1


BEGUN = [
    (Anthropic, anthropic_stream([(SEARCH, [])], "end_turn")[:3]),
    (OpenAIResponses, [{"type": "response.output_item.added", "output_index": 0, "item": SEARCH_ITEM}]),
    (Gemini, [gemini_chunk(SEARCH_PART)]),
]


@pytest.mark.parametrize(("dialect", "events"), BEGUN)
async def test_a_broken_reply_reports_the_searches_so_far(dialect, events):
    with pytest.raises(ModelError) as caught:
        await read(dialect, events)
    assert caught.value.usage.searches == 1


async def test_pings_are_a_sign_of_life_while_a_hosted_call_runs():
    events = wire(anthropic_stream([(SEARCH, []), ({"type": "text", "text": "ok"}, [])], "end_turn"))

    async def body():
        yield b"".join(events[:3])
        for _ in range(75):
            await asyncio.sleep(0.02)
            yield b": ping\n\n"
        yield b"".join(events[3:])

    http = httpx.AsyncClient(transport=httpx.MockTransport(lambda _: httpx.Response(200, content=body())))
    model = Anthropic("m", base_url="http://127.0.0.1/v1", http_client=http, idle_timeout_s=1)
    assert (await Agent(model, stack=lambda _: []).run("go")).text == "ok"


@pytest.mark.parametrize(
    ("dialect", "block"),
    [
        (OpenAIResponses, {"type": "image_generation_call", "id": "ig", "result": ENCODED}),
        (
            OpenAIResponses,
            {
                "type": "code_interpreter_call",
                "code": "plot()",
                "outputs": [{"type": "image", "url": f"data:image/png;base64,{ENCODED}"}],
            },
        ),
        (Gemini, {"inlineData": {"mimeType": "image/png", "data": ENCODED}, "thoughtSignature": "sig"}),
    ],
)
async def test_a_made_image_is_stored_once_and_goes_back_unchanged(dialect, block):
    body = gemini_chunk(block, finishReason="STOP") if dialect is Gemini else {"output": [block]}
    reply = await read(dialect, body)
    assert [image.data for image in reply.media] == [PNG]
    assert ENCODED not in str([each.data for each in reply.echo.blocks])
    sent = []
    agent = agent_for(dialect, [body, body], sent=sent)
    stored = (await agent.run("go")).conversation
    await agent.run("more", conversation=type(stored).from_json(stored.to_json()))
    assert block in (sent[1]["contents"][1]["parts"] if dialect is Gemini else sent[1]["input"])


def test_a_block_whose_image_was_removed_is_not_sent():
    block = {"result": ENCODED}
    take_image(block, ("result",), [])
    assert with_images(block, ()) is None
