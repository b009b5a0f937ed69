"""Against a real model on llama-server."""

import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import failover
import pytest
from attrs import evolve
from local_model import demo, serve

from agentrt import Agent, AgentConfig, ContextOverflow, PayloadCapture, StopCause
from agentrt.events import AttemptDiscarded, HistoryCompacted, ModelCompleted, TextDelta, ToolCompleted
from agentrt.providers import Anthropic, OpenAIChat, OpenAIResponses
from agentrt.testing import forbid_requests, recording
from tests.support.runs import read

pytestmark = pytest.mark.real_time


def local(llama, dialect=OpenAIChat, **options):
    return dialect(llama.name, host="llamacpp", base_url=llama.base_url, temperature=0, **options)


async def test_one_tools_result_feeds_another(llama):
    agent = Agent(local(llama), tools=demo.TOOLS, config=AgentConfig(system_prompt=demo.SYSTEM))
    events, result = await read(agent.stream(demo.PROMPT, capture=PayloadCapture(tool_io=True)))
    assert [(event.name, event.outcome) for event in events.of(ToolCompleted)] == [
        ("find_account", "ok"),
        ("get_balance", "ok"),
    ]
    assert "317.42" in result.output and events.text.endswith(result.output) and len(events.of(TextDelta)) > 1


async def test_a_cut_answer_is_truncated(llama):
    result = await Agent(local(llama), config=AgentConfig(max_tokens=4)).run("Write a long story.")
    assert (result.stop_cause, result.usage.output_tokens) == (StopCause.TRUNCATED, 4)


async def test_an_overflow_is_known(llama):
    with pytest.raises(ContextOverflow):
        await Agent(local(llama)).run("word " * 9000)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("dialect", [OpenAIResponses, Anthropic])
async def test_a_tool_loop_in_the_other_dialects(llama, dialect, streamed):
    agent = Agent(local(llama, dialect, stream=streamed), tools=demo.TOOLS, config={"system_prompt": demo.SYSTEM})
    events, result = await read(agent.stream(demo.PROMPT))
    assert [event.name for event in events.of(ToolCompleted)] == ["find_account", "get_balance"]
    assert "317.42" in result.output and events.text.endswith(result.output) and not events.of(AttemptDiscarded)


async def test_one_conversation_moves_across_three_dialects(llama):
    models = [local(llama, dialect) for dialect in (Anthropic, OpenAIResponses, OpenAIChat)]

    async def rotate(request, ctx, call_next):
        return await call_next(evolve(request, model=models.pop(0)))

    agent = Agent(local(llama), tools=demo.TOOLS, config={"system_prompt": demo.SYSTEM}, middleware=[rotate])
    assert "317.42" in (await agent.run(demo.PROMPT)).output and not models


def test_the_demo_takes_a_named_model_and_downloads_nothing(llama, tmp_path):
    environment = {**os.environ, "LLAMACPP_BASE_URL": llama.base_url, "AGENTRT_MODEL_DIR": str(tmp_path)}
    command = [sys.executable, "-m", "local_model.demo", f"llamacpp:{llama.name}"]
    done = subprocess.run(command, cwd=Path(demo.__file__).parents[1], env=environment, capture_output=True, text=True)
    assert "Stop cause: " in done.stdout and not list(tmp_path.iterdir())


async def test_killing_a_server_in_mid_answer_gives_one_discard_and_the_others_whole_answer(llama, capsys):
    await failover.main()
    discarded, falling_back, reader, result = capsys.readouterr().out.splitlines()
    assert discarded.startswith("Discarded") and falling_back.startswith("Falling back") and "Sunday" in result
    assert reader.removeprefix("The reader has: ") == result.removeprefix("COMPLETED: ")


@pytest.mark.parametrize("dialect", [OpenAIChat, OpenAIResponses, Anthropic])
async def test_typed_output(llama, dialect):
    @dataclass
    class Capital:
        city: str

    result = await Agent(local(llama, dialect), output_type=Capital).run("Which city is the capital of France?")
    assert result.output == Capital("Paris")


async def test_typed_output_beside_tools(llama):
    @dataclass
    class Balance:
        balance_usd: float

    agent = Agent(
        local(llama), tools=demo.TOOLS, config={"system_prompt": demo.SYSTEM, "max_turns": 6}, output_type=Balance
    )
    assert (await agent.run(demo.PROMPT)).output == Balance(317.42)


@pytest.mark.parametrize("window", [4096, None])
async def test_results_of_several_windows_are_compacted_and_overflow_without_it(llama, window):
    read_pages = []

    async def read_page(number: int) -> str:
        """Read one page of the report."""
        read_pages.append(number)
        filler = " ".join(f"Row {number}.{row} is in order." for row in range(130))
        following = f"Now call read_page with number {number + 1}." if number < 8 else "The end. The total is 7431."
        return f"Page {number} of 8. {filler} {following}"

    # With previews the total would be behind `recall`, which this small model does not reliably call.
    whole = {"limits": {"max_result_chars": None}}
    model = local(llama, context_window=window)
    agent = Agent(model, tools=[read_page], config={"compact_validate": False}, policy=whole)
    prompt = "Read the report with read_page, one page at a time from number 1 to number 8. Then tell me the total."
    if window is None:
        with pytest.raises(ContextOverflow, match="compact_at_tokens"):
            await agent.run(prompt)
        return
    events, result = await read(agent.stream(prompt))
    assert result.stop_cause is StopCause.COMPLETED and "7431" in result.output and events.of(HistoryCompacted)
    assert set(read_pages) >= set(range(1, 9)) and not any(event.error for event in events.of(ModelCompleted))


async def test_a_recording_replays_without_the_server(llama, tmp_path, monkeypatch):
    async def ask(url):
        model = OpenAIChat(llama.name, host="llamacpp", base_url=url, temperature=0, context_window="auto")
        with recording(tmp_path / "balance.json"):
            return await Agent(model, tools=demo.TOOLS, config=AgentConfig(system_prompt=demo.SYSTEM)).run(demo.PROMPT)

    monkeypatch.delenv("CI", raising=False)
    with serve() as server:
        recorded = await ask(server.base_url)
    assert server.process.poll() is not None
    with forbid_requests():
        replayed = await ask(server.base_url)
    assert "317.42" in replayed.output
    assert (replayed.output, replayed.usage) == (recorded.output, recorded.usage)
