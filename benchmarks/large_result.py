"""How often a model reads a planted fact out of a large result. Usage: large_result.py [HOST:MODEL]

The default is the local model of `make demo`, which installs what it needs. The fact is never in the preview.
"""

import argparse
import asyncio
import random
import sys

from agentrt import Agent, AgentConfig, IncompleteRun, RunLimits, RunPolicy
from agentrt.events import ResultShortened, ToolCompleted
from agentrt.providers import Model
from agentrt.testing import EventRecorder

from models import chosen_model

CUSTOMERS = ("Alder", "Birch", "Cedar", "Hazel", "Juniper", "Larch", "Maple", "Rowan", "Spruce", "Willow")
LINES = 5000


async def trial(model: Model, seed: int, limit: int) -> tuple[bool, bool, bool]:
    """Whether the model read the log, called `recall`, and gave the fact."""
    rng = random.Random(seed)
    customer = CUSTOMERS[seed % len(CUSTOMERS)]
    code = str(rng.randrange(100_000, 1_000_000))
    lines = [f"Parcel {number} left the warehouse on time." for number in range(LINES)]
    lines[rng.randrange(100, LINES - 100)] = f"The locker code of {customer} is {code}."

    def read_log() -> str:
        """Read the delivery log, which has the locker codes."""
        return "\n".join(lines)

    events = EventRecorder()
    config = AgentConfig(system_prompt="Use the tools to answer. Be brief.", max_turns=4, max_tokens=100)
    policy = RunPolicy(limits=RunLimits(max_result_chars=limit))
    agent = Agent(model, tools=[read_log], config=config, policy=policy, clock=None, observers=[events])
    result = await agent.run(f"Read the log. What is the locker code of {customer}?")
    try:
        answer = result.output
    except IncompleteRun:  # A cut or blank answer is a miss.
        answer = ""
    calls = [event.name for event in events.of(ToolCompleted)]
    print(f"Trial {seed + 1}: {calls} {answer!r}", file=sys.stderr)
    return bool(events.of(ResultShortened)), "recall" in calls, code in answer


async def measure(model: Model, trials: int, limit: int) -> None:
    try:
        outcomes = [await trial(model, seed, limit) for seed in range(trials)]
    finally:
        await model.aclose()
    read, recalled, answered = map(sum, zip(*outcomes, strict=True))
    print(f"{model.name}, of {trials} trials: read the log {read}, called recall {recalled}, gave the fact {answered}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", metavar="HOST:MODEL")
    parser.add_argument("--trials", type=int, default=10)
    parser.add_argument("--limit", type=int, default=800, help="max_result_chars")
    args = parser.parse_args()
    with chosen_model(args.model) as model:
        asyncio.run(measure(model, args.trials, args.limit))


if __name__ == "__main__":
    main()
