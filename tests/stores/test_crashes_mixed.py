"""A process that mixes the features at random is killed, and this one finishes what it left.

By default a case is killed at one step in 40. `AGENTRT_KILL_EVERY=1` kills it at every step, and
`AGENTRT_KILL_SEEDS=0:12` takes other cases.
"""

import asyncio
import json
import os
import random
import signal
import sys
from itertools import count

import pytest

from tests.stores.mixed_process import case_to_kill
from tests.stores.worker import LEASE_S
from tests.support.databases import store_at
from tests.support.mixed import checks
from tests.support.mixed.app import App
from tests.support.mixed.host import Hosts

pytestmark = pytest.mark.real_time

SEEDS = range(*map(int, os.environ.get("AGENTRT_KILL_SEEDS", "0:4").split(":")))
EVERY = int(os.environ.get("AGENTRT_KILL_EVERY", 40))


async def kill_and_finish(process, case, address, folder, step):
    """Gives whether the case had that many steps."""
    name = f"c{case.seed}-{step}"
    async with asyncio.timeout(120), Hosts(case, fault_chance=0) as hosts:
        effects = str(folder / name)
        keywords = {"address": address, "ports": hosts.ports, "name": name, "effects": effects, "kill_at": step}
        process.stdin.write(json.dumps({"seed": case.seed, **keywords}).encode() + b"\n")
        exit_code = int(await process.stdout.readline())
        assert exit_code in (0, -signal.SIGKILL)
        async with store_at(address, lease_s=LEASE_S) as store:
            before = await transcripts(store, name)
            app = App(case, hosts.ports, store, name, effects)
            await app.play()
            after = await transcripts(store, name)
            assert all(after[key][: len(entries)] == entries for key, entries in before.items())  # Guarantee 4.
            # A crash is charged as one request in each conversation, even if its hedge was under way too.
            hedges = len(app.conversations) if "hedge" in case.features else 0
            assert hosts.counts["requests"] <= await checks.attempts_charged(app) + hedges  # Guarantee 3.
            assert await checks.check(app) == [message for message in case.messages if message != case.refused]
    return exit_code != 0


async def transcripts(store, user):
    found = await store.conversations(user=user)
    return {info.id: list(await store.conversation(info.id, user=user).transcript()) for info in found}


async def kill_at_each_step(case, address, folder):
    """Gives the number of kills."""
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.stores.mixed_process", stdin=pipe, stdout=pipe
    )
    try:
        for kills, step in enumerate(count(random.Random(case.seed).randint(1, EVERY), EVERY)):
            try:
                if not await kill_and_finish(process, case, address, folder, step):
                    return kills
            except Exception as failure:
                failure.add_note(f"{case}, killed at step {step}, in {address}")
                raise
    finally:
        process.stdin.close()
        await process.communicate()


async def test_a_mixed_case_that_is_killed_is_finished_by_another_process(postgres, tmp_path):
    def address(seed):
        """A worker takes any conversation of its store, so each case has its own."""
        return postgres.new_database() if seed // 2 % 2 else str(tmp_path / f"{seed}.db")

    cases = [kill_at_each_step(case_to_kill(seed), address(seed), tmp_path) for seed in SEEDS]
    kills = await asyncio.gather(*cases, return_exceptions=True)
    print("kills:", kills)
    if failures := [each for each in kills if isinstance(each, Exception)]:
        raise ExceptionGroup("some cases broke a guarantee", failures)
    assert all(kills)
