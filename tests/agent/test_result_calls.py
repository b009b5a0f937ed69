"""`RunResult.tool_calls`."""

import copy
import pickle

import pytest

from agentrt import Agent, Approve, Conversation, ModelError, Usage, tool
from agentrt.history import checkpoint
from agentrt.stores import SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call
from agentrt.tools import defer


async def note(items: list[int]) -> str:
    """Take a note."""
    return f"Noted {items}. " * 100


@tool(needs_approval=True)
async def pay(amount: int) -> str:
    return "Paid."


def made(result):
    return [(each.name, each.arguments) for each in result.tool_calls]


def names(result):
    return [each.name for each in result.tool_calls]


async def test_each_run_has_only_its_own_calls_in_order():
    steps = [[call("note", items=[1]), call("nothing")], call("note", items="bad"), "A", call("note", items=[2]), "B"]
    agent = Agent(ScriptedModel([*steps, "C"]), tools=[note])
    first = await agent.run("One.")
    second = await agent.run("Two.", conversation=first.conversation)
    third = await agent.run("Three.", conversation=first.conversation)
    assert made(first) == [("note", {"items": [1]}), ("nothing", {}), ("note", {"items": "bad"})]
    assert made(second) == [("note", {"items": [2]})]
    assert third.tool_calls == ()


async def test_they_add_up_across_resumptions_and_earlier_results_stay():
    steps = [call("note", items=[1]), ModelError("Down."), call("pay", amount=5), call("note", items=[2]), "Done."]
    agent = Agent(ScriptedModel(steps), tools=[note, pay])
    with pytest.raises(ModelError) as caught:
        await agent.run("Go.")
    failed = caught.value.partial
    paused = await agent.resume(failed.conversation)
    done = await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve(arguments={"amount": 4})})
    assert names(failed) == ["note"]
    assert names(paused) == ["note", "pay"]
    assert made(done) == [("note", {"items": [1]}), ("pay", {"amount": 5}), ("note", {"items": [2]})]


async def test_deferred_tools_sub_agents_and_handoffs():
    helper = Agent(ScriptedModel([call("note", items=[0]), "Helped."]), name="helper", tools=[note])
    billing = Agent(ScriptedModel([call("note", items=[2]), "Done."]), name="billing", tools=[note])
    steps = [
        call("search_tools", query="note"),
        call("call_tool", name="note", arguments='{"items": [1]}'),
        call("helper", task="Help."),
        call("transfer_to_billing"),
    ]
    tools = [defer([note]), helper.as_tool(description="Helps."), billing.as_handoff(description="Bills.")]
    result = await Agent(ScriptedModel(steps), name="lead", tools=tools).run("Go.")
    assert names(result) == ["search_tools", "note", "helper", "transfer_to_billing", "note"]
    assert result.tool_calls[1].arguments == {"items": [1]}


async def test_a_failed_attempts_calls_are_left_out():
    cut = Reply("", [call("note", items=[0])], error=ModelError("Cut.", retryable=True))
    result = await Agent(ScriptedModel([cut, call("note", items=[1]), "Done."]), tools=[note]).run("Go.")
    assert made(result) == [("note", {"items": [1]})]


async def test_they_are_copies_and_survive_copying():
    agent = Agent(ScriptedModel([call("note", items=[1]), "Done."]), tools=[note])
    result = await agent.run("Go.")
    saved = result.conversation.to_json()
    result.tool_calls[0].arguments["items"].append(2)
    assert result.conversation.to_json() == saved
    read_back = await agent.resume(Conversation.from_json(saved))
    for each in (result, copy.copy(result), copy.deepcopy(result), pickle.loads(pickle.dumps(result)), read_back):
        assert made(each) == [("note", {"items": [1]})]


async def test_a_compacted_run_that_is_read_from_a_checkpoint_has_them_all(tmp_path, monkeypatch):
    def load_and_keep(*arguments, load=checkpoint.load_checkpoint):
        loaded.append(load(*arguments))
        return loaded[-1]

    loaded = []
    monkeypatch.setattr(checkpoint, "load_checkpoint", load_and_keep)
    steps = iter(
        [
            call("note", items=[-1]),
            "Earlier.",
            *(call("note", items=[n]) for n in range(60)),
            call("pay", amount=5),
            "Done.",
        ]
    )

    def step(request):
        made = next(steps) if request.purpose == "turn" else "A summary."
        return (
            made if isinstance(made, str) else Reply("", [made], usage=Usage(input_tokens=150 * len(request.messages)))
        )

    model = ScriptedModel(step)
    config = {"max_turns": 100, "compact_at_tokens": 3000, "compact_keep_recent": 2, "compact_validate": False}
    agent = Agent(model, tools=[note, pay], config=config)
    async with SQLiteStore(tmp_path / "a.db") as store:
        await agent.run("First.", conversation=store.conversation("c"))
        paused = await agent.run("Second.", conversation=store.conversation("c"))
    async with SQLiteStore(tmp_path / "a.db") as store:
        done = await agent.resume(store.conversation("c"), approvals={paused.pending[0].id: Approve()})
    async with SQLiteStore(tmp_path / "a.db") as store:
        read_back = await agent.resume(store.conversation("c"))
        transcript = await store.conversation("c").transcript()
    assert transcript.is_compacted
    assert loaded
    assert None not in loaded
    for result in (paused, done, read_back):  # The store is closed, and they are still there.
        assert made(result) == [*(("note", {"items": [n]}) for n in range(60)), ("pay", {"amount": 5})]
