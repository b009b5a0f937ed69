"""Deferred tools: found by a search, and then called like any other."""

import asyncio
import json

import pytest
from attrs import evolve

from agentrt import Agent, Approve, ConfigError, Conversation, Note, Tool, ToolResult, Toolset, tool
from agentrt.entries import Compacted
from agentrt.events import PromptCacheMissed, ToolCompleted
from agentrt.testing import ScriptedModel, call
from agentrt.tools import WebSearch, defer
from agentrt.tools.ranking import best_names
from tests.integrations.test_mcp_toolset import shop_of
from tests.support.strict.serving import StrictServer

SEARCH = call("search_tools", query="refunding orders")


async def refund(order: int) -> str:
    """Refund an order."""
    return f"refunded {order}"


async def weather(city: str) -> str:
    """Give the forecast."""
    return "sunny"


def through(name, **arguments):
    return call("call_tool", name=name, arguments=json.dumps(arguments))


def results(model):
    return [message for message in model.requests[-1].messages if isinstance(message, ToolResult)]


def numbered(count):
    return [Tool(f"tool{n}", "Does a thing.", {"type": "object"}, lambda: "done") for n in range(count)]


@pytest.mark.parametrize(
    "made",
    [
        through("refund", order=7),
        through("refund", order="7"),
        call("refund", order=7),
        call("call_tool", name="refund", arguments={"order": 7}),
    ],
)
async def test_a_found_tool_runs_under_its_own_name(made):
    seen, events = [], []

    async def watch(made, ctx, call_next):
        seen.append((made.name, made.arguments))
        return await call_next(made)

    model = ScriptedModel([SEARCH, made, "Done."])
    agent = Agent(model, tools=[defer([refund]), defer(Toolset(lambda ctx: [weather]))], tool_middleware=[watch])
    async with agent.stream("Go") as stream:
        events = [event async for event in stream]
    assert seen[1] == ("refund", {"order": 7})
    assert [event.name for event in events if isinstance(event, ToolCompleted)] == ["search_tools", "refund"]
    assert not any(isinstance(event, PromptCacheMissed) for event in events)
    assert results(model)[-1].text == "refunded 7"
    assert {tuple(each.name for each in request.tools) for request in model.requests} == {("search_tools", "call_tool")}


@pytest.mark.parametrize(
    "steps",
    [
        [through("refund", order=7)],
        [call("refund", order=7)],
        [[SEARCH, through("refund", order=7)]],
        [SEARCH, through("weather", city="Oslo")],
        [SEARCH, through("refund", order="x")],
        [SEARCH, call("call_tool", name="refund", arguments="{")],
        [SEARCH, call("call_tool", name="refund", arguments=[7])],
        [SEARCH, call("call_tool", name="refund", order=7)],
        [SEARCH, call("call_tool", name=7)],
        [SEARCH, through("call_tool")],
    ],
)
async def test_nothing_runs_unfound_or_on_bad_arguments(steps):
    model = ScriptedModel([*steps, "Done."])
    await Agent(model, tools=[defer([refund, weather])]).run("Go")
    assert results(model)[-1].outcome == "rejected"


@pytest.mark.parametrize("later", [[], [evolve(tool(refund), description="Refund an order twice.")]])
async def test_a_tool_that_has_changed_or_gone_does_not_run(later):
    model = ScriptedModel([SEARCH, through("refund", order=7), "Done."])
    await Agent(model, tools=[defer([Toolset(lambda ctx: later if model.requests else [refund])])]).run("Go")
    assert results(model)[0].text == "Found, best first: refund"
    assert results(model)[1].outcome == "rejected"


@pytest.mark.parametrize("hidden", ["refund", "call_tool"])
async def test_a_layer_can_hide_a_found_tool(hidden):
    async def hide(request, ctx, call_next):
        return await call_next(evolve(request, tools=[each for each in request.tools if each.name != hidden]))

    model = ScriptedModel([SEARCH, [through("refund", order=7), call("refund", order=7)], "Done."])
    await Agent(model, tools=[defer([refund])], middleware=[hide]).run("Go")
    assert [result.outcome for result in results(model)] == ["ok", "rejected", "rejected"]


async def test_an_edited_approval_is_resumed_from_a_store(tmp_path):
    from agentrt.stores import SQLiteStore

    def agent_for(model, description="Refund an order."):
        return Agent(model, tools=[defer([tool(refund, needs_approval=True, description=description)])])

    async with SQLiteStore(tmp_path / "db") as store:
        first = agent_for(ScriptedModel([SEARCH, through("refund", order=7)]))
        [pending] = (await first.run("Go", conversation=store.conversation("c"))).pending
    assert (pending.name, pending.arguments) == ("refund", {"order": 7})
    model = ScriptedModel(["Done."])
    approvals = {pending.id: Approve(arguments={"order": 8})}
    async with SQLiteStore(tmp_path / "db") as store:
        with pytest.raises(ConfigError, match="can only be denied"):
            await agent_for(model, "Another.").resume(store.conversation("c"), approvals=approvals)
        await agent_for(model).resume(store.conversation("c"), approvals=approvals)
    assert results(model)[-1].text.endswith("refunded 8")
    assert model.requests[-1].messages[-2].tool_calls[0].via == "call_tool"


async def test_the_newest_searches_outlast_a_compaction():
    async def compact(ctx):
        if ctx.transcript.run.turns == 7:
            await ctx.append(Compacted("A summary.", 0))

    searches = [call("search_tools", query=word) for word in ("forecast", "0", "1", "2", "refund", "3", "3")]
    model = ScriptedModel([*searches, [through("refund", order=7), through("weather", city="Oslo")], "Done."])
    await Agent(model, tools=[defer([refund, weather, *numbered(4)])], guards=[compact]).run("Go")
    notes = [each for each in model.requests[-1].messages if isinstance(each, Note) and each.pinned]
    assert len(notes) == 4
    assert [result.outcome for result in results(model)] == ["ok", "rejected"]


async def test_a_deferred_handoff_and_sub_agent():
    helper = Agent(ScriptedModel(["Helped."]), name="helper")
    billing = Agent(ScriptedModel(["Billing here.", "Still billing."]), name="billing")
    tools = [helper.as_tool(description="Billing sums."), billing.as_handoff(description="Billing questions.")]
    task = dict.fromkeys(tools[0].schema["required"], "Add up.")
    steps = [call("search_tools", query="billing"), through(tools[0].name, **task), through("transfer_to_billing")]
    model = ScriptedModel(steps)
    agent = Agent(model, name="desk", tools=[defer(tools)])
    conversation = Conversation()
    assert (await agent.run("Go", conversation=conversation)).output == "Billing here."
    assert results(model)[-1].text == "Helped."
    assert (await agent.run("More", conversation=conversation)).output == "Still billing."


@pytest.mark.parametrize(
    "spec",
    [
        "openai:gpt-5 via chat",
        "openai:gpt-5 via responses",
        "anthropic:claude-sonnet-5-5",
        "google:gemini-3-pro-preview",
        "mistral:mistral-large-latest",
    ],
)
async def test_strict_hosts_get_one_list_and_only_listed_calls(spec):
    steps = [
        ("search_tools", {"query": "refund"}),
        ("call_tool", {"name": "shop.refund", "arguments": '{"order": 7}'}),
        ("shop.refund", {"order": 8}),
    ]
    asked = []

    def answer(each):
        asked.append(each)
        if not steps:
            return each.reply("Done.")
        name, arguments = steps.pop(0)
        return each.reply(calls=[(each.call_id(name, len(asked)), name, arguments)])

    tools = [defer([tool(refund, name="shop.refund")])]
    async with StrictServer(spec, answer) as server, Agent(server.model(), tools=tools) as agent:
        await agent.run("Go")
    assert all(each.tools == asked[0].tools for each in asked)
    body = json.dumps(asked[-1].request.body)
    assert "refunded 7" in body and "refunded 8" in body and "shop_refund" not in body


@pytest.mark.parametrize("query", ["", "(((", "\x00", "a" * 1_000_000, "refund " * 200_000], ids=len)
async def test_any_query_gives_a_short_result(query):
    model = ScriptedModel([call("search_tools", query=query), "Done."])
    await Agent(model, tools=[defer([refund])]).run("Go")
    assert results(model)[0].outcome == "ok" and len(results(model)[0].text) < 100


def test_ranking_reads_names_parameters_and_other_scripts():
    schema = {"type": "object", "properties": {"postCode": {"enum": ["rural"]}}}
    tools = [Tool("getHTTPStatus", "", {}, print), Tool("a", "查询天气", {}, print), Tool("b", "", schema, print)]
    for query, name in [("http", "getHTTPStatus"), ("天气", "a"), ("codes", "b"), ("rural", "b"), ("a", "a")]:
        assert best_names(tools, query, 5) == [name]


async def test_bad_configuration():
    model = ScriptedModel(["Done."])
    with pytest.raises(ConfigError, match="cannot be deferred"):
        defer([WebSearch()])
    with pytest.raises(ConfigError, match="must be a list"):
        defer(refund)
    for tools in (
        [refund, defer([refund])],
        [defer([refund]), defer([refund])],
        [tool(refund, name="call_tool"), defer([])],
    ):
        with pytest.raises(ConfigError, match="two tools are named"):
            Agent(model, tools=tools)
    with pytest.raises(ConfigError, match="two tools are named refund"):
        await Agent(model, tools=[refund, defer(Toolset(lambda ctx: [refund]))]).run("Go")


async def test_boredom_and_the_timeout_go_by_the_tool_itself():
    async def stall() -> str:
        """Wait for a refund."""
        await asyncio.Event().wait()

    repeats = [through("refund", order=7), call("refund", order=7)] * 3
    model = ScriptedModel([SEARCH, through("stall"), *repeats, "Done."])
    tools = [defer([refund, tool(stall, timeout_s=0.01)])]
    await Agent(model, tools=tools).run("Go")
    assert results(model)[1].outcome == "unknown"
    notes = [each for each in model.requests[-1].messages if isinstance(each, Note) and not each.pinned]
    assert "the tool refund" in notes[0].text


@pytest.mark.real_time
async def test_an_mcp_servers_tools_are_followed():
    async with shop_of("notify") as shop:
        model = ScriptedModel([call("search_tools", query="new"), through("new"), "Done.", through("new"), "Done."])
        agent = Agent(model, tools=[defer(shop.client.toolset(exclude=["control"]))])
        conversation = Conversation()
        await shop.change(tools={"new": {}})
        await agent.run("Go", conversation=conversation)
        assert results(model)[-1].text == "new ran"
        await shop.change(tools={"look": {}})
        await agent.run("Again", conversation=conversation)
        assert results(model)[-1].outcome == "rejected"


@pytest.mark.parametrize(("limit", "listed"), [(2000, ["recall"]), (10_000, [])])
async def test_a_found_tool_has_its_own_result_limit(limit, listed):
    async def report() -> str:
        """List each refund."""
        return "word " * 1000

    model = ScriptedModel([SEARCH, through("report"), "Done."])
    await Agent(model, tools=[defer([tool(report, max_result_chars=limit)])]).run("Go")
    assert [each.name for each in model.requests[-1].tools] == ["search_tools", "call_tool", *listed]
