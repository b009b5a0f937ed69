"""Hosted tools on the wire: how each host is told of them, what it cannot have, and what goes back in a history."""

import json
from dataclasses import dataclass

import pytest
from attrs import evolve

from agentrt import Agent, ConfigError, Image, tool
from agentrt.core.hosted import Citation
from agentrt.core.messages import Block, Echo, Response, ToolCall, ToolResult, UserMessage
from agentrt.core.request import Request, Sink
from agentrt.tools import CodeExecution, FileSearch, HostedTool, ImageGeneration, WebFetch, WebSearch
from tests.support.dialects import PNG
from tests.support.server import as_json
from tests.support.strict.serving import StrictServer

GPT = "openai:gpt-6.1-sol"
CLAUDE = "anthropic:claude-sonnet-5-6"
GEMINI = "google:gemini-3.8-flash"
ROUTER = "openrouter:openai/gpt-4.1-mini"
COMPOUND = "groq:groq/compound"
GROK = "xai:grok-4.3 via responses"
SITE = ["python.org"]
STORES = ["vs_1", "fileSearchStores/a"]
OSLO = {"city": "Oslo"}
CLAUDE_SEARCH = {"type": "web_search_20250305", "name": "web_search"}
CLAUDE_FETCH = {"type": "web_fetch_20250910", "name": "web_fetch", "citations": {"enabled": True}}
HI = UserMessage("Hi")
look = tool(lambda: "seen", name="look")


@dataclass
class City:
    name: str


class Unread(Sink):
    wanted = False


def host(spec):
    return StrictServer(spec, lambda asked: asked.reply('{"name": "Oslo"}'))


async def sent(spec, *hosted, messages=(HI,), **fields):
    """The body that the strict host accepted."""
    async with host(spec) as server:
        model = server.model()
        request = Request(model, messages=messages, hosted_tools=hosted, **fields)
        assert [model.lack_of(each, request) for each in hosted] == [None] * len(hosted)
        await model.complete(request, Unread())
        await model.aclose()
    return server.requests[-1].json


DECLARED = [
    (
        GPT,
        [WebSearch(allowed_domains=SITE, max_uses=2)],
        "tools",
        [{"type": "web_search", "filters": {"allowed_domains": SITE}}],
    ),
    (GPT, [WebSearch(max_uses=3), WebFetch(max_uses=2)], "max_tool_calls", 2),
    (
        GPT,
        [WebFetch(), WebSearch(user_location=OSLO)],
        "tools",
        [{"type": "web_search", "user_location": {"type": "approximate", **OSLO}}],
    ),
    (GPT, [CodeExecution()], "include", ["reasoning.encrypted_content", "code_interpreter_call.outputs"]),
    (
        "azure:gpt-5.6-sol",
        [FileSearch(STORES, max_results=3)],
        "tools",
        [{"type": "file_search", "vector_store_ids": ["vs_1"], "max_num_results": 3}],
    ),
    (GPT, [ImageGeneration(aspect_ratio="3:2")], "tools", [{"type": "image_generation", "size": "1536x1024"}]),
    (
        CLAUDE,
        [WebSearch(blocked_domains=SITE), WebFetch()],
        "tools",
        [{**CLAUDE_SEARCH, "blocked_domains": SITE}, CLAUDE_FETCH],
    ),
    (CLAUDE, [CodeExecution()], "tools", [{"type": "code_execution_20260120", "name": "code_execution"}]),
    ("vertex:claude-sonnet-4-6", [WebSearch(max_uses=1)], "tools", [{**CLAUDE_SEARCH, "max_uses": 1}]),
    (
        GEMINI,
        [WebSearch(), WebFetch(), CodeExecution()],
        "tools",
        [{"googleSearch": {}}, {"urlContext": {}}, {"codeExecution": {}}],
    ),
    (GEMINI, [FileSearch(STORES)], "tools", [{"fileSearch": {"fileSearchStoreNames": STORES[1:]}}]),
    (GEMINI, [HostedTool("gemini", {"googleMaps": {}})], "tools", [{"googleMaps": {}}]),
    (
        "vertex:gemini-3.8-flash",
        [WebSearch(blocked_domains=SITE)],
        "tools",
        [{"googleSearch": {"excludeDomains": SITE}}],
    ),
    (
        ROUTER,
        [WebSearch(blocked_domains=SITE)],
        "tools",
        [{"type": "openrouter:web_search", "parameters": {"excluded_domains": SITE, "engine": "exa"}}],
    ),
    (GROK, [WebSearch(blocked_domains=SITE)], "tools", [{"type": "web_search", "filters": {"excluded_domains": SITE}}]),
]
DECLARED_WITHOUT_FUNCTIONS = [
    ("google:gemini-2.5-pro", [WebSearch()], "tools", [{"googleSearch": {}}]),
    ("google:gemini-3-pro-image", [ImageGeneration()], "generationConfig", {"responseModalities": ["TEXT", "IMAGE"]}),
    (COMPOUND, [WebSearch(allowed_domains=SITE)], "search_settings", {"include_domains": SITE}),
    (COMPOUND, [WebSearch()], "compound_custom", {"tools": {"enabled_tools": ["web_search"]}}),
    ("openai:gpt-4o-search-preview", [WebSearch()], "web_search_options", {}),
]


@pytest.mark.parametrize(("spec", "hosted", "field", "value"), DECLARED + DECLARED_WITHOUT_FUNCTIONS)
async def test_a_tool_is_declared_in_its_hosts_form_and_goes_with_a_typed_answer(spec, hosted, field, value):
    assert (await sent(spec, *hosted))[field] == value
    async with host(spec) as server, Agent(server.model(), tools=hosted, output_type=City) as agent:
        assert (await agent.run("Where?")).output == City("Oslo")


@pytest.mark.parametrize(("spec", "hosted"), [case[:2] for case in DECLARED])
async def test_hosted_tools_go_beside_functions_and_cannot_run_when_no_tool_may(spec, hosted):
    assert len((await sent(spec, *hosted, tools=[look]))["tools"]) > 1
    body = await sent(spec, *hosted, tool_choice="none")
    assert "tools" not in body or body["tool_choice"] in ("none", {"type": "none"})


@pytest.mark.parametrize(
    ("spec", "tools", "config", "says"),
    [
        (GPT, [WebSearch(blocked_domains=SITE)], {}, "does not take blocked_domains"),
        (GPT, [WebSearch(), WebFetch(allowed_domains=SITE)], {}, "same domains"),
        (GPT, [WebSearch(allowed_domains=SITE), WebFetch()], {}, "same domains"),
        (GPT, [WebSearch(max_uses=1), CodeExecution()], {}, "one bound"),
        (GPT, [WebFetch(allowed_domains=SITE), HostedTool("responses", {"type": "web_search"})], {}, "same tool"),
        (GPT, [FileSearch(STORES[1:])], {}, "none of the stores"),
        (GPT, [HostedTool("gemini", {"googleMaps": {}})], {}, "gemini dialect"),
        ("openai:gpt-5", [WebSearch()], {"thinking": False}, "minimal effort"),
        ("openai:gpt-4o via chat", [WebSearch()], {}, "OpenAIResponses"),
        (CLAUDE, [ImageGeneration()], {}, "no image_generation"),
        (CLAUDE, [WebSearch(), tool(lambda: "", name="web_search")], {}, "name of a function"),
        ("bedrock:anthropic.claude-opus-5-5", [WebSearch()], {}, "no web_search"),
        ("vertex:claude-sonnet-4-6", [WebFetch()], {}, "no web_fetch"),
        (GEMINI, [WebSearch(allowed_domains=SITE)], {}, "does not take allowed_domains"),
        (GEMINI, [WebSearch(max_uses=1)], {}, "does not take max_uses"),
        ("google:gemini-2.5-pro", [WebSearch(), look], {}, "beside a function"),
        ("google:gemini-2.5-pro", [WebSearch(), ImageGeneration(fallback=look)], {}, "beside a function"),
        (GROK, [WebSearch(allowed_domains=[f"{n}.org" for n in range(6)])], {}, "at most 5"),
    ],
)
async def test_what_a_model_cannot_take_is_refused_when_the_agent_is_built(spec, tools, config, says):
    async with host(spec) as server:
        with pytest.raises(ConfigError, match=says):
            Agent(server.model(), tools=tools, config=config)


@pytest.mark.parametrize("spec", [CLAUDE, "google:gemini-2.5-pro"])
async def test_a_tools_own_fallback_is_not_in_its_way(spec):
    search = WebSearch(fallback=tool(lambda: "", name="web_search"))
    async with host(spec) as server, Agent(server.model(), tools=[search]) as agent:
        await agent.run("Hi")
    assert server.requests[0].json["tools"] in ([CLAUDE_SEARCH], [{"googleSearch": {}}])


async def test_a_budgets_bound_is_shared_and_never_raises_a_tools_own():
    assert (await sent(GPT, WebSearch(max_uses=9), most_searches=4))["max_tool_calls"] == 4
    body = await sent(CLAUDE, WebSearch(), WebFetch(max_uses=1), most_searches=5)
    assert [each["max_uses"] for each in body["tools"]] == [4, 1]
    assert (await sent(ROUTER, WebSearch(), most_searches=3))["tools"][0]["parameters"] == {"max_uses": 3}


async def test_compound_keeps_its_domains_and_runs_nothing_when_no_tool_may():
    body = await sent(COMPOUND, WebSearch(allowed_domains=SITE), tool_choice="none")
    assert body["compound_custom"] == {"tools": {"enabled_tools": []}}
    assert body["search_settings"] == {"include_domains": SITE}


CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {"query": "Oslo"}}
FOUND = {"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}
SAID = {"type": "text", "text": "Looking."}


def claude_says(*content, stop="end_turn"):
    return as_json({"content": content, "stop_reason": stop, "usage": {"input_tokens": 9, "output_tokens": 9}})


async def test_a_paused_call_goes_back_only_while_it_has_or_will_get_its_result():
    replies = iter([claude_says(SAID, CALL, stop="pause_turn"), claude_says(FOUND, SAID)])
    async with StrictServer(CLAUDE, lambda asked: next(replies, None) or claude_says(SAID)) as server:
        model = server.model(stream=False)
        first = Request(model, messages=[HI], hosted_tools=[WebSearch()])

        async def ask(*messages, **changes):
            return await model.complete(evolve(first, messages=[HI, *messages], **changes), Unread())

        def reply_as_sent():
            return server.requests[-1].json["messages"][1]["content"]

        paused = await ask()
        rest = await ask(paused)
        assert reply_as_sent() == [SAID, CALL]
        await ask(paused, HI)
        assert reply_as_sent() == [SAID]
        await ask(paused, tool_choice="none")
        assert reply_as_sent() == [SAID]
        await ask(paused, rest, HI, hosted_tools=())
        assert reply_as_sent() == [SAID, CALL, FOUND, SAID]
        await ask(rest, HI)
        assert reply_as_sent() == [SAID]
        await model.aclose()


async def test_paused_code_goes_on_in_its_container():
    call = {**CALL, "name": "bash_code_execution"}
    paused = as_json({"content": [SAID, call], "stop_reason": "pause_turn", "container": {"id": "container_1"}})
    replies = iter([paused, claude_says(SAID)])
    server = StrictServer(CLAUDE, lambda asked: next(replies))
    async with server, Agent(server.model(stream=False), tools=[CodeExecution()]) as agent:
        await agent.run("Work it out.")
    assert server.requests[1].json["container"] == "container_1"
    assert server.requests[1].json["messages"][-1]["content"] == [SAID, call]


async def test_a_failed_image_is_not_sent_back_by_its_id():
    failed = {"type": "image_generation_call", "id": "ig_1", "status": "failed"}
    text = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Sorry."}]}
    body = as_json({"status": "completed", "output": [failed, text]})
    server = StrictServer(GPT, lambda asked: body)
    async with server, Agent(server.model(stream=False), tools=[ImageGeneration()]) as agent:
        result = await agent.run("Draw.")
        await agent.run("Again.", conversation=result.conversation)
    assert b"ig_1" not in server.requests[1].body


ELSEWHERE = Echo("elsewhere", (Block("opaque", CALL), Block("opaque", FOUND)))


@pytest.mark.parametrize("spec", [GPT, CLAUDE, GEMINI, ROUTER])
async def test_another_provider_gets_the_text_and_each_source_once(spec):
    citations = [Citation("https://a.org/", "A\nB"), Citation("https://a.org/", "A"), Citation("javascript:x", "C")]
    citations += [Citation(f"https://{number}.org/", "x" * 9000) for number in range(99)]
    reply = Response("It is so.", citations=citations, echo=ELSEWHERE)
    body = json.dumps(await sent(spec, messages=[HI, reply, HI]))
    assert r"It is so.\n\nSources:\n- A B https://a.org/\n- C\n" in body
    assert "javascript" not in body
    assert "srvtoolu" not in body
    assert len(body) < 5000


@pytest.mark.parametrize("calls", [(), (ToolCall("abcdefghi", "look", {}),)])
@pytest.mark.parametrize("spec", [GPT, CLAUDE, GEMINI, ROUTER, "mistral:codestral-latest"])
async def test_another_models_image_is_shown_or_mentioned(spec, calls):
    reply = Response(media=[Image.from_bytes(PNG)], tool_calls=calls, echo=ELSEWHERE)
    results = [ToolResult(call.id, call.name, "seen") for call in calls]
    for _ in range(2):  # The second time, the messages have their bytes already.
        body = json.dumps(await sent(spec, messages=[HI, reply, *results, HI]))
        assert "I made an image" in body
        assert ("iVBOR" in body) == ("codestral" not in spec)
