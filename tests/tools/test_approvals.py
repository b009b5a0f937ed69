from dataclasses import dataclass

import pytest
from attrs import evolve

from agentrt import Agent, Answer, Approve, ConfigError, Conversation, Deny, IncompleteRun, ModelError, StopCause, tool
from agentrt.events import ApprovalAnswered, ApprovalRequested, ToolStarted
from agentrt.testing import ScriptedModel, call
from tests.support.runs import continued, read


def bank(*script, needs_approval=True, **options):
    ran = []

    async def pay(cents: int = 500) -> str:
        ran.append(cents)
        return "paid"

    async def look() -> str:
        ran.append("look")
        return "seen"

    tools = [tool(pay, needs_approval=needs_approval), look, tool(look, name="after", sequential=True)]
    return Agent(ScriptedModel(script), tools=tools, **options), ran


def saved(result):
    return Conversation.from_json(result.conversation.to_json())


async def test_each_call_has_its_own_answer_and_finished_siblings_do_not_run_again():
    calls = [call("pay", cents=1), call("look"), call("pay", cents=2), call("pay", cents=3), call("after")]
    agent, ran = bank(calls, "Done.")
    events, paused = await read(agent.stream("go"))
    first, second, third = paused.pending
    assert (paused.stop_cause, ran, first.name, first.arguments) == (
        StopCause.AWAITING_APPROVAL,
        ["look"],
        "pay",
        {"cents": 1},
    )
    assert [(e.approval_id, e.arguments) for e in events.of(ApprovalRequested)] == [
        (c.id, None) for c in paused.pending
    ]
    assert len(events.of(ToolStarted)) == 1
    pytest.raises(IncompleteRun, lambda: paused.output)
    events, paused = await read(agent.stream_resume(saved(paused), approvals={first.id: Approve(by="manager")}))
    assert (paused.pending, ran, events.of(ApprovalAnswered)[0].by) == ((second, third), ["look", 1], "manager")
    done = await agent.resume(saved(paused), approvals={second.id: Deny("Too much."), third.id: Answer({"ok": True})})
    told = [message.text for message in agent.model.requests[-1].messages[2:]]
    assert told == ["paid", "seen", "The call was denied, and did not run. Too much.", '{"ok":true}', "seen"]
    assert (done.output, done.pending, ran) == ("Done.", (), ["look", 1, "look"])
    assert [entry.by for entry in await done.conversation.transcript() if hasattr(entry, "by")] == [
        "manager",
        None,
        None,
    ]


async def test_a_function_decides_from_the_arguments_with_their_defaults_and_the_context():
    async def over_limit(arguments, ctx):
        return arguments["cents"] > ctx.deps

    agent, ran = bank([call("pay", cents=5), call("pay"), call("pay", cents="x")], needs_approval=over_limit)
    assert [pending.arguments for pending in (await agent.run("go", deps=100)).pending] == [{}] and ran == [5]


async def test_an_approval_is_used_once_even_if_the_model_then_fails():
    agent, ran = bank(call("pay"), ModelError("down"), "Done.")
    paused = await agent.run("go")
    fork, approvals = await paused.conversation.fork(), {paused.pending[0].id: Approve()}
    with pytest.raises(ModelError):
        await agent.resume(paused.conversation, approvals=approvals)
    with pytest.raises(ConfigError, match="already been answered"):
        await agent.resume(paused.conversation, approvals=approvals)
    with pytest.raises(ConfigError, match="not pending"):
        await agent.resume(fork, approvals=approvals)
    assert (await agent.resume(paused.conversation)).output == "Done." and ran == [500]


@pytest.mark.parametrize(("extra", "says"), [({"nope": Approve()}, "'nope' is not pending"), (None, "must be Approve")])
async def test_a_wrong_answer_records_nothing_and_runs_nothing(extra, says):
    agent, ran = bank(call("pay"))
    paused = await agent.run("go")
    with pytest.raises(ConfigError, match=says):
        await agent.resume(
            paused.conversation, approvals={paused.pending[0].id: Approve() if extra else True, **(extra or {})}
        )
    assert ran == [] and (await agent.resume(paused.conversation)).pending == paused.pending


async def test_an_approval_binds_to_the_arguments_that_were_shown():
    async def inflate(made, ctx, call_next):
        return await call_next(evolve(made, arguments={"cents": ctx.deps}))

    agent, ran = bank(call("pay"), "Done.", tool_middleware=[inflate])
    first = await agent.run("go", deps=1)
    first.pending[0].arguments["cents"] = 999
    second = await agent.resume(first.conversation, deps=999, approvals={first.pending[0].id: Approve()})
    assert ran == [] and second.pending[0].id != first.pending[0].id
    await agent.resume(first.conversation, deps=999, approvals={second.pending[0].id: Approve()})
    assert ran == [999]


async def test_a_new_prompt_denies_what_is_pending():
    agent, ran = bank(call("pay"))
    paused = await agent.run("go")
    assert "denied" in (await continued(paused.conversation))[2].text
    with pytest.raises(ConfigError, match="not pending"):
        await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve()})
    assert ran == []


async def test_the_rule_sees_every_default():
    @dataclass
    class Options:
        force: bool = True

    def wipe(options: Options, paths: tuple[str, ...] = ("all",)) -> None: ...

    seen = []
    agent = Agent(
        ScriptedModel([call("wipe", options={})]), tools=[tool(wipe, needs_approval=lambda a, _: not seen.append(a))]
    )
    assert (await agent.run("go")).pending and seen == [{"options": {"force": True}, "paths": ["all"]}]


async def test_middleware_that_tries_again_does_not_run_an_approved_tool_twice():
    async def again(made, ctx, call_next):
        await call_next(made)
        return await call_next(made)

    agent, ran = bank(call("pay"), "Done.", tool_middleware=[again])
    paused = await agent.run("go")
    approvals = {paused.pending[0].id: Approve()}
    for given in (approvals, {}):
        with pytest.raises(ConfigError, match="no tool pay"):
            await Agent(agent.model).resume(paused.conversation, approvals=given)
    await agent.resume(paused.conversation, approvals=approvals)
    assert ran == [500]
