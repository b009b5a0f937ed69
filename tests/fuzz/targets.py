"""The parsers that we wrote, each as a function of bytes, with inputs to start from. Only our own errors may come out.

With atheris installed, fuzz one under a cap on memory and time:

    .venv/bin/python -m tests.fuzz.targets chat -max_total_time=60 -rss_limit_mb=2048 -timeout=5
"""

import asyncio
import json
import sys
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["agentrt"]) if __name__ == "__main__" else nullcontext():
    from agentrt import Agent, AgentConfig, AgentError, Conversation, RunPolicy, events
    from agentrt.providers.sse import SSEParser
    from agentrt.testing import ScriptedModel, call
    from tests.core.test_settings import CONFIG, POLICY
    from tests.support.dialects import DIALECTS, reply
    from tests.support.server import Seen
    from tests.support.wire import client


def sse(data):
    middle, halves = len(data) // 2, SSEParser()
    assert SSEParser().feed(data) == halves.feed(data[:middle]) + halves.feed(data[middle:])


def decoder(dialect, data):
    """Whatever is read must also be storable, and fit to send again."""

    async def twice():
        kind = "application/json" if data[:1] == b"{" else "text/event-stream"
        model = dialect("m", base_url="http://127.0.0.1", http_client=client([data], headers={"content-type": kind}))
        agent = Agent(model, config={"max_turns": 2, "force_final_answer": False}, stack=lambda _: [])
        with suppress(AgentError):
            return (await agent.run("go")).conversation.to_json()
        return None

    if (saved := asyncio.run(twice())) is not None:
        Conversation.from_json(saved)


def take(n: int, tags: list[str | None] | None = None, more: dict[str, float] | None = None) -> str:
    assert type(n) is int
    return "ok"


def repair(data):
    model = ScriptedModel([call("take", data.decode(errors="surrogateescape")), "done"])
    assert Agent(model, tools=[take], policy={"invalid_args": "normalize"}).run_sync("go").output == "done"
    assert model.requests[-1].messages[-1].outcome in ("ok", "rejected")


def conversation(data):
    with suppress(AgentError):
        opened = Conversation.from_json(data)
        Agent(ScriptedModel(lambda _: "x")).run_sync("go", conversation=opened)
        opened.to_json()


def event(data):
    with suppress(AgentError):
        events.to_json(events.from_json(data))


def settings(data):
    for kind in (AgentConfig, RunPolicy):
        with suppress(AgentError):
            (kind.from_json if data[:1] == b"{" else kind.from_toml)(data).to_toml()


def replies(dialect):
    answer = partial(reply, dialect, "Hi <think>", [("a", "f", {"v": 1})], signature="c2ln")
    return [b"".join(answer(streamed=streamed)(Seen("", {}, b"{}")).chunks) for streamed in (True, False)]


EVENT = {"type": "TextDelta", "run_id": "r", "parent_run_id": None, "seq": 1, "time": 1.5, "attempt": 1, "text": "a"}
TARGETS = {
    "sse": (sse, [b"\xef\xbb\xbfevent: a\r\ndata: b\rdata: c\n\n: d\n{\n}\n\n"]),
    **{
        name: (partial(decoder, d), replies(d))
        for name, d in zip(("chat", "responses", "anthropic", "gemini"), DIALECTS, strict=True)
    },
    "repair": (repair, [b'```json\n{"x": {"n": "3", "tags": "[1, null]", "more": {"a": "0.50"}}}\n```']),
    "conversation": (conversation, [(Path(__file__).parents[1] / "stores/samples/conversation-1.json").read_bytes()]),
    "event": (event, [json.dumps(EVENT).encode()]),
    "settings": (settings, [getattr(s, form)().encode() for s in (CONFIG, POLICY) for form in ("to_json", "to_toml")]),
}

if __name__ == "__main__":
    import tempfile

    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            (Path(corpus) / str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, *sys.argv[2:]], target)
        atheris.Fuzz()
