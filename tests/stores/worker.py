"""A process for the tests to kill or freeze. Usage: worker.py JOB ADDRESS FOLDER [NUMBER]"""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

from agentrt import Agent, AgentError, Prices, ToolContext, Usage, tool
from agentrt.testing import Reply, ScriptedModel, call
from tests.support.databases import store_at

LEASE_S = 0.3


def working_agent(folder, step=lambda: None):
    """Three turns of tools, whose effects are lines in a file."""

    async def effect(name: str, ctx: ToolContext) -> str:
        with (Path(folder) / "effects").open("a") as file:
            file.write(f"{name} {ctx.idempotency_key}\n")
        step()
        return f"did {name}"

    def answer(request):
        done = sum(message.role == "assistant" for message in request.messages)
        turns = [[call("once", name="a")], [call("once", name="b"), call("again", name="c")], [call("once", name="d")]]
        return Reply(["Working", "."], turns[done]) if done < 3 else Reply(["All ", "done."], gap_s=0.06)

    tools = [tool(effect, name="once"), tool(effect, name="again", idempotent=True)]
    if not (Path(folder) / "hands off").exists():
        return Agent(ScriptedModel(answer), tools=tools)

    def hand_off(request):
        """Only the first turn is its own, so any other that it gets shows that the handoff was lost."""
        assert not any(message.role == "assistant" for message in request.messages)
        return Reply(["Working", "."], [call("transfer_to_second"), call("first", name="a")])

    second = Agent(ScriptedModel(answer), tools=tools, name="second")
    own_tools = [second.as_handoff(description="Does the rest."), tool(effect, name="first")]
    return Agent(ScriptedModel(hand_off), tools=own_tools, input_validator=lambda message, ctx: step())


async def work(store, folder, number, stop=signal.SIGKILL):
    """Stop at the `number`th step. A step is the moment before a commit, after one, or after a tool's effect."""
    steps, write = iter(range(1, 999)), store._database.write

    def step():
        if next(steps) == number:
            time.sleep(0.05 * (stop == signal.SIGSTOP))  # A process frozen inside a SQLite commit blocks the file.
            os.kill(os.getpid(), stop)

    async def stepping(statements, parameters):
        if "entries" not in parameters:
            return await write(statements, parameters)
        step()
        rows = await write(statements, parameters)
        step()
        return rows

    store._database.write = stepping
    agent = working_agent(folder, step)
    async with agent.subscribe() as events:
        await agent.stream("go", conversation=store.conversation(f"c{number}")).detach()
        async for event in events:
            if type(event).__name__ in ("RunCompleted", "RunFailed"):
                print(getattr(event, "error", "completed"))
                return


async def freeze(store, folder, number):
    try:
        await work(store, folder, number, signal.SIGSTOP)
    except AgentError as error:
        print(type(error).__name__)


def spender(store, delay_s=0.01):
    model = ScriptedModel(
        lambda r: Reply("x", usage=Usage(5, output_tokens=r.max_tokens - 1), delay_s=delay_s), prices=Prices(1000, 1000)
    )
    return Agent(
        model, meters=[store.budget(usd=3)], config={"max_tokens": 100, "force_final_answer": False}, clock=None
    )


async def spend(store, folder, number):
    agent = spender(store)
    sys.stdin.readline()
    results = await asyncio.gather(*(agent.run("go", tenant="t") for _ in range(number)))
    print(sum(result.cost_usd or 0 for result in results))


async def die_reserving(store, folder, number):
    asyncio.get_running_loop().call_later(0.3, os.kill, os.getpid(), signal.SIGKILL)
    await spender(store, 99).run("go", tenant="t", config={"max_tokens": 2950})


async def fill_disk(store, folder, number):
    import resource

    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (number, number))
    for acknowledged in range(999):
        try:
            await Agent(ScriptedModel(["x" * 9000])).run("go", conversation=store.conversation("c"))
        except AgentError as error:
            print(acknowledged, type(error).__name__, error)
            return


async def main(job, address, folder, number):
    async with store_at(address, lease_s=5 if job == "spend" else LEASE_S) as store:
        await globals()[job](store, folder, int(number))


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
