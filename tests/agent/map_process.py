"""A job as a process of its own, for `test_map_killed.py`. It prints a line of JSON for each outcome."""

import asyncio
import json
import logging
import sys

# The first request would import these, which among stored outcomes looks like growth.
import httpx_aiohttp  # noqa: F401
import tzlocal  # noqa: F401

from agentrt import Agent, Prices
from agentrt.providers import OpenAIChat
from tests.support.databases import store_at

PRICES = Prices(input=1, output=5)


def square(number: int) -> int:
    """Square a number."""
    return number * number


async def main(address, url, count, cap):
    model = OpenAIChat("m", base_url=url, api_key="k", prices=PRICES)
    policy = {"retry": {"max_attempts": 10, "initial_backoff_s": 0.005}}
    agent = Agent(model, tools=[square], config={"max_tokens": 50}, policy=policy)
    async with agent, store_at(address, lease_s=1) as store:
        job = agent.map(
            iter(range(int(count))), key=int, prompt=str, store=store, concurrency=32, max_cost_usd=float(cap)
        )
        async for outcome in job:
            line = {
                "key": outcome.key,
                "output": type(outcome.error).__name__ if outcome.error else outcome.output,
                "from_store": outcome.from_store,
                "blocks": sys.getallocatedblocks(),
            }
            print(json.dumps(line), flush=True)


if __name__ == "__main__":
    logging.disable()
    asyncio.run(main(*sys.argv[1:]))
