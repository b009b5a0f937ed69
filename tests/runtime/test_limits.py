import asyncio

import pytest
from attrs import evolve

from agentrt import (
    Agent,
    Approve,
    ConfigError,
    Conversation,
    FallbackPolicy,
    InvalidArgsPolicy,
    InvalidToolArgs,
    LimitExceeded,
    ModelError,
    ResponseFormat,
    RetryPolicy,
    Rewrite,
    RunLimits,
    RunPolicy,
    Stop,
    StopCause,
    UnknownTool,
    WrapUp,
    tool,
)
from agentrt.events import ToolStarted
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.clock import now
from tests.support.runs import call_results, continued

BUSY = ModelError("busy", retryable=True)


async def wait(seconds: int) -> int:
    await asyncio.sleep(seconds)
    return round(now())


def limited(model, **limits):
    return Agent(model, tools=[wait], policy=RunPolicy(limits=RunLimits(**limits)))


@pytest.mark.parametrize("most", range(5))
async def test_side_calls_retries_fallbacks_and_the_wrap_up_all_count_as_model_calls(most):
    async def guard(ctx):
        if ctx.transcript.run.turns:
            return WrapUp(StopCause.LOOP)
        await ctx.side_call("check", purpose="check")
        return None

    first, second = ScriptedModel(["ok", BUSY, BUSY, "wrapped"]), ScriptedModel([call("wait", seconds=0)])
    policy = RunPolicy(limits={"max_model_calls": most}, retry={"max_attempts": 2}, fallback=FallbackPolicy([second]))
    with pytest.raises(LimitExceeded, match=f"max_model_calls={most}") as caught:
        await Agent(first, tools=[wait], guards=[guard], policy=policy).run("go")
    assert len(first.requests) + len(second.requests) == most
    await continued(caught.value.partial.conversation)


async def test_concurrent_attempts_cannot_pass_the_limit():
    async def fan_out(request, ctx, call_next):
        return (await asyncio.gather(*(call_next(request) for _ in range(9))))[0]

    model = ScriptedModel(lambda _: Reply("x", delay_s=1))
    with pytest.raises(LimitExceeded):
        await Agent(model, middleware=[fan_out]).run("go", policy={"limits": {"max_model_calls": 3}})
    assert len(model.requests) == 3


async def test_every_requested_tool_call_counts_and_the_next_never_starts():
    model = ScriptedModel([call("nope"), [call("wait", seconds=1)] * 3, "done"])
    agent = limited(model, max_tool_calls=3)
    with pytest.raises(LimitExceeded, match="max_tool_calls") as caught:
        await agent.run("go")
    conversation = caught.value.partial.conversation
    outcomes = [m.outcome for m in await continued(await conversation.fork()) if m.role == "tool"]
    assert outcomes == ["rejected", "ok", "ok", "rejected"]
    with pytest.raises(LimitExceeded):
        await agent.resume(Conversation.from_json(conversation.to_json()))
    assert (await agent.resume(conversation, policy={"limits": {"max_tool_calls": 4}})).output == "done"


@pytest.mark.parametrize(
    "step", [Reply(["a", "b"], gap_s=60), call("wait", seconds=60), [call("wait", seconds=60)] * 2, BUSY]
)
async def test_the_deadline_interrupts_streams_tools_and_backoff(step):
    agent = limited(ScriptedModel([step]), max_wall_clock_s=5)
    async with agent.stream("go", policy={"retry": {"initial_backoff_s": 30}}) as run:
        events = await EventRecorder().read(run)
        with pytest.raises(LimitExceeded, match="max_wall_clock_s"):
            await run.result()
    assert now() == pytest.approx(5, abs=0.1) and events.text == ""
    await continued(run.conversation)


async def test_paused_time_is_outside_the_deadline_and_working_time_is_not():
    model = ScriptedModel([call("wait", seconds=3), ModelError("down"), Reply("late", delay_s=9)])
    agent, conversation = limited(model, max_wall_clock_s=5), Conversation()
    with pytest.raises(ModelError):
        await agent.run("go", conversation=conversation)
    await asyncio.sleep(100)
    with pytest.raises(LimitExceeded):
        await agent.resume(Conversation.from_json(conversation.to_json()))
    assert now() == pytest.approx(105, abs=0.1)


async def test_nothing_starts_after_the_deadline():
    model = ScriptedModel(["x"])
    with pytest.raises(LimitExceeded):
        await limited(model, max_wall_clock_s=0).run("go")
    assert not model.requests


@pytest.mark.parametrize(("limits", "calls", "end"), [({}, 17, "2"), ({"max_tool_concurrency": 2}, 5, "3")])
async def test_tool_concurrency(limits, calls, end):
    results = await call_results([wait], *[call("wait", seconds=1)] * calls, policy=RunPolicy(limits=limits))
    assert results[-1].text == end


async def test_an_override_of_one_limit_keeps_the_others():
    with pytest.raises(LimitExceeded, match="max_model_calls"):
        await limited(ScriptedModel([]), max_model_calls=0).run("go", policy={"limits": RunLimits(max_tool_calls=9)})


@pytest.mark.parametrize(
    ("policy", "made", "error"),
    [
        ({"unknown_tool": "fail"}, call("nope"), UnknownTool),
        ({"invalid_args": "FAIL"}, call("wait", "{"), InvalidToolArgs),
    ],
)
async def test_a_wrong_call_can_fail_the_run(policy, made, error):
    with pytest.raises(error) as caught:
        await (agent := Agent(ScriptedModel([made, "x"]), tools=[wait], policy=policy)).run("go")
    assert (await agent.resume(caught.value.partial.conversation)).output == "x"


async def test_a_rewritten_call_is_validated_and_middleware_sees_the_real_tool():
    names, events = [], EventRecorder()

    async def watch(made, ctx, call_next):
        names.append(made.name)
        return await call_next(made)

    options = {"policy": RunPolicy(unknown_tool=Rewrite("wait")), "tool_middleware": [watch], "observers": [events]}
    good, bad = await call_results([wait], call("sleep", seconds=1), call("nap", hours=1), **options)
    assert (good.text, bad.outcome, names) == ("1", "rejected", ["wait", "wait"])
    assert {event.name for event in events.of(ToolStarted)} == {"wait"}


@pytest.mark.parametrize(
    ("written", "repaired"),
    [
        ('```json\n{"n": 3}\n```', {"n": 3}),
        ('"{\\"n\\": 3}"', {"n": 3}),
        ('{"arguments": {"n": "3"}}', {"n": 3}),
        ('{"input": "{\\"n\\": 3}"}', {"n": 3}),
        ('{"n": 3, "tags": "[\\"7\\", 8]", "flag": "true"}', {"n": 3, "tags": ["7", "8"], "flag": True}),
        ('{"n": "3", "ratio": "0.50"}', {"n": 3, "ratio": 0.5}),
        ('{"n": "007"}', None),
        ('{"n": "3.5"}', None),
        ('{"n": true}', None),
        ('{"n": 3, "ratio": "0.12345678901234567890"}', None),
        ('{"n": 3, "extra": 1}', None),
        ('{"n": 3', None),
    ],
)
async def test_normalize_repairs_only_what_loses_nothing(written, repaired):
    received = []

    def take(n: int, tags: list[str] | None = None, flag: bool = False, ratio: float = 0) -> None:
        received.append({key: value for key, value in locals().items() if value and key != "received"})

    [result] = await call_results(
        [take], call("take", written), policy=RunPolicy(invalid_args=InvalidArgsPolicy.NORMALIZE)
    )
    assert (received, result.outcome) == (([repaired], "ok") if repaired else ([], "rejected"))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: RunLimits(max_model_calls=-1), "max_model_calls"),
        (lambda: RunLimits(max_wall_clock_s=float("nan")), "max_wall_clock_s"),
        (lambda: RetryPolicy(max_attempts=0), "max_attempts"),
        (lambda: RetryPolicy(retry_on=ValueError), "retry_on"),
        (lambda: FallbackPolicy("openai:m"), "a list"),
        (lambda: RunPolicy(invalid_args="normalise"), "one of normalize"),
        (lambda: ResponseFormat.json_schema({"type": "thing"}), "schema is invalid"),
        (
            lambda: Agent(ScriptedModel([]), tools=[wait], policy=RunPolicy(unknown_tool=Rewrite("wiat"))),
            "'wiat'.*wait",
        ),
        (lambda: Agent(ScriptedModel([]), policy=RunPolicy(fallback=FallbackPolicy(["grok:m"]))), "unknown host"),
        (lambda: Agent(ScriptedModel([]), output_type=Exception), "output_type"),
        (lambda: Agent(ScriptedModel([]), cache={}), "cache"),
    ],
)
def test_a_wrong_policy_fails_when_built(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


async def test_an_override_may_set_a_limit_to_its_default():
    seen = []
    agent = Agent(
        ScriptedModel(["x"]), policy={"limits": {"max_depth": 20}}, guards=[lambda ctx: seen.append(ctx.policy)]
    )
    await agent.run("go", policy={"limits": RunLimits(max_depth=8)})
    assert seen[0].limits.max_depth == 8


async def test_a_backoff_past_the_deadline_fails_over_at_once():
    policy = {"retry": {"initial_backoff_s": 30}, "fallback": FallbackPolicy([ScriptedModel(["x"])])}
    assert (await limited(ScriptedModel([BUSY]), max_wall_clock_s=5).run("go", policy=policy)).output == "x"


async def test_a_copy_of_some_limits_lifts_no_other():
    agent = Agent(ScriptedModel([call("f"), "Done."]), policy={"limits": {"max_model_calls": 1}})
    with pytest.raises(LimitExceeded, match="max_model_calls"):
        await agent.run("go", policy={"limits": evolve(RunLimits(max_tool_calls=9), max_depth=2)})


class CallQuota:
    """A user's own meter of tool calls."""

    def __init__(self, left):
        self.left = left

    async def reserve_calls(self, wanted):
        if not self.left:
            raise Stop(StopCause.MAX_TURNS)
        reserved = min(wanted, self.left)
        self.left -= reserved
        return reserved

    async def settle_calls(self, reserved, allowed):
        self.left += reserved - allowed


async def test_a_meter_of_tool_calls_bounds_them_and_gets_back_what_another_refused():
    ran = []

    async def step(n: int) -> None:
        ran.append(n)

    roomy, tight = CallQuota(10), CallQuota(2)
    model = ScriptedModel([[call("step", n=n) for n in range(3)]])
    result = await Agent(model, tools=[step], meters=[roomy, tight]).run("go")
    assert result.stop_cause is StopCause.MAX_TURNS
    assert ran == [0, 1]
    assert (roomy.left, tight.left) == (8, 0)


async def test_a_meter_of_tool_calls_counts_an_approved_call_once():
    quota = CallQuota(1)
    pay = tool(lambda: "paid", name="pay", needs_approval=True)
    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay], meters=[quota])
    paused = await agent.run("go")
    assert quota.left == 1
    assert (await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve()})).output == "Paid."
    assert quota.left == 0
