"""Each framework's agent for the bill benchmark. A target imports its framework itself, in its own venv."""

import atexit
import shutil
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass
from typing import Any

from bill_data import Json

MODEL = "claude-sonnet-5-5"

Ask = Callable[[str, Any], Awaitable[tuple[str, Any]]]
"""Takes a prompt and the history so far, which is `None` at first. Gives the answer and the new history."""


@dataclass
class Setup:
    """What every target builds its agent from."""

    url: str
    system: str
    tools: list[Json]
    deferred: list[Json]
    run_tool: Callable[..., Awaitable[str]]
    changing_text: Callable[[], str | None]


def agentrt(setup: Setup) -> Ask:
    from agentrt import Agent, AgentConfig, Conversation, Tool
    from agentrt.providers import Anthropic
    from agentrt.tools import defer

    def built(tools: list[Json]) -> list[Tool]:
        return [Tool(tool["name"], tool["description"], tool["parameters"], setup.run_tool) for tool in tools]

    deferred = [defer(built(setup.deferred))] if setup.deferred else []
    agent = Agent(
        Anthropic(MODEL, base_url=f"{setup.url}/v1", api_key="k", stream=False),
        tools=[*built(setup.tools), *deferred],
        config=AgentConfig(system_prompt=setup.system),
        context_note=lambda ctx: setup.changing_text(),
    )

    async def ask(prompt: str, conversation: Any) -> tuple[str, Any]:
        result = await agent.run(prompt, conversation=conversation or Conversation())
        return result.output, result.conversation

    return ask


def pydantic_ai(setup: Setup, capabilities: Sequence[Any] = (), **settings: bool) -> Ask:
    from pydantic_ai import Agent, Tool
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    agent = Agent(
        AnthropicModel(MODEL, provider=AnthropicProvider(base_url=setup.url, api_key="k")),
        tools=[Tool.from_schema(setup.run_tool, t["name"], t["description"], t["parameters"]) for t in setup.tools],
        instructions=[setup.system, lambda: setup.changing_text()],
        model_settings={**settings, "max_tokens": 4096},
        capabilities=capabilities,
    )

    async def ask(prompt: str, history: Any) -> tuple[str, Any]:
        result = await agent.run(prompt, message_history=history)
        return result.output, result.all_messages()

    return ask


def pydantic_ai_cached(setup: Setup, capabilities: Sequence[Any] = ()) -> Ask:
    return pydantic_ai(
        setup,
        capabilities,
        anthropic_cache_tool_definitions=True,
        anthropic_cache_instructions=True,
        anthropic_cache_messages=True,
    )


def pydantic_ai_harness(setup: Setup) -> Ask:
    from pydantic_ai.capabilities import LocalWorkspace
    from pydantic_ai_harness import ToolOutputLimits

    folder = tempfile.mkdtemp()
    atexit.register(shutil.rmtree, folder)
    return pydantic_ai_cached(setup, [LocalWorkspace(folder), ToolOutputLimits()])


TARGETS = {target.__name__: target for target in (agentrt, pydantic_ai, pydantic_ai_cached, pydantic_ai_harness)}
