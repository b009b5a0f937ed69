"""llama-server's own count of cached tokens shows that the prompt's start holds."""

import pytest
from attrs import evolve

from agentrt import Agent, Conversation, ToolCall
from agentrt.events import HistoryCompacted, ModelCompleted
from agentrt.providers import OpenAIChat
from agentrt.testing import EventRecorder
from agentrt.tools import defer

pytestmark = pytest.mark.real_time
TEMPLATE_TOKENS = 8  # A template may end a prompt with tokens that the next prompt lacks.


async def tide(port: str) -> str:
    """The time of high tide in a port."""
    return "noon"


async def test_the_prefix_holds_across_a_note_a_found_tool_and_a_summary(llama):
    search = (ToolCall("call_1", "search_tools", {"query": "tide"}),)
    replies = [("Hello.", ()), ("", search), ("There is one.", ()), ("We spoke of tides.", ()), ("Bye.", ())]

    async def scripted(request, ctx, call_next):
        """The server reads every prompt, but a model this small cannot be relied on for the replies."""
        reply = await call_next(evolve(request, max_tokens=1))
        text, calls = replies.pop(0)
        return evolve(reply, text=text, tool_calls=calls, finish="tool_calls" if calls else "stop", echo=None)

    seen = EventRecorder()
    model = OpenAIChat(llama.name, host="llamacpp", base_url=llama.base_url, temperature=0, context_window="auto")
    agent = Agent(
        model,
        tools=[defer([tide])],
        context_note=lambda ctx: f"The user is on {ctx.deps}.",
        middleware=[scripted],
        subscribers=[seen],
    )
    conversation = Conversation()
    compact = {"compact_at_tokens": 1, "compact_keep_recent": 1, "compact_validate": False}
    async with agent:
        await agent.run("Hi.", deps="/home", conversation=conversation)
        await agent.run("Find a tool for tides.", deps="/sea", conversation=conversation)
        await agent.run("Thanks.", deps="/sea", conversation=conversation, config=compact)
    first, noted, found, summary, compacted = [event.usage for event in seen.of(ModelCompleted)]
    print([(usage.input_tokens, usage.cached_tokens) for usage in (first, noted, found, summary, compacted)])
    assert model.context_window and seen.of(HistoryCompacted)
    for earlier, later in [(first, noted), (noted, found), (found, summary)]:
        assert later.cached_tokens >= earlier.input_tokens - TEMPLATE_TOKENS
