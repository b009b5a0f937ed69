"""A stored job on a failing host, killed twice. `AGENTRT_MAP_ITEMS=20000` makes it the long one."""

import asyncio
import json
import os
import random
import sys
from collections import Counter

import pytest

from tests.support.manual import ROOT
from tests.support.server import Http, Server, error, whole, wire_call

pytestmark = pytest.mark.real_time

ITEMS = int(os.environ.get("AGENTRT_MAP_ITEMS", "400"))
USAGE = {"prompt_tokens": 60, "completion_tokens": 10}
REPLY_USD = (60 * 1 + 10 * 5) / 1e6
MOST_BLOCKS = 15_000
"""About what 32 items under way hold."""
FAULTS = [error(500), error(429), error(503), Http([b'{"choices": [{"mess'], drop=True)]


class Host:
    """Every fourth item takes a call. One request in ten fails."""

    def __init__(self):
        self.random = random.Random(19)
        self.billed_usd = 0
        self.faults = 0
        self.asked = Counter()
        self.prompts_in_a_request = set()

    def __call__(self, request):
        messages = request.json["messages"]
        prompts = [message["content"] for message in messages if message["role"] == "user"]
        self.prompts_in_a_request.add(len(prompts))
        number = int(prompts[0])
        self.asked[number] += 1
        if self.random.random() < 0.1:
            self.faults += 1
            return self.random.choice(FAULTS)
        self.billed_usd += REPLY_USD
        if number % 4 == 0 and messages[-1]["role"] == "user":
            return whole(calls=[wire_call("square", json.dumps({"number": number}))], usage=USAGE)
        return whole(f"answer {number}", usage=USAGE)


async def lines_of_a_process(address, server, cap, kill_after=None):
    arguments = ["-m", "tests.agent.map_process", address, server.url, str(ITEMS), str(cap)]
    process = await asyncio.create_subprocess_exec(sys.executable, *arguments, cwd=ROOT, stdout=asyncio.subprocess.PIPE)
    lines = []
    async for line in process.stdout:
        lines.append(json.loads(line))
        server.requests.clear()
        if len(lines) == kill_after:
            process.kill()
    assert await process.wait() == (0 if kill_after is None else -9)
    return lines


def growth(lines):
    """How many more blocks of memory the last quarter of these lines needed than the second."""
    quarter = len(lines) // 4
    if not quarter:
        return 0
    blocks = [line["blocks"] for line in lines]
    return min(blocks[-quarter:]) - min(blocks[quarter : 2 * quarter])


async def test_each_result_comes_once_under_the_cap_in_flat_memory(address):
    host = Host()
    whole_job_usd = ITEMS * 1.25 * REPLY_USD
    low_cap = 0.9 * whole_job_usd
    answered = {}
    async with Server(host) as server:
        for cap, kill_after in [
            (low_cap, ITEMS // 5),
            (low_cap, ITEMS // 2),
            (low_cap, None),
            (2 * whole_job_usd, None),
        ]:
            lines = await lines_of_a_process(address, server, cap, kill_after)
            assert host.billed_usd <= cap
            assert len({line["key"] for line in lines}) == len(lines)
            for line in lines:
                key = line["key"]
                if key in answered:
                    assert line["from_store"]
                    assert host.asked[key] == answered[key]
                if line["output"] != "CapReached":
                    assert line["output"] == f"answer {key}"
                    answered[key] = host.asked[key]
            if kill_after is None:
                assert len(lines) == ITEMS
                assert (len(answered) < ITEMS) == (cap == low_cap)
            assert growth([line for line in lines if line["from_store"]]) < MOST_BLOCKS
            assert growth([line for line in lines if not line["from_store"]]) < MOST_BLOCKS
            print(f"{len(answered)} answered, ${host.billed_usd:.4f} of ${cap:.4f}, {host.faults} faults")
    assert host.prompts_in_a_request == {1}
    assert host.faults > ITEMS / 10
