"""Jobs of `wide.py`: large replies, typed answers, media and hosted tools."""

import asyncio
import base64
import json
import os
from collections.abc import AsyncIterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pytest
from agentrt import (
    Agent,
    Audio,
    Conversation,
    Document,
    Image,
    ModelError,
    ResponseFormat,
    Video,
)
from agentrt.integrations.asgi import SSEResponse
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from agentrt.stores import SQLiteStore
from agentrt.tools import WebSearch

from wide_case import (
    DONE,
    NEW_DATABASE,
    Jobs,
    case,
    echo,
    finish,
    read,
    served,
)
from wide_host import HOST
from wide_interfaces import Scene, case_through_each_interface

# isort: split
from tests.support.dialects import anthropic_stream, gemini_chunk, reply
from tests.support.server import Http, as_json, call_delta, sse, streamed, whole


@case("{} KB of arguments in 16-byte deltas", 200)
async def long_arguments(size: int) -> Jobs:
    deltas = [call_delta('{"text":"', "echo", index=0, id="a"), *[call_delta("x" * 16, index=0)] * (size * 1000 // 16)]
    yield partial(read, Agent(served(streamed(*deltas, call_delta('"}', index=0)), DONE), tools=[echo]))


async def images(size: int, dialect: Any) -> Jobs:
    conversation = Conversation()
    for _ in range(size):
        await conversation.append(["See.", Image(b"\x89PNG" + os.urandom(200_000))])
        await conversation.append("Seen.", role="assistant")
    step = reply(dialect, calls=[("a", "echo", {"text": "x"})])
    agent = Agent(served(step, step, reply(dialect, "Done."), dialect=dialect), tools=[echo])
    yield partial(finish, agent, conversation=conversation)


for kind in (OpenAIChat, OpenAIResponses, Anthropic, Gemini):
    case(f"3 turns after {{}} images of 200 KB, {kind.__name__}", 20, dialect=kind)(images)


@case("Typed output of {} records", 1000)
async def typed(size: int) -> Jobs:
    @dataclass
    class Line:
        sku: str
        cents: int
        note: str | None

    answer = json.dumps({"value": [{"sku": "A-1", "cents": n, "note": "ok"} for n in range(size)]})
    yield partial(finish, Agent(served(reply(OpenAIChat, answer)), output_type=list[Line]))


@case("{} KB of JSON records in 16-byte deltas, with partial output", 100, partial_output=True)
@case("{} KB of JSON records in 16-byte deltas, without partial output", 100, partial_output=False)
async def partial_answer(size: int, partial_output: bool) -> Jobs:
    """The format has no schema, so that the time of validation does not hide that of partial output."""
    lines = [{"sku": f"A-{n:06}", "cents": 100_000 + n, "note": "ok"} for n in range(size * 1000 // 52)]
    answer = json.dumps({"lines": lines})
    pieces = [answer[start : start + 16] for start in range(0, len(answer), 16)]
    agent = Agent(served(streamed(*pieces)), policy={"default_response_format": ResponseFormat.json_object()})
    yield partial(read, agent, partial_output=partial_output)


@case("{} deltas as Server-Sent Events", 2000)
async def deltas_as_sse(size: int) -> Jobs:
    async def send(message: dict[str, Any]) -> None:
        counts.append(message.get("body", b"").count(b'"type":"TextDelta"'))

    agent, scope, counts = Agent(served(streamed(*["word "] * size))), {"type": "http", "headers": []}, []
    yield lambda: SSEResponse(agent.stream("go"))(scope, asyncio.Event().wait, send)
    assert sum(counts) == size


@case("{} KB of JSON records with partial output, detached and followed", 30)
async def stored_partial_answer(size: int) -> Jobs:
    async def job() -> None:
        run = await agent.stream("go", conversation=store.conversation(), partial_output=True).detach()
        values = [event.value async for event in run.follow() if type(event).__name__ == "PartialOutput"]
        assert values[-1] == lines

    lines = [{"sku": f"A-{n:06}", "cents": 100_000 + n, "note": "ok"} for n in range(size * 1000 // 52)]
    answer = json.dumps({"value": lines})
    pieces = [answer[start : start + 16] for start in range(0, len(answer), 16)]
    agent = Agent(served(streamed(*pieces)), output_type=list[dict])
    async with SQLiteStore(NEW_DATABASE["SQLite"]()) as store:
        yield job


@case("Refusing {} MiB of empty objects in a typed answer", 3, where="answer")
@case("Refusing {} MiB of empty objects in streamed arguments", 3, where="arguments")
@case("Refusing {} MiB of empty objects in a body", 3, where="body")
async def refusing(size: int, where: str) -> Jobs:
    async def job() -> None:
        with pytest.raises(ModelError, match="more JSON values"):
            await agent.run("go")

    text = '{"value":[' + "{}," * (size * 2**20 // 3) + "{}]}"
    pieces = [text[start : start + 2**16] for start in range(0, len(text), 2**16)]
    if where == "body":
        http = Http([text.encode()])
    elif where == "arguments":
        http = streamed(call_delta("", "echo", index=0, id="a"), *[call_delta(piece, index=0) for piece in pieces])
    else:
        http = streamed(*pieces)
    agent = Agent(served(http), tools=[echo], output_type=list[dict])
    yield job


@case("3 turns after {} MB each of audio, video and text", 1)
async def other_media(size: int) -> Jobs:
    async def job() -> None:
        data = bytes(size * 10**6)
        audio, video = Audio.from_bytes(b"fLaC" + data), Video.from_bytes(b"\0\0\0\x18ftypmp42" + data)
        assert (await agent.run(["See.", audio, video, Document.from_bytes(text, name="a.csv")])).output == "Done."

    text = b"lamp,12,2.50\n" * (size * 10**6 // 13)
    step = reply(Gemini, calls=[("a", "echo", {"text": "x"})])
    agent = Agent(Gemini("gemini-2.5-flash", base_url=HOST.script(step, step, reply(Gemini, "Done."))), tools=[echo])
    yield job


@case_through_each_interface("{} images of 200 KB that the model made", 2)
async def made_images(size: int, store: Any) -> AsyncIterator[Scene]:
    pictures = [base64.b64encode(b"\x89PNG\r\n\x1a\n" + os.urandom(200_000)).decode() for _ in range(size)]
    chunks = [gemini_chunk({"inlineData": {"mimeType": "image/png", "data": data}}) for data in pictures]
    model = served(sse(*chunks, gemini_chunk({"text": "Done."}, finishReason="STOP")), dialect=Gemini)
    yield Scene(Agent(model), lambda items: len(items[-1].media) == size)


SENTENCE = "Thé is grown on the high slopes, and picked by hand in the spring. "


def cited_by_anthropic(size: int) -> Http:
    """A search for every ten citations."""
    blocks = []
    for n in range(size // 10):
        found = [{"type": "web_search_result", "url": f"https://a.example/{n}", "encrypted_content": "e" * 1000}] * 5
        blocks.append(({"type": "server_tool_use", "id": f"s{n}", "name": "web_search", "input": {"query": "tea"}}, []))
        blocks.append(({"type": "web_search_tool_result", "tool_use_id": f"s{n}", "content": found}, []))
    for n in range(size):
        citation = {"type": "web_search_result_location", "url": f"https://a.example/{n}", "title": "Tea"}
        deltas = [{"type": "citations_delta", "citation": citation}, {"type": "text_delta", "text": SENTENCE}]
        blocks.append(({"type": "text", "text": ""}, deltas))
    return sse(*anthropic_stream(blocks, "end_turn"))


def annotations(size: int) -> list[dict[str, Any]]:
    starts = range(0, size * len(SENTENCE), len(SENTENCE))
    return [{"url": f"https://a.example/{at}", "title": "Tea", "start_index": at, "end_index": at + 9} for at in starts]


def cited_by_chat(size: int) -> Http:
    return whole(
        SENTENCE * size, annotations=[{"type": "url_citation", "url_citation": each} for each in annotations(size)]
    )


def cited_by_responses(size: int) -> Http:
    marks = [{"type": "url_citation", **each} for each in annotations(size)]
    searches = [{"type": "web_search_call", "id": f"s{n}", "status": "completed"} for n in range(size // 10)]
    message = {"type": "message", "content": [{"type": "output_text", "text": SENTENCE * size, "annotations": marks}]}
    return as_json({"status": "completed", "output": [*searches, message]})


def cited_by_gemini(size: int) -> Http:
    length = len(SENTENCE.encode())
    segments = [{"startIndex": n * length, "endIndex": (n + 1) * length, "text": SENTENCE} for n in range(size)]
    grounding = {
        "webSearchQueries": [f"tea {n}" for n in range(size // 10)],
        "groundingChunks": [{"web": {"uri": f"https://a.example/{n}", "title": "Tea"}} for n in range(size)],
        "groundingSupports": [{"segment": each, "groundingChunkIndices": [n]} for n, each in enumerate(segments)],
    }
    return as_json(gemini_chunk({"text": SENTENCE * size}, finishReason="STOP", groundingMetadata=grounding))


@case_through_each_interface("Hosted searches and {} citations, Anthropic", 50)
async def searching(size: int, store: Any) -> AsyncIterator[Scene]:
    model = Anthropic("claude-sonnet-4-5", base_url=HOST.script(cited_by_anthropic(size)), api_key="k")
    yield Scene(
        Agent(model, tools=[WebSearch()]),
        lambda items: sum(len(getattr(item, "citations", ())) for item in items) == size,
    )


@case("{} citations and a next prompt, OpenAIChat", 100, dialect=OpenAIChat, cited=cited_by_chat)
@case("{} citations and a next prompt, OpenAIResponses", 100, dialect=OpenAIResponses, cited=cited_by_responses)
@case("{} citations and a next prompt, Gemini", 100, dialect=Gemini, cited=cited_by_gemini)
async def citing(size: int, dialect: Any, cited: Any) -> Jobs:
    async def job() -> None:
        result = await agent.run("go")
        assert sum(citation.start is not None for citation in result.citations) == size
        await finish(agent, conversation=result.conversation)

    agent = Agent(served(cited(size), reply(dialect, "Done."), dialect=dialect))
    yield job
