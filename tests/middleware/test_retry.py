import pytest

from agentrt import Agent, ContextOverflow, ModelError, RunPolicy
from agentrt.events import AttemptDiscarded, RetryScheduled
from agentrt.middleware import Retry
from agentrt.providers import OpenAIChat
from agentrt.testing import EventRecorder, ScriptedModel
from tests.support.clock import now
from tests.support.runs import read
from tests.support.server import Server, delta, error, sse, streamed


def busy(**fields):
    return ModelError("busy", retryable=True, **fields)


async def waits(script, limits=None, **retry):
    events = EventRecorder()
    agent = Agent(ScriptedModel(script), policy=RunPolicy(retry=retry, limits=limits or {}), observers=[events])
    with pytest.raises(ModelError):
        await agent.run("go")
    return [event.wait_s for event in events.of(RetryScheduled)]


async def test_backoff_multiplies_up_to_its_cap():
    assert await waits(lambda _: busy(), jitter=False) == [0.5, 1, 2]
    assert now() == pytest.approx(3.5)
    assert await waits(lambda _: busy(), jitter=False, max_attempts=5, multiplier=10) == [0.5, 5, 30, 30]


async def test_jitter_only_shortens_a_wait():
    seen = await waits(lambda _: busy(), max_attempts=30, multiplier=1, initial_backoff_s=8)
    assert len(set(seen)) == 29 and all(4 <= wait <= 8 for wait in seen)


async def test_retry_after_is_obeyed_unless_too_long_or_past_the_deadline():
    assert await waits([busy(retry_after_s=45), busy(retry_after_s=0), busy(retry_after_s=61)]) == [45, 0]
    assert await waits([busy(retry_after_s=10)], limits={"max_wall_clock_s": 9}) == []


async def test_retry_on_overrides_the_classification():
    assert await waits([ModelError("no"), "x"]) == await waits([ContextOverflow("long"), "x"]) == []
    assert len(await waits([ModelError("no", status=401), busy(status=500)], retry_on=[401])) == 1
    assert len(await waits([ModelError("again"), busy()], retry_on=lambda error: "again" in str(error))) == 1


@pytest.mark.parametrize(
    "fault",
    [
        sse(delta("Wrong")),
        sse(delta("Wrong"), drop=True),
        sse(delta("Wrong"), 1000),
        sse(delta("Wrong"), {"error": {"type": "overloaded_error"}}),
    ],
)
async def test_a_retry_follows_deltas_that_were_shown(fault):
    async with Server(error(429, headers={"retry-after": "soon"}), fault, streamed("Right")) as server:
        events, result = await read(Agent(OpenAIChat("m", base_url=server.url)).stream("go"))
    assert events.text == result.output == "Right"
    assert [event.attempt for event in events.of(AttemptDiscarded)] == [2]


async def test_each_model_call_has_fresh_retries_and_the_layer_works_alone():
    model = ScriptedModel([busy(), "one", busy(), "two"])
    agent = Agent(model, policy={"retry": {"max_attempts": 2}}, stack=lambda _: [Retry()])
    assert [(await agent.run("go")).output for _ in range(2)] == ["one", "two"]
