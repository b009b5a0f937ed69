"""The phases that a run passes through, as read from its transcript."""

import pytest

from agentrt import Agent, AgentError, Approve, Conversation, FinishRun, ModelError, tool
from agentrt.entries import RunEnd
from agentrt.history.state import TRANSITIONS, Phase
from agentrt.history.transcript import Transcript
from agentrt.testing import Reply, ScriptedModel, call


async def work() -> None: ...


async def finish() -> None:
    raise FinishRun("done")


TOOLS = [work, finish, tool(work, name="pay", needs_approval=True)]


async def phases(conversation):
    """The name of each phase in turn, as the entries are read again one by one."""
    entries = list(await conversation.transcript())
    seen = []
    for length in range(1, len(entries) + 1):
        phase = Transcript(entries[:length]).run.phase.name
        if seen[-1:] != [phase]:
            seen.append(phase)
    return " ".join(seen)


def test_every_phase_has_a_row_and_can_be_reached():
    assert set(TRANSITIONS) == set(Phase)
    assert {phase for row in TRANSITIONS.values() for phase in row.values()} == set(Phase) - {Phase.NO_RUN}


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ([call("work"), "done"], "WORKING ANSWERED ENDED"),
        ([call("finish")], "WORKING ANSWERED ENDED"),
        ([call("work"), call("work"), "so far"], "WORKING WRAPPING_UP ANSWERED ENDED"),
        ([Reply("Ha", finish="length")], "WORKING ANSWERED STOPPED"),
        ([call("pay")], "WORKING WAITING"),
        ([ModelError("down")], "WORKING STOPPED"),
    ],
)
async def test_the_phases_of_a_run(script, expected):
    conversation = Conversation()
    try:
        await Agent(ScriptedModel(script), tools=TOOLS, config={"max_turns": 2}).run("go", conversation=conversation)
    except AgentError as error:
        assert error is script[0]
    assert await phases(conversation) == expected


async def test_an_approved_run_works_again_and_its_fork_is_not_its_own():
    agent = Agent(ScriptedModel([call("pay"), "done"]), tools=TOOLS)
    paused = await agent.run("go")
    assert await phases(await paused.conversation.fork()) == "WORKING WAITING FORKED"
    await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve()})
    assert await phases(paused.conversation) == "WORKING WAITING WORKING ANSWERED ENDED"


async def test_a_run_is_under_way_until_its_end_is_on_record():
    result = await Agent(ScriptedModel(["done"])).run("go")
    *before, end = await result.conversation.transcript()
    assert isinstance(end, RunEnd)
    assert Transcript(before).run.is_under_way
    assert not Transcript([*before, end]).run.is_under_way
