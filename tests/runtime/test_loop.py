import asyncio
import gc
import weakref

import pytest

from agentrt import (
    Agent,
    AgentConfig,
    AgentError,
    ConfigError,
    Conversation,
    FinishRun,
    IncompleteRun,
    ModelError,
    Note,
    Record,
    Stop,
    StopCause,
    ToolContext,
    Usage,
    WrapUp,
    tool,
)
from agentrt.events import NoteAdded, RunStarted, ToolStarted
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.support.runs import assert_valid, continued, read


async def add(a: int, b: int) -> int:
    return a + b


def forever():
    return ScriptedModel(lambda _: Reply("Working.", [call("add", a=1, b=2)]))


async def test_a_tool_result_reaches_the_next_turn():
    model = ScriptedModel([call("add", a=2, b=3), "It is 5."])
    result = await Agent(model, tools=[add], config=AgentConfig(system_prompt="Be brief.", max_tokens=99)).run("2+3?")
    assert (result.output, result.stop_cause) == ("It is 5.", StopCause.COMPLETED)
    assert result.usage == Usage(input_tokens=20, output_tokens=10)
    last = model.requests[-1]
    assert [(m.role, m.text) for m in last.messages] == [("user", "2+3?"), ("assistant", ""), ("tool", "5")]
    assert last.system.startswith("Be brief.") and last.max_tokens == 99


@pytest.mark.parametrize(
    ("reply", "cause"),
    [
        (Reply("Half", finish="length"), StopCause.TRUNCATED),
        (Reply("Half", finish="other"), StopCause.TRUNCATED),
        (Reply("Half", finish="tool_calls"), StopCause.TRUNCATED),
        (Reply("Half", usage=Usage(1, output_tokens=50)), StopCause.TRUNCATED),
        (Reply("Half", finish="content_filter"), StopCause.REFUSED),
        (Reply("Half", [call("add", a=1, b=1)], finish="content_filter"), StopCause.REFUSED),
    ],
)
async def test_an_unfinished_reply_is_never_the_output(reply, cause):
    events = EventRecorder()
    agent = Agent(ScriptedModel(lambda _: reply), tools=[add], config=AgentConfig(max_tokens=50), subscribers=[events])
    result = await agent.run("go")
    assert (result.stop_cause, result.text, events.of(ToolStarted)) == (cause, "Half", [])
    with pytest.raises(IncompleteRun, match=cause.name):
        _ = result.output
    await continued(result.conversation)


async def test_a_blank_reply_is_not_completed_and_is_not_replayed():
    result = await Agent(ScriptedModel([Reply("Looking.", [call("add", a=1, b=1)]), " \n"]), tools=[add]).run("go")
    assert (result.stop_cause, result.output) == (StopCause.NO_OUTPUT, "")
    await continued(result.conversation)


async def test_max_turns_stops_a_run_and_counts_each_run_afresh():
    model = forever()
    agent = Agent(model, tools=[add], config=AgentConfig(max_turns=3, force_final_answer=False))
    result = await agent.run("go")
    assert (result.stop_cause, result.text, len(model.requests)) == (StopCause.MAX_TURNS, "Working.", 3)
    await agent.run("more", conversation=result.conversation, config={"max_turns": 2})
    assert len(model.requests) == 5


async def test_an_error_carries_the_run_so_far_and_resume_goes_on_from_it():
    model, events = ScriptedModel([call("add", a=1, b=1), ModelError("down"), "2"]), EventRecorder()
    agent = Agent(model, tools=[add], subscribers=[events])
    with pytest.raises(ModelError) as caught:
        await agent.run("go", config={"max_tokens": 77}, tenant="acme")
    partial = caught.value.partial
    assert (partial.stop_cause, partial.usage.output_tokens) == (StopCause.FAILED, 5)
    result = await agent.resume(Conversation.from_json(partial.conversation.to_json()))
    assert (result.output, result.run_id, result.usage.output_tokens) == ("2", partial.run_id, 10)
    assert model.requests[-1].max_tokens == 77
    assert [event.seq for event in events.events] == list(range(1, len(events.events) + 1))
    assert [(event.resumed, event.tenant) for event in events.of(RunStarted)] == [(False, "acme"), (True, "acme")]
    assert len(events.of(ToolStarted)) == 1


async def test_resuming_a_finished_run_gives_its_result_without_a_call():
    agent = Agent(ScriptedModel(["done"]))
    first = await agent.run("go")
    assert (await read(agent.stream_resume(first.conversation)))[1].output == "done"


async def test_resume_answers_a_waiting_message_and_refuses_an_empty_conversation():
    agent = Agent(ScriptedModel(["hello"]))
    assert (await agent.resume(Conversation.from_messages([{"role": "user", "content": "hi"}]))).output == "hello"
    with pytest.raises(ConfigError, match="nothing to resume"):
        await agent.resume(Conversation())


async def test_resume_keeps_a_runs_model_and_tools_or_asks_for_them():
    other = ScriptedModel([ModelError("down"), ModelError("down"), call("add", a=1, b=1), "2"])
    agent = Agent(ScriptedModel([]))
    conversation = Conversation()
    for start in (agent.run("go", conversation=conversation, model=other, tools=[add]), agent.resume(conversation)):
        with pytest.raises(ModelError):
            await start
    stored = Conversation.from_json(conversation.to_json())
    with pytest.raises(ConfigError, match="tools="):
        await agent.resume(stored, model=other)
    assert (await agent.resume(stored, model=other, tools=[add])).output == "2"


@pytest.mark.parametrize("idempotent", [False, True])
async def test_an_interrupted_tool_runs_again_only_if_idempotent(idempotent):
    keys = []

    @tool(idempotent=idempotent)
    async def pay(ctx: ToolContext) -> str:
        keys.append(ctx.idempotency_key)
        await asyncio.sleep(10)
        return "paid"

    model, conversation = ScriptedModel([call("pay"), "done"]), Conversation()
    agent = Agent(model, tools=[pay])
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(agent.run("go", conversation=conversation), 1)
    await agent.resume(conversation)
    assert keys == keys[:1] * (1 + idempotent)
    assert ("paid" if idempotent else "outcome is unknown") in model.requests[-1].messages[-1].text


async def test_instructions_are_evaluated_once_a_run_after_the_system_prompt():
    seen = []

    async def instructions(ctx):
        seen.append(ctx.run_id)
        return f"The user is {ctx.deps} of {ctx.tenant}."

    model = ScriptedModel([call("add", a=1, b=1), "2"])
    agent = Agent(model, tools=[add], config=AgentConfig(system_prompt="Static."), instructions=instructions)
    result = await agent.run("go", deps="Ann", tenant="acme")
    assert seen == [result.run_id]
    assert all(request.system.startswith("Static.\n\nThe user is Ann of acme.") for request in model.requests)


async def test_concurrent_runs_never_see_each_others_deps():
    async def whoami(ctx: ToolContext[int]) -> int:
        await asyncio.sleep(ctx.deps % 7)
        return ctx.deps

    model = ScriptedModel(lambda r: r.messages[-1].text if r.messages[-1].role == "tool" else call("whoami"))
    agent = Agent(model, tools=[whoami])
    results = await asyncio.gather(*(agent.run("who?", deps=n) for n in range(200)))
    assert [result.output for result in results] == [str(n) for n in range(200)]


async def test_steering_joins_the_next_turn_after_the_results():
    model = ScriptedModel([Reply(calls=[call("add", a=1, b=1)], delay_s=2), Reply("2", delay_s=2), "deux"])
    async with Agent(model, tools=[add]).stream("go") as run:
        await asyncio.sleep(1)
        run.steer("Be brief.")
        await asyncio.sleep(2)
        run.steer("In French.")
        assert (await run.result()).output == "deux"
        with pytest.raises(AgentError, match="has ended"):
            run.steer("Too late.")
    assert [m.text for m in model.requests[-1].messages] == ["go", "", "2", "Be brief.", "2", "In French."]


async def test_steering_that_no_turn_took_stays_in_the_conversation():
    async with Agent(ScriptedModel([Reply("x", delay_s=5)])).stream("go") as run:
        run.steer("Also this.")
    assert [message.text for message in await run.conversation.messages()] == ["go", "Also this."]


async def test_a_guard_can_note_and_stop_and_keep_state_in_the_transcript():
    class Visits:
        count = 0

        def add(self, entry):
            self.count += isinstance(entry, Record)

    async def guard(ctx):
        await ctx.append(Record("visit"))
        return [None, Note("Hurry."), Stop(StopCause.LOOP)][ctx.transcript.fold(Visits).count - 1]

    model = forever()
    events, result = await read(Agent(model, tools=[add], guards=[guard]).stream("go"))
    assert (result.stop_cause, len(events.of(NoteAdded))) == (StopCause.LOOP, 1)
    assert [m.role for m in model.requests[-1].messages] == ["user", "assistant", "tool", "note"]
    assert [message.text for message in await result.conversation.messages()] == ["go", "Working.", "Working."]


@pytest.mark.parametrize(
    ("last", "whole"), [("So far: 3.", True), (Reply("Hm.", [call("add", a=1, b=1)]), False), (ModelError("x"), False)]
)
async def test_a_wrap_up_is_one_more_turn_without_tools(last, whole):
    async def guard(ctx):
        return WrapUp(StopCause.LOOP) if ctx.transcript.run.turns else None

    model = ScriptedModel([Reply("Hm.", [call("add", a=1, b=2)]), last])
    events, result = await read(Agent(model, tools=[add], guards=[guard]).stream("go"))
    assert (result.stop_cause, model.requests[-1].tool_choice) == (StopCause.LOOP, "none")
    assert len(events.of(ToolStarted)) == 1
    assert_valid(model.requests[-1].messages)
    if whole:
        assert result.output == last
    else:
        assert result.text == "Hm."
        pytest.raises(IncompleteRun, lambda: result.output)
    await continued(result.conversation)


def test_a_verdict_cannot_claim_a_whole_answer():
    with pytest.raises(ConfigError):
        Stop(StopCause.COMPLETED)


def test_run_sync_serves_scripts():
    agent = Agent(ScriptedModel(["one", "two"]))
    assert agent.run_sync("b", conversation=agent.run_sync("a").conversation).output == "two"


async def test_run_sync_inside_a_loop_says_what_to_use():
    with pytest.raises(ConfigError, match=r"await agent\.run"):
        Agent(ScriptedModel([])).run_sync("go")


async def test_resume_asks_afresh_after_a_truncated_answer():
    model = ScriptedModel([Reply("Ha", finish="length"), "Half and half"])
    agent = Agent(model)
    assert (await agent.resume((await agent.run("go")).conversation)).output == "Half and half"
    assert [message.text for message in model.requests[-1].messages] == ["go"]


async def test_resume_needs_deps_again():
    agent = Agent(ScriptedModel(["x"]))
    conversation = (await agent.run("go", deps=7)).conversation
    with pytest.raises(ConfigError, match="deps"):
        await agent.resume(conversation)
    assert (await agent.resume(conversation, deps=7)).output == "x"


async def test_a_new_message_or_a_fork_is_answered_by_a_new_run():
    agent = Agent(ScriptedModel(["one", "two", "uno"]), config=AgentConfig(max_turns=1))
    first = await agent.run("go")
    fork = await first.conversation.fork(before=(await first.conversation.messages())[-1].id)
    await first.conversation.append("more")
    results = [first, await agent.resume(first.conversation), await agent.resume(fork)]
    assert [(result.output, result.usage.output_tokens) for result in results] == [("one", 5), ("two", 5), ("uno", 5)]
    assert len({result.run_id for result in results}) == 3


async def test_a_prompt_that_a_guard_refused_never_reaches_the_model():
    result = await Agent(ScriptedModel([]), guards=[lambda ctx: Stop(StopCause.REFUSED)]).run("forbidden")
    assert [message.text for message in await continued(result.conversation)] == ["next"]


async def test_a_finished_run_lets_go_of_its_deps_at_once():
    class Deps: ...

    deps, agent = Deps(), Agent(ScriptedModel([call("add", a=1, b=1), "2"]), tools=[add])
    watch = weakref.ref(deps)
    gc.disable()
    try:
        result = await agent.run("go", deps=deps, config={"max_output_tokens": 999})
        del deps
        await asyncio.sleep(0)
        assert result.output == "2" and watch() is None
    finally:
        gc.enable()


@pytest.mark.parametrize("ending", ["finished", "wrapped up"])
async def test_steering_that_comes_too_late_for_a_run_is_answered_by_resume(ending):
    async def finish() -> None:
        await asyncio.sleep(2)
        raise FinishRun("First.")

    steps = [call("finish")] if ending == "finished" else [call("nothing"), Reply("First.", delay_s=2)]
    agent = Agent(ScriptedModel([*steps, "Second."]), tools=[finish], config={"max_turns": 1})
    async with agent.stream("go", config={"max_tokens": 77}) as run:
        await asyncio.sleep(1)
        run.steer("And this.")
        assert (await run.result()).output == "First."
    assert (await agent.resume(run.conversation)).output == "Second."
    assert agent.model.requests[-1].max_tokens == 77
