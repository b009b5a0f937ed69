"""What hedging does to the slowest runs, on a loopback model where one request in twenty stalls.

Run `python benchmarks/tail.py`. It exits with 1 if a target is missed. A healthy reply takes longer than the delay of
the hedge, so a hedge that took a long reply for a stall would double the requests.
"""

import asyncio
import os
import random
import sys
import time
from statistics import quantiles
from typing import NamedTuple

from agentrt import Agent, FallbackPolicy, RunPolicy
from agentrt.providers import OpenAIChat

sys.path.append(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
from tests.support.server import Http, Seen, Server, delta, sse, streamed, whole

RUNS = 2000
AT_ONCE = 50
STALLING_SHARE = 1 / 20
STALL_S = 5
FIRST_TOKEN_S = 0.05
WRITING_S = 0.25
HEDGE_AFTER_S = 0.2
LEAST_GAIN = 4
MOST_EXTRA = 0.1


class Measured(NamedTuple):
    median_s: float
    p99_s: float
    requests: int


async def measure(hedge_after_s: float | None) -> Measured:
    """Both models are on one server, so a hedge stalls as often as a first request does."""
    chance = random.Random(0)

    def reply(seen: Seen) -> Http:
        wait_s = STALL_S if chance.random() < STALLING_SHARE else FIRST_TOKEN_S
        if seen.json.get("stream"):
            return sse(wait_s, delta("It is "), WRITING_S, *streamed("Paris.").chunks)
        return Http([wait_s + WRITING_S, *whole("It is Paris.").chunks])

    durations = []

    async def user(agent: Agent) -> None:
        for _ in range(RUNS // AT_ONCE):
            began = time.perf_counter()
            result = await agent.run("Capital of France?")
            durations.append(time.perf_counter() - began)
            assert result.output == "It is Paris."

    async with Server(reply) as server:
        fallback = FallbackPolicy([OpenAIChat("spare", base_url=server.url)], hedge_after_s=hedge_after_s)
        async with Agent(OpenAIChat("main", base_url=server.url), policy=RunPolicy(fallback=fallback)) as agent:
            await asyncio.gather(*(user(agent) for _ in range(AT_ONCE)))
    percentiles = quantiles(durations, n=100)
    return Measured(percentiles[49], percentiles[98], len(server.requests))


async def main() -> int:
    plain = await measure(None)
    hedged = await measure(HEDGE_AFTER_S)
    print(f"| {RUNS:,} runs | Median | 99th percentile | Requests |\n|---|--:|--:|--:|")
    for name, row in (("No hedging", plain), (f"`hedge_after_s={HEDGE_AFTER_S}`", hedged)):
        print(f"| {name} | {row.median_s:.2f} s | {row.p99_s:.2f} s | {row.requests:,} |")
    gain = plain.p99_s / hedged.p99_s
    extra = hedged.requests / plain.requests - 1
    print(f"\nThe 99th percentile is {gain:.1f}x lower (must: {LEAST_GAIN}x)", end=", ")
    print(f"for {extra:.1%} more requests (at most {MOST_EXTRA:.0%}).")
    return 0 if gain >= LEAST_GAIN and extra <= MOST_EXTRA else 1


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
