import asyncio
import random

import pytest

from agentrt import (
    Agent,
    ConfigError,
    Conversation,
    FallbackPolicy,
    IncompleteRun,
    LimitExceeded,
    ModelError,
    Prices,
    StopCause,
    Usage,
    providers,
)
from agentrt.events import ModelCompleted, ToolStarted
from agentrt.history.estimate import request_tokens
from agentrt.middleware import MemoryCache
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.runs import continued, read

PRICES = Prices(input=1000, output=2000)


async def work(n: int) -> int:
    return n


def obeying(wants, **options):
    """A model that wants `wants(request)` tokens, keeps to its cap, and works until it has no tools."""

    def step(request):
        wanted = wants(request)
        usage = Usage(request_tokens(request), output_tokens=min(wanted, request.max_tokens or wanted))
        if request.tool_choice == "none" or not request.tools:
            return Reply("So far.", usage=usage, delay_s=1)
        return Reply("Working.", [call("work", n=len(request.messages))], usage=usage)

    return ScriptedModel(step, **options)


def caps(model):
    return [request.max_tokens for request in model.requests]


async def test_running_out_of_turns_ends_with_a_billed_answer_in_the_format():
    model = ScriptedModel([call("work", n=1), "not JSON", "[1]"])
    result = await Agent(model, tools=[work], output_type=list[int], config={"max_turns": 1}).run("go")
    assert (result.stop_cause, result.output, result.usage.output_tokens) == (StopCause.MAX_TURNS, [1], 15)
    assert model.requests[1].tool_choice == "none" and "what is missing" in model.requests[1].messages[-1].text


async def test_a_hard_limit_still_raises_in_the_wrap_up():
    agent = Agent(ScriptedModel([call("work", n=1)]), tools=[work], config={"max_turns": 1})
    with pytest.raises(LimitExceeded):
        await agent.run("go", policy={"limits": {"max_model_calls": 1}})


async def test_resuming_with_a_higher_ceiling_goes_on_after_a_wrap_up():
    model = ScriptedModel([call("work", n=1), "So far.", call("work", n=2), "All."])
    agent = Agent(model, tools=[work], config={"max_turns": 1})
    conversation = (await agent.run("go")).conversation
    assert (await agent.resume(conversation)).output == "So far."
    events, result = await read(Agent(model, tools=[work]).stream_resume(conversation))
    assert (result.stop_cause, result.output, len(events.of(ToolStarted))) == (StopCause.COMPLETED, "All.", 1)


@pytest.mark.parametrize(
    ("config", "expected"),
    [
        ({"max_output_tokens": 1000}, [750, 450, 150, 250]),
        ({"max_output_tokens": 1000, "max_tokens": 400}, [400, 400, 150, 250]),
        ({"max_output_tokens": 1000, "force_final_answer": False}, [1000, 700, 400, 100]),
    ],
)
async def test_the_cap_is_what_is_left_less_the_wrap_ups_reserve(config, expected):
    model = obeying(lambda request: 10 if request.tool_choice == "none" else 300)
    result = await Agent(model, tools=[work], config=config).run("go")
    assert (caps(model), result.stop_cause) == (expected, StopCause.OUTPUT_TOKEN_BUDGET)
    if config.get("force_final_answer", True):
        assert result.output == "So far."
    else:
        pytest.raises(IncompleteRun, lambda: result.output)
    await continued(result.conversation)


async def test_a_reply_that_the_budget_cut_is_not_retried_or_cached():
    model, cache = (
        ScriptedModel(lambda r: Reply(finish="length", usage=Usage(1, output_tokens=r.max_tokens))),
        MemoryCache(),
    )
    result = await Agent(model, cache=cache, config={"max_output_tokens": 9000}).run("go")
    assert (caps(model), cache.size_bytes, result.stop_cause) == ([7976, 1024], 0, StopCause.OUTPUT_TOKEN_BUDGET)


@pytest.mark.parametrize(
    ("budget", "expected", "cause"),
    [
        (10**6, [8192, 16384, 32768], "COMPLETED"),
        (20_000, [8192, 11_808], "OUTPUT_TOKEN_BUDGET"),
        (12_000, [8192], "OUTPUT_TOKEN_BUDGET"),
    ],
)
async def test_the_implicit_cap_doubles_while_the_budget_allows(budget, expected, cause):
    model = obeying(lambda _: 20_000)
    events, result = await read(
        Agent(model, config={"max_output_tokens": budget, "force_final_answer": False}).stream("go")
    )
    assert (caps(model), result.stop_cause.name, events.text) == (expected, cause, "So far.")


async def test_a_doubled_cap_that_the_model_refuses_leaves_the_cut_reply():
    model = ScriptedModel([Reply("Long", finish="length"), ModelError("max_tokens is too large", status=400)])
    events, result = await read(Agent(model, config={"max_output_tokens": 10**6}).stream("go"))
    assert (result.stop_cause, result.text, events.text) == (StopCause.TRUNCATED, "Long", "Long")


async def test_cost_has_prices_for_cache_reads_and_writes_and_for_each_model():
    usage = Usage(input_tokens=1000, cached_tokens=600, cache_write_tokens=300, output_tokens=10)
    assert Prices(1000, 2000)(usage) == pytest.approx(1.02)
    first = ScriptedModel(
        [Reply(calls=[call("work", n=1)], usage=usage), ModelError("no")], prices=Prices(1000, 2000, 100, 1250)
    )
    second = ScriptedModel(["x"], prices=lambda usage: 7.0)
    events, result = await read(Agent(first, tools=[work], policy={"fallback": FallbackPolicy([second])}).stream("go"))
    assert [event.cost_usd for event in events.of(ModelCompleted)] == [pytest.approx(0.555), 0, 7]
    assert result.cost_usd == events.events[-1].cost_usd == pytest.approx(7.555)
    assert (await Agent(ScriptedModel(["x"])).run("go")).cost_usd is None


async def test_a_cut_attempt_is_charged_an_estimate_and_a_refused_one_nothing():
    script = [ModelError("busy", retryable=True), Reply("x" * 400, error=ModelError("cut", retryable=True)), "ok"]
    events, _ = await read(Agent(ScriptedModel(script, prices=PRICES)).stream("go"))
    refused, cut, _ = events.of(ModelCompleted)
    assert (refused.cost_usd, refused.estimated, cut.estimated, cut.usage.output_tokens) == (0, False, True, 100)
    assert cut.cost_usd > 0.2


async def test_an_attempt_whose_input_does_not_fit_is_never_sent():
    model = ScriptedModel([], prices=PRICES)
    result = await Agent(model, config={"max_cost_usd": 0.5}).run("word " * 1000)
    assert (result.stop_cause, model.requests) == (StopCause.COST_BUDGET, [])


async def test_the_cost_budget_keeps_enough_for_a_wrap_up():
    result = await Agent(obeying(lambda _: 100, prices=PRICES), tools=[work], config={"max_cost_usd": 4}).run("go")
    assert (result.stop_cause, result.output) == (StopCause.COST_BUDGET, "So far.") and 2.5 < result.cost_usd <= 4


async def test_a_cost_cap_needs_every_models_prices():
    priced, unpriced = ScriptedModel([], prices=PRICES), ScriptedModel([], name="free")
    with pytest.raises(ConfigError, match=r"max_cost_usd.*free"):
        Agent(priced, config={"max_cost_usd": 1}, policy={"fallback": FallbackPolicy([unpriced])})
    with pytest.raises(ConfigError, match="free"):
        await Agent(priced, config={"max_cost_usd": 1}).run("go", model=unpriced)


def test_the_prices_extra_knows_listed_models_and_their_tiers():
    prices = providers.model("anthropic:claude-sonnet-4-5", api_key="none").prices
    assert prices(Usage(100_000, 50_000, output_tokens=1000)) == pytest.approx(0.15 + 0.015 + 0.015)
    assert prices(Usage(300_000)) == pytest.approx(2 * 0.9)
    assert providers.model("ollama:llama3").prices is providers.model("openai:made-up", api_key="none").prices is None


async def test_an_attempt_waits_for_others_reservations_and_is_not_cut_by_them():
    async def three(ctx):
        await asyncio.gather(*(ctx.side_call("x", purpose="check", max_tokens=600) for _ in range(3)))

    model = obeying(lambda _: 10)
    await Agent(model, guards=[three], config={"max_output_tokens": 1000}).run("go")
    assert caps(model) == [600, 600, 600, 720]


@pytest.mark.parametrize("seed", range(150))
async def test_no_budget_is_passed_over_random_usage_faults_fallbacks_and_resumes(seed):
    rng = random.Random(seed)

    def step(request):
        tokens = request_tokens(request)
        usage = Usage(tokens, 0, rng.choice([0, tokens]), min(request.max_tokens, rng.choice([1, 50, 3000, 20_000])))
        return rng.choice(
            [
                *[Reply(calls=[call("work", n=rng.random())], usage=usage)] * 4,
                Reply(rng.choice(["", "Done."]), usage=usage, finish=rng.choice(["stop", "length"])),
                Reply("x" * rng.randrange(9000), error=ModelError("cut", retryable=True)),
                ModelError("down", retryable=rng.random() < 0.5, usage=rng.choice([None, usage])),
            ]
        )

    first, second = (ScriptedModel(step, prices=Prices(rng.uniform(0, 9), rng.uniform(1, 50), 1, 12)) for _ in range(2))
    config = {
        "max_output_tokens": rng.choice([0, 3, 500, 30_000]),
        "max_cost_usd": rng.choice([0.01, 0.1, 1]),
        "max_tokens": rng.choice([None, 100]),
        "force_final_answer": rng.random() < 0.7,
        "compact_at_tokens": rng.choice([None, 200]),
    }
    agent, conversation = (
        Agent(first, tools=[work], config=config, policy={"fallback": FallbackPolicy([second])}),
        Conversation(),
    )
    await conversation.append("go")
    for _ in range(3):
        conversation = Conversation.from_json(conversation.to_json())
        try:
            result = await agent.resume(conversation)
        except ModelError as error:
            result = error.partial
        assert result.usage.output_tokens <= config["max_output_tokens"]
        assert (result.cost_usd or 0) <= config["max_cost_usd"] + 1e-12


@pytest.mark.parametrize("cents", range(15, 60, 3))
async def test_large_results_do_not_eat_the_wrap_ups_money(cents):
    async def work(n: int) -> str:
        return "x" * 40_000

    agent = Agent(obeying(lambda _: 50, prices=Prices(3, 15)), tools=[work], config={"max_cost_usd": cents / 100})
    assert (await agent.run("go")).output == "So far."


@pytest.mark.parametrize("budget", range(1000, 6000, 500))
async def test_a_wrap_up_that_overflows_spends_nothing_on_a_summary(budget):
    async def work(n: int) -> str:
        return str(n) * 7000

    agent = Agent(obeying(lambda _: 100, context_window=4096), tools=[work], config={"max_output_tokens": budget})
    assert (await agent.run("go", config={"loop_guard": False})).output == "So far."


async def test_concurrent_attempts_together_never_pass_the_budget():
    async def three(ctx):
        await asyncio.gather(*(ctx.side_call("x", purpose="check") for _ in range(3)), return_exceptions=True)

    config = {"max_output_tokens": 1000, "force_final_answer": False}
    assert (await Agent(obeying(lambda _: 600), guards=[three], config=config).run("go")).usage.output_tokens == 1000


async def test_an_attempt_is_on_record_though_its_prices_function_fails():
    seen = EventRecorder()
    with pytest.raises(KeyError):
        await Agent(ScriptedModel(["Hi"], prices=lambda usage: {}[usage]), observers=[seen]).run("go")
    assert seen.of(ModelCompleted)[0].usage == seen.events[-1].usage == Usage(10, output_tokens=5)


@pytest.mark.parametrize("how", ["a new run", "resume"])
async def test_a_wrap_up_that_was_never_sent_does_not_tell_a_later_run_to_stop(how):
    model = ScriptedModel(["ok"])
    agent = Agent(model)
    spent = await agent.run("First", config={"max_output_tokens": 0})
    conversation = Conversation.from_json(spent.conversation.to_json())
    if how == "resume":
        await agent.resume(conversation, config={"max_output_tokens": 1000})
    else:
        await agent.run("Second", conversation=conversation)
    [request] = model.requests
    assert {message.role for message in request.messages} == {"user"}
