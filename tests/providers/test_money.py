import pytest

from agentrt import Agent, Prices, Usage
from agentrt.providers import Anthropic, OpenAIChat
from tests.support.dialects import anthropic_stream, gemini_chunk
from tests.support.hosts import hosted
from tests.support.server import Server, as_json, delta, sse, whole

COUNTS = {"prompt_tokens": 1000, "completion_tokens": 100}


async def result_of(reply, model):
    async with Server(reply) as server:
        return await Agent(model(server)).run("go")


def plain(server, **options):
    return OpenAIChat("m", base_url=server.url, **options)


@pytest.mark.parametrize(
    ("reported", "cost"),
    [
        ({"cost": 0.02}, 0.02),
        ({"cost": {"total_cost": 0.02}}, 0.02),
        ({"cost_in_usd_ticks": 200_000_000}, 0.02),
        ({"cost": 0.001, "is_byok": True, "cost_details": {"upstream_inference_cost": 0.02}}, 0.021),
        *(({"cost": unusable}, 0.0011) for unusable in (0, -1, "free", None, True)),
    ],
)
async def test_the_cost_that_the_host_reports_wins(reported, cost):
    result = await result_of(whole("ok", usage=COUNTS | reported), lambda server: plain(server, prices=Prices(1, 1)))
    assert result.cost_usd == pytest.approx(cost)


@pytest.mark.parametrize(
    "reported",
    [
        {"prompt_tokens_details": {"cached_tokens": 200, "cache_write_tokens": 700}},
        {"prompt_tokens_details": {"cached_tokens": 200, "cache_creation_tokens": 700}},
        {"cache_read_input_tokens": 200, "cache_creation_input_tokens": 700},
        {"prompt_tokens": 100, "cache_read_input_tokens": 200, "cache_creation_input_tokens": 700},
    ],
)
async def test_cache_counts_in_the_gateways_spellings(reported):
    assert (await result_of(whole("ok", usage=COUNTS | reported), plain)).usage == Usage(1000, 200, 700, 100)


async def test_a_later_zero_replaces_no_count():
    zeros = dict.fromkeys(COUNTS, 0)
    chat = sse({**delta("ok", "stop"), "usage": COUNTS}, {"choices": [], "usage": zeros}, "[DONE]")
    assert (await result_of(chat, plain)).usage == Usage(1000, output_tokens=100)
    events = anthropic_stream([({"type": "text", "text": "ok"}, [])], "end_turn", (1000, 100))
    events[-2]["usage"]["input_tokens"] = 0
    claude = await result_of(sse(*events), lambda server: Anthropic("m", base_url=server.url))
    assert claude.usage == Usage(1000, output_tokens=100)
    first = gemini_chunk({"text": "ok"}) | {"usageMetadata": {"promptTokenCount": 1000, "candidatesTokenCount": 100}}
    last = gemini_chunk(finishReason="STOP") | {"usageMetadata": {"promptTokenCount": 0}}
    assert (await result_of(sse(first, last), lambda server: hosted("google:m", server))).usage == claude.usage


@pytest.mark.parametrize("host", ["openai", "azure"])
async def test_the_tier_that_served_the_request_is_priced(host):
    async def cost(asked, served):
        message = {"type": "message", "content": [{"type": "output_text", "text": "ok"}]}
        body = {"output": [message], "usage": {"input_tokens": 1000, "output_tokens": 100}, "service_tier": served}
        options = {"extra_body": {"service_tier": asked}}
        return (
            await result_of(as_json(body), lambda server: hosted(f"{host}:gpt-6.1-sol", server, **options))
        ).cost_usd

    standard = await cost(None, "default")
    assert standard > 0
    assert await cost(None, "priority") == await cost("priority", None) == pytest.approx(2 * standard)
    assert await cost("priority", "default") == standard
    assert await cost("flex", "flex") == pytest.approx(standard / 2)


async def test_claudes_fast_mode_is_priced():
    async def cost(asked, served):
        usage = {"input_tokens": 1000, "output_tokens": 100, "speed": served}
        body = {"content": [{"type": "text", "text": "ok"}], "stop_reason": "end_turn", "usage": usage}
        options = {"extra_body": {"speed": asked}}
        return (
            await result_of(as_json(body), lambda server: hosted("anthropic:claude-opus-5-5", server, **options))
        ).cost_usd

    standard = await cost(None, "standard")
    assert await cost("fast", None) == pytest.approx(2 * standard)
    assert await cost(None, "fast") == pytest.approx(2 * standard)
    assert await cost("fast", "standard") == standard
