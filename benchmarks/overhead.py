"""What the layers cost, beside W1 in the same process. Usage: overhead.py PORT"""

import asyncio
import sys
import time
from collections import deque
from collections.abc import Callable
from itertools import count
from statistics import median
from typing import Any

from agentrt import Agent, Request, Usage
from agentrt.middleware import MemoryCache
from agentrt.providers import OpenAIChat
from agentrt.testing import Reply, ScriptedModel, call

from report import figure, header, row
from script import PROMPT, SYSTEM, WORD
from tools import TOOLS
from workloads import WORKLOADS

W1 = WORKLOADS["W1"]
RUNS, SAMPLES = 20, 25
Case = tuple[Agent, Callable[[], str]]


def agent(model: Any, config: dict[str, Any] | None = None, **options: Any) -> Agent:
    return Agent(model, tools=TOOLS, config={"system_prompt": SYSTEM, **(config or {})}, **options)


def scripted() -> ScriptedModel:
    def step(request: Request) -> Any:
        model.requests.clear()
        done = sum(message.role == "tool" for message in request.messages)
        return call("lookup", key=f"key {done}", size=32) if done < W1.script.turns else WORD * W1.script.deltas

    model = ScriptedModel(step)
    return model


async def cost(subject: Agent, prompt: Callable[[], str]) -> float:
    start = time.process_time()
    for _ in range(RUNS):
        if (await subject.run(prompt())).output != WORD * W1.script.deltas:
            sys.exit("wrong answer")
    return (time.process_time() - start) / RUNS / W1.units * 1e6


async def main(port: str) -> None:
    served, numbers = OpenAIChat(str(W1.script), base_url=f"http://127.0.0.1:{port}/v1"), count()
    cases: dict[str, Case] = {
        "W1": (agent(served), lambda: PROMPT),
        "default": (agent(scripted()), lambda: PROMPT),
        "no layers": (agent(scripted(), stack=lambda _: []), lambda: PROMPT),
        "no guards": (agent(scripted(), {"loop_guard": False, "boredom": False}, clock=None), lambda: PROMPT),
        "all guards": (agent(scripted(), {"step_escalation": True}), lambda: PROMPT),
        "hit": (agent(served, cache=MemoryCache()), lambda: PROMPT),
        "miss": (agent(served, cache=MemoryCache()), lambda: f"{PROMPT} {next(numbers)}"),
    }
    samples = [{name: await cost(*case) for name, case in cases.items()} for _ in range(SAMPLES + 1)][1:]

    def show(title: str, measure: Callable[[dict[str, float]], float], base: str) -> None:
        value = median(map(measure, samples))
        row(title, figure(value), f"{value / median(sample[base] for sample in samples):.1%} of {base}")

    header("Overhead", "what", "CPU µs/turn", "share")
    show("W1", lambda s: s["W1"], "W1")
    show("the default stack, on the scripted model", lambda s: s["default"] - s["no layers"], "W1")
    show("the default guards and the date line", lambda s: s["default"] - s["no guards"], "W1")
    show("the same with step review", lambda s: s["all guards"] - s["no guards"], "W1")
    show("a cache miss", lambda s: s["miss"], "W1")
    show("a cache hit", lambda s: s["hit"], "miss")
    await long_run()


async def long_run(turns: int = 2000) -> None:
    """CPU at the start and at the end of one run that compacts about every 30 turns."""
    ratios = []
    for _ in range(7):
        marks: list[float] = []

        def step(request: Request, marks: list[float] = marks) -> Any:
            if request.purpose != "turn":
                return "NONE" if request.purpose == "summary_check" else "A summary. " * 50
            marks.append(time.process_time())
            calls = [call("lookup", key=f"key {len(marks)}", size=2048)] if len(marks) <= turns else []
            return Reply("Working.", calls, usage=Usage(input_tokens=270 * len(request.messages)))

        model = ScriptedModel(step, context_window=32_000)
        model.requests = deque(maxlen=0)
        await agent(model, {"max_turns": turns + 1}).run(PROMPT)
        ratios.append(((marks[500] - marks[0]) / 500 * 1e6, (marks[turns] - marks[turns - 500]) / 500 * 1e6))
    first, last = (median(column) for column in zip(*ratios, strict=True))
    row(f"{turns:,} turns with compaction: the first 500", figure(first), "")
    row(f"{turns:,} turns with compaction: the last 500", figure(last), f"{last / first:.2f}x the first")


if __name__ == "__main__":
    asyncio.run(main(sys.argv[1]))
