"""Against a real model on llama-server."""

import pytest
from local_model import demo

from agentrt import Agent, AgentConfig, ContextOverflow, PayloadCapture, StopCause
from agentrt.events import TextDelta, ToolCompleted
from agentrt.providers import OpenAIChat
from tests.support.runs import read

pytestmark = pytest.mark.real_time


def chat(llama):
    return OpenAIChat(llama.name, base_url=llama.base_url, temperature=0, headers={"Connection": "close"})


async def test_one_tools_result_feeds_another(llama):
    agent = Agent(chat(llama), tools=demo.TOOLS, config=AgentConfig(system_prompt=demo.SYSTEM))
    events, result = await read(agent.stream(demo.PROMPT, capture=PayloadCapture(tool_io=True)))
    assert [(event.name, event.outcome) for event in events.of(ToolCompleted)] == [
        ("find_account", "ok"),
        ("get_balance", "ok"),
    ]
    assert "317.42" in result.output and events.text.endswith(result.output) and len(events.of(TextDelta)) > 1


async def test_a_cut_answer_is_truncated(llama):
    result = await Agent(chat(llama), config=AgentConfig(max_tokens=4)).run("Write a long story.")
    assert (result.stop_cause, result.usage.output_tokens) == (StopCause.TRUNCATED, 4)


async def test_an_overflow_is_known(llama):
    with pytest.raises(ContextOverflow):
        await Agent(chat(llama)).run("word " * 9000)
