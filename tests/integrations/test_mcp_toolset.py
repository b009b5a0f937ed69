"""`MCPClient.toolset`, against a server on the official SDK whose list changes."""

import asyncio
import socket
import sys
from contextlib import ExitStack, asynccontextmanager

import pytest

from agentrt import Agent, Approve, ConfigError, Deny, StopCause, ToolError
from agentrt.integrations.mcp import MCPClient, MCPServerError
from agentrt.testing import ScriptedModel, call
from tests.integrations.test_mcp import SERVERS, listening, listing, unruly

pytestmark = pytest.mark.real_time

CENTS = {"properties": {"cents": {"type": "integer"}}}


class Shop:
    def __init__(self, client, control):
        self.client = client
        self._control = control

    async def change(self, **state):
        await self._control(**state)
        await asyncio.sleep(0.2)  # A notification may come after the result.

    async def listings(self):
        return int(await self._control())


@asynccontextmanager
async def shop_of(mode, transport="stdio", legacy=False):
    command = [sys.executable, SERVERS / "changing.py", mode]
    with ExitStack() as stack:
        client = MCPClient.stdio(*command, legacy=legacy)
        if transport == "http":
            listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
            client = MCPClient.http(stack.enter_context(listening(command, listener)), legacy=legacy)
        async with client:
            [control] = await client.tools(include=["control"])
            await control(listings=0)
            yield Shop(client, control)


async def offered(toolset):
    """The tools of a run's only turn, by name."""
    model = ScriptedModel(["Done."])
    await Agent(model, tools=[toolset]).run("Go")
    return {tool.name: tool for tool in model.requests[0].tools}


@pytest.mark.parametrize(
    ("mode", "transport", "legacy", "listings"),
    [
        ("notify", "stdio", False, 1),
        ("notify", "stdio", True, 1),
        ("notify", "http", False, 1),
        ("notify", "http", True, 3),
        ("silent", "stdio", True, 3),
        ("refuse", "stdio", False, 3),
    ],
)
async def test_it_follows_the_list_and_asks_only_when_it_must(mode, transport, legacy, listings):
    async with shop_of(mode, transport, legacy) as shop:
        toolset = shop.client.toolset(exclude=["control"])
        first = await offered(toolset)
        for _ in range(2):
            again = await offered(toolset)
            assert [id(tool) for tool in again.values()] == [id(tool) for tool in first.values()]
        assert await shop.listings() == listings

        await shop.change(tools={"new": {}, "refund": CENTS, "look": {}})
        changed = await offered(toolset)
        assert list(changed) == ["look", "refund", "new"]
        assert changed["look"] is first["look"]
        assert changed["refund"].schema["properties"] == CENTS["properties"]

        await shop.change(tools={"new": {}})
        assert list(await offered(toolset)) == ["new"]


@pytest.mark.parametrize(
    ("mode", "transport", "legacy"),
    [("notify", "stdio", True), ("notify", "stdio", False), ("notify", "http", False), ("silent", "stdio", False)],
)
async def test_a_tool_that_a_call_adds_is_there_at_the_next_turn(mode, transport, legacy):
    async with shop_of(mode, transport, legacy) as shop:
        toolset = shop.client.toolset()
        for name in [f"new_{number}" for number in range(20)]:  # A result outruns its notification only at times.
            model = ScriptedModel([call("control", tools={name: {}}), call(name), "Done."])
            await Agent(model, tools=[toolset]).run("Go")
            assert model.requests[2].messages[-1].text == f"{name} ran"


async def test_a_list_is_kept_for_its_ttl():
    async with shop_of("ttl") as shop:
        toolset = shop.client.toolset(exclude=["control"])
        await offered(toolset)
        await offered(toolset)
        assert await shop.listings() == 1
        await shop.change(tools={"new": {}})
        await asyncio.sleep(1.4)
        assert list(await offered(toolset)) == ["new"]


async def test_a_list_is_not_trusted_past_its_subscription_its_connection_or_a_minute(monkeypatch):
    async with shop_of("notify") as shop:
        toolset = shop.client.toolset(exclude=["control"])
        await offered(toolset)
        await shop.change(tools={"new": {}}, quietly=True, unsubscribe=True)
        assert list(await offered(toolset)) == ["new"]
        await offered(toolset)
        assert await shop.listings() == 2

        monkeypatch.setattr("agentrt.integrations.mcp._catalog._LONGEST_TRUST_S", 0.1)
        with pytest.raises(ToolError):
            await shop.change(exit=True)
        assert list(await offered(toolset)) == ["look", "refund"]
        await shop.change(tools={"newer": {}}, quietly=True)
        assert list(await offered(toolset)) == ["newer"]


async def test_concurrent_runs_share_a_listing_and_one_may_leave():
    async with shop_of("silent") as shop:
        await shop.change(delay_s=0.5)
        toolset = shop.client.toolset()
        leaver, *others = [asyncio.create_task(offered(toolset)) for _ in range(10)]
        await asyncio.sleep(0.2)
        leaver.cancel()
        assert len({id(tools["look"]) for tools in await asyncio.gather(*others)}) == 1
        assert await shop.listings() == 1

        last = asyncio.create_task(offered(toolset))  # The client closes under this listing.
        await asyncio.sleep(0.1)
    assert "look" in await last


async def test_a_listing_that_a_change_overtakes_is_not_kept():
    async with shop_of("notify") as shop:
        await shop.change(delay_s=0.8)
        toolset = shop.client.toolset(exclude=["control"])
        early = asyncio.create_task(offered(toolset))
        while not await shop.listings():
            await asyncio.sleep(0.01)
        await shop.change(tools={"new": {}}, delay_s=0)
        await early
        assert list(await offered(toolset)) == ["new"]


async def test_only_a_first_listing_that_fails_raises(caplog):
    async with shop_of("silent") as shop:
        toolset = shop.client.toolset()
        await shop.change(broken=True)
        with pytest.raises(MCPServerError, match="cannot list"):
            await offered(toolset)
        await shop.change(broken=False)
        first = await offered(toolset)
        await shop.change(broken=True)
        assert await offered(toolset) == first
        assert caplog.text.count("mcp_listing_failed") == 1


async def test_it_is_made_before_the_client_opens_and_skips_a_bad_schema(caplog):
    client = unruly(listing(good={}, bad={"properties": 5}))
    toolset = client.toolset(prefix="x_")
    with pytest.raises(ConfigError, match="async with"):
        await offered(toolset)
    for _ in range(2):
        async with client:
            assert list(await offered(toolset)) == ["x_good"]
    assert caplog.text.count("mcp_tool_skipped") == 1


async def test_names_are_checked_once_and_the_rules_hold_for_later_tools():
    async with shop_of("silent") as shop:
        for options in ({"include": ["lok"]}, {"exclude": ["lok"]}, {"needs_approval": {"lok": False}}):
            misspelt = shop.client.toolset(**options)
            for _ in range(2):
                with pytest.raises(ConfigError, match="no tool 'lok'"):
                    await offered(misspelt)
        included = shop.client.toolset(include=["look", "refund"])
        guarded = shop.client.toolset(exclude=["control"], needs_approval={"look": False, "refund": False})
        await offered(included)
        await offered(guarded)
        await shop.change(tools={"look": {}, "wipe": {}})
        assert list(await offered(included)) == ["look"]
        tools = await offered(guarded)
        assert {name: tool.needs_approval for name, tool in tools.items()} == {"look": False, "wipe": True}
        listed = await shop.client.tools(needs_approval={"look": False})
        assert [tool.name for tool in listed if not tool.needs_approval] == ["look"]


@pytest.mark.parametrize("rule", [["refund"], "refund", {"refund": "yes"}, {1: True}, lambda arguments: True])
def test_a_bad_approval_rule_is_refused_at_once(rule):
    with pytest.raises(ConfigError, match="needs_approval"):
        unruly().toolset(needs_approval=rule)


@pytest.mark.parametrize("mode", ["notify", "ttl"])
async def test_a_pending_call_whose_schema_has_changed_can_only_be_denied(mode):
    async with shop_of(mode) as shop:
        model = ScriptedModel([call("refund"), call("refund"), "Done."])
        agent = Agent(model, tools=[shop.client.toolset(needs_approval=True)])
        paused = await agent.run("Go")
        paused = await agent.resume(paused.conversation, approvals={paused.pending[0].id: Approve()})
        assert model.requests[1].messages[-1].text == "refund ran"

        await shop.change(tools={"refund": CENTS}, quietly=True)  # The kept list still counts as current.
        [pending] = paused.pending
        with pytest.raises(ConfigError, match="can only be denied"):
            await agent.resume(paused.conversation, approvals={pending.id: Approve()})
        result = await agent.resume(paused.conversation, approvals={pending.id: Deny()})
        assert result.stop_cause is StopCause.COMPLETED
        assert "denied" in model.requests[2].messages[-1].text


async def test_a_message_larger_than_a_pipe_crosses_it_both_ways():
    async with unruly() as client:
        [do] = await client.tools()
        reply = {"result": {"content": [{"type": "text", "text": "x" * 1_000_000}]}}
        results = await asyncio.gather(*(do(reply=reply) for _ in range(3)))
    assert [len(result) for result in results] == [1_000_000] * 3
