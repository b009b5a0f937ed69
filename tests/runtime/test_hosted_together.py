"""Hosted tools beside the rest of the runtime: redaction, cancellation, the cache, budgets and retries."""

import asyncio
import json

import httpx
import pytest
from attrs import evolve

from agentrt import Agent, Citation, Document, Image
from agentrt.core.caching import CachePolicy
from agentrt.core.messages import Block, Echo, Response, UserMessage
from agentrt.core.prices import Prices
from agentrt.core.request import Request
from agentrt.core.usage import Usage
from agentrt.history.estimate import message_tokens
from agentrt.middleware.cache.key import cache_key
from agentrt.middleware.cache.layer import _may_be_cached
from agentrt.providers import Anthropic
from agentrt.testing import EventRecorder, ScriptedModel
from agentrt.tools import CodeExecution, ImageGeneration, WebFetch, WebSearch
from tests.providers.test_hosted_requests import CALL, CLAUDE, FOUND, GEMINI, GPT, HI, SAID, claude_says, host, sent
from tests.support.dialects import PNG
from tests.support.server import as_json
from tests.support.strict.serving import StrictServer

SECRET = "ann@example.com"


def hide(text):
    return text.replace(SECRET, "[e-mail]")


async def redact(request, ctx, call_next):
    return await call_next(evolve(request, messages=[message.map_text(hide) for message in request.messages]))


@pytest.mark.parametrize(("query", "goes_back"), [(SECRET, False), ("Oslo", True)])
async def test_hosted_blocks_go_back_only_if_they_hold_nothing_to_redact(query, goes_back):
    replies = iter([claude_says({**CALL, "input": {"query": query}}, FOUND, SAID), claude_says(SAID)])
    server = StrictServer(CLAUDE, lambda asked: next(replies))
    async with server, Agent(server.model(stream=False), tools=[WebSearch()], middleware=[redact]) as agent:
        result = await agent.run("Look.")
        await agent.run("And?", conversation=result.conversation)
    body = server.requests[1].body.decode()
    assert SECRET not in body
    assert "Looking." in body
    assert ("srvtoolu_1" in body) == goes_back


@pytest.mark.parametrize("spec", [GPT, CLAUDE, GEMINI])
async def test_sources_and_documents_are_redacted(spec):
    reply = Response("It is so.", citations=[Citation(f"https://a.org/{SECRET}", SECRET, 0, 2)]).map_text(hide)
    assert reply.citations == (Citation("https://a.org/[e-mail]", "[e-mail]", 0, 2),)
    document = Document.from_bytes(f"to,{SECRET}".encode("utf-16"), name=f"{SECRET}.csv")
    prompt = UserMessage(["Read.", document]).map_text(hide)
    assert (prompt.media[0].text, prompt.media[0].name) == ("to,[e-mail]", "[e-mail].csv")
    assert prompt.map_text(hide) is prompt
    assert SECRET not in json.dumps(await sent(spec, messages=[HI, reply, prompt]))


def test_a_document_that_is_redacted_whole_leaves_a_note():
    assert UserMessage([Document.from_bytes(b"x")]).map_text(lambda text: "").text == "(an empty document)"


async def test_a_cancelled_attempt_counts_the_searches_that_it_had_shown():
    has_searched = asyncio.Event()

    async def stream():
        for index, block in enumerate([CALL, FOUND]):
            event = {"type": "content_block_start", "index": index, "content_block": block}
            yield f"data: {json.dumps(event)}\n\n".encode()
        has_searched.set()
        await asyncio.Event().wait()

    transport = httpx.MockTransport(lambda request: httpx.Response(200, content=stream()))
    recorder = EventRecorder()
    async with httpx.AsyncClient(transport=transport) as http:
        prices = Prices(input=0, output=0, search=10)
        model = Anthropic("claude-sonnet-5-6", api_key="key", http_client=http, stream=True, prices=prices)
        running = asyncio.create_task(Agent(model, tools=[WebSearch()], observers=[recorder]).run("Look."))
        await has_searched.wait()
        running.cancel()
        await asyncio.wait([running])
    [completed] = [event for event in recorder.events if type(event).__name__ == "ModelCompleted"]
    assert (completed.usage.searches, completed.cost_usd) == (1, 0.01)


async def test_an_expired_container_is_left_out_of_the_next_try():
    code = {"type": "code_interpreter_call", "id": "ci_1", "container_id": "cntr_1", "status": "completed"}
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Four."}]}
    error = {"error": {"message": "Container is expired.", "type": "invalid_request_error"}}
    done = as_json({"status": "completed", "output": [text]})
    replies = iter([as_json({"status": "completed", "output": [code, text]}), as_json(error, status=400), done])
    server = StrictServer(GPT, lambda asked: next(replies))
    async with server, Agent(server.model(stream=False), tools=[CodeExecution()]) as agent:
        result = await agent.run("Add.")
        assert (await agent.run("Again.", conversation=result.conversation)).text == "Four."
    assert [b"cntr_1" in request.body for request in server.requests] == [False, True, False]


def test_a_made_image_and_the_result_of_a_paused_call_are_not_cached():
    request = Request(ScriptedModel([]), messages=[HI], hosted_tools=[ImageGeneration()])
    continued = Response("So.", echo=Echo("claude", (Block("opaque", FOUND),)))
    for reply in (Response(media=[Image.from_bytes(PNG)]), continued):
        assert not _may_be_cached(request, reply, CachePolicy())
        assert _may_be_cached(request, reply, CachePolicy(hosted_replies=True))


def test_histories_that_differ_in_what_hosted_tools_left_have_different_cache_keys():
    model = ScriptedModel([])
    replies = [
        Response("So."),
        Response("So.", media=[Image.from_bytes(PNG)]),
        Response("So.", media=[Image.from_bytes(PNG + b"\0")]),
        Response("So.", citations=[Citation("https://a.org/")]),
        Response("So.", echo=Echo("claude", (Block("opaque", FOUND),))),
    ]
    keys = {cache_key(Request(model, messages=[HI, reply, HI]), None) for reply in replies}
    assert len(keys) == len(replies)


async def test_a_cap_holds_when_a_long_prompt_is_billed_again_after_each_search():
    def search_to_the_limit(asked):
        uses = server.requests[-1].json["tools"][0]["max_uses"]
        usage = {"input_tokens": 100_000 * (uses + 1), "output_tokens": 9}
        usage["server_tool_use"] = {"web_search_requests": uses}
        return as_json({"content": [SAID], "stop_reason": "end_turn", "usage": usage})

    async with StrictServer(CLAUDE, search_to_the_limit) as server:
        model = server.model(stream=False, prices=Prices(input=1, output=1))
        config = {"max_cost_usd": 0.5, "force_final_answer": False}
        async with Agent(model, tools=[WebSearch()], config=config) as agent:
            result = await agent.run("abc " * 100_000)
    assert result.usage.searches
    assert result.cost_usd <= 0.5


async def test_a_budget_must_pay_for_one_use_of_each_tool():
    async with host(CLAUDE) as server:
        model = server.model(prices=Prices(input=1, output=1, search=1000))
        async with Agent(model, tools=[WebSearch(), WebFetch()], config={"max_cost_usd": 1.5}) as agent:
            await agent.run("Look.")
    assert [request.json["tool_choice"] for request in server.requests] == [{"type": "none"}]


def test_a_made_image_and_the_result_of_a_paused_call_count_in_the_next_prompt():
    assert message_tokens(Response(media=[Image.from_bytes(PNG)])) >= 1600
    echo = Echo("claude", (Block("opaque", {**FOUND, "content": "x" * 8000}),))
    assert message_tokens(Response("So.", echo=echo, usage=Usage(input_tokens=5000))) >= 2000
