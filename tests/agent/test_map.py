"""`Agent.map` without a store: outcomes, keys, order, stopping and the cap."""

import asyncio
import gc
import itertools
import pickle
import weakref
from dataclasses import dataclass
from pathlib import Path

import anyio
import pytest

from agentrt import (
    Agent,
    CapReached,
    ConfigError,
    IncompleteRun,
    ModelError,
    Prices,
    StopCause,
    Usage,
)
from agentrt.testing import Reply, ScriptedModel, call

PRICES = Prices(input=1000, output=1000)  # A tenth of a cent for each token.
CAPPED = {"max_tokens": 20}


def prompt_of(request):
    return request.messages[0].text


def echo(**options):
    return ScriptedModel(lambda request: Reply(prompt_of(request).upper(), delay_s=1), **options)


def numbers(count):
    return [f"n{number}" for number in range(count)]


async def outcomes_of(job):
    return [outcome async for outcome in job]


async def until_it_raises(job, kind, match=None):
    outcomes = []
    with pytest.raises(kind, match=match) as caught:
        async for outcome in job:
            outcomes.append(outcome)
    return outcomes, caught.value


async def test_outcomes_come_as_runs_end_with_their_keys_and_items():
    model = ScriptedModel(lambda request: Reply(prompt_of(request) * 2, delay_s=int(prompt_of(request))))
    outcomes = await outcomes_of(Agent(model).map(["3", "1", "2"]))
    assert [(each.key, each.item, each.output) for each in outcomes] == [(1, "1", "11"), (2, "2", "22"), (0, "3", "33")]


async def lazily(items):
    for item in items:
        await asyncio.sleep(0.1)
        yield item


ROWS = [{"id": "a", "text": "x"}, {"id": "b", "text": "y"}]


async def text_of(row):
    return row["text"]


@pytest.mark.parametrize("form", [list, iter, lazily])
@pytest.mark.parametrize("key", ["id", lambda row: row["id"]])
@pytest.mark.parametrize("prompt", [text_of, lambda row: row["text"]])
async def test_any_iterable_key_and_prompt(form, key, prompt):
    outcomes = await outcomes_of(Agent(echo()).map(form(ROWS), key=key, prompt=prompt))
    assert {each.key: each.output for each in outcomes} == {"a": "X", "b": "Y"}


async def test_a_key_can_name_an_attribute():
    [outcome] = await outcomes_of(Agent(echo()).map([Path("a.txt")], key="stem", prompt=str))
    assert outcome.key == "a"


async def test_a_mapping_gives_keys_and_items():
    outcomes = await outcomes_of(Agent(echo()).map({Path("a"): "x", (1, "b"): "{y}"}))
    assert {each.key: each.output for each in outcomes} == {Path("a"): "X", (1, "b"): "{Y}"}


async def test_a_runs_keywords_hold_for_each_item():
    @dataclass
    class Seen:
        deps: str

    agent = Agent(ScriptedModel([]), instructions=lambda ctx: f"{ctx.deps} {ctx.tenant}")
    model = ScriptedModel(lambda request: f'{{"deps": "{request.system.splitlines()[0]}"}}')
    [outcome] = await outcomes_of(agent.map(["x"], deps="d", tenant="t", model=model, output_type=Seen))
    assert outcome.output == Seen("d t")


async def test_no_more_than_concurrency_are_under_way_or_read_ahead():
    taken = itertools.count()
    began = asyncio.get_running_loop().time()
    async with Agent(echo()).map((f"n{next(taken)}" for _ in itertools.count()), concurrency=5) as job:
        given = 0
        async for _ in job:
            given += 1
            if given == 20:
                assert asyncio.get_running_loop().time() - began == pytest.approx(4)
                await asyncio.sleep(100)
                break
    assert next(taken) == 25


async def test_an_outcome_is_freed_once_it_was_given():
    held = []
    async for outcome in Agent(echo()).map(numbers(100), concurrency=2):
        held.append(weakref.ref(outcome.result.conversation))
        if len(held) == 90:
            gc.collect()
            assert len([ref for ref in held if ref() is not None]) <= 2


async def test_a_failure_is_the_items_own():
    steps = {"n1": ModelError("no", status=400), "n2": Reply("cut", finish="length")}
    model = ScriptedModel(lambda request: steps.get(prompt_of(request), "ok"))
    job = Agent(model).map(["n0", "n1", "n2", None, " ", "n5"], prompt=str.lower)
    outcomes = sorted(await outcomes_of(job), key=lambda each: each.key)
    kinds = [type(each.error) for each in outcomes]
    assert kinds == [type(None), ModelError, IncompleteRun, TypeError, ConfigError, type(None)]
    assert outcomes[1].result.stop_cause is StopCause.FAILED
    assert outcomes[2].result.text == "cut"
    with pytest.raises(ModelError):
        _ = outcomes[1].output


@pytest.mark.parametrize(
    ("items", "options", "message"),
    [
        ("text", {}, "items must be an iterable"),
        ([], {"concurrency": 0}, "concurrency"),
        ([], {"concurency": 2}, "concurrency"),
        ([], {"key": 3}, "key must be"),
        ([], {"prompt": "Summarise {text}"}, "prompt"),
        ([], {"store": "jobs.db"}, "SQLiteStore"),
        ([], {"max_cost_usd": 1}, "needs the prices"),
        ([], {"config": {"max_turn": 1}}, "max_turn"),
        ([], {"conversation": None}, "conversation"),
    ],
)
def test_a_bad_keyword_is_refused_at_once(items, options, message):
    with pytest.raises(ConfigError, match=message):
        Agent(echo()).map(items, **options)


@pytest.mark.parametrize(
    ("last", "message"),
    [
        ({"id": "1"}, "items 1 and 30, counted from 0, have the same key: '1'"),
        ({}, r"item 30 has no key: key= raised KeyError\('id'\)"),
        ({"id": None}, "the key of item 30 is NoneType"),
    ],
)
async def test_a_bad_key_costs_a_list_nothing_and_loses_an_iterator_nothing(last, message):
    rows = [*({"id": number} for number in range(30)), last]
    model = echo()
    await until_it_raises(Agent(model).map(rows, key="id", prompt=str), ConfigError, message)
    assert not model.requests
    outcomes, _ = await until_it_raises(Agent(model).map(iter(rows), key="id", prompt=str), ConfigError, message)
    assert len(outcomes) == len(model.requests) == 30


async def test_an_error_of_the_iterable_comes_after_what_was_under_way():
    def items():
        yield from numbers(3)
        raise OSError("the disk is gone")

    outcomes, _ = await until_it_raises(Agent(echo()).map(items()), OSError)
    assert len(outcomes) == 3


async def test_items_that_are_no_prompts_say_what_to_pass():
    outcomes, _ = await until_it_raises(Agent(echo()).map([{"text": "x"}] * 100), ConfigError, "pass prompt=")
    assert len(outcomes) < 30


@pytest.mark.parametrize(("status", "most"), [(401, 8), (402, 8), (404, 8), (429, 8), (400, 24)])
async def test_a_mistake_that_fails_every_item_stops_the_job(status, most):
    model = ScriptedModel(lambda _: Reply(delay_s=1, error=ModelError("no", status=status)))
    outcomes, error = await until_it_raises(Agent(model).map(numbers(1000), concurrency=4), ModelError)
    assert error.status == status
    assert "The job has stopped" in error.__notes__[0]
    assert len(outcomes) == len(model.requests) <= most


async def test_quick_failures_among_slow_answers_do_not_stop_it():
    def script(request):
        return ModelError("no", status=404) if int(prompt_of(request)[1:]) % 2 else Reply("ok", delay_s=5)

    assert len(await outcomes_of(Agent(ScriptedModel(script)).map(numbers(500), concurrency=100))) == 500


@pytest.mark.parametrize("step", [ModelError("no", status=400, prompt_refused=True), Reply(finish="content_filter")])
async def test_refused_content_does_not_stop_it(step):
    assert len(await outcomes_of(Agent(ScriptedModel(lambda _: step)).map(numbers(100)))) == 100


async def test_a_missing_key_is_raised_before_any_item_is_read():
    items = iter(numbers(3))
    await until_it_raises(Agent("openai:gpt-5").map(items), ConfigError, "OPENAI_API_KEY")
    assert len([*items]) == 3


def slow_tool_agent(cancelled):
    async def wait() -> None:
        """Wait."""
        try:
            await asyncio.sleep(1000)
        finally:
            await asyncio.sleep(1)
            cancelled.append(True)

    return Agent(ScriptedModel(lambda request: "ok" if prompt_of(request) == "n0" else call("wait")), tools=[wait])


async def test_leaving_the_loop_cancels_what_is_under_way():
    cancelled = []
    async for _ in slow_tool_agent(cancelled).map(numbers(3)):
        await asyncio.sleep(1)
        break
    await asyncio.sleep(2)
    assert len(cancelled) == 2


async def test_a_cancel_scope_waits_for_the_runs_to_clean_up():
    cancelled = []
    with anyio.move_on_after(5):
        await outcomes_of(slow_tool_agent(cancelled).map(numbers(3)))
    assert len(cancelled) == 2


async def test_a_job_is_iterated_once():
    job = Agent(echo()).map(["x"])
    await outcomes_of(job)
    await until_it_raises(job, ConfigError, "only once")


async def test_a_job_in_a_tool_counts_towards_the_tools_run():
    async def fan_out() -> int:
        """Ask."""
        return len(await outcomes_of(Agent(echo(prices=PRICES)).map(numbers(3), max_cost_usd=100)))

    result = await Agent(ScriptedModel([call("fan_out"), "ok"]), tools=[fan_out]).run("Go")
    assert result.usage.output_tokens == 5 * 5


def look() -> str:
    """Look."""
    return "seen"


def three_turns(request):
    usage = Usage(30, output_tokens=10)
    if len(request.messages) < 5:
        return Reply(calls=[call("look")], usage=usage, delay_s=1)
    return Reply("ok", usage=usage, delay_s=1)


@pytest.mark.parametrize("concurrency", [1, 8, 200])
@pytest.mark.parametrize("cap", [0, 1, 5])
async def test_near_the_cap_items_are_left_unstarted_and_none_is_starved(cap, concurrency):
    model = ScriptedModel(three_turns, prices=PRICES)
    agent = Agent(model, tools=[look], config={**CAPPED, "loop_guard": False}, clock=None)
    job = agent.map(numbers(200), max_cost_usd=cap, concurrency=concurrency)
    outcomes = await outcomes_of(job)
    answered = [each for each in outcomes if each.error is None]
    assert len(outcomes) == 200
    assert {type(each.error) for each in outcomes if each.error} == {CapReached}
    assert len(model.requests) == 3 * len(answered)
    assert {request.max_tokens for request in model.requests} <= {20}
    assert job.cost_usd == pytest.approx(0.12 * len(answered))
    assert cap - 1 < job.cost_usd <= cap  # The generous estimate of one attempt is most of a dollar.


async def test_a_cap_with_room_does_not_slow_the_job():
    began = asyncio.get_running_loop().time()
    await outcomes_of(Agent(echo(prices=PRICES), config=CAPPED).map(numbers(80), max_cost_usd=100))
    assert asyncio.get_running_loop().time() - began == pytest.approx(10)


async def test_one_item_too_large_for_the_cap_does_not_stop_the_others():
    job = Agent(echo(prices=PRICES), config=CAPPED).map(["word " * 5000, "a", "b"], max_cost_usd=1, concurrency=1)
    large, *others = await outcomes_of(job)
    assert str(pickle.loads(pickle.dumps(large.error))).startswith("the job has spent $0 of its $1")
    assert [each.output for each in others] == ["A", "B"]


@pytest.mark.parametrize("how", ["sub-agent", "own run"])
async def test_the_cap_covers_runs_under_an_item_and_ends_the_item_itself(how):
    inner_model = ScriptedModel(
        lambda _: Reply(calls=[call("look")], usage=Usage(100, output_tokens=20)), prices=PRICES
    )
    inner = Agent(inner_model, tools=[look], name="dig", config={**CAPPED, "loop_guard": False, "boredom": False})

    async def dig(task: str) -> str:
        """Dig."""
        return (await inner.run(task)).output

    tool = inner.as_tool(description="Digs.") if how == "sub-agent" else dig
    model = ScriptedModel([call("dig", task="x"), "an answer from nothing"], prices=PRICES)
    [outcome] = await outcomes_of(Agent(model, tools=[tool], config=CAPPED).map(["x"], max_cost_usd=1))
    assert isinstance(outcome.error, CapReached)
    assert len(model.requests) == 1
    assert 0.5 < outcome.result.cost_usd <= 1


async def test_waiting_for_room_under_the_cap_does_not_use_up_an_items_time():
    agent = Agent(echo(prices=PRICES), config=CAPPED, policy={"limits": {"max_wall_clock_s": 2}})
    outcomes = await outcomes_of(agent.map(numbers(30), max_cost_usd=1, concurrency=30))
    assert [each.error for each in outcomes] == [None] * 30


async def test_parallel_sub_agents_under_a_tight_cap_take_turns():
    inner = Agent(echo(prices=PRICES), name="dig", config=CAPPED)

    def script(request):
        if len(request.messages) == 1:
            return Reply(calls=[call("dig", task=f"part {part}") for part in range(4)])
        return "ok"

    agent = Agent(ScriptedModel(script, prices=PRICES), tools=[inner.as_tool(description="Digs.")], config=CAPPED)
    job = agent.map(numbers(40), max_cost_usd=3)
    outcomes = await outcomes_of(job)
    assert {type(each.error) for each in outcomes} == {type(None), CapReached}
    assert 1 < job.cost_usd <= 3


async def test_a_reply_that_the_caps_own_max_tokens_cuts_is_asked_for_again():
    model = ScriptedModel([Reply("cu", finish="length"), "whole"], prices=Prices(input=1, output=1))
    [outcome] = await outcomes_of(Agent(model).map(["x"], max_cost_usd=1))
    assert outcome.output == "whole"


async def test_an_error_of_the_applications_own_keeps_the_result_so_far_and_its_cost():
    async def broken(request, ctx, call_next):
        await call_next(request)
        raise KeyError("oops")

    job = Agent(echo(prices=PRICES), middleware=[broken]).map(["x"])
    [outcome] = await outcomes_of(job)
    assert isinstance(outcome.error, KeyError)
    assert job.cost_usd == pytest.approx(0.015)
    assert outcome.result.stop_cause is StopCause.FAILED


@pytest.mark.parametrize("words", ["API key not valid. Please pass a valid API key.", "Your credit balance is too low"])
async def test_a_bad_key_or_no_credit_stops_the_job_as_soon_with_status_400(words):
    model = ScriptedModel(lambda _: ModelError(words, status=400))
    outcomes, _ = await until_it_raises(Agent(model).map(numbers(100), concurrency=1), ModelError)
    assert len(outcomes) == 3


@pytest.mark.parametrize(("first_status", "failures"), [(401, 3), (400, 20)])
async def test_a_fallback_chain_is_badly_set_up_only_if_all_of_it_is(first_status, failures):
    first = ScriptedModel(lambda _: ModelError("no", status=first_status))
    spare = ScriptedModel(lambda _: ModelError("no", status=401), name="spare")
    job = Agent(first, policy={"fallback": {"models": [spare]}}).map(numbers(100), concurrency=1)
    outcomes, _ = await until_it_raises(job, ModelError)
    assert len(outcomes) == failures


def lead_of(inner_model):
    model = ScriptedModel(lambda request: request.messages[-1].text if request.messages[1:] else call("dig", task="x"))
    return Agent(model, tools=[Agent(inner_model, name="dig").as_tool(description="Digs.")])


async def test_a_sub_agents_bad_key_stops_the_job():
    job = lead_of(ScriptedModel(lambda _: ModelError("no", status=401))).map(numbers(100), concurrency=1)
    outcomes, _ = await until_it_raises(job, ModelError)
    assert [type(each.error) for each in outcomes] == [ModelError] * 3


async def test_a_sub_agents_other_failures_are_told_to_the_model():
    [outcome] = await outcomes_of(lead_of(ScriptedModel([ModelError("no", status=400)])).map(["x"]))
    assert "failed with ModelError" in outcome.output


async def test_a_stretch_of_items_without_a_prompt_does_not_stop_a_job_that_has_answers():
    outcomes = await outcomes_of(Agent(echo()).map(["a", *[""] * 50, "b"], concurrency=1))
    assert outcomes[-1].output == "B"


async def test_the_block_waits_for_the_runs_however_long_ago_the_loop_was_left():
    cancelled = []
    async with slow_tool_agent(cancelled).map(numbers(3)) as job:
        async for _ in job:
            await asyncio.sleep(1)
            break
        await asyncio.sleep(0.1)
    assert len(cancelled) == 2


async def test_a_sets_items_are_their_own_keys_since_its_order_changes():
    outcomes = await outcomes_of(Agent(echo()).map({"a", "b"}))
    assert {each.key: each.output for each in outcomes} == {"a": "A", "b": "B"}
