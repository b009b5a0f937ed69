"""Real processes that are killed, frozen or starved, and a database that goes away."""

import asyncio
import os
import random
import signal
import sys
from collections import Counter
from contextlib import suppress
from itertools import count
from pathlib import Path

import pytest

from agentrt import Agent, StopCause, StoreError, ToolResult
from agentrt.testing import EventRecorder, ScriptedModel, call
from tests.stores.worker import LEASE_S, spender, working_agent
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time
BACKENDS = "SELECT pid FROM pg_stat_activity WHERE datname = current_database()"


async def worker(job, address, folder, number):
    arguments = ["-m", "tests.stores.worker", job, address, str(folder), str(number)]
    pipe = asyncio.subprocess.PIPE
    return await asyncio.create_subprocess_exec(sys.executable, *arguments, stdin=pipe, stdout=pipe)


async def finish(store, folder, number):
    """Resume what the worker left, and check all that came of it."""
    conversation = store.conversation(f"c{number}")
    while (info := await conversation.info()) and info.state == "live":
        await asyncio.sleep(LEASE_S / 4)
    if info is None:
        assert not (folder / "effects").exists()
        return
    before = [entry for entry in await conversation.transcript() if isinstance(entry, ToolResult)]
    if info.state == "interrupted":
        await working_agent(folder).stream_resume(conversation).detach()
    seen = await EventRecorder().read(store.run(info.run_id).follow())
    assert seen.text == "Working." * 3 + "All done." and seen.events[-1].stop_cause is StopCause.COMPLETED
    assert [event.seq for event in seen.events] == list(range(1, len(seen.events) + 1))
    results = [entry for entry in await conversation.transcript() if isinstance(entry, ToolResult)]
    handoffs = int((folder / "hands off").exists())
    assert len(results) == 4 + handoffs and results[: len(before)] == before
    assert seen.events[-1].usage.output_tokens == 20
    assert seen.names.count("HandedOff") == handoffs
    for result in results:
        assert result.outcome == "ok" or (result.outcome == "unknown" and result.name in ("once", "first"))


def assert_no_effect_twice(folder):
    lines = Counter((folder / "effects").read_text().splitlines() if (folder / "effects").exists() else ())
    assert len({line.split()[0] for line in lines}) == len(lines)  # A call that ran again had the same key.
    assert all(times == 1 for line, times in lines.items() if not line.startswith("c "))


@pytest.mark.parametrize("hands_off", [False, True])
async def test_a_process_killed_at_every_durable_step_resumes_and_completes(address, tmp_path, hands_off):
    async with store_at(address) as store, asyncio.TaskGroup() as finishing:
        for number in count(1):
            (folder := tmp_path / str(number)).mkdir()
            if hands_off:
                (folder / "hands off").touch()
            process = await worker("work", address, folder, number)
            await process.communicate()
            finishing.create_task(finish(store, folder, number))
            if process.returncode != -signal.SIGKILL:
                break
    assert number > 20 and process.returncode == 0
    for folder in filter(lambda path: path.is_dir(), tmp_path.iterdir()):
        assert_no_effect_twice(folder)


@pytest.mark.parametrize("number", [2, 3, 4, 5, 9])
async def test_a_process_frozen_past_its_lease_can_append_nothing_and_start_no_tool(address, tmp_path, number):
    async with store_at(address) as store:
        process = await worker("freeze", address, tmp_path, number)
        await asyncio.to_thread(os.waitid, os.P_PID, process.pid, os.WSTOPPED | os.WNOWAIT)
        try:
            await finish(store, tmp_path, number)
            before = list(await store.conversation(f"c{number}").transcript()), (tmp_path / "effects").read_text()
        finally:
            process.send_signal(signal.SIGCONT)
            said, _ = await process.communicate()
        assert said.split() == [b"ConversationBusy"]
        assert (list(await store.conversation(f"c{number}").transcript()), (tmp_path / "effects").read_text()) == before
    assert_no_effect_twice(tmp_path)


async def test_a_hundred_runs_in_two_processes_never_pass_a_tenants_cap(address, tmp_path):
    processes = [await worker("spend", address, tmp_path, 50) for _ in range(2)]
    await asyncio.sleep(1)
    spent = [float(said) for said, _ in await asyncio.gather(*(process.communicate(b"\n") for process in processes))]
    async with store_at(address) as store:
        assert 2.8 < sum(spent) == pytest.approx(await store.budget(usd=3).spent("t")) and sum(spent) <= 3


async def test_a_dead_runs_reservation_is_freed(address, tmp_path):
    await (await worker("die_reserving", address, tmp_path, 0)).communicate()
    async with store_at(address) as store:
        assert (await store._database.read("SELECT reserved FROM agentrt_budgets", {}))[0][0] > 2.9e9
        assert (await asyncio.wait_for(spender(store).run("go", tenant="t"), 5)).output == "x"


async def test_a_full_disk_fails_the_run_and_keeps_what_was_acknowledged(tmp_path):
    address = str(tmp_path / "store.db")
    said, _ = await (await worker("fill_disk", address, tmp_path, 600_000)).communicate()
    acknowledged, kind, message = said.decode().split(" ", 2)
    assert kind == "StoreError" and "disk" in message
    async with store_at(address) as store:
        answers = [message for message in await store.conversation("c").messages() if message.role == "assistant"]
    assert len(answers) == int(acknowledged) > 0


@pytest.mark.parametrize("comes_back", [True, False])
async def test_the_database_goes_away_in_mid_run(postgres, comes_back):
    async def outage() -> str:
        await asyncio.to_thread(postgres.control, "stop")
        restarts.append(asyncio.create_task(restart()))
        return "done"

    async def restart():
        await asyncio.sleep(0.3 if comes_back else 1.5)
        await asyncio.to_thread(postgres.control, "start")

    restarts, agent = [], Agent(ScriptedModel([call("outage"), "Done."]), tools=[outage])
    async with store_at(postgres.new_database(), reconnect_s=10 if comes_back else 0.5, lease_s=1) as store:
        conversation = store.conversation("c")
        [outcome] = await asyncio.gather(agent.run("go", conversation=conversation), return_exceptions=True)
        await restarts[0]
        if not comes_back:
            assert isinstance(outcome, StoreError) and "PostgreSQL" in str(outcome)
            outcome = await agent.resume(conversation)
        results = [entry.outcome for entry in await conversation.transcript() if isinstance(entry, ToolResult)]
    assert (outcome.output, results, len(restarts)) == ("Done.", ["ok" if comes_back else "unknown"], 1)


async def test_a_write_that_is_sent_twice_counts_once(address, tmp_path):
    async with store_at(address) as store:
        write = store._database.write

        async def twice(statements, parameters):
            if "entries" in parameters:
                await write(statements, parameters)
            return await write(statements, parameters)

        store._database.write = twice
        await working_agent(tmp_path).stream("go", conversation=store.conversation("c0")).detach()
        await finish(store, tmp_path, 0)


async def test_a_database_that_goes_silent_fails_the_run_in_bounded_time(postgres):
    async def freeze() -> None:
        await asyncio.sleep(0.3)  # Lets the store's own queries end.
        frozen.extend(int(pid) for (pid,) in await store._database.read(BACKENDS, {}))
        frozen.append(int((Path(postgres.folder) / "data/postmaster.pid").read_text().split()[0]))
        for pid in frozen:
            os.kill(pid, signal.SIGSTOP)

    frozen = []
    async with store_at(postgres.new_database(), reconnect_s=0.5) as store:
        try:
            with pytest.raises(StoreError, match="TimeoutError"):
                run = Agent(ScriptedModel([call("freeze")]), tools=[freeze]).run(
                    "go", conversation=store.conversation()
                )
                await asyncio.wait_for(run, 10)
        finally:
            for pid in frozen:
                os.kill(pid, signal.SIGCONT)


async def test_callers_that_leave_at_any_moment_cost_the_pool_no_connection(postgres):
    async def ask(number):
        with suppress(TimeoutError):
            async with asyncio.timeout(chance.uniform(0, 0.2) if number % 3 == 0 else None):
                [(answer, _)] = await database.read("SELECT :number, pg_sleep(0.002)", {"number": number})
                return answer

    chance = random.Random(0)
    async with store_at(postgres.new_database(), pool_size=2) as store:
        database = store._database
        answers = await asyncio.gather(*map(ask, range(200)))
        assert None in answers and all(
            answer == n or (answer is None and n % 3 == 0) for n, answer in enumerate(answers)
        )
        both = [database.read("SELECT pg_backend_pid(), pg_sleep(0.1)", {}) for _ in range(2)]
        assert len({rows[0][0] for rows in await asyncio.gather(*both)}) == 2
        async with asyncio.timeout(5):  # The store's own polling uses them now and then.
            while database._pool.get_idle_size() < 2:
                await asyncio.sleep(0.01)
