"""Deferred tools, skills and memory, together with the other parts of a run."""

import asyncio
import json
import subprocess
import sys

import pytest
from attrs import evolve
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentrt import (
    Agent,
    ConfigError,
    Conversation,
    LimitExceeded,
    Note,
    PayloadCapture,
    RunLimits,
    RunPolicy,
    StopCause,
    Tool,
    ToolResult,
    tool,
)
from agentrt.entries import Compacted
from agentrt.events import AttemptDiscarded, ToolCallDelta
from agentrt.integrations.otel import Tracing
from agentrt.stores import SQLiteStore
from agentrt.testing import ScriptedModel, call
from agentrt.tools import Skills, defer
from tests.support.strict.serving import StrictServer
from tests.tools.test_defer import SEARCH, refund, results, through, weather

ANN = {"tenant": "acme", "user": "ann"}


def skills_in(folder, **texts):
    for name, text in texts.items():
        (folder / name).mkdir(parents=True)
        (folder / name / "SKILL.md").write_text(f"---\nname: {name}\ndescription: Fills forms.\n---\n{text}")
        (folder / name / "more.md").write_text("Sign here.")
    return Skills(folder)


def pinned(model):
    return [each.text for each in model.requests[-1].messages if isinstance(each, Note) and each.pinned]


async def streamed_calls(agent):
    """The name and arguments of each call, as a reader of the deltas puts them together."""
    pieces = {}
    async with agent.stream("Go", capture=PayloadCapture(tool_io=True)) as stream:
        async for event in stream:
            assert not isinstance(event, AttemptDiscarded)
            if isinstance(event, ToolCallDelta):
                pieces.setdefault((event.attempt, event.index, event.name), []).append(event.arguments)
    return [(key[2], json.loads("".join(pieces[key]))) for key in sorted(pieces)]


@pytest.mark.parametrize(
    "spec",
    [
        "openai:gpt-5 via chat",
        "openai:gpt-5 via responses",
        "anthropic:claude-sonnet-5-5",
        "google:gemini-3-pro-preview",
    ],
)
async def test_deltas_have_the_tools_own_name_and_arguments(spec):
    search = ("search_tools", {"query": "refund"})
    direct = ("weather", {"city": "Oslo"})
    replies = [[search], [direct, ("call_tool", {"name": "refund", "arguments": '{"order": 7}'}), direct]]

    def answer(asked):
        if not replies:
            return asked.reply("Done.")
        calls = enumerate(replies.pop(0), 10 * len(replies))
        return asked.reply("Looking.", calls=[(asked.call_id(name, n), name, given) for n, (name, given) in calls])

    async with StrictServer(spec, answer) as server, Agent(server.model(), tools=[weather, defer([refund])]) as agent:
        assert await streamed_calls(agent) == [search, direct, ("refund", {"order": 7}), direct]


async def test_spans_have_the_tools_own_name():
    exporter = InMemorySpanExporter()
    provider = TracerProvider()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    model = ScriptedModel([SEARCH, through("refund", order=7), "Done."])
    await Agent(model, tools=[defer([refund])], observers=[Tracing(tracer_provider=provider)]).run("Go")
    names = [span.name for span in exporter.get_finished_spans() if span.name.startswith("execute_tool")]
    assert names == ["execute_tool search_tools", "execute_tool refund"]


async def test_the_loop_guard_sees_one_call_however_it_is_written():
    async def compact(ctx):
        if ctx.transcript.run.turns == 1:
            await ctx.append(Compacted("A summary.", 0))

    model = ScriptedModel([SEARCH, through("refund", order=7), call("refund", order=7), "Done."])
    result = await Agent(model, tools=[defer([refund])], guards=[compact]).run("Go")
    assert result.stop_cause is StopCause.LOOP


@pytest.mark.parametrize(("sequential", "order"), [(True, [1, -1, 2, -2]), (False, [1, 2, -1, -2])])
async def test_sequential_is_the_tools_own(sequential, order):
    seen = []

    @tool(sequential=sequential)
    async def refund(order: int) -> str:
        seen.append(order)
        await asyncio.sleep(order)
        seen.append(-order)
        return "refunded"

    model = ScriptedModel([SEARCH, [through("refund", order=1), through("refund", order=2)], "Done."])
    await Agent(model, tools=[defer([refund])]).run("Go")
    assert seen == order


async def test_a_call_counts_once_towards_the_limit():
    model = ScriptedModel([SEARCH, *(through("refund", order=order) for order in range(3)), "Done."])
    agent = Agent(model, tools=[defer([refund])], policy=RunPolicy(limits=RunLimits(max_tool_calls=3)))
    with pytest.raises(LimitExceeded, match="max_tool_calls"):
        await agent.run("Go")
    assert [result.text for result in results(model)[1:]] == ["refunded 0", "refunded 1"]


CRASHING = """
import asyncio, os, sys
from agentrt import Agent, tool
from agentrt.stores import SQLiteStore
from agentrt.testing import ScriptedModel, call
from agentrt.tools import defer

path, step = sys.argv[1:]

async def refund(order: int) -> str:
    return f"refunded {order}" if step == "resume" else await asyncio.Event().wait()

async def crash() -> str:
    await asyncio.sleep(0.2)
    os._exit(0)

def through(name, arguments):
    return call("call_tool", name=name, arguments=arguments)

async def main():
    tools = [crash, defer([tool(refund), tool(refund, name="refund_safely", idempotent=True)])]
    async with SQLiteStore(path, lease_s=1) as store:
        conversation = store.conversation("c")
        if step == "run":
            calls = [through("refund", '{"order": 1}'), through("refund_safely", '{"order": 2}'), call("crash")]
            model = ScriptedModel([call("search_tools", query="refund"), calls])
            await Agent(model, tools=tools).run("Go", conversation=conversation)
        while (await conversation.info()).state == "live":
            await asyncio.sleep(0.05)
        model = ScriptedModel([through("refund", '{"order": 3}'), "Done."])
        await Agent(model, tools=tools).resume(conversation)
        print(*(f"{each.name}:{each.outcome}" for each in model.requests[-1].messages if each.role == "tool"))

asyncio.run(main())
"""


def test_a_second_process_repeats_only_an_idempotent_call_and_keeps_what_was_found(tmp_path):
    for step in ("run", "resume"):
        output = subprocess.check_output([sys.executable, "-c", CRASHING, tmp_path / "db", step], text=True, timeout=60)
    assert output.split() == ["search_tools:ok", "refund:unknown", "refund_safely:ok", "crash:unknown", "refund:ok"]


@pytest.mark.parametrize("kind", ["layer", "tool middleware"])
@pytest.mark.parametrize("hands_off", [False, True])
async def test_no_way_of_calling_escapes_an_allow_list(kind, hands_off):
    allowed = {"search_tools", "call_tool", "weather", "transfer_to_billing"}

    async def layer(request, ctx, call_next):
        return await call_next(evolve(request, tools=[each for each in request.tools if each.name in allowed]))

    async def middleware(made, ctx, call_next):
        return await call_next(made) if made.name in allowed else ToolResult.rejected(made, "Not allowed.")

    forbidden = [
        through("refund", order=7),
        call("refund", order=7),
        call("call_tool", name="refund", arguments='{"order": 7}', more=1),
        call("call_tool", name="call_tool", arguments={"name": "refund", "arguments": '{"order": 7}'}),
        through("listed", order=7),
    ]
    search = call("search_tools", query="refund weather")
    model = ScriptedModel([search, [through("weather", city="Oslo"), *forbidden], "Done."])
    tools = [tool(refund, name="listed"), defer([refund, weather])]
    rule = {"middleware": [layer]} if kind == "layer" else {"tool_middleware": [middleware]}
    agent = Agent(model, tools=tools, **rule)
    if hands_off:
        billing = Agent(model, name="billing", tools=tools).as_handoff(description="Bills.")
        agent = Agent(ScriptedModel([call("transfer_to_billing")]), name="desk", tools=[billing], **rule)
    await agent.run("Go")
    assert [result.outcome for result in results(model)[-6:]] == ["ok", *["rejected"] * 3, "error", "rejected"]


async def test_another_agent_cannot_call_what_the_first_found():
    model = ScriptedModel([through("refund", order=7), "Done."])
    billing = Agent(model, name="billing", tools=[defer([weather])]).as_handoff(description="Bills.")
    desk = ScriptedModel([SEARCH, call("transfer_to_billing")])
    await Agent(desk, name="desk", tools=[billing, defer([refund])]).run("Go")
    assert results(model)[-1].outcome == "rejected"


async def test_searches_leave_room_in_a_small_window():
    kinds = ["red", "green", "blue", "pink"]
    tools = [Tool(f"tool{n}", f"{kinds[n % 4]} " + "word " * 400, {"type": "object"}, print) for n in range(20)]
    model = ScriptedModel([*(call("search_tools", query=kind) for kind in kinds), "Done."], context_window=8000)
    assert (await Agent(model, tools=[defer(tools)]).run("Go")).output == "Done."
    assert len(pinned(model)) == 4


@pytest.mark.real_time
async def test_skills_leave_room_in_a_small_window(tmp_path):
    skills = skills_in(tmp_path, small="Be brief.", huge="word " * 15_000)
    steps = [call("load_skill", name="small"), call("load_skill", name="huge"), "Done."]
    model = ScriptedModel(steps, context_window=8000)
    assert (await Agent(model, tools=[skills]).run("Go")).output == "Done."
    [note] = pinned(model)
    assert "Be brief." in note
    assert "The instructions of the skill huge" in results(model)[-1].text


@pytest.mark.real_time
async def test_a_skill_is_loaded_again_after_a_namesake(tmp_path):
    first = skills_in(tmp_path / "first", pdf="Use a pen.")
    second = skills_in(tmp_path / "second", pdf="Use a pencil.")
    conversation = Conversation()
    for skills in (first, second, first):
        model = ScriptedModel([call("load_skill", name="pdf"), "Done."])
        await Agent(model, tools=[skills]).run("Go", conversation=conversation)
    assert "Use a pen." in pinned(model)[-1]


@pytest.mark.real_time
async def test_deferred_skills_are_found_by_their_descriptions(tmp_path):
    steps = [
        call("search_tools", query="fill a form"),
        call("call_tool", name="load_skill", arguments={"name": "pdf"}),
        call("search_tools", query="read_skill_file"),
        call("call_tool", name="read_skill_file", arguments={"name": "pdf", "path": "more.md"}),
        "Done.",
    ]
    model = ScriptedModel(steps)
    await Agent(model, tools=[defer(skills_in(tmp_path, pdf="Use a pen."))]).run("Go")
    assert any("Use a pen." in note for note in pinned(model))
    assert results(model)[-1].text == "Sign here."


@pytest.mark.real_time
@pytest.mark.parametrize("how", ["handoff", "sub-agent"])
async def test_skills_and_memory_in_a_second_agent(how, tmp_path):
    async with SQLiteStore(tmp_path / "db") as store:
        model = ScriptedModel(
            [
                [call("load_skill", name="own"), call("load_skill", name="pdf"), call("keep_note", text="Is vegan.")],
                "Done.",
            ]
        )
        second = Agent(model, name="second", tools=[skills_in(tmp_path / "b", own="Use ink."), store.memory()])
        if how == "handoff":
            entry, step = second.as_handoff(description="Helps."), call("transfer_to_second")
        else:
            entry, step = second.as_tool(description="Helps."), call("second", task="Help.")
        first = ScriptedModel([call("load_skill", name="pdf"), step, "Done."])
        agent = Agent(first, name="first", tools=[entry, skills_in(tmp_path / "a", pdf="Use a pen.")])
        await agent.run("Go", conversation=store.conversation(**ANN))
        assert [result.is_error for result in results(model)[-3:]] == [False, True, False]
        assert "Use ink." in pinned(model)[-1]
        assert len(pinned(model)) == (2 if how == "handoff" else 1)
        assert [note.text for note in await store.memory().notes(**ANN)] == ["Is vegan."]


@pytest.mark.real_time
async def test_a_second_agents_memory_needs_a_user_too(tmp_path):
    async with SQLiteStore(tmp_path / "db") as store:
        unused = ScriptedModel([])
        second = Agent(unused, name="second", tools=[store.memory()])
        model = ScriptedModel([call("second", task="Help."), call("transfer_to_second")])
        tools = [second.as_tool(description="Helps."), second.as_handoff(description="Helps.")]
        with pytest.raises(ConfigError, match="has a user"):
            await Agent(model, name="first", tools=tools).run("Go", conversation=store.conversation(tenant="acme"))
        assert results(model)[0].is_error
        assert not unused.requests


async def test_a_conversation_lists_a_call_under_its_own_name():
    model = ScriptedModel([SEARCH, through("refund", order=7), "Done."])
    result = await Agent(model, tools=[defer([refund])]).run("Go")
    items = await result.conversation.messages(activity=True)
    made, *_ = [item for item in items if getattr(item, "name", None) == "refund"]
    assert made.arguments == {"order": 7}
    assert "call_tool" not in repr(items)
