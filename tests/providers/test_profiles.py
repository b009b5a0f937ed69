import pytest
from attrs import asdict, evolve

from agentrt import Agent, ConfigError, FallbackPolicy, ModelError, Prices, providers
from agentrt.providers import OpenAIChat, OpenAIResponses
from agentrt.providers.profile import Profile
from agentrt.providers.profiles import ROWS
from agentrt.testing import ScriptedModel
from tests.support.hosts import at, hosted, says, sent
from tests.support.server import Server

LEVEL = "generationConfig.thinkingConfig.thinkingLevel"
OFF, ON = {"thinking": False}, {"thinking": True}


def look(query: str) -> str:
    return query


def built(spec, **options):
    return providers.model(spec, base_url="http://127.0.0.1:1/v1", api_key="key", **options)


def test_every_row_has_a_source_and_valid_facts():
    for row in ROWS:
        assert row.source
        assert row.facts.items() <= asdict(Profile(**row.facts), recurse=False).items()


@pytest.mark.parametrize(
    ("spec", "config", "path", "value"),
    [
        ("anthropic:claude-sonnet-5-5", OFF, "thinking.type", "between_tools"),
        ("anthropic:claude-sonnet-5-5", {**OFF, "effort": "max"}, "output_config.effort", "high"),
        ("anthropic:claude-sonnet-5-6", OFF, "output_config.effort", "low"),
        ("anthropic:claude-sonnet-9", OFF, "output_config.effort", "low"),
        ("anthropic:claude-opus-4-8", OFF, "thinking.type", "disabled"),
        ("anthropic:claude-sonnet-4-6", {"effort": "xhigh"}, "output_config.effort", "max"),
        ("anthropic:claude-haiku-4-5-20251001", {"effort": "high"}, "output_config", None),
        ("anthropic:claude-haiku-4-5", ON, "thinking.type", "enabled"),
        ("anthropic:claude-haiku-4-5", {"max_tokens": 10**6}, "max_tokens", 64_000),
        ("anthropic:claude-haiku-4-5", {}, "max_tokens", 8192),
        ("anthropic:claude-haiku-5-5", {}, "max_tokens", 32_000),
        ("bedrock:us.anthropic.claude-opus-5-5", OFF, "output_config.effort", "low"),
        ("openai:gpt-6.1-sol", OFF, "reasoning.effort", "low"),
        ("openai:gpt-6.1-terra", OFF, "reasoning.effort", "none"),
        ("openai:gpt-7", OFF, "reasoning.effort", "low"),
        ("openai:gpt-5-mini", OFF, "reasoning.effort", "minimal"),
        ("openai:gpt-4o", {"effort": "high"}, "reasoning", None),
        ("google:gemini-3.8-flash", OFF, LEVEL, "LOW"),
        ("google:gemini-3.5-flash", OFF, LEVEL, "MINIMAL"),
        ("google:gemini-2.5-flash-lite", OFF, "generationConfig", None),
        ("google:gemini-3.8-flash", {"effort": "max"}, LEVEL, "HIGH"),
        ("google:gemini-4-neon", {"effort": "max"}, LEVEL, "XHIGH"),
        ("groq:qwen/qwen3.8-27b", ON, "reasoning_effort", "default"),
        ("groq:openai/gpt-oss-120b", {"effort": "max"}, "reasoning_effort", "high"),
        ("mistral:mistral-small-latest", {"effort": "low"}, "reasoning_effort", "high"),
        ("mistral:codestral-latest", OFF, "reasoning_effort", None),
        ("openrouter:anthropic/claude-opus-5.5", OFF, "reasoning", {"effort": "low"}),
        ("azure:prod", {"max_tokens": 50}, "max_completion_tokens", 50),
        ("vllm:gpt-6", OFF, "chat_template_kwargs.enable_thinking", False),
    ],
)
async def test_a_setting_becomes_the_nearest_that_the_model_has(spec, config, path, value):
    assert at(await sent(spec, config=config), path) == value


async def test_profile_overrides_a_fact_and_a_wrong_one_is_refused():
    body = await sent("openai:gpt-6.1-sol", options={"profile": {"thinks": "by_default"}}, config=OFF)
    assert body["reasoning"] == {"effort": "none"}
    with pytest.raises(ConfigError, match="did you mean 'efforts'"):
        built("openai:gpt-6.1-sol", profile={"effort": []})
    with pytest.raises(ConfigError, match="one of never, on_request"):
        built("openai:gpt-6.1-sol", profile={"thinks": "sometimes"})


@pytest.mark.parametrize(
    ("spec", "options", "config", "says"),
    [
        ("anthropic:claude-sonnet-5-5", {"temperature": 0}, OFF, "no temperature"),
        ("anthropic:claude-haiku-4-5", {"temperature": 0}, ON, "while it reasons"),
        ("openai:gpt-5.6-sol", {"temperature": 0}, {}, "set thinking=False"),
        ("openai:gpt-6.1-sol", {}, {"max_tokens": 5}, "under 16"),
        ("openai:gpt-6.1-sol", {"profile": {"dialect": "chat"}}, {}, "use OpenAIResponses"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_when_the_agent_is_built(spec, options, config, says):
    model = built(spec, **options)
    with pytest.raises(ConfigError, match=says):
        Agent(model, tools=[look], config=config)
    with pytest.raises(ConfigError, match=says):
        Agent(ScriptedModel([]), tools=[look], config=config, policy={"fallback": FallbackPolicy([model])})


async def test_a_temperature_goes_with_thinking_off():
    assert (await sent("openai:gpt-5.6-sol", options={"temperature": 0}, config=OFF))["temperature"] == 0


async def test_a_forced_call_that_the_model_would_refuse_is_not_sent():

    async def force(request, ctx, call_next):
        return await call_next(evolve(request, tool_choice="required"))

    with pytest.raises(ModelError, match="cannot be made to call"):
        await Agent(built("anthropic:claude-sonnet-5-5"), tools=[look], middleware=[force]).run("go")


async def test_a_budget_leaves_a_thinking_model_room_and_a_capped_side_call_does_not_think():
    async def ask_aside(ctx):
        await ctx.side_call("Is it fine?", purpose="check", max_tokens=100)

    async with Server(says()) as server:
        model = hosted("openai:gpt-5.6-sol", server, prices=Prices(1, 1))
        await Agent(model, config={"max_cost_usd": 5}, guards=[ask_aside]).run("go")
    aside, turn = server.bodies
    assert aside["reasoning"] == {"effort": "none"}
    assert turn["max_output_tokens"] == 32_000


@pytest.mark.parametrize(
    ("name", "endpoint", "dialect", "path"),
    [
        ("gpt-6.1-sol", "", OpenAIResponses, "/openai/v1"),
        ("prod", "", OpenAIChat, "/openai/deployments/prod"),
        ("gpt-4o", "/openai/deployments/x", OpenAIChat, "/openai/deployments/x"),
    ],
)
def test_azures_dialect_follows_the_models_family(monkeypatch, name, endpoint, dialect, path):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"https://127.0.0.1{endpoint}")
    model = providers.model(f"azure:{name}", api_key="key")
    assert type(model) is dialect
    assert model.base_url == f"https://127.0.0.1{path}"


async def test_azure_is_asked_for_a_version_that_knows_effort():
    async with Server(says()) as server:
        model = providers.model("azure:prod", base_url=server.url.removesuffix("/v1"), api_key="key")
        await Agent(model, config={"effort": "low"}).run("go")
    assert server.requests[0].path.endswith("api-version=2025-04-01-preview")


async def test_a_server_behind_openais_url_variable_gets_the_cap_that_it_reads(monkeypatch):
    async with Server(says("<think>Hm.</think>ok")) as server:
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        assert (await Agent(OpenAIChat("llama3"), config={"max_tokens": 50}).run("go")).output == "ok"
    assert server.bodies[0]["max_tokens"] == 50
