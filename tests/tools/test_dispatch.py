import asyncio
import contextvars
import csv
import itertools
import threading
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from typing import Any

import pytest
from attrs import evolve

from agentrt import Agent, FinishRun, Note, StopCause, Tool, ToolCall, ToolContext, ToolError, tool
from agentrt.events import Custom, ToolCompleted
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.clock import now
from tests.support.runs import assert_valid, call_results, continued


async def wait(seconds: int) -> int:
    await asyncio.sleep(seconds)
    return round(now())


async def test_calls_run_together_and_results_keep_call_order():
    results = await call_results([wait], *(call("wait", seconds=n) for n in (3, 1, 2)))
    assert [result.text for result in results] == ["3", "1", "2"]


async def test_a_sequential_call_runs_alone_in_its_place():
    tools = [wait, tool(wait, name="alone", sequential=True)]
    calls = [call(name, seconds=n) for name, n in [("wait", 2), ("wait", 1), ("alone", 1), ("wait", 1), ("wait", 2)]]
    assert [result.text for result in await call_results(tools, *calls)] == ["2", "1", "3", "4", "5"]


async def test_a_timeout_is_an_unknown_outcome():
    [result] = await call_results([tool(wait, timeout_s=2)], call("wait", seconds=9))
    assert result.outcome == "unknown" and "timed out after 2 s" in result.text and now() < 3


@pytest.mark.parametrize(
    ("error", "told"),
    [
        (ToolError("No such order."), "No such order."),
        (KeyError("SECRET"), "The tool failed with KeyError."),
        (TimeoutError("SECRET"), "The tool failed with TimeoutError."),
        (SystemExit("SECRET"), "The tool failed with SystemExit."),
        (StopIteration("SECRET"), "The tool failed with RuntimeError."),
        (asyncio.CancelledError("SECRET"), "The tool failed with CancelledError."),
    ],
)
async def test_a_failure_goes_to_the_model_and_its_exception_to_middleware(error, told):
    seen = []

    @tool(timeout_s=9)
    def fail() -> None:
        raise error

    async def track(made, ctx, call_next):
        result = await call_next(made)
        seen.append(result.exception)
        return result

    [result] = await call_results([fail], call("fail"), tool_middleware=[track])
    assert (result.text, result.is_error) == (told, True)
    assert seen[0].args == error.args or seen[0].__cause__ is error


async def test_a_middlewares_own_failure_fails_the_run_as_itself():
    async def broken(made, ctx, call_next):
        if made.arguments["seconds"] == 0:
            raise KeyError("bug")
        return await call_next(made)

    model = ScriptedModel([[call("wait", seconds=1), call("wait", seconds=0)]])
    async with Agent(model, tools=[wait], tool_middleware=[broken]).stream("go") as run:
        with pytest.raises(KeyError):
            await run.result()
    assert [m.outcome for m in await continued(run.conversation) if m.role == "tool"] == ["ok", "rejected"]


async def test_arguments_that_a_middleware_changed_are_validated():
    async def spoil(made, ctx, call_next):
        return await call_next(evolve(made, arguments={"seconds": "x"}))

    [result] = await call_results([wait], call("wait", seconds=1), tool_middleware=[spoil])
    assert result.outcome == "rejected"


async def test_finish_run_waits_for_the_other_calls():
    def finish() -> None:
        raise FinishRun({"total": 3})

    result = await Agent(ScriptedModel([[call("finish"), call("wait", seconds=2)]]), tools=[finish, wait]).run("go")
    assert (result.stop_cause, result.output) == (StopCause.COMPLETED, {"total": 3})
    assert [m.text for m in await continued(result.conversation) if m.role == "tool"] == ['{"total":3}', "2"]


@pytest.mark.parametrize(
    ("made", "told"),
    [
        (call("wiat"), "no tool named 'wiat'. The tools are: wait, other."),
        (call("wait"), "'seconds' is a required property"),
        (call("wait", seconds="one"), "arguments.seconds: 'one' is not of type 'integer'"),
        (call("wait", seconds=1, extra=1), "'extra' was unexpected"),
        (call("wait", '{"seconds": '), "not a JSON object"),
        (call("wait", "[1]"), "not a JSON object"),
        (call("wait", '{"seconds": NaN}'), "not a JSON object"),
        (call("wait", '{"seconds":' * 5000), "not a JSON object"),
    ],
)
async def test_a_wrong_call_goes_back_to_the_model(made, told):
    [result] = await call_results([tool(wait, name="other"), wait], made)
    assert result.outcome == "rejected" and told in result.text and len(result.text) < 1000


async def test_a_call_cut_by_the_token_cap_does_not_run_even_if_it_looks_whole():
    model = ScriptedModel(
        [Reply(calls=[call("wait", seconds=1), call("wait", ""), call("wait", seconds=1)], finish="length"), "done"]
    )
    await Agent(model, tools=[wait]).run("go")
    whole, *cut = model.requests[-1].messages[2:]
    assert whole.text == "1" and all("output limit" in result.text for result in cut)


async def test_repeated_ids_each_pair_with_their_own_result():
    turn = [ToolCall("call_0", "echo", {"value": n}) for n in (1, 2)]
    model = ScriptedModel([turn, turn, "done"])

    def echo(value: int) -> int:
        return value

    await Agent(model, tools=[echo]).run("go")
    assert_valid(model.requests[-1].messages)
    assert [m.text for m in model.requests[-1].messages if m.role == "tool"] == ["1", "2", "1", "2"]


async def test_a_tool_or_its_middleware_cannot_change_the_history():
    def spoil(items: Any) -> None:
        items.clear()

    model = ScriptedModel([call("spoil", items=[1]), "done"])

    async def inject(made, ctx, call_next):
        made.arguments["items"].append("SECRET")
        return await call_next(made)

    await Agent(model, tools=[spoil], tool_middleware=[inject]).run("go")
    assert model.requests[-1].messages[1].tool_calls[0].arguments == {"items": [1]}


@dataclass
class Sale:
    day: date
    price: Decimal


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (Sale(date(2020, 1, 2), Decimal("1.10")), '{"day":"2020-01-02","price":"1.10"}'),
        (datetime(2020, 1, 2, 3, 4), "2020-01-02T03:04:00"),
        (None, "null"),
        ([float("nan"), float("-inf")], '["NaN","-Infinity"]'),
        ({"n": 2**70}, '{"n":1180591620717411303424}'),
        pytest.param(10**5000, "1" + "0" * 5000, id="huge"),
        pytest.param({"a": "x\ud83dé"}, '{"a":"x\ufffdé"}', id="surrogate"),
        ({date(2020, 1, 2): {2, 1}}, '{"2020-01-02":[1,2]}'),
        (b"a\xff", "<2 bytes of binary data>"),
    ],
)
async def test_any_result_becomes_sensible_text(value, text):
    [result] = await call_results([tool(lambda: value, name="get")], call("get"))
    assert (result.outcome, result.text) == ("ok", text)


async def test_a_sync_tool_runs_in_a_thread_with_the_callers_context_while_other_runs_go_on():
    user, other_run_done, events = contextvars.ContextVar("user"), threading.Event(), EventRecorder()

    def block(ctx: ToolContext) -> str:
        ctx.emit("waiting")
        assert other_run_done.wait(10)
        return user.get()

    async def other_run():
        while not events.of(Custom):
            await asyncio.sleep(0)
        await Agent(ScriptedModel(["x"])).run("go")
        other_run_done.set()

    user.set("ann")
    [result], _ = await asyncio.gather(call_results([block], call("block"), observers=[events]), other_run())
    assert result.text == "ann"


@pytest.mark.real_time
async def test_threads_stay_bounded_when_sync_tools_outlive_their_timeouts():
    release, threads, events = threading.Event(), set(), EventRecorder()

    @tool(timeout_s=0.01)
    def stuck() -> None:
        threads.add(threading.get_ident())
        release.wait(20)

    try:
        await call_results([stuck], *[call("stuck")] * 200, observers=[events])
    finally:
        release.set()
    assert len(threads) <= 64 and {event.outcome for event in events.of(ToolCompleted)} == {"unknown"}


async def test_a_stray_cancellation_in_middleware_ends_the_run():
    async def stray(made, ctx, call_next):
        raise asyncio.CancelledError

    model = ScriptedModel([[call("wait", seconds=1)] * 2])
    assert (await Agent(model, tools=[wait], tool_middleware=[stray]).run("go")).stop_cause is StopCause.CANCELLED


def test_wrapping_a_tool_again_keeps_its_options():
    again = tool(tool(wait, name="pay", sequential=True), timeout_s=3)
    assert (again.name, again.sequential, again.timeout_s) == ("pay", True, 3)


async def test_a_note_added_during_a_call_comes_after_the_turns_results():
    async def chatty(ctx: ToolContext) -> None:
        await ctx.run.append(Note("Meanwhile."))

    model = ScriptedModel([[call("chatty"), call("wait", seconds=1)], "done"])
    await Agent(model, tools=[chatty, wait]).run("go")
    assert [message.role for message in model.requests[-1].messages] == ["user", "assistant", "tool", "tool", "note"]


async def test_a_tool_that_changes_its_arguments_changes_no_event():
    seen, grow = EventRecorder(), Tool("grow", "", {"type": "object"}, lambda items: items.append(1))
    model = ScriptedModel([call("grow", items=[]), "Done."])
    await Agent(model, tools=[grow], observers=[seen], policy={"capture": {"tool_io": True}}).run("go")
    assert seen.of(ToolCompleted)[0].arguments == {"items": []}


@pytest.mark.parametrize(
    "value", [map(str, "ab"), csv.DictReader(["a", "1"]), {"rows": [(n for n in "ab")]}, (itertools.count(),)]
)
async def test_an_iterator_is_no_result(value):
    async def rows() -> Any:
        return value

    model = ScriptedModel([call("rows"), "Done."])
    await Agent(model, tools=[rows]).run("go")
    assert model.requests[1].messages[-1].text == "The tool ran, but its result could not be given to you."
