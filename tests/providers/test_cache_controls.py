"""The cache's lifetime, key and marks, and a window that is found by itself."""

import json

import pytest

from agentrt import Agent, AgentConfig, ConfigError, Conversation, Prices, Usage, providers
from agentrt.providers import Anthropic, OpenAIChat, OpenAIResponses
from agentrt.testing import ScriptedModel
from tests.support.dialects import reply
from tests.support.sdks import assert_accepted
from tests.support.server import Server, as_json, error, whole
from tests.support.strict.serving import StrictServer

HOUR = {"cache_lifetime": "1h", "system_prompt": "Be brief."}


async def look(n: int) -> str:
    return str(n)


@pytest.mark.parametrize("spec", ["anthropic:claude-sonnet-5-5", "openrouter:anthropic/claude-sonnet-4.6"])
@pytest.mark.parametrize(("calls", "marked"), [(2, False), (30, True)])
async def test_the_last_requests_end_is_marked_again_after_many_blocks(spec, calls, marked):
    def answer(asked):
        if server.attempts > 1:
            return asked.reply("Done.")
        return asked.reply(calls=[(asked.call_id("look", n), "look", {"n": n}) for n in range(calls)])

    async with StrictServer(spec, answer) as server, Agent(server.model(), tools=[look], config=HOUR) as agent:
        await agent.run("Look.")
    body = server.bodies[-1]
    first = next(message for message in body["messages"] if message["role"] == "user")
    assert ("cache_control" in json.dumps(first)) == marked
    assert json.dumps(body).count("cache_control") == json.dumps(body).count('"ttl": "1h"') <= 4
    if server.host == "anthropic":
        assert_accepted(Anthropic, body)


def test_an_hours_writes_cost_more():
    usage = Usage(10**5, cache_write_tokens=10**5, cache_write_1h_tokens=50_000)
    assert Prices(3, 15, cache_write=3.75)(usage) == pytest.approx(0.4875)
    assert Prices(3, 15, cache_write=4, cache_write_1h=10)(usage) == pytest.approx(0.7)
    assert providers.model("anthropic:claude-sonnet-4-5", api_key="k").prices(usage) == pytest.approx(0.4875)
    with pytest.raises(ConfigError, match="cache_lifetime"):
        AgentConfig(cache_lifetime="2h")


async def test_a_run_pays_and_reserves_for_an_hours_writes():
    async with Server(lambda _: written()) as server:
        model = Anthropic("m", base_url=server.url, stream=False, prices=Prices(1000, 0, cache_write=1000))
        async with Agent(model) as agent:
            assert (await agent.run("Hi", config=HOUR)).cost_usd == pytest.approx(2)
            budget = {"max_cost_usd": 2, "force_final_answer": False}
            await agent.run("word " * 900, config=budget)
            await agent.run("word " * 900, config=budget | HOUR)
    assert len(server.bodies) == 2


def test_an_hours_writes_cost_twice_the_input_where_the_list_has_no_price_for_them():
    prices = providers.model("openrouter:anthropic/claude-sonnet-4.6", api_key="k").prices
    usage = Usage(10**5, cache_write_tokens=10**5, cache_write_1h_tokens=50_000)
    assert prices(usage) == pytest.approx(0.4875)


def written(**usage):
    usage |= {"input_tokens": 0, "cache_creation_input_tokens": 1000, "output_tokens": 1}
    content = [{"type": "text", "text": "Hi"}]
    return as_json({"type": "message", "content": content, "stop_reason": "end_turn", "usage": usage})


@pytest.mark.parametrize("for_an_hour", [0, 400])
async def test_the_hosts_own_count_of_an_hours_writes_is_believed(for_an_hour):
    by_lifetime = {"ephemeral_1h_input_tokens": for_an_hour, "ephemeral_5m_input_tokens": 1000 - for_an_hour}
    async with Server(lambda _: written(cache_creation=by_lifetime)) as server:
        model = Anthropic("m", base_url=server.url, stream=False)
        async with Agent(model) as agent:
            assert (await agent.run("Hi", config=HOUR)).usage.cache_write_1h_tokens == for_an_hour


@pytest.mark.parametrize(("ttl", "lifetime"), [({"ttl": "1h"}, "5m"), ({}, "1h")])
async def test_a_mark_in_extra_body_gives_its_lifetime_to_the_others(ttl, lifetime):
    async with Server(lambda _: written()) as server:
        extra = {"cache_control": {"type": "ephemeral", **ttl}}
        async with Agent(Anthropic("m", base_url=server.url, stream=False, extra_body=extra), tools=[look]) as agent:
            result = await agent.run("Hi", config=HOUR | {"cache_lifetime": lifetime})
    sent = json.dumps(server.bodies)
    assert sent.count("cache_control") == 4 and sent.count('"ttl": "1h"') == 4 * len(ttl)
    assert result.usage.cache_write_1h_tokens == 1000 * len(ttl)


async def test_a_host_that_refuses_the_hour_still_gets_marks():
    def answer(seen):
        refusal = error(400, "system.0.cache_control.ephemeral.ttl: Extra inputs are not permitted")
        return refusal if b'"ttl"' in seen.body else written()

    async with Server(answer) as server, Agent(Anthropic("m", base_url=server.url, stream=False)) as agent:
        result = await agent.run("Hi", config=HOUR)
    assert server.bodies[-1]["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert result.usage.cache_write_1h_tokens == 0


@pytest.mark.parametrize("dialect", [OpenAIChat, OpenAIResponses])
async def test_a_model_that_refuses_the_retention_keeps_the_key(dialect):
    refusal = error(400, "prompt_cache_retention is not supported on this model")
    async with Server(lambda seen: refusal if b"retention" in seen.body else reply(dialect, "Hi")(seen)) as server:
        model = dialect("gpt-5.1", host="openai", base_url=server.url, api_key="k")
        async with Agent(model) as agent:
            await agent.run("Hi", config=HOUR)
            await agent.run("Hi", config=HOUR)
    assert ["prompt_cache_retention" in body for body in server.bodies] == [True, False, False]
    assert all("prompt_cache_key" in body for body in server.bodies)


def test_only_models_with_the_retention_are_sent_it():
    names = ["gpt-4.1", "gpt-4.1-mini", "gpt-5-codex", "gpt-5-nano", "gpt-5.1-codex-mini", "gpt-5.6"]
    having = [name for name in names if providers.model(f"openai:{name}", api_key="k").profile.cache_retention]
    assert having == ["gpt-4.1", "gpt-5-codex", "gpt-5.1-codex-mini"]


@pytest.mark.parametrize("dialect", [OpenAIChat, OpenAIResponses])
async def test_the_key_is_the_users_own_and_names_nobody(dialect):
    async with Server(reply(dialect, "Hi")) as server:
        async with Agent(dialect("gpt-5.1", host="openai", base_url=server.url, api_key="k")) as agent:
            for user in ("alice", "alice", "bob"):
                await agent.run("Hi", conversation=Conversation(tenant="acme", user=user), config=HOUR)
            await agent.run("Hi", config={"cache_prompt": False})
        async with Agent(dialect("other", base_url=server.url)) as agent:
            await agent.run("Hi", config=HOUR)
    first, again, other, *without = [body.get("prompt_cache_key") for body in server.bodies]
    assert first == again != other and without == [None, None]
    assert "alice" not in json.dumps(server.bodies) and "acme" not in json.dumps(server.bodies)
    assert server.bodies[0]["prompt_cache_retention"] == "24h"
    assert_accepted(dialect, server.bodies[0])


async def test_a_host_that_refuses_the_key_is_asked_without_it():
    def answer(seen):
        return error(400, "Unknown parameter: prompt_cache_key") if b"prompt_cache_key" in seen.body else whole("Hi")

    async with Server(answer) as server:
        model = OpenAIChat("gpt-4o", host="openai", base_url=server.url, api_key="k")
        async with Agent(model) as agent:
            assert (await agent.run("Hi")).output == "Hi"


def test_auto_takes_the_profiles_window():
    assert providers.model("openai:gpt-4o", api_key="k", context_window="auto").context_window == 128_000
    with pytest.raises(ConfigError, match="no window for made-up"):
        providers.model("openai:made-up", api_key="k", context_window="auto")
    with pytest.raises(ConfigError, match='or "auto"'):
        providers.model("ollama:m", context_window="large")
    with pytest.raises(ConfigError, match="a number of tokens"):
        ScriptedModel([], context_window="auto")


def test_auto_in_an_agents_file(tmp_path):
    path = tmp_path / "agent.toml"
    path.write_text('[model]\nname = "ollama:m"\ncontext_window = "auto"\n')
    assert Agent.from_file(path).model.name == "m"


@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize(
    ("host", "path", "document"),
    [
        ("llamacpp", "/props", {"default_generation_settings": {"n_ctx": 4096}}),
        ("llamacpp", "/v1/models", {"data": [{"id": "m", "meta": {"n_ctx": 4096}}]}),
        ("ollama", "/api/ps", {"models": [{"name": "m:latest", "context_length": 4096}]}),
        ("vllm", "/v1/models", {"data": [{"id": "x", "max_model_len": 9}, {"id": "m", "max_model_len": 4096}]}),
        ("lmstudio", "/api/v0/models", {"data": [{"id": "m", "loaded_context_length": 4096}]}),
    ],
)
async def test_auto_asks_a_server_that_loads_the_model_on_its_first_request(host, path, document, named):
    loaded = []

    def answer(seen):
        if seen.body:
            loaded.append(True)
            return whole("Hi")
        return as_json(document) if loaded and seen.path == path else error(404, "no")

    async with Server(answer) as server:
        model = OpenAIChat("m", host=host if named else None, base_url=server.url, context_window="auto")
        async with Agent(model) as agent:
            await agent.run("Hi")
    assert model.context_window == 4096


async def test_auto_fails_clearly_if_the_server_does_not_say():
    async with Server(lambda seen: whole("Hi") if seen.body else as_json([])) as server:
        model = OpenAIChat("m", base_url=server.url, context_window="auto")
        async with Agent(model) as agent:
            with pytest.raises(ConfigError, match="does not say"):
                await agent.run("Hi")
