"""Plays mixed cases until they are killed, for `test_crashes_mixed.py`.

Each line of input is a case as JSON. A forked process plays it, which spares each kill the imports, and this one then
prints that process's exit code.
"""

import asyncio
import itertools
import json
import logging
import os
import signal
import sys
import traceback

# A run would import these in each forked process.
import httpx_aiohttp  # noqa: F401
import tzlocal  # noqa: F401

import agentrt.history.codec
import agentrt.schema.structure  # noqa: F401
from tests.stores.worker import LEASE_S
from tests.support.databases import store_at
from tests.support.mixed.app import App
from tests.support.mixed.case import draw


def case_to_kill(seed):
    """Any 12 seeds in a row have each dialect in each way that keeps a conversation in a store."""
    return draw(seed, way=("stored", "inbox", "map")[seed % 3], chance=0.7)


async def play(case, address, ports, name, effects, kill_at):
    """A step is the moment before a write to the store, after one, after a tool's effect, or in a validator."""
    steps = itertools.count(1)

    def step():
        if next(steps) == kill_at:
            os.kill(os.getpid(), signal.SIGKILL)

    async def stepping(statements, parameters):
        step()
        rows = await write(statements, parameters)
        step()
        return rows

    async with store_at(address, lease_s=LEASE_S) as store:
        write = store._database.write
        store._database.write = stepping
        await App(case, ports, store, name, effects, step=step).play()


def exit_code_of(case, keywords):
    if process_id := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(process_id, 0)[1])
    signal.alarm(100)  # It must not outlive a test that has failed.
    try:
        asyncio.run(play(case, **keywords))
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


if __name__ == "__main__":
    logging.disable()
    for line in sys.stdin:
        keywords = json.loads(line)
        print(exit_code_of(case_to_kill(keywords.pop("seed")), keywords), flush=True)
