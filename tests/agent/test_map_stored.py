"""`Agent.map` on both stores: what a second run of a job sends, and what it does not."""

import asyncio

import pytest

from agentrt import (
    Agent,
    Approve,
    CapReached,
    ConfigError,
    IncompleteRun,
    ModelError,
    Refuse,
    StoreError,
    StructuredOutputError,
    tool,
)
from agentrt.stores.tally import StoredTally
from agentrt.testing import Reply, ScriptedModel, call
from agentrt.tools import WebSearch
from tests.agent.test_map import CAPPED, PRICES, lead_of, numbers, outcomes_of, prompt_of
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time


def shouting(**options):
    return ScriptedModel(lambda request: prompt_of(request).upper(), **options)


def outputs(outcomes):
    return {each.key: each.output for each in outcomes}


async def test_stored_results_are_given_again_and_not_sent_again(address):
    model = ScriptedModel(lambda request: f'{{"value": [{prompt_of(request)}]}}', prices=PRICES)
    agent = Agent(model, output_type=list[int])
    async with store_at(address) as store:
        await outcomes_of(agent.map(["1", "2"], key=int, store=store))
    async with store_at(address) as store:
        job = agent.map(["3", "2", "1"], key=int, store=store)
        outcomes = await outcomes_of(job)
    assert outputs(outcomes) == {1: [1], 2: [2], 3: [3]}
    assert {each.key for each in outcomes if each.from_store} == {1, 2}
    assert len(model.requests) == 3
    assert job.cost_usd == pytest.approx(0.045)


@pytest.mark.parametrize(
    "change",
    [
        {"prompt": lambda item: f"Now {item}"},
        {"config": {"system_prompt": "Be brief."}},
        {"model": shouting(name="other")},
        {"tools": [WebSearch()]},
        {"job": "second"},
        {"tenant": "acme"},
        {"user": "ann"},
    ],
    ids=lambda change: next(iter(change)),
)
async def test_another_job_or_prompt_gets_no_stale_result(address, change):
    agent = Agent(shouting())
    async with store_at(address) as store:
        await outcomes_of(agent.map(["x"], store=store))
        [changed] = await outcomes_of(agent.map(["x"], store=store, **change))
        [again] = await outcomes_of(agent.map(["x"], store=store, **change))
    assert (changed.from_store, changed.error) == (False, None)
    assert again.from_store


@pytest.mark.parametrize(("instructions", "deps"), [(None, "French"), (lambda ctx: "In French.", None)])
async def test_a_job_that_the_store_cannot_tell_from_another_needs_a_name(address, instructions, deps):
    agent = Agent(shouting(), instructions=instructions)
    async with store_at(address) as store:
        with pytest.raises(ConfigError, match='pass job="a name"'):
            agent.map(["x"], store=store, deps=deps)
        [outcome] = await outcomes_of(agent.map(["x"], store=store, deps=deps, job="French"))
    assert outcome.output == "X"


async def test_a_named_job_keeps_its_results_under_another_model(address):
    async with store_at(address) as store:
        await outcomes_of(Agent(shouting()).map(["x"], store=store, job="one"))
        [outcome] = await outcomes_of(Agent(ScriptedModel([], name="other")).map(["x"], store=store, job="one"))
    assert outcome.output == "X"


@pytest.mark.parametrize("how", ["fails", "is cancelled"])
async def test_an_unfinished_item_goes_on_with_one_prompt_and_no_second_call(address, how):
    paid = []
    asked = asyncio.Event()

    def pay() -> str:
        """Pay."""
        paid.append(True)
        return "paid"

    async def script(request):
        if len(request.messages) == 1:
            return call("pay")
        if asked.is_set():
            return "done"
        asked.set()
        return ModelError("no", status=400) if how == "fails" else Reply(delay_s=100)

    model = ScriptedModel(script)
    agent = Agent(model, tools=[pay])
    async with store_at(address) as store:
        first = asyncio.create_task(outcomes_of(agent.map(["x"], store=store)))
        await asked.wait()
        if how == "is cancelled":
            first.cancel()
        await asyncio.wait([first])
        [outcome] = await outcomes_of(agent.map(["x"], store=store))
    assert outcome.output == "done"
    assert not outcome.from_store
    assert len(paid) == 1
    assert [message.role for message in model.requests[-1].messages] == ["user", "assistant", "tool"]


@pytest.mark.parametrize("how", ["cut", "refused"])
async def test_a_run_without_an_answer_is_started_again_only_when_asked(address, how):
    def check(message, ctx):
        if how == "refused" and not ctx.deps:
            raise Refuse("No.")

    model = ScriptedModel([Reply("cu", finish="length"), "whole"] if how == "cut" else ["whole"])
    agent = Agent(model, input_validator=check)
    async with store_at(address) as store:
        await outcomes_of(agent.map(["x"], store=store, job="j"))
        [kept] = await outcomes_of(agent.map(["x"], store=store, job="j", deps=True))
        [redone] = await outcomes_of(agent.map(["x"], store=store, job="j", deps=True, redo_unanswered=True))
        [last] = await outcomes_of(agent.map(["x"], store=store, job="j", redo_unanswered=True))
    assert isinstance(kept.error, IncompleteRun)
    assert kept.from_store
    assert (redone.output, redone.from_store) == ("whole", False)
    assert (last.output, last.from_store) == ("whole", True)
    assert len(model.requests[-1].messages) == 1


async def test_an_approval_and_a_follow_up_leave_the_item_its_own_answer(address):
    @tool(needs_approval=True)
    def pay() -> str:
        """Pay."""
        return "paid"

    agent = Agent(ScriptedModel([call("pay"), "done", "a follow-up"]), tools=[pay])
    async with store_at(address) as store:
        await outcomes_of(agent.map(["x"], store=store))
        [waiting] = await outcomes_of(agent.map(["x"], store=store, redo_unanswered=True))
        conversation = waiting.result.conversation
        await agent.resume(conversation, approvals={waiting.result.pending[0].id: Approve()})
        await agent.run("And then?", conversation=conversation)
        [outcome] = await outcomes_of(agent.map(["x"], store=store))
    assert outcome.output == "done"


async def test_two_copies_of_a_job_send_each_item_once(address):
    model = ScriptedModel(lambda request: Reply(prompt_of(request).upper(), delay_s=0.01))
    async with store_at(address) as one, store_at(address) as other:
        jobs = [outcomes_of(Agent(model).map(numbers(20), store=store, concurrency=20)) for store in (one, other)]
        first, second = await asyncio.gather(*jobs)
    assert outputs(first) == outputs(second) == {number: f"N{number}" for number in range(20)}
    assert len(model.requests) == 20


async def test_one_cap_covers_every_run_of_the_job(address):
    model = shouting(prices=PRICES)
    agent = Agent(model, config=CAPPED, clock=None)
    sent = []
    for cap, items in [(0.3, numbers(60)), (0.3, numbers(60)[::-1]), (0.6, numbers(60)), (2, numbers(60))]:
        async with store_at(address) as store:
            outcomes = await outcomes_of(agent.map(items, key=str, store=store, max_cost_usd=cap))
        assert {type(each.error) for each in outcomes if each.error} <= {CapReached}
        assert len([each for each in outcomes if each.error is None]) == len(model.requests)
        assert len(model.requests) * 0.015 <= cap
        sent.append(len(model.requests))
    assert 10 <= sent[0] <= sent[1] < sent[2] < sent[3] == 60


async def test_a_stretch_of_bad_items_is_passed_on_a_later_run(address):
    model = ScriptedModel(lambda request: ModelError("no", status=400) if int(prompt_of(request)[1:]) < 25 else "ok")
    async with store_at(address) as store:
        with pytest.raises(ModelError):
            await outcomes_of(Agent(model).map(numbers(30), store=store, concurrency=1))
        outcomes = await outcomes_of(Agent(model).map(numbers(30), store=store, concurrency=1))
    assert len([each for each in outcomes if each.error is None]) == 5


@pytest.mark.parametrize("refused_for", ["content", "length", "media"])
async def test_a_prompt_that_the_host_refused_is_never_answered_without_its_content(address, refused_for):
    def script(request):
        if "the document" in prompt_of(request):
            return ModelError("no", status=400, prompt_refused=True, refused_for=refused_for)
        return "I see no document."

    agent = Agent(ScriptedModel(script))
    async with store_at(address) as store:
        for redo in (False, False, True, False):
            [outcome] = await outcomes_of(agent.map(["the document"], store=store, redo_unanswered=redo))
            assert outcome.error is not None


async def test_a_prompt_that_the_host_refused_is_sent_whole_when_it_is_redone(address):
    model = ScriptedModel([ModelError("no", status=400, prompt_refused=True), "ok"])
    async with store_at(address) as store:
        await outcomes_of(Agent(model).map(["x"], store=store))
        [outcome] = await outcomes_of(Agent(model).map(["x"], store=store, redo_unanswered=True))
    assert outcome.output == "ok"
    assert [message.text for message in model.requests[-1].messages] == ["x"]


async def test_an_invalid_answer_can_be_redone(address):
    reply = "no JSON"
    agent = Agent(ScriptedModel(lambda _: reply), output_type=list[int])
    async with store_at(address) as store:
        [first] = await outcomes_of(agent.map(["x"], store=store))
        reply = '{"value": [1]}'
        [redone] = await outcomes_of(agent.map(["x"], store=store, redo_unanswered=True))
    assert first.error is not None
    assert redone.output == [1]


async def test_a_stored_answer_of_another_type_is_an_error_until_it_is_redone(address):
    agent = Agent(ScriptedModel(["text", '{"value": [1]}']))
    async with store_at(address) as store:
        await outcomes_of(agent.map(["x"], store=store, job="one"))
        typed = {"store": store, "job": "one", "output_type": list[int]}
        [kept] = await outcomes_of(agent.map(["x"], **typed))
        [redone] = await outcomes_of(agent.map(["x"], **typed, redo_unanswered=True))
    assert isinstance(kept.error, StructuredOutputError)
    assert redone.output == [1]


async def test_an_item_goes_on_in_its_sub_agent_once_the_key_is_right(address):
    agent = lead_of(ScriptedModel([ModelError("no", status=401), ModelError("no", status=401), "found"]))
    async with store_at(address) as store:
        for _ in range(3):
            [outcome] = await outcomes_of(agent.map(["x"], store=store))
    assert outcome.output == "found"


async def test_a_cap_counts_what_the_job_spent_while_it_had_none(address):
    model = shouting(prices=PRICES)
    agent = Agent(model, config=CAPPED, clock=None)
    async with store_at(address) as store:
        await outcomes_of(agent.map(numbers(20), key=str, store=store))
        await outcomes_of(agent.map(numbers(30), key=str, store=store, max_cost_usd=0.3))
    assert len(model.requests) == 20


async def test_a_model_of_the_same_name_on_another_host_starts_a_new_job(address):
    class Elsewhere(ScriptedModel):
        host = "elsewhere"

    async with store_at(address) as store:
        await outcomes_of(Agent(shouting()).map(["x"], store=store))
        [outcome] = await outcomes_of(Agent(Elsewhere(["Other."])).map(["x"], store=store))
    assert outcome.output == "Other."


async def counted_usd(agent, address):
    async with store_at(address) as store:
        [outcome] = await outcomes_of(agent.map(["new"], store=store, max_cost_usd=0))
    return outcome.error.spent_usd


async def test_a_job_with_no_cap_has_counted_an_item_before_it_gives_its_outcome(address, monkeypatch):
    write = StoredTally._write

    async def slow_write(tally):
        await asyncio.sleep(0.1)
        await write(tally)

    monkeypatch.setattr(StoredTally, "_write", slow_write)
    agent = Agent(shouting(prices=PRICES), config=CAPPED, clock=None)
    async with store_at(address) as store:
        async for outcome in agent.map(["x"], store=store):
            cost_usd = outcome.result.cost_usd
            break
    assert await counted_usd(agent, address) == pytest.approx(cost_usd)


@pytest.mark.parametrize("failures", [1, 2])
async def test_a_count_that_fails_is_tried_once_more_and_then_fails_its_item(address, monkeypatch, failures):
    write = StoredTally._write
    errors = [StoreError("the disk is full")] * failures

    async def failing_write(tally):
        if errors:
            raise errors.pop()
        await write(tally)

    monkeypatch.setattr(StoredTally, "_write", failing_write)
    agent = Agent(shouting(prices=PRICES), config=CAPPED, clock=None)
    async with store_at(address) as store:
        first, second = await outcomes_of(agent.map(["x", "y"], store=store, concurrency=1))
    assert isinstance(first.error, StoreError) == (failures == 2)
    assert await counted_usd(agent, address) == pytest.approx(2 * second.result.cost_usd)
