"""Two real servers. The first is killed in mid answer, and the reader still ends with a whole one.

Run it after `make demo`: PYTHONPATH=docs/examples .venv/bin/python docs/examples/failover.py
"""

import asyncio

import local_model

from agentrt import Agent, AgentConfig, FallbackPolicy, RunPolicy, providers
from agentrt.events import AttemptDiscarded, FallbackUsed, TextDelta


async def main() -> None:
    with local_model.serve() as first, local_model.serve() as second:
        main_model, spare = (
            providers.model(f"llamacpp:{server.name}", base_url=server.base_url, temperature=0)
            for server in (first, second)
        )
        agent = Agent(
            main_model, config=AgentConfig(max_tokens=300), policy=RunPolicy(fallback=FallbackPolicy([spare]))
        )
        shown: dict[int, str] = {}
        async with agent.stream("Name the seven days of the week, in one sentence.") as run:
            async for event in run:
                match event:
                    case TextDelta(attempt=attempt, text=text):
                        shown[attempt] = shown.get(attempt, "") + text
                        if attempt == 1 and len(shown[attempt]) > 10:
                            first.process.kill()
                    case AttemptDiscarded(attempt=attempt):
                        print(f"Discarded: {shown.pop(attempt)!r}")
                    case FallbackUsed():
                        print("Falling back to the second server.")
            result = await run.result()
        print(f"The reader has: {''.join(shown.values())!r}")
        print(f"{result.stop_cause.name}: {result.output!r}")


if __name__ == "__main__":
    asyncio.run(main())
