"""Random faults, through the whole stack, over loopback HTTP."""

import asyncio
import random
from functools import reduce
from operator import add

import pytest
import structlog

from agentrt import Agent, AgentError, FallbackPolicy, RunPolicy, StopCause, ToolContext, Usage, events
from agentrt.events import ModelCompleted, RunCompleted, RunFailed, TextDelta
from agentrt.middleware import MemoryCache
from agentrt.testing import EventRecorder
from tests.support.dialects import DIALECTS, reply
from tests.support.runs import continued
from tests.support.sdks import assert_accepted
from tests.support.server import Http, Server, error, frame, sse

ANSWER = "The whole answer, naïvely put."


async def echo(value: str) -> str:
    await asyncio.sleep(1)
    return value


def faulty(dialect, rng):
    def answer(request):
        good = reply(dialect, ANSWER, signature="c2ln")(request)
        body = b"".join(good.chunks)
        head = body[: rng.randrange(len(body))]
        return rng.choice(
            [
                good,
                reply(dialect, calls=[("a", "echo", {"value": "x"}), ("a", "nope", {})])(request),
                error(429, headers={"retry-after": rng.choice(["1", "90", "soon"])}),
                error(rng.choice([500, 503, 401])),
                Http([head], content_type=good.content_type, drop=rng.random() < 0.5),
                Http([head, 1000], content_type=good.content_type),
                sse(*good.chunks[:-3], frame({"error": {"type": "overloaded_error", "code": 503}})),
                reply(dialect, " ")(request),
                reply(dialect, rng.choice(["", "The whole"]), cut=True)(request),
            ]
        )

    return answer


@pytest.mark.parametrize("seed", range(200))
async def test_the_guarantees_hold_under_random_faults(seed):
    rng = random.Random(seed)
    dialects, most, stop_at = rng.choices(DIALECTS, k=2), rng.randrange(1, 12), rng.randrange(40)
    async with Server(faulty(dialects[0], rng)) as first, Server(faulty(dialects[1], rng)) as second:
        main, spare = (
            d("m", base_url=s.url, stream=rng.choice([None, None, False]))
            for d, s in zip(dialects, (first, second), strict=True)
        )
        policy = RunPolicy(
            limits={"max_model_calls": most}, retry={"max_attempts": 2}, fallback=FallbackPolicy([spare])
        )
        seen = EventRecorder()
        async with Agent(main, tools=[echo], policy=policy, cache=MemoryCache()).stream("go") as run:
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
        assert len(first.requests) + len(second.requests) <= most
        assert result.usage == reduce(add, (event.usage for event in seen.of(ModelCompleted)), Usage())
        assert [event for event in seen.events if isinstance(event, RunCompleted | RunFailed)] == seen.events[-1:]
        await continued(await result.conversation.fork())
        if seed % 10 == 0:
            first.replies = [reply(dialects[0], ANSWER)]
            assert (await Agent(main).run("next", conversation=result.conversation)).output == ANSWER
            assert_accepted(dialects[0], first.bodies[-1])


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
