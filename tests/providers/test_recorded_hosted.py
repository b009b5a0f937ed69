"""Recorded replies that used hosted tools. These tests skip where the recordings are absent."""

import json
import random

import pytest

from tests.providers.test_recorded import DIALECTS, WIRE
from tests.support.wire import decode, split

FILE = WIRE / "hosted.jsonl"
RECORDS = [
    pytest.param(record, id=record["id"])
    for record in map(json.loads, FILE.read_bytes().splitlines() if FILE.exists() else ())
] or [pytest.param(None, marks=pytest.mark.skip("the recorded traffic is not beside the checkout"))]


@pytest.mark.parametrize("record", RECORDS)
async def test_a_record_gives_its_citations_calls_searches_and_images_however_it_is_split(record):
    body, expect = record["body"].encode(), record["expect"]
    for chunks in ([body], *(split(body, random.Random(seed)) for seed in range(2))):
        reply, events = await decode(DIALECTS[record["dialect"]], chunks, headers=record["headers"])
        assert reply.text == events.text == expect["text"]
        assert [{"name": call.name, "arguments": call.arguments} for call in reply.tool_calls] == expect["tool_calls"]
        assert bool(reply.reasoning.strip()) == expect["has_reasoning_text"]
        assert reply.finish == expect["finish"]
        for name in ("input_tokens", "cached_tokens", "output_tokens", "searches"):
            assert expect[name] in (None, getattr(reply.usage, name))
        assert [call.kind for call in reply.hosted_calls] == expect["hosted_calls"]
        assert len(reply.media) == expect["images"]
        for citation, expected in zip(reply.citations, expect["citations"], strict=True):
            assert (citation.url, citation.title) == (expected["url"], expected["title"])
            span = None if citation.start is None else reply.text[citation.start : citation.end]
            assert span == expected["span"] or ("shifted_offsets" in record["tags"] and expected["span"] is None)
