import asyncio
import subprocess
import sys

import pytest
import uvloop

import agentrt
from agentrt import Agent, AgentConfig, ConfigError, Conversation, PayloadCapture, RunPolicy
from agentrt.events import ToolCompleted
from agentrt.providers import OpenAIChat
from agentrt.testing import EventRecorder, ScriptedModel, call
from tests.support.runs import read
from tests.support.server import Server, streamed, whole, wire_call

MODEL = ScriptedModel([])


async def an_async_observer(event): ...


def test_the_exported_names():
    assert set(agentrt.__all__) == set(
        """COMPACT_FRACTION Prices Answer Approve Deny PendingCall StoreError AgentFile MCPServerSettings
        CachePolicy ResponseCache FallbackPolicy InvalidArgsPolicy RetryPolicy Rewrite RunLimits UnknownToolPolicy
        EmptyResponse InvalidToolArgs LimitExceeded StructuredOutputError UnknownTool Effort Image PDF ResponseFormat
        Audio Video Document
        Agent AgentConfig AgentError ConfigError ContextOverflow Conversation ConversationBusy FinishRun
        IncompleteRun ModelError Note PayloadCapture Record Request Response RunContext RunHandle RunPolicy RunResult
        Stop StopCause Tool ToolCall ToolContext ToolError ToolResult Toolset Usage UserMessage WrapUp tool
        Refuse Prompt Citation CapReached MapJob MapOutcome""".split()
    )


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: AgentConfig(max_turn=3), "'max_turn'; did you mean 'max_turns'"),
        (lambda: AgentConfig(max_turns=0), "max_turns must be a whole number, 1 or more, not 0"),
        (lambda: AgentConfig(max_turns=True), "max_turns"),
        (lambda: AgentConfig(max_tokens="9"), "max_tokens"),
        (lambda: AgentConfig(system_prompt=["a"]), "system_prompt must be text"),
        (lambda: RunPolicy(capture=True), "capture must be a PayloadCapture"),
        (lambda: PayloadCapture(model_io="no"), "model_io must be true or false"),
        (lambda: Agent(None), "model"),
        (lambda: Agent(MODEL, config=RunPolicy()), "config"),
        (lambda: Agent(MODEL, tools=print), "tools must be a list"),
        (lambda: Agent(MODEL, middleware=[lambda request: None]), "middleware"),
        (lambda: Agent(MODEL, guards=[3]), "guards"),
        (lambda: Agent(MODEL, observers=[an_async_observer]), "cannot be async"),
        (lambda: Agent(MODEL, stack=lambda layers: None), "stack"),
    ],
)
def test_a_wrong_setting_fails_when_built_and_names_itself(build, message):
    with pytest.raises(ConfigError, match=message):
        build()


@pytest.mark.parametrize(
    ("prompt", "options", "message"),
    [
        (" ", {}, "empty"),
        (None, {}, "NoneType"),
        ("go", {"config": {"max_turn": 1}}, "max_turns"),
        ("go", {"config": AgentConfig()}, "mapping"),
        ("go", {"policy": {"capture": {"tools": True}}}, "tool_io"),
        ("go", {"dep": 1}, "deps"),
    ],
)
async def test_a_wrong_run_keyword_leaves_the_conversation_untouched(prompt, options, message):
    conversation = Conversation()
    with pytest.raises(ConfigError, match=message):
        await Agent(MODEL).run(prompt, conversation=conversation, **options)
    assert not await conversation.transcript()
    await conversation.append("It is not left busy.")


async def test_overrides_merge_at_every_depth_and_last_one_run():
    model, events = ScriptedModel([call("x"), "a", "b"]), EventRecorder()
    policy = RunPolicy(capture=PayloadCapture(tool_io=True))
    agent = Agent(model, config=AgentConfig(system_prompt="S", max_tokens=9), policy=policy, observers=[events])
    await agent.run("go", config={"max_tokens": 70}, policy={"capture": {"model_io": True}})
    assert events.of(ToolCompleted)[0].result and events.events[-1].text == "a"
    await agent.run("go")
    assert [(request.system[0], request.max_tokens) for request in model.requests[1:]] == [("S", 70), ("S", 9)]


def test_a_failing_run_prints_nothing_and_slow_libraries_stay_unloaded():
    program = """
import sys
from agentrt import Agent
from agentrt.testing import ScriptedModel, call
def fail(n: int) -> str: raise OSError
agent = Agent(ScriptedModel([call("fail", n=1), "ok"]), tools=[fail])
assert not {"aiohttp", "cattrs", "fastjsonschema"} & set(sys.modules)
assert agent.run_sync("go").output == "ok"
assert not {"structlog", "pydantic", "jsonschema"} & set(sys.modules)
"""
    done = subprocess.run([sys.executable, "-W", "error", "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


@pytest.mark.real_time
async def test_a_plain_request_loads_neither_httpx_nor_another_dialect():
    program = """
import sys
from agentrt import Agent, providers
assert Agent(providers.OpenAIChat("m", base_url=sys.argv[1])).run_sync("go").output == "ok"
assert not {"httpx", "agentrt.providers.gemini", "agentrt.history.chat"} & set(sys.modules)
"""
    async with Server(whole("ok")) as server:
        process = await asyncio.create_subprocess_exec(sys.executable, "-c", program, server.url)
        assert await process.wait() == 0


def test_it_runs_on_uvloop():
    async def converse():
        async with Server(whole(None, [wire_call("ping")]), streamed("Do", "ne.")) as server:
            agent = Agent(OpenAIChat("m", base_url=server.url), tools=[agentrt.tool(lambda: "pong", name="ping")])
            return await read(agent.stream("go"))

    events, result = uvloop.run(converse())
    assert events.text == result.output == "Done."


def test_importing_agentrt_loads_no_optional_library():
    optional = "mcp opentelemetry temporalio asyncpg genai_prices click rich starlette pydantic".split()
    program = f"import sys, agentrt; print(sorted(set({optional}) & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"
