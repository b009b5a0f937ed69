"""Learning from a refusal."""

import json

import pytest
from pydantic import BaseModel

from agentrt import Agent, LimitExceeded, ModelError, providers
from agentrt.events import ModelStarted, RequestAdapted
from agentrt.providers import Anthropic, OpenAIChat, OpenAIResponses
from agentrt.testing import EventRecorder
from tests.support.hosts import at, hosted, says
from tests.support.server import Server, error

LEVEL = "generationConfig.thinkingConfig.thinkingLevel"


class City(BaseModel):
    name: str


def look(query: str) -> str:
    return query


def refusing(is_wrong, message, answer="ok"):
    return Server(lambda request: error(400, message) if is_wrong(request.json) else says(answer)(request))


@pytest.mark.parametrize(
    ("spec", "config", "path", "wrong", "message", "right"),
    [
        ("vllm:m", {"thinking": True}, "stream_options.include_usage", True, "Unknown: stream_options", None),
        ("together:m", {"thinking": False}, "reasoning_effort", "none", "reasoning_effort can't be 'none'", "low"),
        ("together:m", {"thinking": False}, "reasoning_effort", "none", "Unknown field: reasoning_effort", None),
        ("together:m", {"effort": "low"}, "reasoning_effort", "low", "Unrecognized argument: reasoning_effort", None),
        (
            "openai:gpt-7",
            {"effort": "max"},
            "reasoning.effort",
            "max",
            "Unsupported value: 'max' is not supported with this model. Supported values are: 'low' and 'high'.",
            "high",
        ),
        ("openai:gpt-7", {"thinking": True}, "reasoning.summary", "auto", "Verify to get reasoning summaries.", None),
        ("google:gemini-5", {"effort": "max"}, LEVEL, "XHIGH", "Unsupported: THINKING_LEVEL_XHIGH", "HIGH"),
        (
            "anthropic:claude-sonnet-5",
            {"thinking": False},
            "thinking.type",
            "disabled",
            'thinking.type "disabled" is not supported. Use "between_tools".',
            "between_tools",
        ),
        (
            "anthropic:m",
            {"thinking": True},
            "thinking.type",
            "enabled",
            '"thinking.type.enabled" is not supported for this model. Use "thinking.type.adaptive".',
            "adaptive",
        ),
        ("anthropic:m", {}, "max_tokens", 8192, "max_tokens: 8192 > 4096, which is the maximum allowed", 4096),
    ],
)
async def test_a_refused_choice_is_changed_and_remembered(spec, config, path, wrong, message, right):
    events = EventRecorder()
    async with refusing(lambda body: at(body, path) == wrong, message) as server:
        for _ in range(2):  # What was learned holds for a new model object too.
            agent = Agent(hosted(spec, server), config=config, observers=[events])
            assert (await agent.run("go")).output == "ok"
    assert [at(body, path) for body in server.bodies] == [wrong, right, right]
    assert len(events.of(RequestAdapted)) == 1
    assert len(events.of(ModelStarted)) == 3


async def test_the_cap_moves_to_the_field_that_the_host_names_and_keeps_its_size():
    message = "Unsupported parameter: 'max_tokens' is not supported. Use 'max_completion_tokens' instead."
    async with refusing(lambda body: "max_tokens" in body, message) as server:
        await Agent(OpenAIChat("m", base_url=server.url), config={"max_tokens": 50}).run("go")
    assert server.bodies[-1]["max_completion_tokens"] == 50


async def test_a_refused_format_becomes_a_tool_and_refused_strict_tools_go_loose():
    def host(request):
        if "text" in request.json:
            return error(400, "text.format of type json_schema is not supported with this model.")
        if any(tool["strict"] for tool in request.json["tools"]):
            return error(400, "Invalid schema for function 'look' in strict mode.")
        return says("", [("a", "final_answer", {"name": "Oslo"})])(request)

    async with Server(host) as server:
        result = await Agent(hosted("openai:gpt-7", server), tools=[look], output_type=City).run("go")
    assert result.output == City(name="Oslo")
    assert [tool["name"] for tool in server.bodies[-1]["tools"]] == ["look", "final_answer"]


async def test_nothing_is_remembered_for_another_key_or_after_a_failure():
    async with refusing(lambda body: "cache_control" in json.dumps(body), "cache_control: not permitted") as server:
        for key in ("one", "two"):
            await Agent(Anthropic("m", base_url=server.url, api_key=key), tools=[look]).run("go")
        assert len(server.requests) == 4
        server.replies = [error(400, "cache_control: not permitted")]
        for _ in range(2):
            with pytest.raises(ModelError):
                await Agent(Anthropic("m", base_url=server.url, api_key="three"), tools=[look]).run("go")
    assert ["cache_control" in json.dumps(body) for body in server.bodies[4:]] == [True, False, True, False]


@pytest.mark.parametrize(
    ("dialect", "options", "config", "message"),
    [
        (OpenAIResponses, {}, {}, "Unsupported parameter: 'store'"),
        (OpenAIResponses, {}, {"max_tokens": 50}, "Unsupported parameter: 'max_output_tokens'"),
        (OpenAIChat, {}, {"max_tokens": 50}, "Unknown field: max_tokens"),
        (Anthropic, {}, {"max_tokens": 9000}, "max_tokens: 9000 > 4096, which is the maximum allowed"),
        (OpenAIChat, {"temperature": 0}, {}, "Unsupported parameter: 'temperature'"),
        (OpenAIChat, {}, {}, "This model does not support tools."),
        (
            OpenAIChat,
            {},
            {"effort": "high"},
            "Function tools with reasoning_effort are not supported. Use /v1/responses.",
        ),
        (OpenAIChat, {"extra_body": {"reasoning_effort": "max"}}, {"effort": "max"}, "Unknown: reasoning_effort 'max'"),
        (OpenAIChat, {"stream": True, "profile": {"asks_for_usage": True}}, {}, "Unknown field: stream_options"),
    ],
)
async def test_what_the_user_chose_is_never_changed(dialect, options, config, message):
    async with Server(error(400, message)) as server:
        with pytest.raises(ModelError):
            await Agent(dialect("m", base_url=server.url, **options), tools=[look], config=config).run("go")
    assert len(server.requests) == 1


async def test_an_adapted_request_counts_against_the_limits():
    async with Server(error(400, "Unknown field: stream_options"), says()) as server:
        model = providers.model("vllm:m", base_url=server.url, stream=True)
        with pytest.raises(LimitExceeded):
            await Agent(model, policy={"limits": {"max_model_calls": 1}}).run("go")


async def test_a_stale_thinking_block_never_stops_a_conversation_on_a_gateway_without_the_beta():
    def gateway(request):
        if "anthropic-beta" in request.headers:
            return error(400, "Unexpected value for the `anthropic-beta` header.")
        if b"signed" in request.body and b"Changed" in request.body:
            return error(
                400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
            )
        return says(signature="signed")(request)

    async with Server(gateway) as server:
        agent = Agent(Anthropic("claude-sonnet-5-6", base_url=server.url), instructions=lambda ctx: ctx.deps)
        conversation = (await agent.run("one", deps="First")).conversation
        assert (await agent.run("two", deps="Changed", conversation=conversation)).output == "ok"
        other = (await agent.run("one", deps="First")).conversation
        await agent.run("two", deps="First", conversation=other)
    assert b"signed" in server.requests[-1].body


async def test_the_beta_joins_the_users_own():
    async with Server(says()) as server:
        await Agent(hosted("anthropic:claude-sonnet-5-6", server, headers={"Anthropic-Beta": "mine"})).run("go")
    assert server.requests[0].headers["anthropic-beta"] == "mine,thinking-binding-controls-2026-08-01"
    assert server.bodies[0]["thinking"]["block_binding"] == {"prefix_mismatch_behavior": "drop_block"}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("google:gemini-3.8-flash", "Corrupted thought signature."),
        ("anthropic:claude-opus-5", "messages.1.content.0: Invalid `data` in `redacted_thinking` block"),
        ("openai:gpt-6.1-sol", "The encrypted content for item rs_1 could not be verified."),
    ],
)
async def test_a_signature_that_the_host_no_longer_takes_is_left_out(spec, message):
    first = says("", [("a", "look", {"query": "x"})], signature="c2lnbmVk")
    async with Server(first, lambda r: error(400, message) if b"c2lnbmVk" in r.body else says()(r)) as server:
        assert (await Agent(hosted(spec, server), tools=[look]).run("go")).output == "ok"
    assert len(server.requests) == 3
