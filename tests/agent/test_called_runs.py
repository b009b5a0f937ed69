"""Runs that a tool starts by itself, and sub-agents with a typed input."""

import asyncio
import json
import queue
import threading
from dataclasses import dataclass
from datetime import date

import pytest

from agentrt import Agent, ConfigError, Conversation, LimitExceeded, Prices, StopCause, ToolContext, Usage, tool
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.stores.helpers import ending
from tests.support.databases import store_at


def dear(**keywords):
    """An agent whose one answer costs $1.80 unless a budget cuts it."""

    def script(request):
        return Reply("Found.", usage=Usage(5, output_tokens=min(1800, request.max_tokens or 1800)), delay_s=0.01)

    return Agent(ScriptedModel(script, prices=Prices(0, 1000)), **keywords)


def calling(fn, **keywords):
    model = ScriptedModel([call("work"), "Done."], prices=Prices(0, 0))
    return Agent(model, tools=[tool(fn, name="work")], **keywords)


@pytest.mark.real_time
@pytest.mark.parametrize(
    "how", ["in turn", "together", "run_sync", "asyncio.run", "through another", "through a sub-agent"]
)
async def test_such_runs_add_to_the_usage_and_stay_under_the_cap(how):
    inner, costs = dear(), []

    async def one():
        costs.append((await inner.run("Look.")).cost_usd or 0)

    async def in_turn() -> None:
        for _ in range(3):
            await one()

    async def together() -> None:
        await asyncio.gather(one(), one(), one())

    def run_sync() -> None:
        costs.extend(inner.run_sync("Look.").cost_usd or 0 for _ in range(3))

    async def through_another() -> None:
        await calling(together).run("Go.")

    fn = {"in turn": in_turn, "together": together, "run_sync": run_sync, "through another": through_another}.get(how)
    fn = fn or (lambda: asyncio.run(together()))
    outer = calling(fn, config={"max_cost_usd": 0.5})
    if how == "through a sub-agent":
        child = calling(together, name="child").as_tool(description="d")
        model = ScriptedModel([call("child", task="Go."), "Done."], prices=Prices(0, 0))
        outer = Agent(model, tools=[child], config={"max_cost_usd": 0.5})
    result = await outer.run("Go.")
    assert len(costs) == 3
    assert 0.3 < sum(costs) <= 0.5
    assert result.cost_usd == pytest.approx(sum(costs))
    assert (await Conversation.from_json(result.conversation.to_json()).transcript()).run.totals.usage == result.usage


async def test_it_keeps_its_own_conversation_approvals_and_events():
    asking = Agent(ScriptedModel([call("pay")]), tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    results = []

    async def work() -> None:
        results.append(await asking.run("Pay."))

    async with calling(work).stream("Go.", children=True, tenant="acme", user="ann") as run:
        seen = await EventRecorder().read(run)
    result = await run.result()
    assert (result.stop_cause, result.pending, result.usage.output_tokens) == (StopCause.COMPLETED, (), 15)
    assert {event.run_id for event in seen.events} == {result.run_id}
    assert len(results[0].pending) == 1
    assert (results[0].conversation.tenant, results[0].conversation.user) == ("acme", "ann")


@pytest.mark.parametrize("limit", ["max_model_calls", "max_tool_calls", "max_depth"])
async def test_it_spends_its_ancestors_limits(limit):
    async def work() -> None:
        await recursive.run("Go.")

    def script(request):
        return [call("noop"), call("work")] if len(request.messages) == 1 else "Done."

    recursive = Agent(ScriptedModel(script), tools=[work, tool(lambda: "ok", name="noop", sequential=True)])
    with pytest.raises(LimitExceeded) as caught:
        await recursive.run("Go.", policy={"limits": {limit: 3}})
    assert (caught.value.limit, caught.value.run_id) == (limit, caught.value.partial.run_id)
    assert len(recursive.model.requests) <= 4


async def test_it_counts_only_while_the_call_lasts_and_unless_it_opts_out():
    tasks, inner = [], Agent(ScriptedModel([Reply(calls=[call("nope")], delay_s=1), *["Late."] * 2]))

    async def work() -> None:
        await dear(guards=[lambda ctx: tasks.append(asyncio.create_task(dear().run("Look.")))]).run(
            "Look.", parent=None
        )
        tasks.append(asyncio.create_task(inner.run("Look.")))
        await asyncio.sleep(0.5)

    result = await calling(work, policy={"limits": {"max_model_calls": 3}}).run("Go.")
    assert [(await task).stop_cause for task in tasks] == [StopCause.COMPLETED] * 2
    assert result.usage.output_tokens == 10
    with pytest.raises(ConfigError, match="only None"):
        await inner.run("Hi", parent=result)


@pytest.mark.real_time
async def test_a_stored_budget_is_charged_once_to_its_owner_and_never_for_a_detached_run(address):
    async with store_at(address) as store:
        budget = store.budget(usd=100)

        async def work(ctx: ToolContext) -> None:
            await dear(meters=[budget]).run("Look.")
            await dear(meters=[store.budget(usd=50)]).run("Look.", conversation=store.conversation())
            await ending(await dear().stream("Look.", conversation=store.conversation()).detach())

        result = await calling(work, meters=[budget]).run("Go.", conversation=store.conversation(tenant="acme"))
        assert [result.cost_usd, await budget.spent("acme"), await budget.spent(None)] == pytest.approx([3.6, 3.6, 0])


async def test_a_sub_agent_takes_a_typed_input():
    @dataclass
    class Trip:
        city: str
        day: date

    planner = Agent(ScriptedModel(["Booked."]), name="planner")
    script = [
        call("planner", task={"city": "Oslo", "day": "soon"}),
        call("planner", task={"city": "Oslo", "day": "2030-01-02"}),
        "OK.",
    ]
    lead = Agent(ScriptedModel(script), tools=[planner.as_tool(description="Plans.", input_type=Trip)])
    await lead.run("Go.")
    assert "city" in json.dumps(lead.tools[0].schema)
    assert lead.model.requests[1].messages[-1].outcome == "rejected"
    assert json.loads(planner.model.requests[0].messages[0].text) == {"city": "Oslo", "day": "2030-01-02"}


@pytest.mark.real_time
async def test_a_sync_tool_that_has_timed_out_starts_no_more_requests():
    inner, timed_out, results = dear(), threading.Event(), queue.Queue()

    def work() -> None:
        timed_out.wait()
        results.put(inner.run_sync("Look."))

    await Agent(ScriptedModel([call("work"), "Done."]), tools=[tool(work, timeout_s=0.01)]).run("Go.")
    timed_out.set()
    assert (await asyncio.to_thread(results.get)).stop_cause is StopCause.CANCELLED
    assert inner.model.requests == []


async def test_a_run_that_outlives_its_own_call_still_counts_towards_the_call_round_that():
    tasks = []

    async def later():
        await asyncio.sleep(1)
        await dear().run("Look.")

    async def outer() -> None:
        async def inner() -> None:
            tasks.append(asyncio.create_task(later()))

        await calling(inner).run("Go.")
        await tasks[0]

    assert (await calling(outer).run("Go.")).cost_usd == pytest.approx(1.8)
