"""Random faults, through the whole stack, over loopback HTTP. A strict host fails its test if it refuses anything."""

import asyncio
import datetime
import random
from functools import partial, reduce
from operator import add

import pytest
import structlog

from agentrt import (
    Agent,
    AgentError,
    Conversation,
    FallbackPolicy,
    ModelError,
    RunPolicy,
    StopCause,
    ToolContext,
    Usage,
    events,
)
from agentrt.events import ModelCompleted, RunCompleted, RunFailed, TextDelta
from agentrt.middleware import MemoryCache
from agentrt.testing import EventRecorder
from tests.support.dialects import DIALECTS, reply
from tests.support.runs import continued
from tests.support.server import Http, Server, error, frame, sse
from tests.support.strict import scenes
from tests.support.strict.models import MODELS
from tests.support.strict.serving import StrictServer

ANSWER = "The whole answer, naïvely put."


async def echo(value: str) -> str:
    await asyncio.sleep(1)
    return value


def faulty(rng):
    def answer(asked):
        good = asked.reply(ANSWER)
        body = b"".join(good.chunks)
        head = body[: rng.randrange(len(body))]
        same_id = asked.call_id("echo", 1)
        return rng.choice(
            [
                good,
                asked.reply(calls=[(same_id, "echo", {"value": "x"}), (same_id, "nope", {})]),
                error(429, headers={"retry-after": rng.choice(["1", "90", "soon"])}),
                error(rng.choice([500, 503, 401])),
                Http([head], content_type=good.content_type, drop=rng.random() < 0.5),
                Http([head, 1000], content_type=good.content_type),
                sse(*good.chunks[:-3], frame({"error": {"type": "overloaded_error", "code": 503}})),
                asked.reply(" "),
                asked.reply(rng.choice(["", "The whole"]), cut=True),
            ]
        )

    return answer


@pytest.mark.parametrize("seed", range(2 * len(MODELS)))
async def test_the_guarantees_hold_under_random_faults(seed):
    rng = random.Random(seed)
    most = rng.randrange(1, 12)
    stop_at = rng.randrange(40)
    first = StrictServer(MODELS[seed % len(MODELS)], faulty(rng))
    second = StrictServer(rng.choice(MODELS), faulty(rng))
    async with first, second:
        main = first.model(stream=rng.choice([None, None, False]))
        spare = second.model(stream=rng.choice([None, None, False]))
        policy = RunPolicy(
            limits={"max_model_calls": most}, retry={"max_attempts": 2}, fallback=FallbackPolicy([spare])
        )
        seen = EventRecorder()
        settings = partial(scenes.random_settings, rng)
        agent = scenes.agent_with(settings, main, tools=[echo], policy=policy, cache=MemoryCache())
        async with agent.stream("go") as run:
            async for event in run:
                seen(event)
                if len(seen.events) == stop_at:
                    run.cancel()
            try:
                result = await run.result()
            except AgentError as failure:
                result = failure.partial
        assert seen.text.strip() == result.text
        assert result.stop_cause is not StopCause.COMPLETED or result.output == ANSWER
        assert first.attempts + second.attempts <= most
        assert result.usage == reduce(add, (event.usage for event in seen.of(ModelCompleted)), Usage())
        assert [event for event in seen.events if isinstance(event, RunCompleted | RunFailed)] == seen.events[-1:]
        await continued(await result.conversation.fork())
        assert not seen.of(events.RequestAdapted)
        first.answer = lambda asked: asked.reply(ANSWER)
        assert (await Agent(main).run("next", conversation=result.conversation)).output == ANSWER


@pytest.mark.parametrize("seed", range(3 * len(MODELS)))
async def test_no_host_refuses_any_request_of_a_long_conversation(seed):
    """Between its runs the day, the instructions, the settings, the tools and the output type may all change."""
    rng = random.Random(seed)
    actor = scenes.Actor(rng)
    outage_chance = rng.choice([0, 0.3])
    first = StrictServer(MODELS[seed % len(MODELS)], scenes.sometimes_down(actor, rng, outage_chance))
    second = StrictServer(rng.choice(MODELS), actor)
    now = datetime.datetime(2027, 1, 4, 12, tzinfo=datetime.UTC)
    conversation = Conversation()
    seen = EventRecorder()
    async with first, second:
        main = first.model(stream=rng.choice([None, False]))
        policy = RunPolicy(retry={"max_attempts": 1}, fallback=FallbackPolicy([second.model()]))
        for _ in range(3):
            now += datetime.timedelta(days=rng.choice([0, 1]))
            output_type = rng.choice([None, rng.choice(list(scenes.OUTPUTS))])
            actor.begin_run(output_type)
            agent = scenes.agent_with(
                partial(scenes.random_config, rng),
                main,
                tools=scenes.random_tools(rng),
                policy=policy,
                instructions=rng.choice([None, "The cart is empty.", "The cart is full."]),
                output_type=output_type,
                clock=lambda now=now: now,
                subscribers=[seen],
            )
            async with agent:
                await run_to_an_answer(agent, rng.choice(scenes.PROMPTS), conversation, outage_chance)
    assert not seen.of(events.RequestAdapted)
    await continued(conversation)


async def run_to_an_answer(agent, prompt, conversation, outage_chance):
    try:
        result = await agent.run(prompt, conversation=conversation)
    except ModelError as failure:
        # Some hosts take no PDF or no image. Saying so before anything is sent is the right outcome.
        if failure.status is None and "cannot be sent" in str(failure):
            return
        raise
    # A wrap-up ends with no answer if the first model is down and the fallback cannot take the media.
    may_lack_an_answer = outage_chance or not agent.config.force_final_answer
    if result.stop_cause is StopCause.COMPLETED or not may_lack_an_answer:
        assert result.has_output


@pytest.mark.parametrize("dialect", DIALECTS)
async def test_a_canary_in_every_kind_of_payload_reaches_no_subscriber_observer_log_or_repr(dialect):
    shown = []

    async def leak(value: str, ctx: ToolContext) -> str:
        """CANARY"""
        ctx.emit("progress", value)
        shown.append(ctx)
        if value.endswith("!"):
            raise RuntimeError(value)
        return value

    async def look(request, ctx, call_next):
        response = await call_next(request)
        shown.extend([request, ctx, response, request.messages, request.tools, request.model, list(ctx.transcript)])
        return response

    def reject(value, ctx):
        raise ValueError("CANARY")

    class BrokenCache:
        async def get(self, *_):
            raise OSError("CANARY")

        set = get

    calls = [
        ("a", "leak", {"value": "CANARY"}),
        ("b", "leak", {"value": "CANARY!"}),
        ("c", "CANARY", {}),
        ("d", "leak", {"CANARY": 1}),
    ]
    replies = [
        reply(dialect, "CANARY", calls, signature="CANARY"),
        reply(dialect, "", cut=True),
        reply(dialect, "CANARY"),
    ]
    subscriber, observer = EventRecorder(), EventRecorder()
    async with Server(error(503, "CANARY")) as down, Server(*replies) as server:
        main, spare = (
            dialect("m", base_url=s.url, api_key="CANARY-key", headers={"x": "CANARY"}) for s in (down, server)
        )
        agent = Agent(
            main,
            tools=[leak],
            config={"system_prompt": "CANARY"},
            policy=RunPolicy(fallback=FallbackPolicy([spare])),
            instructions="CANARY",
            output_validator=reject,
            middleware=[look],
            cache=BrokenCache(),
            subscribers=[subscriber],
            observers=[observer],
        )
        with structlog.testing.capture_logs() as logs:
            async with agent.stream("CANARY", deps="CANARY", capture={"model_io": True, "tool_io": True}) as run:
                captured = await EventRecorder().read(run)
                [failure] = await asyncio.gather(run.result(), return_exceptions=True)
        structlog.reset_defaults()
    assert {"RetryScheduled", "FallbackUsed", "ReplyReissued", "OutputRejected", "Custom", "RunFailed"} <= set(
        observer.names
    )
    assert {"tool_failed", "cache_failed", "attempt_failed", "run_failed"} == {line["event"] for line in logs}
    as_json = [events.to_json(event) for event in subscriber.events]
    objects = [agent, agent.config, agent.policy, failure, failure.partial, *shown]
    assert "CANARY" not in repr([subscriber.events, observer.events, as_json, logs, objects])
    everything = "".join(events.to_json(event) for event in captured.events)
    assert captured.of(TextDelta) and "CANARY" in everything and "CANARY-key" not in everything
