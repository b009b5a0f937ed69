"""What real chat clients show of a deferred tool's call."""

import pytest

from agentrt import Agent
from agentrt.testing import ScriptedModel, call
from agentrt.tools import defer
from tests.integrations.test_chat_clients import YES, chat, node, protocol, refunds, tools  # noqa: F401

pytestmark = pytest.mark.real_time


async def test_a_deferred_call_is_shown_and_approved_under_its_own_name(chat, tools):  # noqa: F811
    made = call("call_tool", name="refund", arguments='{"cents": 5000}')
    model = ScriptedModel([call("search_tools", query="refund"), made, "Done."])
    async with chat(Agent(model, tools=[defer(tools)])) as page:
        searched = ["user: Refund", "search_tools(refund) -> Found, best first: refund"]
        assert await page.say("Refund") == [*searched, "refund(5000) -> None"]
        await page.check_store_agrees()
        assert await page.do("decide", answers=[YES]) == [*searched, "refund(5000) -> refunded", "assistant: Done."]
        await page.check_store_agrees()
