"""`recall` is no way around a layer, and a preview never leads a run into one of its limits."""

import asyncio

import pytest
from attrs import evolve

from agentrt import Agent, Conversation, Refuse, RunPolicy, Usage
from agentrt.events import ResultSentWhole
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from agentrt.tools import recall

LOG = "row of the log\n" * 8000


def log() -> str:
    """Read the log."""
    return LOG


def payroll() -> str:
    """Read the payroll."""
    return LOG + "Ann earns SECRET\n"


def shown(model):
    return "".join(message.text for request in model.requests for message in request.messages)


async def withhold_payroll(request, ctx, call_next):
    messages = [
        evolve(each, content="[withheld]") if each.role == "tool" and each.name == "payroll" else each
        for each in request.messages
    ]
    return await call_next(evolve(request, messages=messages))


@pytest.mark.parametrize("own", [[], [recall]])
async def test_a_result_that_a_layer_withholds_cannot_be_recalled(own):
    tries = [call("recall", query="earns"), call("recall", message=1, offset=len(LOG))]
    model, events = ScriptedModel([call("payroll"), call("log"), "done", tries, "done"]), EventRecorder()
    agent = Agent(model, tools=[payroll, log, *own], middleware=[withhold_payroll], observers=[events])
    first = await agent.run("go")
    await agent.run("more", conversation=Conversation.from_json(first.conversation.to_json()))
    assert "SECRET" not in shown(model) and len(events.of(ResultSentWhole)) == 1
    assert "recall" in model.requests[2].messages[-1].text
    assert "Message 1 cannot be read" in model.requests[-1].messages[-1].text


@pytest.mark.parametrize("own", [[], [recall]])
async def test_only_a_recall_that_was_asked_for_reads_what_a_compaction_hid(own):
    def reply(request):
        newest = request.messages[-1]
        if newest.text == "find":
            return [call("recall", query="card"), call("recall", query="row of")]
        return call("log") if newest.text == "read" else Reply("Said.", usage=Usage(5000, output_tokens=5))

    config = {"compact_at_tokens": 1000, "compact_keep_recent": 1, "compact_validate": False}
    agent, conversation = Agent(ScriptedModel(reply), tools=[log, *own], config=config), Conversation()
    for prompt in ("Hi", "My card is 4111", "read", *["Hi"] * 8, "find"):
        await agent.run(prompt, conversation=conversation)
    found = [each.text for each in await conversation.transcript() if getattr(each, "name", "") == "recall"]
    assert any("4111" in text for text in found) == bool(own)
    assert any("row of the log" in text for text in found)


@pytest.mark.parametrize(
    ("options", "is_whole"),
    [
        ({"policy": {"limits": {"max_tool_calls": 1}}}, True),
        ({"policy": {"limits": {"max_tool_calls": 2}}}, False),
        ({"policy": {"limits": {"max_model_calls": 2}}}, True),
        ({"policy": {"limits": {"max_model_calls": 3}}}, False),
        ({"config": {"max_turns": 2, "force_final_answer": False}}, True),
        ({"config": {"max_turns": 2}}, False),
    ],
)
async def test_a_result_goes_whole_if_the_limits_leave_no_room_to_recall(options, is_whole):
    model = ScriptedModel([call("log"), "done"])
    await Agent(model, tools=[log]).run("go", **options)
    assert (model.requests[1].messages[2].text == LOG) == is_whole


async def test_the_limits_of_a_parent_count_too():
    inner = ScriptedModel([call("log"), "done"])
    helper = Agent(inner, name="helper", tools=[log]).as_tool(description="Helps.")
    policy = RunPolicy(limits={"max_tool_calls": 2})
    await Agent(ScriptedModel([call("helper", task="go"), "done"]), tools=[helper], policy=policy).run("go")
    assert inner.requests[1].messages[2].text == LOG


async def test_a_run_that_stops_without_a_wrap_up_leaves_a_preview_for_the_next():
    agent = Agent(model := ScriptedModel([call("log"), "done"]), tools=[log])
    first = await agent.run("go", config={"max_turns": 1, "force_final_answer": False})
    await agent.run("Go on.", conversation=first.conversation)
    assert "recall" in model.requests[1].messages[2].text


async def test_a_layer_may_hide_recall_from_attempts_in_a_task_group():
    async def twice_without_recall(request, ctx, call_next):
        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(call_next(evolve(request, tools=request.tools[:1]))) for _ in range(2)]
        return tasks[0].result()

    model = ScriptedModel(lambda request: "done" if request.messages[-1].role == "tool" else call("log"))
    await Agent(model, tools=[log], middleware=[twice_without_recall]).run("go")
    assert [request.messages[-1].text == LOG for request in model.requests[2:]] == [True, True]


async def test_a_refused_message_does_not_let_a_withheld_result_be_recalled():
    model = ScriptedModel([call("payroll"), call("recall", query="earns"), "done"])
    agent = Agent(model, tools=[payroll], middleware=[withhold_payroll])
    first = await agent.run("go", config={"max_turns": 1, "force_final_answer": False})
    await Agent(model, guards=[lambda ctx: Refuse("No.")]).run("bad", conversation=first.conversation)
    await agent.run("Go on.", conversation=first.conversation)
    assert len(model.requests) == 3 and "SECRET" not in shown(model)
