"""The parsers that we wrote, each as a function of bytes, with inputs to start from. Only our own errors may come out.

A target returns whether it took its input.

With atheris installed, fuzz one under a cap on memory and time:

    .venv/bin/python -m tests.fuzz.targets chat -max_total_time=60 -rss_limit_mb=2048 -timeout=5
"""

import asyncio
import logging
import random
import re
import sys
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path

if __name__ == "__main__":
    import atheris

with atheris.instrument_imports(include=["agentrt", "tinytag"]) if __name__ == "__main__" else nullcontext():
    import tinytag  # noqa: F401  It is otherwise imported on first use, too late to guide the fuzzer.

    from agentrt import Agent, AgentConfig, AgentError, Conversation, Image, ModelError, RunPolicy, events
    from agentrt.providers.sse import SSEParser
    from agentrt.testing import Reply, ScriptedModel, call
    from agentrt.tools import plan
    from tests.fuzz import from_files, from_peers
    from tests.fuzz.mutations import mutated
    from tests.settings.test_settings import CONFIG, POLICY
    from tests.support.dialects import DIALECTS, PNG, reply
    from tests.support.server import Seen
    from tests.support.wire import client


def sse(data):
    whole, bytewise = SSEParser().feed(data), SSEParser()
    assert whole == [event for n in range(len(data)) for event in bytewise.feed(data[n : n + 1])]
    return bool(whole)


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
    return saved is not None


def take(n: int, tags: list[str | None] | None = None, more: dict[str, float] | None = None) -> str:
    return str(n) if type(n) is int else "wrong"


def repair(data):
    model = ScriptedModel([call("take", data.decode(errors="surrogateescape")), "done"])
    assert Agent(model, tools=[take], policy={"invalid_args": "normalize"}).run_sync("go").output == "done"
    result = model.requests[-1].messages[-1]
    assert result.outcome == "rejected" or (result.outcome == "ok" and result.text != "wrong")
    if result.outcome == "ok" and not re.search(rb"\\|\d[eE]", data):  # Unless it is spelt in another way.
        assert result.text.encode() in data
    return result.outcome == "ok"


def conversation(data):
    agent = Agent(ScriptedModel(lambda _: "x"))
    with suppress(AgentError):
        asyncio.run(agent.resume(Conversation.from_json(data)))
    with suppress(AgentError):
        return bool(agent.run_sync("go", conversation=Conversation.from_json(data)).conversation.to_json())
    return False


def event(data):
    with suppress(AgentError):
        return bool(events.to_json(events.from_json(data)))
    return False


def settings(data):
    for kind in (AgentConfig, RunPolicy):
        with suppress(AgentError):
            (kind.from_json if data[:1] == b"{" else kind.from_toml)(data).to_toml()
            return True
    return False


def replies(dialect):
    answer = partial(reply, dialect, "Hi <think>", [("a", "f", {"v": 1})], signature="c2ln")
    return [b"".join(answer(streamed=streamed)(Seen("", {}, b"{}")).chunks) for streamed in (True, False)]


async def events_of_a_run():
    """One of each kind that it has. Between them they hold every type of field."""
    steps = [{"title": "Count", "status": "completed"}]
    script = [
        Reply("Ha", error=ModelError("Cut.", retryable=True)),
        [call("take", n=1), call("plan", steps=steps)],
        "7",
    ]
    agent = Agent(
        ScriptedModel(script), tools=[take, plan], output_type=int, policy={"retry": {"initial_backoff_s": 0}}
    )
    async with agent.stream(["go", Image(PNG)], capture={"model_io": True, "tool_io": True}) as run:
        return [*{type(event): events.to_json(event).encode() async for event in run}.values()]


TARGETS = {
    "sse": (sse, [b"\xef\xbb\xbfevent: a\r\ndata: b\rdata: c\n\n: d\n{\n}\n\n"]),
    **{
        name: (partial(decoder, d), replies(d))
        for name, d in zip(("chat", "responses", "anthropic", "gemini"), DIALECTS, strict=True)
    },
    "repair": (repair, [b'```json\n{"input": {"n": "3", "tags": "[1, null]", "more": {"a": "0.50"}}}\n```']),
    "conversation": (conversation, [(Path(__file__).parents[1] / "stores/samples/conversation-1.json").read_bytes()]),
    "event": (event, asyncio.run(events_of_a_run())),
    "settings": (settings, [getattr(s, form)().encode() for s in (CONFIG, POLICY) for form in ("to_json", "to_toml")]),
    **from_files.TARGETS,
    **from_peers.TARGETS,
}


def mutate(data, most_bytes, seed):
    """Half of the changes are libFuzzer's own, and half keep the input's form."""
    if seed % 2:
        return atheris.Mutate(data, most_bytes)
    rng = random.Random(seed)
    return mutated(data, rng, rng.randbytes(3))[:most_bytes]


def forbid_connections(event, arguments):
    assert event not in ("socket.connect", "socket.getaddrinfo"), "a parser has tried to reach the network"


if __name__ == "__main__":
    import tempfile

    logging.disable()
    sys.addaudithook(forbid_connections)
    target, seeds = TARGETS[sys.argv[1]]
    with tempfile.TemporaryDirectory() as corpus:
        for number, seed in enumerate(seeds):
            (Path(corpus) / str(number)).write_bytes(seed)
        atheris.Setup([sys.argv[0], corpus, "-max_len=16000", *sys.argv[2:]], target, custom_mutator=mutate)
        atheris.Fuzz()
