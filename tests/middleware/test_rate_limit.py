import asyncio
from bisect import bisect_left
from contextlib import suppress

import pytest

from agentrt import Agent, ModelError, Stop, StopCause, Usage
from agentrt.events import RateLimited
from agentrt.middleware import RateLimiter
from agentrt.testing import EventRecorder, Reply, ScriptedModel
from tests.support.clock import now


async def batch(limiter, jobs, step, **options):
    """When each request was sent, with its prompt."""
    sent = []
    model = ScriptedModel(lambda request: sent.append((now(), request.messages[0].text)) or step(len(sent)))
    agents = [Agent(model, stack=lambda layers: [*layers, limiter], **options) for _ in range(2)]
    await asyncio.gather(*(agents[n % 2].run(str(n)) for n in range(jobs)))
    return [time for time, _ in sent], [int(prompt) for _, prompt in sent]


def busiest(times, seconds):
    return max(bisect_left(times, time + seconds) - position for position, time in enumerate(times))


async def test_a_batch_is_spread_evenly_and_served_in_order():
    events = EventRecorder()
    times, order = await batch(RateLimiter(requests_per_minute=600), 2000, lambda _: "x", observers=[events])
    assert busiest(times, 60) == 600 and busiest(times, 1) <= 21 and times[-1] < 205
    assert order == list(range(2000)) and events.of(RateLimited)[-1].waited_s == pytest.approx(times[-1])


async def test_tokens_are_reserved_and_then_corrected_by_what_was_used():
    step = Reply("x", usage=Usage(60, output_tokens=40), delay_s=1)
    times, _ = await batch(RateLimiter(tokens_per_minute=3000), 60, lambda _: step, config={"max_tokens": 900})
    assert busiest(times, 0.5) == 3 and 20 <= busiest(times, 60) <= 30


async def test_a_request_larger_than_the_limit_goes_alone():
    times, _ = await batch(RateLimiter(tokens_per_minute=5), 2, lambda _: "x")
    assert times == pytest.approx([0, 61])


async def test_concurrency():
    times, _ = await batch(RateLimiter(max_concurrency=3), 7, lambda _: Reply("x", delay_s=10))
    assert times == pytest.approx([0, 0, 0, 10, 10, 10, 20], abs=0.01)


async def test_a_429_holds_the_whole_queue_for_the_wait_asked():
    refusal = ModelError("slow down", retryable=True, status=429, retry_after_s=20)
    times, _ = await batch(RateLimiter(max_concurrency=1), 3, lambda n: refusal if n == 1 else "x")
    assert times == pytest.approx([0, 20, 20, 20], abs=0.01)


async def test_each_model_has_its_own_lane_and_a_cancelled_run_leaves_the_queue():
    limiter = RateLimiter(requests_per_minute=1)
    agent = Agent(ScriptedModel(lambda _: "x"), stack=lambda layers: [*layers, limiter])
    await agent.run("go")
    await agent.run("go", model=ScriptedModel(["x"]))
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("go"), 5)
    await agent.run("go")
    assert now() == pytest.approx(61)


@pytest.mark.parametrize("refusal", [Stop(StopCause.COST_BUDGET), PermissionError("no credit")])
@pytest.mark.parametrize("limit", [{"requests_per_minute": 1}, {"tokens_per_minute": 1500}])
async def test_an_attempt_that_a_meter_refuses_gives_its_place_back(limit, refusal):
    class Credit:
        async def reserve(self, claim):
            if claim.ctx.tenant == "spent":
                raise refusal

        async def settle(self, claim, spend): ...

    limiter = RateLimiter(**limit)
    agent = Agent(ScriptedModel(["x"]), meters=[Credit()], stack=lambda layers: [*layers, limiter])
    began = asyncio.get_running_loop().time()
    runs = [agent.run("go", tenant=tenant) for tenant in ["spent"] * 10 + ["paying"]]
    *_, paying = await asyncio.gather(*runs, return_exceptions=True)
    assert paying.output == "x"
    assert asyncio.get_running_loop().time() - began < 1


async def test_a_request_that_was_sent_keeps_its_place_whatever_is_raised_after_it():
    async def moderate(request, ctx, call_next):
        await call_next(request)
        raise Stop(StopCause.REFUSED)

    limiter = RateLimiter(requests_per_minute=1)
    agent = Agent(ScriptedModel(lambda request: "x"), stack=lambda layers: [*layers, limiter, moderate])
    began = asyncio.get_running_loop().time()
    await asyncio.gather(*(agent.run("go") for _ in range(3)))
    assert asyncio.get_running_loop().time() - began >= 120


class SlowRefusal:
    """A meter that takes 5 s to refuse an attempt."""

    async def reserve(self, claim):
        await asyncio.sleep(5)
        raise Stop(StopCause.COST_BUDGET)

    async def settle(self, claim, spend): ...


async def sending_times(limiter, meters_of_runs, step):
    """Start a run each second, with these meters, and give the times at which requests were sent."""
    sent = []

    def reply(request):
        sent.append(now())
        return step(len(sent))

    model = ScriptedModel(reply)

    async def run(position, meters):
        await asyncio.sleep(position)
        with suppress(ModelError):
            await Agent(model, stack=lambda _: [limiter], meters=meters).run("go")

    await asyncio.gather(*(run(position, meters) for position, meters in enumerate(meters_of_runs)))
    return sent


@pytest.mark.parametrize("limit", [{"requests_per_minute": 1}, {"tokens_per_minute": 1500}])
async def test_a_place_that_is_given_back_goes_at_once_to_one_waiting_request(limit):
    reply = Reply("x", usage=Usage(10, output_tokens=1000))
    times = await sending_times(RateLimiter(**limit), [[SlowRefusal()], [], []], lambda _: reply)
    assert times == pytest.approx([5, 66], abs=0.01)


async def test_a_place_that_is_given_back_does_not_shorten_the_hold_of_a_429():
    # The places are at 0 s and 10 s. The 429 comes at 11 s and holds until 41 s, and the refusal comes at 15 s.
    slow_down = Reply(error=ModelError("slow down", status=429, retry_after_s=30), delay_s=11)
    limiter = RateLimiter(requests_per_minute=6)
    times = await sending_times(limiter, [[], [SlowRefusal()], []], lambda n: slow_down if n == 1 else "x")
    assert times == pytest.approx([0, 41], abs=0.01)
