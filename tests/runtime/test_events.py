import asyncio
import json
import logging
from typing import get_args

import pytest
import structlog

from agentrt import Agent, AgentConfig, ConfigError, ModelError, PayloadCapture, RunPolicy, ToolContext, events
from agentrt.events import Custom, EventsDropped, ModelCompleted, ReasoningDelta, ToolCallDelta, ToolCompleted
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.clock import now
from tests.support.runs import read

EVERYTHING = PayloadCapture(model_io=True, tool_io=True)


def leaky_agent(**options):
    async def echo(text: str, ctx: ToolContext) -> str:
        ctx.emit("progress", {"text": text})
        return text

    def fail(text: str) -> str:
        raise RuntimeError(text)

    calls = [call("echo", text="CANARY"), call("fail", text="CANARY"), call("CANARY"), call("echo", CANARY=1)]
    model = ScriptedModel([Reply("CANARY", calls, reasoning="CANARY"), Reply("CANARY", error=ModelError("CANARY"))])
    return Agent(model, tools=[echo, fail], config=AgentConfig(system_prompt="CANARY"), **options)


async def leaky_events(agent, **options):
    async with agent.stream("CANARY", **options) as run:
        return await EventRecorder().read(run)


async def test_no_payload_reaches_a_subscriber_an_observer_or_a_log_by_default():
    subscriber, observer = EventRecorder(), EventRecorder()
    with structlog.testing.capture_logs() as logs:
        await leaky_events(leaky_agent(subscribers=[subscriber], observers=[observer]), capture=EVERYTHING)
    structlog.reset_defaults()
    assert subscriber.events == observer.events
    assert not {"TextDelta", "ReasoningDelta", "ToolCallDelta"} & set(subscriber.names)
    assert [line["event"] for line in logs] == ["tool_failed", "attempt_failed", "run_failed"]
    assert {line["run_id"] for line in logs} == {subscriber.events[0].run_id}
    assert "CANARY" not in repr([subscriber.events, logs, [events.to_json(event) for event in subscriber.events]])


async def test_a_reader_gets_text_and_custom_data_and_the_rest_by_capture():
    plain = await leaky_events(leaky_agent())
    assert plain.of(Custom)[0].data == {"text": "CANARY"}
    assert not plain.of(ReasoningDelta) and not plain.of(ToolCallDelta)
    assert [event.seq for event in plain.events] == list(range(1, len(plain.events) + 1))
    for capture in ("model_io", "tool_io"):
        seen = await leaky_events(leaky_agent(), capture={capture: True})
        assert (
            bool(seen.of(ReasoningDelta))
            == (seen.of(ModelCompleted)[0].response is not None)
            == (capture == "model_io")
        )
        assert bool(seen.of(ToolCallDelta)) == (seen.of(ToolCompleted)[0].result is not None) == (capture == "tool_io")


async def test_a_subscription_has_its_own_capture():
    agent = leaky_agent(policy=RunPolicy(capture=EVERYTHING))
    async with agent.subscribe() as usual, agent.subscribe(capture=PayloadCapture()) as bare:
        await leaky_events(agent)
    assert "CANARY" in repr([event async for event in usual])
    assert "CANARY" not in repr([event async for event in bare])


async def test_events_survive_json():
    for event in (await leaky_events(leaky_agent(), capture=EVERYTHING)).events:
        text = events.to_json(event)
        assert json.loads(text)["type"] == type(event).__name__ and "\n" not in text
        assert events.from_json(text) == event


def test_every_exported_event_is_in_the_union():
    assert {kind.__name__ for kind in get_args(events.Event)} == set(events.__all__) - {"Event", "to_json", "from_json"}


@pytest.mark.parametrize("text", ["", "[]", '{"type": "Nope"}', '{"type": "TextDelta"}', "[" * 10**5])
def test_bad_event_json_is_a_config_error(text):
    with pytest.raises(ConfigError, match="cannot read the event"):
        events.from_json(text)


async def test_a_slow_reader_holds_the_run_and_loses_nothing():
    observed = EventRecorder()
    async with Agent(ScriptedModel([Reply(["x"] * 5000)]), observers=[observed]).stream("go") as run:
        await asyncio.sleep(60)
        assert observed.names == ["RunStarted", "ModelStarted"]
        assert (await EventRecorder().read(run)).text == "x" * 5000


async def test_result_needs_no_reading_and_takes_nothing_from_another_reader():
    agent = Agent(ScriptedModel(lambda _: Reply(["x"] * 5000)))
    async with agent.stream("go") as run:
        assert len((await run.result()).output) == 5000
    async with agent.stream("go") as run:
        result, seen = await asyncio.gather(run.result(), EventRecorder().read(run))
    assert seen.text == result.output


async def test_an_unread_subscription_drops_and_says_how_many():
    async def noisy(ctx):
        for _ in range(5000):
            ctx.emit("tick")

    agent = Agent(ScriptedModel(["x"]), guards=[noisy])
    async with agent.subscribe() as subscription:
        await agent.run("go")
    report, *rest = [event async for event in subscription]
    assert isinstance(report, EventsDropped) and report.count + len(rest) == 5004
    assert rest[-1].seq == 5004


@pytest.mark.parametrize("disguised", [False, True])
async def test_a_slow_async_subscriber_does_not_slow_the_run_and_catches_up_on_close(disguised):
    seen = EventRecorder()

    async def slow(event):
        await asyncio.sleep(1)
        seen(event)

    async with Agent(ScriptedModel(["x"]), subscribers=[(lambda event: slow(event)) if disguised else slow]) as agent:
        await agent.run("go")
        assert now() < 1
    assert seen.names == ["RunStarted", "ModelStarted", "ModelCompleted", "RunCompleted"]


async def test_a_failing_consumer_is_logged_and_the_run_goes_on(caplog):
    def broken(event):
        raise ValueError("CANARY")

    async def broken_later(event):
        broken(event)

    with caplog.at_level(logging.WARNING, "agentrt"):
        agent = Agent(ScriptedModel(["x"]), subscribers=[broken, broken_later], observers=[broken])
        assert (await read(agent.stream("go")))[1].output == "x"
    assert caplog.text.count("subscriber_failed") == 12 and "CANARY" not in caplog.text


async def test_an_observer_runs_in_the_task_of_the_work():
    tasks = {}

    async def work(ctx: ToolContext) -> bool:
        return tasks[ctx.call_id] is asyncio.current_task()

    def observer(event):
        tasks[getattr(event, "call_id", None)] = asyncio.current_task()

    model = ScriptedModel([[call("work"), call("work")], "x"])
    await Agent(model, tools=[work], observers=[observer]).run("go")
    assert [message.text for message in model.requests[-1].messages[2:]] == ["true", "true"]


async def test_waiting_for_the_result_neither_hangs_nor_steals_from_a_reader():
    agent = Agent(ScriptedModel(lambda _: Reply(["x"] * 5000)))
    async with agent.stream("go") as run:
        await anext(run)
        await asyncio.wait_for(run.result(), 3)
        assert (await EventRecorder().read(run)).text == "x" * 5000


def test_an_async_subscriber_catches_up_when_the_event_loop_ends():
    seen = EventRecorder()

    async def slow(event):
        await asyncio.sleep(0.01)
        seen(event)
        raise asyncio.CancelledError

    asyncio.run(Agent(ScriptedModel(["x"]), subscribers=[slow]).run("go"))
    assert seen.names == ["RunStarted", "ModelStarted", "ModelCompleted", "RunCompleted"]
