"""Ten times the job takes about ten times the work, counted in the lines of Python that run."""

import sys
from contextlib import contextmanager

import pytest

from agentrt import Agent, ConfigError, Conversation
from agentrt.integrations.ag_ui import AGUIInput
from agentrt.integrations.vercel import VercelInput
from agentrt.testing import ScriptedModel, call, recording


@contextmanager
def counting(counts):
    """Adds to `counts` the lines that its block runs."""
    counts.append(0)

    def count(frame, event, argument):
        counts[-1] += 1
        return count

    earlier = sys.gettrace()
    sys.settrace(count)
    try:
        yield
    finally:
        sys.settrace(earlier)


def assert_linear(counts):
    *_, small, large = counts  # The first also paid for imports.
    assert large < 12 * small


async def test_reading_every_page_of_a_conversation():
    counts = []
    for size in (1, 400, 4000):
        conversation = Conversation.from_messages([{"role": "user", "content": "Hi"}] * size)
        seen = []
        with counting(counts):
            while page := await conversation.messages(limit=5, before=seen[-1].id if seen else None):
                seen += reversed(page)
        assert len(seen) == size
    assert_linear(counts)


async def test_a_run_of_many_large_results():
    async def read_log() -> str:
        return "a line\n" * 200

    counts = []
    for size in (1, 30, 300):
        model = ScriptedModel([*[call("read_log")] * size, "Done."])
        options = {"config": {"max_turns": size + 5}, "policy": {"limits": {"max_result_chars": 500}}}
        with counting(counts):
            await Agent(model, tools=[read_log], **options).run("go")
        assert "recall" in model.requests[-1].messages[-1].text
    assert_linear(counts)


async def test_recording_and_replaying_many_runs(tmp_path, monkeypatch):
    monkeypatch.delenv("CI", raising=False)
    counts = []
    for size in (1, 100, 1000):
        agent = Agent(ScriptedModel([f"Answer {n}" for n in range(size)]))
        with counting(counts):
            for _ in range(2):
                with recording(tmp_path / f"{size}.json"):
                    outputs = [(await agent.run(str(n))).output for n in range(size)]
        assert outputs == [f"Answer {n}" for n in range(size)]
    assert_linear(counts)


@pytest.mark.parametrize("kind", [VercelInput, AGUIInput])
def test_a_chats_body_of_too_many_values_is_refused_unparsed(kind):
    with pytest.raises(ConfigError, match="more JSON values than the limit of 1,000,000"):
        kind.parse(b'{"messages":[' + b"{}," * 600_000)
