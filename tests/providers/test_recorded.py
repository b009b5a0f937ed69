"""Recorded traffic, which is not ours to ship. These tests skip where it is absent."""

import json
import random
import re
from pathlib import Path

import pytest

from agentrt import Agent, ModelError
from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from tests.support.wire import client, decode, split

WIRE = Path(__file__).parents[3] / "shared/wire"
DIALECTS = {"openai-chat": OpenAIChat, "openai-responses": OpenAIResponses, "anthropic": Anthropic, "gemini": Gemini}
RECORDS = [
    pytest.param(dialect, record, id=record["id"])
    for name, dialect in DIALECTS.items()
    if WIRE.exists()
    for record in map(json.loads, (WIRE / f"{name}.jsonl").read_bytes().splitlines())
] or [pytest.param(None, None, marks=pytest.mark.skip("the recorded traffic is not beside the checkout"))]


def strings(value):
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from strings(item)


@pytest.mark.parametrize(("dialect", "record"), RECORDS)
async def test_a_record_decodes_as_expected_however_it_is_split(dialect, record):
    body, expect = record["body"].encode(), record["expect"]
    if "unterminated" in record["tags"]:
        expect = {"error": True, "retryable": True}
    for chunks in ([body], *(split(body, random.Random(seed)) for seed in range(3))):
        reading = decode(dialect, chunks, status=record["status"], headers=record["headers"] or {"x": "y"})
        if expect.get("error"):
            with pytest.raises(ModelError) as caught:
                await reading
            assert caught.value.retryable == expect["retryable"]
            continue
        response, events = await reading
        text = re.sub(r"^\s*<think>.*?(</think>\s*|\Z)", "", expect["text"], flags=re.DOTALL)
        assert response.text == events.text == text
        assert [{"name": call.name, "arguments": call.arguments} for call in response.tool_calls] == expect[
            "tool_calls"
        ]
        assert bool(response.reasoning.strip()) == (expect["has_reasoning_text"] or text != expect["text"])
        assert response.finish == (expect["finish"] or ("tool_calls" if response.tool_calls else "stop"))
        for name in ("input_tokens", "cached_tokens", "output_tokens"):
            assert expect[name] in (None, getattr(response.usage, name))


@pytest.mark.parametrize(
    ("dialect", "record"),
    [case for case in RECORDS if not case.values[1] or "echo" in str(case.values[1]["expect"].keys())],
)
async def test_what_must_be_echoed_is_in_the_next_request(dialect, record):
    sent, expect = [], record["expect"]
    http = client([record["body"].encode()], headers=record["headers"], sent=sent)
    agent = Agent(
        dialect("m", base_url="http://127.0.0.1/v1", http_client=http),
        config={"max_turns": 1, "force_final_answer": False},
    )
    first = await agent.run("go")
    await agent.run("more", conversation=type(first.conversation).from_json(first.conversation.to_json()))
    echoed = set(strings(json.loads(sent[-1].content)))
    assert set(strings([expect.get("echo"), expect.get("echo_text")])) <= echoed
