"""A test's requests never reach the application's models, and an application imports without a key."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
from attrs import evolve
from fastapi import FastAPI
from fastapi.testclient import TestClient

from agentrt import Agent, AgentConfig, ConfigError, FallbackPolicy, ModelError, Prices, RunPolicy, Toolset, Usage
from agentrt.middleware import Compaction
from agentrt.providers import OpenAIChat
from agentrt.testing import Reply, ScriptedModel, call, forbid_requests, override
from tests.support.dialects import reply
from tests.support.server import Server


def production(name="production", **options):
    """It fails the test if it is ever asked."""
    return ScriptedModel([], name=name, **options)


def says(text):
    return ScriptedModel(lambda request: text)


def with_fallback(model, *others, **keywords):
    return Agent(model, policy=RunPolicy(fallback=FallbackPolicy(others)), **keywords)


async def test_sub_agents_handoffs_and_runs_that_tools_start_are_replaced():
    async def ask_alone() -> str:
        return (await Agent(production()).run("Alone?", parent=None)).output

    billing = Agent("groq:m", name="billing").as_handoff(description="Bills.")
    helper = Agent("anthropic:m", name="helper").as_tool(description="Helps.")
    agent = Agent("openai:m", name="desk", tools=[helper, ask_alone, Toolset(lambda ctx: [billing])])
    steps = [
        call("helper", task="Help"),
        "Helped.",
        call("ask_alone"),
        "Alone.",
        call("transfer_to_billing"),
        "Paid.",
    ]
    model = ScriptedModel([*steps, "Still billing."])
    with forbid_requests(), override(model=model):
        result = await agent.run("Go.")
        again = await agent.run("More.", conversation=result.conversation)
    assert (result.output, again.output, again.agent) == ("Paid.", "Still billing.", "billing")
    assert [each.text for each in model.requests[4].messages if each.role == "tool"] == ["Helped.", "Alone."]


@pytest.mark.parametrize("key", ["groq:spare", "spare"])
async def test_a_mapping_replaces_a_fallback_by_its_name(key):
    first = production()
    broken = ScriptedModel([ModelError("Down.", status=401)])
    with forbid_requests(), override(model={first: broken, key: says("Spare.")}):
        assert (await with_fallback(first, "groq:spare").run("Go.")).output == "Spare."


async def test_a_summary_and_a_layers_own_model_are_replaced():
    async def route(request, ctx, call_next):
        return await call_next(evolve(request, model=production()))

    def stack(layers):
        return [Compaction(model=production()), route, *layers[1:]]

    agent = Agent(production(), stack=stack, config=AgentConfig(compact_at_tokens=1000))
    model = ScriptedModel(lambda request: Reply("OK", usage=Usage(input_tokens=5000, output_tokens=1)))
    with override(model=model):
        result = await agent.run("word " * 2000)
        for _ in range(8):
            await agent.run("word " * 2000, conversation=result.conversation)
    assert "summary" in {request.purpose for request in model.requests}


async def test_blocks_nest_and_end():
    one, other = says("one"), says("other")
    with override(model=says("outer")), override(model={one: says("inner")}):
        assert [(await Agent(each).run("Go.")).output for each in (one, other)] == ["inner", "outer"]
    assert (await Agent(one).run("Go.")).output == "one"


async def test_concurrent_tasks_keep_their_own_models():
    agent = Agent(says("own"))
    all_entered = asyncio.Barrier(3)

    async def answer(models):
        with override(model=models):
            await all_entered.wait()
            return (await agent.run("Go.")).output

    assert await asyncio.gather(answer(says("a")), answer(says("b")), answer({})) == ["a", "b", "own"]


async def test_a_cap_in_money_works_with_an_unpriced_replacement():
    agent = Agent(production(prices=Prices(input=1, output=2)), config=AgentConfig(max_cost_usd=1))
    with override(model=says("Hi")):
        assert (await agent.run("Go.")).cost_usd == pytest.approx(20e-6)


def test_plain_code_covers_a_test_client_and_other_threads():
    agent = Agent("openai:m")
    app = FastAPI()

    @app.get("/")
    async def ask():
        return (await agent.run("Go.")).output

    with TestClient(app) as client, ThreadPoolExecutor() as threads, forbid_requests():
        with override(model=says("Hi")):
            assert client.get("/").json() == "Hi"
            assert threads.submit(agent.run_sync, "Go.").result().output == "Hi"
        with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
            client.get("/")


@pytest.mark.parametrize("window", [None, "auto"])
async def test_a_forbidden_request_is_not_sent_and_does_not_fail_over(window):
    async with Server(reply(OpenAIChat, "Hi")) as server:
        agent = with_fallback(OpenAIChat("m", base_url=server.url, context_window=window), production())
        with forbid_requests(), pytest.raises(ConfigError, match=r"forbid_requests.* m at 127"):
            await agent.run("Go.")
        assert not server.requests
        assert (await Agent(OpenAIChat("m", base_url=server.url)).run("Go.")).output == "Hi"


@pytest.mark.parametrize(
    "build",
    [
        lambda first: Agent("groq:m"),
        lambda first: with_fallback(first, "groq:m"),
        lambda first: Agent(first, tools=[Agent("groq:m", name="helper").as_tool(description="Helps.")]),
        lambda first: Agent(first, tools=[Agent("groq:m", name="other").as_handoff(description="Helps.")]),
        lambda first: Agent(first, stack=lambda layers: [Compaction(model="groq:m"), *layers[1:]]),
    ],
)
async def test_a_missing_key_is_reported_before_any_request(build):
    agent = build(production())
    with forbid_requests():
        with pytest.raises(ConfigError, match="GROQ_API_KEY"):
            await agent.run("Go.")
        with pytest.raises(ConfigError, match="GROQ_API_KEY"):
            async with agent:
                pass
        with override(model=says("Hi")):
            async with agent:
                assert (await agent.run("Go.")).output == "Hi"


async def test_a_key_that_is_set_after_the_import_is_used(monkeypatch):
    async with Server(reply(OpenAIChat, "Hi")) as server:
        monkeypatch.setenv("GROQ_BASE_URL", server.url)
        agent = Agent("groq:m")
        monkeypatch.setenv("GROQ_API_KEY", "a-late-key")
        assert (await agent.run("Go.")).output == "Hi"
    assert server.requests[0].headers["authorization"] == "Bearer a-late-key"


@pytest.mark.parametrize("key", ["openai:gpt-4.l-nano", "opnai:gpt-4.1-nano", "gpt4.1-nano"])
async def test_a_misspelt_key_does_not_reach_the_real_model(key):
    agent = Agent("openai:gpt-4.1-nano")
    hint = "override.*did you mean 'openai:gpt-4.1-nano'"
    with forbid_requests(), override(model={key: ScriptedModel(["Hi."])}), pytest.raises(ConfigError, match=hint):
        await agent.run("Hi")


async def test_a_key_for_another_model_with_a_like_name_is_no_mistake():
    named = Agent(ScriptedModel([], name="model-number-1"))
    with override(model={named.model.name: ScriptedModel([])}):
        assert (await Agent(ScriptedModel(["Own."], name="model-number-2")).run("Hi")).output == "Own."
