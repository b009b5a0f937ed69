"""Every setting works on every listed model, or is a `ConfigError` when the agent is built."""

import random

import pytest

from agentrt import Agent, ConfigError, ModelError, Request
from agentrt.providers import profiles
from agentrt.tools import WebSearch
from tests.support.strict import scenes
from tests.support.strict.models import MODELS, SEARCHERS
from tests.support.strict.serving import CLASSES, StrictServer, split

BEHIND_A_PROXY = [
    (None, "gpt-6.1-sol", "responses"),
    (None, "claude-sonnet-5-6", "anthropic"),
]
each_model = pytest.mark.parametrize("spec", MODELS)


def says_ok(asked):
    return asked.reply("ok")


async def check_answered_or_not_built(server, config, **model_options):
    try:
        agent = Agent(server.model(**model_options), tools=[scenes.look], config=config)
    except ConfigError:
        return
    async with agent:
        assert (await agent.run("Hi")).output == "ok"
    assert not server.refusals, config


def test_every_row_of_the_profile_table_is_matched_by_a_listed_model():
    unmatched = list(profiles.ROWS)
    for host, name, dialect in [*map(split, MODELS + SEARCHERS), *BEHIND_A_PROXY, (None, "sonar-pro", "chat")]:
        dialect = profiles.profile_for(host, name, dialect, {}).dialect
        unmatched = [row for row in unmatched if not row.matches(host, profiles.spellings(name), dialect)]
    assert [vars(row) for row in unmatched] == []


@pytest.mark.parametrize("spec", SEARCHERS)
async def test_a_search_alone(spec):
    async with StrictServer(spec, says_ok) as server, Agent(server.model(), tools=[WebSearch()]) as agent:
        assert (await agent.run("Hi")).output == "ok"


@pytest.mark.parametrize(("host", "name", "dialect"), BEHIND_A_PROXY)
def test_a_model_behind_a_proxy_keeps_its_search(host, name, dialect):
    model = CLASSES[dialect](name, base_url="http://127.0.0.1:9/v1")
    assert model.host is host
    assert model.lack_of(WebSearch(), Request(model)) is None


@each_model
async def test_every_reasoning_setting(spec):
    async with StrictServer(spec, says_ok) as server:
        for config in scenes.REASONING:
            await check_answered_or_not_built(server, config)
    assert server.attempts, "not even the default settings made an agent"


@each_model
async def test_every_cap_and_a_temperature(spec):
    async with StrictServer(spec, says_ok) as server:
        for thinking in (None, True, False):
            await check_answered_or_not_built(server, {"thinking": thinking}, temperature=0.2)
        for cap in scenes.CAPS:
            await check_answered_or_not_built(server, {"thinking": True, "max_tokens": cap})


@each_model
async def test_every_output_type_beside_awkward_tools(spec):
    actor = scenes.Actor(random.Random(0))
    tools = [*scenes.ODD_TOOLS, *scenes.MANY_TOOLS]
    async with StrictServer(spec, actor) as server, Agent(server.model(), tools=tools) as agent:
        for output_type in scenes.OUTPUTS:
            actor.output_type = output_type
            assert (await agent.run("Hi", output_type=output_type)).has_output


async def test_a_refusal_fails_the_test_even_if_the_run_is_let_go():
    async def send_a_refused_field():
        async with StrictServer("openai:gpt-6.1-sol", says_ok) as server:
            with pytest.raises(ModelError, match="made_up"):
                await Agent(server.model(extra_body={"made_up": 1})).run("Hi")

    with pytest.raises(AssertionError, match="refused a request"):
        await send_a_refused_field()
