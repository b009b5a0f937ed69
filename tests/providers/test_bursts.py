"""Many events that arrive at once are read as if they had come one by one."""

import gzip
import json
import random

import pytest

from agentrt import Agent, RunPolicy
from agentrt.providers import OpenAIChat
from agentrt.providers.sse import SSEParser
from tests.support.server import Server

USUAL = [b"data: 1\n\n", b"data: two \n\n"] * 8
ODD = [b"data: ", b"data:3\n", b"event: e\n", b": ping\n", b"\n", b"\r", b"\r\n", b"{}", b"error: x\n", b"\xef\xbb\xbf"]


def test_the_events_do_not_depend_on_where_the_stream_is_cut():
    chance = random.Random(0)
    for _ in range(2000):
        stream = b"".join(chance.choices(USUAL + ODD, k=10))
        cut = chance.randrange(len(stream))
        in_two = SSEParser()
        bytewise = SSEParser()
        expected = [event for byte in stream for event in bytewise.feed(bytes([byte]))]
        assert in_two.feed(stream[:cut]) + in_two.feed(stream[cut:]) == expected


@pytest.mark.parametrize("framing", ["chunked", "until closed", "gzip"])
async def test_a_large_burst_is_whole(framing):
    words = [f"{number} " for number in range(5000)]
    events = [b"data: %b\n\n" % json.dumps({"choices": [{"delta": {"content": word}}]}).encode() for word in words]
    events.append(b"data: [DONE]\n\n")
    reply = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\nconnection: close\r\n"
    if framing == "chunked":
        reply += b"transfer-encoding: chunked\r\n\r\n"
        reply += b"".join(b"%x\r\n%b\r\n" % (len(event), event) for event in [*events, b""])
    elif framing == "gzip":
        reply += b"content-encoding: gzip\r\n\r\n" + gzip.compress(b"".join(events))
    else:
        reply += b"\r\n" + b"".join(events)
    async with Server(reply) as server:
        model = OpenAIChat("m", base_url=server.url, stream=True)
        async with Agent(model, policy=RunPolicy(retry={"max_attempts": 1})) as agent:
            result = await agent.run("go")
    assert result.output == "".join(words)
