"""A run tells its caller and its followers how it really ended."""

import asyncio

import pytest
from attrs import evolve

from agentrt import Agent, Approve, ConfigError, IncompleteRun, StopCause, tool
from agentrt.events import RunCompleted
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.databases import store_at
from tests.support.runs import read

pytestmark = pytest.mark.real_time


async def test_reading_a_finished_result_appends_and_emits_nothing(address):
    seen = EventRecorder()
    agent = Agent(ScriptedModel(["Hello."]), observers=[seen])
    async with store_at(address) as store:
        conversation = store.conversation("support")
        run = await agent.stream("Hi", conversation=conversation).detach()
        followed = [event async for event in run.follow()]
        entries = list(await conversation.transcript())
        emitted = len(seen.events)

        events, result = await read(agent.stream_resume(conversation))
        assert (result.run_id, result.output, result.usage) == (run.id, "Hello.", followed[-1].usage)
        assert events.events == []
        assert len(seen.events) == emitted
        assert list(await conversation.transcript()) == entries
        assert (await conversation.info()).state == "idle"
        assert [event async for event in store.run(run.id).follow()] == followed
        assert isinstance(followed[-1], RunCompleted)


async def test_a_run_that_a_shutdown_leaves_is_interrupted_and_another_replica_finishes_it(address):
    model = ScriptedModel([Reply("late", delay_s=30), "Paid."])
    async with store_at(address, drain_s=0.05) as store:
        request = asyncio.create_task(Agent(model).run("Pay.", conversation=store.conversation("support")))
        while not model.requests:
            await asyncio.sleep(0.01)
    left = await request
    assert left.stop_cause is StopCause.INTERRUPTED
    with pytest.raises(IncompleteRun, match="INTERRUPTED"):
        _ = left.output
    async with store_at(address) as store:
        [info] = await store.conversations(state="interrupted")
        result = await Agent(model).resume(store.conversation(info.id))
    assert (result.run_id, result.output) == (left.run_id, "Paid.")


async def test_a_snapshots_approval_cannot_run_the_tool_a_second_time(address):
    paid = []

    @tool(needs_approval=True)
    async def pay() -> None:
        paid.append(1)

    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay])
    async with store_at(address) as store:
        conversation = store.conversation("support")
        paused = await agent.run("Pay.", conversation=conversation)
        approvals = {paused.pending[0].id: Approve()}
        with pytest.raises(ConfigError, match="not pending"):
            await agent.resume(await conversation.snapshot(), approvals=approvals)
        assert (await agent.resume(conversation, approvals=approvals)).output == "Paid."
    assert paid == [1]


@pytest.mark.parametrize("capture", [False, True])
async def test_detaching_a_finished_run_whose_events_were_not_kept_gives_its_ending(address, capture):
    agent = Agent(ScriptedModel(["Hello."]), policy={"capture": {"model_io": capture}})
    async with store_at(address) as store:
        conversation = store.conversation("support")
        events, _ = await read(agent.stream("Hi", conversation=conversation))
        run = await agent.stream_resume(conversation).detach()
        [ending] = [event async for event in run.follow()]
        assert ending == evolve(events.events[-1], time=ending.time)
        assert ending.text == ("Hello." if capture else None)
        assert [event async for event in run.follow(ending.seq)] == []
