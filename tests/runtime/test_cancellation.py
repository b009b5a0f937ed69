import asyncio
import gc

import anyio
import pytest

from agentrt import Agent, Conversation, IncompleteRun, StopCause
from agentrt.events import RunCompleted, TextDelta, ToolCompleted, ToolStarted
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.clock import now
from tests.support.runs import continued


class Work:
    def __init__(self):
        self.cleaned = 0

    async def work(self, seconds: int) -> str:
        try:
            await asyncio.sleep(seconds)
        finally:
            await asyncio.sleep(0.5)
            self.cleaned += 1
        return f"took {seconds}"


@pytest.mark.parametrize("seconds", [[60], [1, 60, 60]])
@pytest.mark.parametrize("scope", ["asyncio", "anyio"])
async def test_cancelling_the_caller_cleans_up_and_keeps_finished_results(seconds, scope):
    work, conversation = Work(), Conversation()
    agent = Agent(ScriptedModel([[call("work", seconds=n) for n in seconds]]), tools=[work.work])
    with pytest.raises(TimeoutError):
        if scope == "anyio":
            with anyio.fail_after(5):
                await agent.run("go", conversation=conversation)
        else:
            await asyncio.wait_for(agent.run("go", conversation=conversation), 5)
    assert work.cleaned == len(seconds)
    results = [message for message in await continued(conversation) if message.role == "tool"]
    assert [result.outcome for result in results] == ["ok" if n == 1 else "unknown" for n in seconds]


async def test_cancel_keeps_the_text_that_was_seen_marked_incomplete():
    model = ScriptedModel([Reply(["One ", "two ", "three"], gap_s=1), "One two three"])
    agent, seen = Agent(model), EventRecorder()
    async with agent.stream("count") as run:
        async for event in run:
            seen(event)
            if seen.text == "One two ":
                run.cancel()
        result = await run.result()
    assert (result.stop_cause, result.text, seen.text) == (StopCause.CANCELLED, "One two ", "One two ")
    pytest.raises(IncompleteRun, lambda: result.output)
    last = (await result.conversation.messages())[-1]
    assert (last.text, last.incomplete) == ("One two ", True)
    later = await continued(await result.conversation.fork())
    assert later[1].text == "One two " and "incomplete" in later[2].text
    assert (await agent.resume(result.conversation)).output == "One two three"
    assert [message.text for message in model.requests[-1].messages] == ["count"]


async def test_leaving_keeps_only_the_text_that_was_read():
    async with Agent(ScriptedModel([Reply([f"{n} " for n in range(5000)])])).stream("go") as run:
        async for event in run:
            if isinstance(event, TextDelta) and event.text == "2 ":
                break
    assert (await run.result()).text == "0 1 2 "


@pytest.mark.parametrize("after", range(14))
async def test_leaving_at_any_event_ends_every_start(after):
    events = EventRecorder()
    script = [Reply(["a", "b"], [call("work", seconds=1), call("work", seconds=2)], gap_s=1), Reply(["c"], gap_s=1)]
    async with Agent(ScriptedModel(script), tools=[Work().work], observers=[events]).stream("go") as run:
        for _ in range(after):
            await anext(run, None)
    assert events.names[0] == "RunStarted" and events.of(RunCompleted) == events.events[-1:]
    assert events.names.count("ModelStarted") == events.names.count("ModelCompleted")
    assert len(events.of(ToolStarted)) == len(events.of(ToolCompleted))
    await continued(run.conversation)


async def test_a_collected_generator_takes_its_run_with_it():
    work, events = Work(), EventRecorder()
    agent = Agent(ScriptedModel([call("work", seconds=600)]), tools=[work.work], observers=[events])

    async def body():
        async with agent.stream("go") as run:
            async for event in run:
                yield event

    generator = body()
    while not isinstance(await anext(generator), ToolStarted):
        pass
    del generator
    gc.collect()
    await asyncio.sleep(2)
    assert work.cleaned == 1 and events.events[-1].stop_cause is StopCause.CANCELLED


async def test_a_tool_that_swallows_the_cancellation_does_not_keep_the_run_going():
    async def stubborn() -> str:
        try:
            await asyncio.sleep(60)
        except asyncio.CancelledError:
            return "finished anyway"

    async with Agent(ScriptedModel([call("stubborn")]), tools=[stubborn]).stream("go") as run:
        await asyncio.sleep(1)
        run.cancel()
        assert (await run.result()).stop_cause is StopCause.CANCELLED


async def test_clean_up_is_bounded():
    async def slow_to_stop() -> None:
        try:
            await asyncio.sleep(600)
        finally:
            await asyncio.sleep(600)

    async with Agent(ScriptedModel([call("slow_to_stop")]), tools=[slow_to_stop]).stream("go") as run:
        await asyncio.sleep(1)
    assert now() == pytest.approx(11, abs=0.1)
    await run.result()
    await continued(run.conversation)
