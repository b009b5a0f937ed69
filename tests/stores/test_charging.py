"""A cap is a cap: a request that the host may bill is charged, and is charged once."""

import asyncio
import socket
import sys

import pytest

from agentrt import Agent, LimitExceeded, ModelError, StopCause, providers
from agentrt.testing import Reply, ScriptedModel, call
from tests.support.databases import store_at
from tests.support.server import Http, Server, error

pytestmark = pytest.mark.real_time
PROMPT = "word " * 16_000  # About 20,000 tokens.
NO_RETRY = {"retry": {"max_attempts": 1}}
DIES_ASKING = """
import asyncio, os, sys
from agentrt import Agent
from agentrt.testing import ScriptedModel
from tests.support.databases import store_at

async def main():
    async with store_at(sys.argv[1], lease_s=0.3) as store:
        model = ScriptedModel(lambda request: os._exit(1))
        agent = Agent(model, instructions="word " * 16_000, meters=[store.budget(tokens=10**6)])
        await agent.run("Hi", conversation=store.conversation("support", tenant="acme"))

asyncio.run(main())
"""


def agent_at(url, budget, **options):
    model = providers.OpenAIChat("m", base_url=url, **options)
    return Agent(model, meters=[budget], policy=NO_RETRY, config={"max_tokens": 100})


async def until(condition):
    async with asyncio.timeout(5):
        while not condition():
            await asyncio.sleep(0.005)


async def test_requests_that_their_callers_left_use_up_the_cap(address):
    model = ScriptedModel(lambda request: Reply("late", delay_s=30))
    async with store_at(address) as store:
        budget = store.budget(tokens=80_000)
        agent = Agent(model, meters=[budget], config={"max_tokens": 100})
        for number in range(1, 4):
            request = asyncio.create_task(agent.run(PROMPT, tenant="acme"))
            await until(lambda: len(model.requests) == number)  # noqa: B023
            request.cancel()
            await asyncio.wait([request])
        assert await budget.spent("acme") == pytest.approx(60_000, rel=0.01)
        assert (await agent.run(PROMPT, tenant="acme")).stop_cause is StopCause.OUTPUT_TOKEN_BUDGET
    assert len(model.requests) == 3


async def test_a_request_that_timed_out_is_charged_and_a_refused_one_is_not(tmp_path):
    async with store_at(str(tmp_path / "store.db")) as store:
        budget = store.budget(tokens=10**6)
        for tenant, reply in [("refused", error(503)), ("slow", Http([5.0]))]:
            async with Server(reply) as server, agent_at(server.url, budget, first_token_timeout_s=0.2) as agent:
                with pytest.raises(ModelError):
                    await agent.run(PROMPT, tenant=tenant)
        assert await budget.spent("refused") == 0
        assert await budget.spent("slow") == pytest.approx(20_000, rel=0.01)


async def test_a_request_that_found_no_server_is_not_charged(tmp_path):
    async with store_at(str(tmp_path / "store.db")) as store:
        budget = store.budget(tokens=10**6)
        with socket.socket() as closed:
            closed.bind(("127.0.0.1", 0))  # It is ours, and does not listen.
            async with agent_at(f"http://127.0.0.1:{closed.getsockname()[1]}/v1", budget) as agent:
                with pytest.raises(ModelError):
                    await agent.run(PROMPT, tenant="acme")
        assert await budget.spent("acme") == 0


@pytest.mark.parametrize("childs_cap", [15_000, 10**6])
async def test_budgets_that_share_a_count_are_reserved_and_charged_once(address, childs_cap):
    async with store_at(address) as store:
        child = Agent(ScriptedModel(["found"]), name="child", meters=[store.budget(tokens=childs_cap)])
        model = ScriptedModel([call("child", task="Look."), "done"])
        budgets = [store.budget(tokens=15_000), store.budget(tokens=15_000)]
        lead = Agent(model, tools=[child.as_tool(description="Looks.")], meters=budgets)
        usage = (await asyncio.wait_for(lead.run("Go.", tenant="acme"), 5)).usage
        assert await budgets[0].spent("acme") == usage.input_tokens + usage.output_tokens == 45


async def test_the_lower_of_two_caps_on_one_count_holds(address):
    async with store_at(address) as store:
        model = ScriptedModel([])
        agent = Agent(model, meters=[store.budget(tokens=10**6), store.budget(tokens=1000)])
        assert (await agent.run(PROMPT)).stop_cause is StopCause.OUTPUT_TOKEN_BUDGET
    assert not model.requests


async def test_a_request_in_flight_when_its_process_died_is_charged_to_the_tenant_and_the_run(address):
    process = await asyncio.create_subprocess_exec(sys.executable, "-c", DIES_ASKING, address)
    await process.wait()
    async with store_at(address, lease_s=0.3) as store:
        await asyncio.sleep(0.4)
        budget = store.budget(tokens=10**6)
        assert await budget.spent("acme") == pytest.approx(20_000, rel=0.01)
        agent = Agent(ScriptedModel(["done"]), instructions=PROMPT, meters=[budget], config={"max_tokens": 100})
        conversation = store.conversation("support", tenant="acme")
        with pytest.raises(LimitExceeded, match="max_model_calls"):
            await agent.resume(conversation, policy={"limits": {"max_model_calls": 1}})
        result = await agent.resume(conversation, policy={"limits": {"max_model_calls": 2}})
        assert result.usage.input_tokens == pytest.approx(20_000, rel=0.01)
