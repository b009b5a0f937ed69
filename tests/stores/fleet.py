"""A process with a Worker, for the tests to kill. Usage: python -m tests.stores.fleet ADDRESS FOLDER LEASE_S"""

import asyncio
import os
import signal
import sys
from pathlib import Path

from agentrt import Agent
from agentrt.stores import Worker
from agentrt.testing import Reply, ScriptedModel, call
from tests.stores.helpers import echo
from tests.support.databases import store_at


def agent_in(folder):
    async def effect(prompt: str) -> str:
        with (Path(folder) / "effects").open("a") as file:
            file.write(f"{prompt}\n")
        if prompt == "poison":
            await asyncio.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
        await asyncio.sleep(0.02)
        return "done"

    def script(request):
        prompt = echo(request).removeprefix("re: ")
        if prompt == "slow":
            return Reply("re: slow", delay_s=1)
        if prompt == "poison" or request.messages[-1].role == "user":
            return Reply(calls=[call("effect", prompt=prompt)], delay_s=0.01)
        return Reply(["re: ", prompt], gap_s=0.01)

    return Agent(ScriptedModel(script), tools=[effect], config={"loop_guard": False})


async def main(address, folder, lease_s):
    async with store_at(address, lease_s=float(lease_s)) as store, Worker(store, agent_in(folder), concurrency=8):
        print("ready", flush=True)
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
