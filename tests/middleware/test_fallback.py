import asyncio

import pytest

from agentrt import Agent, ContextOverflow, FallbackPolicy, ModelError, RunPolicy, Stop, StopCause
from agentrt.events import FallbackUsed, ModelCompleted
from agentrt.providers import Anthropic, OpenAIChat
from agentrt.testing import EventRecorder, Reply, ScriptedModel
from tests.support.dialects import DIALECTS, reply
from tests.support.runs import read
from tests.support.sdks import assert_accepted
from tests.support.server import Server, error, whole


def busy(_=None):
    return ModelError("busy", retryable=True)


def chain(first, *others, attempts=4, **options):
    return Agent(first, policy=RunPolicy(fallback=FallbackPolicy(others), retry={"max_attempts": attempts}), **options)


async def test_models_are_tried_in_order_each_with_fresh_retries():
    models = [
        ScriptedModel(lambda _: Reply("Wrong", error=busy()), name="a"),
        ScriptedModel([ModelError("bad key", status=401)], name="b"),
        ScriptedModel([busy(), busy(), busy(), "Right"], name="c"),
    ]
    events, result = await read(chain(*models).stream("go", capture={"model_io": True}))
    assert [len(model.requests) for model in models] == [4, 1, 4] and events.text == result.output == "Right"
    assert [(e.from_model, e.to_model, e.status) for e in events.of(FallbackUsed)] == [
        ("a", "b", None),
        ("b", "c", 401),
    ]
    assert events.of(ModelCompleted)[-1].response.model == "c"


async def test_when_all_fail_the_error_lists_each_cause():
    with pytest.raises(ModelError, match=r"\[a\] busy; \[b\] bad key") as caught:
        await chain(ScriptedModel(busy, name="a"), ScriptedModel([ModelError("bad key")], name="b")).run("go")
    assert len(caught.value.causes) == 2 and caught.value.partial.stop_cause is StopCause.FAILED


async def test_without_compaction_an_overflow_falls_over():
    assert (await chain(ScriptedModel([ContextOverflow("long")]), ScriptedModel(["x"])).run("go")).output == "x"


async def test_bugs_verdicts_and_cancellation_pass_straight_through():
    first, second = ScriptedModel([KeyError(), Stop(StopCause.LOOP), Reply(delay_s=9)]), ScriptedModel([])
    agent = chain(first, second)
    with pytest.raises(KeyError):
        await agent.run("go")
    assert (await agent.run("go")).stop_cause is StopCause.LOOP
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("go"), 1)
    assert (len(first.requests), second.requests) == (3, [])


@pytest.mark.parametrize("target", DIALECTS)
async def test_a_fallback_in_mid_tool_loop_gets_a_request_rendered_for_it(target):
    def echo(value: str) -> str:
        return value

    step = reply(Anthropic, "", [("toolu_1", "echo", {"value": "a"})], signature="U0lHTkVE")
    async with Server(step, error(529)) as first, Server(reply(target, "Done.")) as second:
        agent = chain(Anthropic("m", base_url=first.url), target("m", base_url=second.url), tools=[echo])
        assert (await agent.run("go")).output == "Done."
    assert_accepted(target, second.bodies[0])
    assert b"U0lHTkVE" not in second.requests[0].body
    assert (b"cache_control" in second.requests[0].body) == (target is Anthropic)


async def test_the_breaker_skips_a_failing_model_and_lets_one_run_probe_it():
    down, events = True, EventRecorder()
    first = ScriptedModel(lambda _: Reply("first", delay_s=1, error=busy() if down else None))
    agent = chain(first, ScriptedModel(lambda _: "second"), attempts=1, observers=[events])

    async def outputs(runs):
        return [result.output for result in await asyncio.gather(*(agent.run("go") for _ in range(runs)))]

    await outputs(3)
    assert await outputs(5) == ["second"] * 5 and len(first.requests) == 3 and events.of(FallbackUsed)[-1].error is None
    await asyncio.sleep(31)
    await outputs(5)
    assert len(first.requests) == 4
    down = False
    await asyncio.sleep(31)
    assert await outputs(2) + await outputs(2) == ["first", "second", "first", "first"]


async def test_a_skipped_model_is_still_the_last_resort_and_a_refusal_does_not_trip_the_breaker():
    first = ScriptedModel([ModelError("no")] * 3 + [busy()] * 3 + ["back"])
    agent = chain(first, ScriptedModel(["x"] * 6 + [busy()]), attempts=1)
    assert [(await agent.run("go")).output for _ in range(7)] == ["x"] * 6 + ["back"]


async def test_the_breaker_goes_by_endpoint_model_and_credential():
    async with Server(error(503)) as server:
        agent = chain(ScriptedModel([]), ScriptedModel(lambda _: "x"), attempts=1)
        for key in ["one"] * 5:
            await agent.run("go", model=OpenAIChat("m", base_url=server.url, api_key=key))
        assert len(server.requests) == 3
        server.replies = [whole("up")]
        for name, key in [("m", "two"), ("other", "one")]:
            assert (await agent.run("go", model=OpenAIChat(name, base_url=server.url, api_key=key))).output == "up"
