"""Hedging: the next model joins one that is slow to begin, and the first to produce wins."""

import asyncio
import gc
import random
import weakref
from contextlib import suppress

import anyio
import pytest
from attrs import evolve

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    ContextOverflow,
    Conversation,
    FallbackPolicy,
    LimitExceeded,
    ModelError,
    Prices,
    Refuse,
    Response,
    RunPolicy,
    Stop,
    StopCause,
    events,
    providers,
    tool,
)
from agentrt.extend import TURN, Model
from agentrt.middleware import MemoryCache, RateLimiter
from agentrt.stores import SQLiteStore
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call, recording
from agentrt.tools import WebSearch
from tests.integrations.test_otel import Backend
from tests.support.clock import now
from tests.support.runs import read
from tests.support.server import Server, call_delta, delta, sse, streamed, whole
from tests.support.strict.serving import StrictServer

STALL_S = 100
ONE_OF_EACH_DIALECT = [
    "anthropic:claude-sonnet-5-6",
    "openai:gpt-6.1-sol",
    "google:gemini-3.8-flash",
    "mistral:mistral-large-latest",
]


def model(name, delay_s=0, *, error=None, prices=None, **reply):
    """It always says its own name, or fails without a word."""
    text = "" if error else name
    return ScriptedModel(lambda _: Reply(text, delay_s=delay_s, error=error, **reply), name=name, prices=prices)


def busy():
    return ModelError("busy", retryable=True)


def hedged(first, *others, attempts=1, limits=None, **options):
    retry = {"max_attempts": attempts, "initial_backoff_s": 5, "jitter": False}
    policy = RunPolicy(fallback=FallbackPolicy(others, hedge_after_s=1), retry=retry, limits=limits or {})
    return Agent(first, policy=policy, **options)


def moves(seen):
    return [(event.from_model, event.to_model, event.hedged) for event in seen.of(events.FallbackUsed)]


def endings(seen):
    return sorted((event.model, event.error or "") for event in seen.of(events.ModelCompleted))


def at(seconds):
    return pytest.approx(seconds, abs=0.01)


class Ledger:
    """A meter that is slow to settle."""

    def __init__(self):
        self.open = 0
        self.charged = []

    async def reserve(self, claim):
        self.open += 1

    async def settle(self, claim, spend):
        await asyncio.sleep(0.5)
        self.open -= 1
        if spend is not None:
            self.charged.append(spend.model)


# The race


async def test_it_is_off_by_default():
    spare = model("b")
    agent = Agent(model("a", STALL_S), policy=RunPolicy(fallback=FallbackPolicy([spare])))
    assert (await agent.run("go")).output == "a"
    assert spare.requests == []


async def test_a_stalled_model_is_overtaken_cancelled_and_charged():
    prices = Prices(1, 1)
    seen, result = await read(hedged(model("a", STALL_S, prices=prices), model("b", 0.5, prices=prices)).stream("go"))
    assert result.output == seen.text == "b"
    assert now() == at(1.5)
    assert moves(seen) == [("a", "b", True)]
    assert endings(seen) == [("a", "CancelledError"), ("b", "")]
    assert "AttemptDiscarded" not in seen.names
    loser = next(event for event in seen.of(events.ModelCompleted) if event.model == "a")
    assert loser.estimated
    assert loser.usage.input_tokens > 0
    assert result.usage.input_tokens == 10 + loser.usage.input_tokens
    assert result.cost_usd == pytest.approx(15e-6 + loser.cost_usd)


async def test_the_first_to_produce_wins_though_the_other_would_finish_sooner():
    seen, result = await read(hedged(model("a", 1.2, gap_s=9), model("b", 0.5)).stream("go"))
    assert result.output == seen.text == "a"
    assert endings(seen) == [("a", ""), ("b", "CancelledError")]


async def test_of_two_that_produce_at_once_the_reader_sees_one():
    go = asyncio.Event()
    asyncio.get_running_loop().call_later(2, go.set)

    async def together(request):
        await go.wait()
        return Reply([request.model.name] * 3)

    seen, result = await read(hedged(ScriptedModel(together, name="a"), ScriptedModel(together, name="b")).stream("go"))
    assert [event.text for event in seen.of(events.TextDelta)] == list(result.output) == ["a"] * 3


class Slow(Model):
    """It pushes one piece, and is then silent for long."""

    name = "slow"

    def __init__(self, push):
        self.push = push

    async def complete(self, request, sink):
        self.push(sink)
        await asyncio.sleep(STALL_S)
        return Response("slow")


@pytest.mark.parametrize(
    ("push", "winner"),
    [
        (lambda sink: sink.text("slow"), "slow"),
        (lambda sink: sink.reasoning("Hm."), "slow"),
        (lambda sink: sink.tool_call(0, "add", ""), "slow"),
        (lambda sink: (sink.text(""), sink.reasoning("")), "b"),
    ],
    ids=["text", "reasoning", "call", "nothing"],
)
async def test_any_piece_counts_as_producing_even_with_no_reader(push, winner):
    assert (await hedged(Slow(push), model("b")).run("go")).output == winner


async def test_a_loser_that_swallows_its_cancellation_still_shows_nothing():
    async def stubborn(_):
        with suppress(asyncio.CancelledError):
            await asyncio.sleep(STALL_S)
        return "a"

    seen, result = await read(hedged(ScriptedModel(stubborn), model("b", gap_s=1)).stream("go"))
    assert [event.text for event in seen.of(events.TextDelta)] == [result.output] == ["b"]


async def test_each_delay_adds_one_model():
    spare = model("d")
    seen, result = await read(hedged(model("a", STALL_S), model("b", STALL_S), model("c", 0.5), spare).stream("go"))
    assert result.output == "c"
    assert now() == at(2.5)
    assert moves(seen) == [("a", "b", True), ("b", "c", True)]
    assert spare.requests == []


@pytest.mark.parametrize("cached", [False, True])
async def test_a_model_can_be_its_own_hedge(cached):
    only = ScriptedModel([Reply("first", delay_s=STALL_S), "second"])
    agent = hedged(only, only, cache=MemoryCache() if cached else None)
    assert (await agent.run("go")).output == "second"
    assert now() == at(1)


async def test_a_model_that_is_its_own_hedge_is_not_its_own_fallback():
    only = model("a", error=busy())
    assert (await hedged(only, only, model("b")).run("go")).output == "b"
    assert len(only.requests) == 1


# Failures


async def test_a_failure_before_the_delay_falls_back_at_once_and_that_model_is_hedged_in_turn():
    seen, result = await read(hedged(model("a", 0.2, error=busy()), model("b", STALL_S), model("c")).stream("go"))
    assert result.output == "c"
    assert now() == at(1.2)
    assert moves(seen) == [("a", "b", False), ("b", "c", True)]


async def test_a_failure_after_the_delay_leaves_the_hedge_to_answer():
    spare = model("b", 3)
    assert (await hedged(model("a", 2, error=busy()), spare).run("go")).output == "b"
    assert len(spare.requests) == 1


async def test_a_hedge_that_fails_leaves_the_first_to_answer_or_gives_its_place_to_the_next():
    assert (await hedged(model("a", 5), model("b", error=busy())).run("go")).output == "a"
    assert (await hedged(model("a", 5), model("b", error=busy()), model("c")).run("go")).output == "c"
    assert now() == at(5 + 1)


async def test_when_the_winner_fails_midway_the_loser_is_asked_again():
    first = ScriptedModel([Reply(delay_s=STALL_S), "Right"], name="a")
    spare = ScriptedModel([Reply("Wro", gap_s=1, error=busy())], name="b")
    seen, result = await read(hedged(first, spare).stream("go"))
    assert result.output == seen.text == "Right"
    assert seen.names.count("AttemptDiscarded") == 1
    assert moves(seen) == [("a", "b", True), ("b", "a", False)]


async def test_when_all_fail_the_error_lists_each_cause():
    with pytest.raises(ModelError, match=r"\[a\] busy; \[b\] bad key") as caught:
        await hedged(model("a", 2, error=busy()), model("b", 2, error=ModelError("bad key"))).run("go")
    assert len(caught.value.causes) == 2


async def test_the_delay_runs_on_through_a_backoff():
    first = model("a", error=busy())
    assert (await hedged(first, model("b"), attempts=4).run("go")).output == "b"
    assert now() == at(1)
    assert len(first.requests) == 1


@pytest.mark.parametrize(
    ("delay_s", "error", "attempts"),
    [(STALL_S, None, 1), (0, busy(), 1), (0, busy(), 4)],
    ids=["stalls", "fails", "backs off"],
)
async def test_a_model_that_is_always_overtaken_or_fails_goes_to_the_back(delay_s, error, attempts):
    first = model("a", delay_s, error=error)
    agent = hedged(first, model("b"), attempts=attempts)
    for _ in range(5):
        assert (await agent.run("go")).output == "b"
    assert len(first.requests) == 3
    await asyncio.sleep(30)
    await agent.run("go")
    assert len(first.requests) == 4


async def test_a_hedge_that_loses_keeps_its_place():
    last = model("c")
    agent = hedged(model("a", 1.5), model("b", STALL_S), last)
    assert [(await agent.run("go")).output for _ in range(5)] == ["a"] * 5
    assert last.requests == []


async def test_a_model_that_overtakes_itself_keeps_its_place():
    only = ScriptedModel([Reply(delay_s=STALL_S)] * 3 + [Reply(["a", "a"], gap_s=9)] * 4)
    agent = hedged(only, only, model("b"))
    runs = asyncio.gather(*(agent.run("go") for _ in range(3)))
    await asyncio.sleep(1.5)
    assert (await agent.run("go")).output == "aa"
    await runs


@pytest.mark.parametrize("error", [KeyError(), Refuse("No.")], ids=["bug", "refusal"])
async def test_a_bug_or_a_refusal_ends_the_race(error):
    seen = EventRecorder()
    with suppress(KeyError):
        result = await hedged(model("a", 2, error=error), model("b", STALL_S), observers=[seen]).run("go")
        assert result.stop_cause is StopCause.REFUSED
    assert now() == at(2)
    assert endings(seen) == [("a", type(error).__name__), ("b", "CancelledError")]


async def test_an_overflow_of_the_first_model_still_compacts():
    def answer(request):
        if request.purpose != TURN:
            return "A summary."
        if len(request.messages) > 12:
            return Reply(delay_s=2, error=ContextOverflow("too long"))
        return "Fine. " * 50

    agent = hedged(ScriptedModel(answer), model("b", STALL_S), config={"compact_at_tokens": 100_000})
    conversation = Conversation()
    for _ in range(7):
        seen, result = await read(agent.stream("Go on. " * 50, conversation=conversation))
    assert result.output.startswith("Fine.")
    assert "HistoryCompacted" in seen.names


async def test_a_hedge_whose_window_is_too_small_is_passed_over():
    small = ScriptedModel([], context_window=10)
    assert (await hedged(model("a", 5), small).run("word " * 100)).output == "a"


@pytest.mark.parametrize("after_s", [0.5, 1.5, 2.2], ids=["alone", "racing", "while the loser settles"])
async def test_a_cancelled_run_settles_every_attempt(after_s):
    ledger = Ledger()
    first = model("a", STALL_S)
    spare = model("b", 1, gap_s=STALL_S)
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(hedged(first, spare, meters=[ledger]).run("go"), after_s)
    assert ledger.open == 0
    assert len(ledger.charged) == len(first.requests) + len(spare.requests)


async def test_the_deadline_ends_both():
    with pytest.raises(LimitExceeded, match="max_wall_clock_s"):
        await hedged(model("a", STALL_S), model("b", STALL_S), limits={"max_wall_clock_s": 3}).run("go")
    assert now() == at(3)


@pytest.mark.parametrize("seed", range(4))
async def test_at_random_the_reader_ends_with_the_answer_and_every_request_is_charged(seed):
    rng = random.Random(seed)

    def answer(request):
        text = rng.choice([[], [request.model.name] * 2])
        error = busy() if not text or rng.random() < 0.4 else None
        return Reply(text, delay_s=rng.choice([0, 0.5, 1, 2, 7]), gap_s=rng.choice([0, 1]), error=error)

    for _ in range(60):
        models = [ScriptedModel(answer, name=name) for name in "abc"]
        ledger = Ledger()
        limits = {"max_model_calls": rng.choice([None, 1, 2, 3])}
        agent = hedged(*models, attempts=rng.choice([1, 2]), limits=limits, meters=[ledger])
        with suppress(ModelError, LimitExceeded):
            seen, result = await read(agent.stream("go"))
            assert seen.text == result.output
        assert ledger.open == 0
        assert len(ledger.charged) == sum(len(each.requests) for each in models)


async def test_a_hedged_run_is_freed_without_the_collector():
    deps = Ledger()
    watched = weakref.ref(deps)
    agent = hedged(model("a", STALL_S), model("b"))
    gc.disable()
    try:
        await agent.run("go", deps=deps)
        del deps
        await asyncio.sleep(1)
        assert watched() is None
    finally:
        gc.enable()


# Budgets and limits


@pytest.mark.parametrize(
    "options",
    [
        {"limits": {"max_model_calls": 1}},
        {"config": {"max_output_tokens": 1000}},
        {"config": {"max_output_tokens": 1000, "max_tokens": 500}},
        {"config": {"max_cost_usd": 0.001, "max_tokens": 500}},
        {"config": {"max_cost_usd": 0.2, "max_tokens": 500}},
    ],
    ids=["calls", "all is reserved", "the rest is reserved", "too dear", "only a cut reply is affordable"],
)
async def test_a_hedge_that_is_not_admitted_leaves_the_run_alone(options):
    spare = model("b", prices=Prices(1000, 1000))
    seen, result = await read(hedged(model("a", 5, prices=Prices(0.1, 0.1)), spare, **options).stream("go"))
    assert (result.output, result.stop_cause) == ("a", StopCause.COMPLETED)
    assert spare.requests == []
    assert "WrapUpStarted" not in seen.names


async def test_a_hedge_that_was_not_admitted_is_still_a_fallback():
    spare = model("b", prices=Prices(1000, 1000))
    first = model("a", 5, error=busy(), prices=Prices(0.1, 0.1))
    assert (await hedged(first, spare, config={"max_cost_usd": 0.2, "max_tokens": 500}).run("go")).output == "b"
    assert spare.requests[0].max_tokens < 500
    with pytest.raises(LimitExceeded):
        await hedged(first, spare, limits={"max_model_calls": 1}).run("go")


async def test_a_retry_that_is_not_admitted_leaves_the_hedge_to_answer():
    agent = hedged(model("a", error=busy()), model("b", 9), attempts=2, limits={"max_model_calls": 2})
    assert (await agent.run("go")).output == "b"


async def test_a_meter_that_is_slow_to_refuse_ends_the_run():
    class Closed(Ledger):
        async def reserve(self, claim):
            await asyncio.sleep(2)
            raise Stop(StopCause.COST_BUDGET)

    assert (await hedged(model("a"), model("b"), meters=[Closed()]).run("go")).stop_cause is StopCause.COST_BUDGET


async def test_an_error_that_stops_only_the_hedge_is_logged_and_is_raised_once_that_model_is_needed(caplog):
    class Picky(Ledger):
        async def reserve(self, claim):
            if claim.request.model.name == "b":
                raise PermissionError("no quota")

    assert (await hedged(model("a", 5), model("b"), meters=[Picky()]).run("go")).output == "a"
    assert "hedge_failed" in caplog.text
    with pytest.raises(PermissionError):
        await hedged(model("a", 5, error=busy()), model("b"), meters=[Picky()]).run("go")


async def test_a_spare_that_has_no_key_leaves_a_slow_model_to_answer():
    assert (await hedged(model("a", 5), model("b", error=ConfigError("b needs a key"))).run("go")).output == "a"


async def test_a_meter_that_cannot_charge_a_cancelled_hedge_ends_the_run():
    class Broken(Ledger):
        async def settle(self, claim, spend):
            if spend.model == "b":
                raise PermissionError

    with pytest.raises(PermissionError):
        await hedged(model("a", 5), model("b", STALL_S), meters=[Broken()]).run("go")


async def test_a_cancel_scope_settles_every_attempt():
    ledger = Ledger()
    with anyio.move_on_after(1.5):
        await hedged(model("a", STALL_S), model("b", STALL_S), meters=[ledger]).run("go")
    await asyncio.sleep(1)
    assert sorted(ledger.charged) == ["a", "b"]


async def test_a_hedge_that_waits_for_a_rate_limit_is_never_sent():
    limiter = RateLimiter(requests_per_minute=1)
    spare = model("b")
    await Agent(spare, stack=lambda layers: [*layers, limiter]).run("go")
    assert (await hedged(model("a", 5), spare, stack=lambda layers: [*layers, limiter]).run("go")).output == "a"
    assert len(spare.requests) == 1


async def test_a_store_keeps_both_attempts_and_its_budget_is_charged_for_both(tmp_path):
    async with SQLiteStore(tmp_path / "store.db") as store:
        budget = store.budget(tokens=100_000, period="total")
        agent = hedged(model("a", STALL_S), model("b"), meters=[budget])
        handle = agent.stream("go", conversation=store.conversation(), capture={"model_io": True})
        run = await handle.detach()
        followed = [event async for event in run.follow()]
        usage = followed[-1].usage
        assert usage.input_tokens > 10
        assert await budget.spent() == usage.input_tokens + usage.output_tokens
    assert [event.hedged for event in followed if isinstance(event, events.FallbackUsed)] == [True]


# Beside other features


async def test_a_cached_reply_wins():
    first = model("a", STALL_S)
    spare = model("b")
    agent = hedged(first, spare, cache=MemoryCache())
    assert [(await agent.run("go")).output for _ in range(2)] == ["b", "b"]
    assert (len(first.requests), len(spare.requests)) == (2, 1)


async def test_a_side_call_is_hedged_unless_it_follows_the_turn():
    async def asking(request, ctx, call_next):
        response = await call_next(request)
        if request.purpose != TURN:
            return response
        apart = await ctx.side_call("Well?", purpose="check")
        after = await ctx.side_call("Well?", purpose="check", after=request)
        return evolve(response, text=apart.text + after.text)

    first = ScriptedModel(lambda request: Reply("a", delay_s=0 if request.purpose == TURN else 5))
    assert (await hedged(first, model("b"), middleware=[asking]).run("go")).output == "ba"


async def test_a_layer_of_your_own_learns_of_the_first_output_with_or_without_a_hedge():
    times = []

    async def timing(request, ctx, call_next):
        began = now()
        return await call_next(evolve(request, on_output=lambda: times.append(now() - began)))

    await Agent(ScriptedModel([Reply(["a", "b"], delay_s=3, gap_s=1)]), middleware=[timing]).run("go")
    await hedged(model("a", STALL_S), model("b", 0.5), middleware=[timing]).run("go")
    assert times == [at(3), at(1.5)]


async def test_held_deltas_and_partial_output_are_the_winners():
    async def holding(request, ctx, call_next):
        return await call_next(evolve(request, hold_deltas=True))

    for middleware in ([], [holding]):
        spare = ScriptedModel([Reply(['{"value": [1', ", 2]}"], gap_s=5)])
        agent = hedged(model("a", 3), spare, output_type=list[int], middleware=middleware)
        seen, result = await read(agent.stream("go", partial_output=True))
        assert seen.of(events.PartialOutput)[-1].value == result.output == [1, 2]


@pytest.mark.parametrize("spare_name", ["a", "b"])
async def test_a_recording_replays_the_winners(tmp_path, monkeypatch, spare_name):
    monkeypatch.delenv("CI", raising=False)
    for said in ("recorded", "not asked"):
        agent = hedged(model("a", STALL_S), ScriptedModel([said] * 5, name=spare_name), attempts=4)
        with recording(tmp_path / "tape.json"):
            assert [(await agent.run(f"go {number}")).output for number in range(5)] == ["recorded"] * 5


async def test_calls_are_matched_against_the_winners_tools():
    async def toolless_spare(request, ctx, call_next):
        return await call_next(evolve(request, tools=()) if request.model.name == "b" else request)

    paid = []
    first = ScriptedModel([Reply(calls=[call("pay")], delay_s=2), "Done."], name="a")
    pay = tool(lambda: paid.append(1), name="pay")
    await hedged(first, model("b", STALL_S), tools=[pay], stack=lambda layers: [*layers, toolless_spare]).run("go")
    assert paid == [1]


async def test_each_attempt_has_a_span_under_the_runs():
    backend = Backend()
    await hedged(model("a", STALL_S), model("b"), observers=[backend.tracing]).run("go")
    spans = {span.name: span for span in backend.exporter.get_finished_spans()}
    run = spans["invoke_agent"]
    assert spans["chat a"].parent == spans["chat b"].parent == run.context
    assert spans["chat a"].attributes["error.type"] == "CancelledError"
    assert [event.attributes["hedged"] for event in run.events] == [True]


# Hosted tools


async def test_a_request_with_a_hosted_tool_falls_back_but_is_not_hedged():
    spare = model("b")
    assert (await hedged(model("a", 5), spare, tools=[WebSearch()]).run("go")).output == "a"
    assert spare.requests == []
    assert (await hedged(model("a", 5, error=busy()), spare, tools=[WebSearch()]).run("go")).output == "b"


@pytest.mark.parametrize(
    ("spec", "options"),
    [
        ("openai:gpt-4o-search-preview", {}),
        ("groq:groq/compound", {}),
        ("openrouter:perplexity/sonar-pro", {}),
        ("openrouter:openai/gpt-4o:online", {}),
        ("openrouter:openai/gpt-4o", {"extra_body": {"plugins": [{"id": "web"}]}}),
        ("vllm:mine", {"profile": {"has_own_tools": True}}),
    ],
)
async def test_a_model_with_tools_of_its_own_never_runs_beside_another(spec, options):
    async with Server(sse(5, *streamed("found").chunks)) as server:
        searching = providers.model(spec, base_url=server.url, api_key="key", **options)
        async with hedged(searching, model("b")) as agent:
            assert (await agent.run("go")).output == "found"
        async with hedged(model("a", 5), searching) as agent:
            assert (await agent.run("go")).output == "a"
    assert len(server.requests) == 1


# Settings


@pytest.mark.parametrize("value", [0, -1, "2", True, float("nan")])
def test_a_wrong_delay_is_refused(value):
    with pytest.raises(ConfigError, match="hedge_after_s"):
        FallbackPolicy(["openai:gpt-6.1-sol"], hedge_after_s=value)


def test_the_delay_is_saved_and_loaded():
    policy = RunPolicy.from_toml('fallback = { models = ["openai:gpt-6.1-sol"], hedge_after_s = 1.5 }')
    assert policy.fallback.hedge_after_s == 1.5
    assert RunPolicy.from_toml(policy.to_toml()) == RunPolicy.from_json(policy.to_json()) == policy


async def test_one_run_can_turn_it_off():
    agent = hedged(model("a", 5), model("b"))
    assert (await agent.run("go", policy={"fallback": {"hedge_after_s": None}})).output == "a"


async def test_a_run_that_turned_it_on_keeps_it_when_resumed_from_json():
    first = ScriptedModel([call("pay"), Reply("a", delay_s=STALL_S)])
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = Agent(first, tools=[pay], policy=RunPolicy(fallback=FallbackPolicy([model("b")])))
    paused = await agent.run("go", policy={"fallback": {"hedge_after_s": 1}})
    conversation = Conversation.from_json(paused.conversation.to_json())
    assert (await agent.resume(conversation, approvals={paused.pending[0].id: Approve()})).output == "b"


# Over HTTP


async def test_a_long_reply_streams_and_is_not_taken_for_a_stall():
    spare = model("b")
    async with Server(sse(delta("It is "), 9, *streamed("long.").chunks)) as server:
        assert (await hedged(providers.OpenAIChat("m", base_url=server.url), spare).run("go")).output == "It is long."
    assert server.bodies[0]["stream"]
    assert spare.requests == []


@pytest.mark.parametrize(
    "start", [delta("Let me see."), call_delta("", "final_answer", index=0)], ids=["text", "the call's name"]
)
async def test_what_is_withheld_beside_an_answer_tool_is_output(start):
    spare = ScriptedModel(['{"value": [2]}'])
    answer = call_delta('{"value": [1]}', "final_answer", index=0)
    async with Server(sse(start, 9, *streamed(answer).chunks)) as server:
        first = providers.OpenAIChat("m", base_url=server.url, profile={"formats": "never"})
        assert (await hedged(first, spare, output_type=list[int]).run("go")).output == [1]
    assert spare.requests == []


@pytest.mark.parametrize(
    ("dialect", "opening"),
    [
        (
            providers.Anthropic,
            [
                {"type": "message_start", "message": {"id": "m", "content": [], "usage": {"input_tokens": 9}}},
                {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
                {"type": "ping"},
            ],
        ),
        (
            providers.OpenAIResponses,
            [
                {"type": "response.created", "response": {"id": "r", "output": []}},
                {"type": "response.in_progress", "response": {"id": "r", "output": []}},
                {"type": "response.output_item.added", "output_index": 0, "item": {"type": "message", "content": []}},
            ],
        ),
        (providers.Gemini, [{"candidates": [{"content": {"role": "model", "parts": [{"text": ""}]}}]}]),
    ],
)
async def test_no_dialects_opening_events_are_output(dialect, opening):
    async with Server(sse(*opening, STALL_S)) as server:
        assert (await hedged(dialect("m", base_url=server.url), model("b")).run("go")).output == "b"
        assert now() == at(1)


async def test_pings_and_an_opening_event_are_not_output():
    async with Server(sse(delta("", role="assistant"), b": ping\n\n", STALL_S)) as server:
        assert (await hedged(providers.OpenAIChat("m", base_url=server.url), model("b")).run("go")).output == "b"


async def test_a_model_that_must_not_stream_produces_when_its_reply_comes():
    late = whole("late")
    late.chunks = [5, *late.chunks]
    async with Server(whole("soon"), late) as server:
        agent = hedged(providers.OpenAIChat("m", base_url=server.url, stream=False), model("b"))
        assert [(await agent.run("go")).output for _ in range(2)] == ["soon", "b"]
    assert not any(body.get("stream") for body in server.bodies)


async def test_the_losers_connection_is_closed_while_the_winner_still_writes():
    closed_at = []

    async def silent(reader, writer):
        await reader.read()
        closed_at.append(now())
        writer.close()

    async with await asyncio.start_server(silent, "127.0.0.1", 0) as server:
        url = f"http://127.0.0.1:{server.sockets[0].getsockname()[1]}/v1"
        async with hedged(providers.OpenAIChat("m", base_url=url), model("b", gap_s=9)) as agent:
            result = await agent.run("go")
            assert closed_at == [at(1)]
    assert result.usage.input_tokens > 10


@pytest.mark.parametrize("spare_spec", ONE_OF_EACH_DIALECT)
@pytest.mark.parametrize("first_spec", ONE_OF_EACH_DIALECT)
async def test_strict_hosts_take_a_tool_loop_that_they_win_in_turn(first_spec, spare_spec):
    turns = []

    def echo() -> str:
        turns.append(1)
        return "echoed"

    def answer(asked):
        if len(turns) == 3:
            return asked.reply("Done.")
        return asked.reply("One moment.", [(asked.call_id("echo", len(turns)), "echo", {})])

    async def stalling_every_other_turn(asked):
        await asyncio.sleep(STALL_S if len(turns) % 2 else 0)
        return answer(asked)

    async with (
        StrictServer(first_spec, stalling_every_other_turn) as first,
        StrictServer(spare_spec, answer) as spare,
        hedged(first.model(), spare.model(), tools=[echo]) as agent,
    ):
        assert (await agent.run("go")).output == "Done."
    assert (first.attempts, spare.attempts) == (4, 2)
