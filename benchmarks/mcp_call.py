"""What an MCP call costs the client through an agent, beside the bare SDK. Usage: mcp_call.py

Each case is a run of `CALLS` turns on the scripted model, with one call a turn, or a loop of as many calls.
"""

import asyncio
import socket
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable
from pathlib import Path
from statistics import median
from typing import Any

from agentrt import Agent, Tool
from agentrt.integrations.mcp import MCPClient
from agentrt.testing import ScriptedModel, call
from mcp import Client, StdioServerParameters

from report import figure, header, row

SERVER = str(Path(__file__).parents[1] / "tests/integrations/mcp_servers/official.py")
CALLS, SAMPLES = 20, 40
Case = Callable[[], Awaitable[None]]


def in_a_loop(add: Callable[..., Awaitable[Any]]) -> Case:
    async def case() -> None:
        for number in range(CALLS):
            if await add(a=number, b=1) != str(number + 1):
                sys.exit("wrong answer")

    return case


def in_a_run(add: Tool) -> Case:
    steps: deque[Any] = deque()
    model = ScriptedModel(lambda _: steps.popleft())
    model.requests = deque(maxlen=1)
    agent = Agent(model, tools=[add], config={"max_turns": 2 * CALLS})

    async def case() -> None:
        steps.extend([*(call("add", a=number, b=1) for number in range(CALLS)), "Done."])
        await agent.run("Go")
        if [m.text for m in model.requests[0].messages if m.role == "tool"] != [str(n + 1) for n in range(CALLS)]:
            sys.exit("wrong answer")

    return case


async def cost(case: Case) -> tuple[float, float]:
    cpu, wall = time.process_time(), time.perf_counter()
    await case()
    return (time.process_time() - cpu) / CALLS * 1e6, (time.perf_counter() - wall) / CALLS * 1e6


async def compare(transport: str, ours: MCPClient, sdk: Client) -> None:
    async def bare(**arguments: Any) -> str:
        return (await sdk.call_tool("add", arguments)).content[0].text

    async with ours, sdk:
        [add] = await ours.tools(include=["add"])
        pairs = {
            "the tool, awaited": (in_a_loop(add), in_a_loop(bare)),
            "a turn, each as the agent's tool": (in_a_run(add), in_a_run(Tool("add", "", add.schema, bare))),
            "a whole turn beside the SDK's call alone": (in_a_run(add), in_a_loop(bare)),
        }
        for title, cases in pairs.items():
            samples = [[await cost(case) for case in cases] for _ in range(SAMPLES + 1)][1:]
            cells = []
            for clock in (0, 1):
                cells += [figure(median(sample[side][clock] for sample in samples)) for side in (0, 1)]
                cells.append(f"{median(mine[clock] / theirs[clock] for mine, theirs in samples):.2f}x")
            row(transport, title, *cells)


async def main() -> None:
    header("MCP call", "transport", "what", "CPU µs", "SDK", "ratio", "wall µs", "SDK", "ratio")
    child = StdioServerParameters(command=sys.executable, args=[SERVER])
    await compare("stdio", MCPClient.stdio(sys.executable, SERVER), Client(child))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        url, descriptor = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        server = await asyncio.create_subprocess_exec(sys.executable, SERVER, str(descriptor), pass_fds=[descriptor])
        try:
            await compare("HTTP", MCPClient.http(url), Client(url))
        finally:
            server.kill()
            await server.wait()


if __name__ == "__main__":
    asyncio.run(main())
