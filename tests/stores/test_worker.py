"""A Worker's recovery, fairness and shutdown, and workers in processes that are killed."""

import asyncio
import os
import random
import sys
from collections import Counter
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import pytest

from agentrt import Agent, ConfigError, ConversationBusy, ModelError, StopCause, StoreError
from agentrt.events import RunCompleted, RunFailed
from agentrt.stores import ANY_USER, Worker
from agentrt.testing import Reply, ScriptedModel
from tests.stores.helpers import Gate, echo, echoing, ending, state_of, texts, until
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time
ROOT = Path(__file__).parents[2]


async def interrupted(address, gate, name="c", **options):
    async with store_at(address, drain_s=0) as store:
        run = await gate.agent.stream("wait", conversation=store.conversation(name, user="ann"), **options).detach()
        await gate.entered.wait()
    return run.id


async def test_an_interrupted_run_is_resumed_with_its_deps_by_the_agent_for_its_conversation(address):
    run_id = await interrupted(address, Gate(), deps="first")
    seen = []
    gate = Gate()

    async def agent_for(info):
        return Agent(gate.agent.model, tools=[gate.wait], guards=[lambda ctx: seen.append((ctx.deps, ctx.user))])

    async with store_at(address) as store, Worker(store, agent_for, options=lambda info: {"deps": info.user * 2}):
        assert (await ending(store.run(run_id, user="ann"))).stop_cause is StopCause.COMPLETED
    assert seen == [("annann", "ann")]
    assert gate.calls == 0


async def test_a_run_that_has_ended_is_never_revived(address):
    gate = Gate()
    run_id = await interrupted(address, gate)
    asked, stopped = asyncio.Event(), asyncio.Event()

    async def options(info):
        asked.set()
        await stopped.wait()
        return {}

    failing = Agent(ScriptedModel([ModelError("no")]))
    async with store_at(address) as store:
        with suppress(ModelError):
            await failing.run("Hi", conversation=store.conversation("failed"))
        async with Worker(store, gate.agent, options=options):
            await asked.wait()  # The worker has claimed the run, and the user stops it only now.
            run = store.run(run_id, user="ann")
            assert await run.cancel()
            stopped.set()
            assert (await ending(run)).stop_cause is StopCause.CANCELLED
            assert not await run.cancel()
            await ending(await store.conversation().send("The worker has had its chance."))
        assert await texts(store.conversation("c", user="ann")) == ["wait"]
        assert await texts(store.conversation("failed")) == ["Hi"]


async def test_a_message_that_interrupts_ends_an_interrupted_run(address):
    run_id = await interrupted(address, Gate())
    async with store_at(address) as store:
        urgent = await store.conversation("c", user="ann").send("urgent", when_busy="interrupt")
        async with Worker(store, echoing()):
            await ending(urgent)
        assert (await ending(store.run(run_id, user="ann"))).stop_cause is StopCause.CANCELLED


async def test_a_run_that_is_not_to_be_recovered_is_left_alone(address):
    gate = Gate()
    async with store_at(address, drain_s=0) as store:
        await gate.agent.stream("wait", conversation=store.conversation("c", recover=False)).detach()
        await gate.entered.wait()
    async with store_at(address) as store, Worker(store, gate.agent):
        await store.conversation("c").send("behind it")
        await ending(await store.conversation().send("The worker has had its chance."))
        assert await state_of(store.conversation("c")) == "interrupted"


@pytest.mark.parametrize(
    "fault",
    [KeyError("SECRET"), ConversationBusy("another"), asyncio.CancelledError(), None, {"approvals": {}}, {"depz": 1}],
)
async def test_a_message_that_cannot_start_fails_and_holds_up_nothing(address, fault, caplog):
    errors, tries = [], []

    def options(info):
        if info.id != "bad" or len(tries) == 3:
            return {}
        tries.append(info)
        if isinstance(fault, BaseException):
            raise fault
        return fault

    async with store_at(address, lease_s=0.4) as store:
        conversation = store.conversation("bad")
        bad, behind, other = (
            await conversation.send("one"),
            await conversation.send("two"),
            await store.conversation().send("Hi"),
        )
        async with Worker(
            store, echoing(), options=options, max_tries=3, concurrency=1, on_error=lambda e, _: errors.append(e)
        ):
            failed = await ending(bad)
            assert (await ending(other)).time < failed.time
            await ending(behind)
        assert isinstance(failed, RunFailed)
        assert [type(error).__name__ for error in errors] == [failed.error] * 3
        assert await texts(conversation) == ["one", "two", "re: two"]
        assert "SECRET" not in caplog.text


async def test_runs_that_failed_to_start_still_run_side_by_side(address):
    gate, asked = Gate(), Counter()

    def options(info):
        asked[info.id] += 1
        assert asked[info.id] > 3
        return {}

    async with store_at(address, lease_s=0.4) as store, Worker(store, gate.agent, options=options, drain_s=0):
        for _ in range(3):
            await store.conversation().send("wait")
        await until(lambda: gate.calls, 3)


async def test_a_damaged_conversation_is_reported_and_kept(address):
    errors = []
    async with store_at(address, lease_s=0.2) as store:
        await store.conversation("c").append("Hi")
        await store._database.write(("UPDATE agentrt_entries SET data = 'x'",), {})
        await store.conversation("c").send("Hello?")
        async with Worker(store, echoing(), max_tries=2, on_error=lambda error, info: errors.append(error)):
            await until(lambda: len(errors) > 5)
        assert {type(error) for error in errors} == {StoreError}
        assert len(await store.conversation("c").queued()) == 1


async def test_a_failed_run_is_reported_and_the_next_message_is_answered(address):
    errors = []
    agent = Agent(ScriptedModel([ModelError("no"), "Yes."]))
    async with (
        store_at(address) as store,
        Worker(store, agent, on_error=lambda e, info: errors.append((str(e), info.id))),
    ):
        await store.conversation("c").send("one")
        assert isinstance(await ending(await store.conversation("c").send("two")), RunCompleted)
    assert errors == [("no", "c")]


async def test_tenants_take_turns_within_the_concurrency(address):
    order, under_way = [], Counter()

    def count(event):
        if type(event).__name__ == "RunStarted":
            order.append(event.tenant)
            under_way["now"] += 1
            under_way["most"] = max(under_way.values())
        elif isinstance(event, RunCompleted):
            under_way["now"] -= 1

    agent = Agent(ScriptedModel(lambda request: Reply("Hi", delay_s=0.03)), observers=[count])
    async with store_at(address) as store:
        runs = [await store.conversation(tenant=tenant).send("Hi") for tenant in ["big"] * 40 + ["a", "z", None] * 2]
        async with Worker(store, agent, concurrency=4):
            await asyncio.gather(*map(ending, runs))
    assert order[12:] == ["big"] * 34
    assert under_way["most"] == 4


async def test_leaving_the_block_drains_and_leaves_the_rest_to_another_worker(address):
    gate = Gate()
    prepared = asyncio.Event()

    async def options(info):
        if info.id == "preparing":
            prepared.set()
            await asyncio.Event().wait()
        return {}

    slow = Agent(ScriptedModel(lambda request: Reply(echo(request), delay_s=0.2)))
    async with store_at(address, lease_s=600) as store:
        async with Worker(store, lambda info: slow if info.id == "slow" else gate.agent, options=options, drain_s=1):
            runs = [await store.conversation(name).send("wait") for name in ("slow", "stuck", "preparing")]
            await gate.entered.wait()
            await prepared.wait()
            await anext(events := runs[0].follow())
            await events.aclose()
        assert [await state_of(store.conversation(name)) for name in ("slow", "stuck")] == ["idle", "interrupted"]
        assert len(await store.conversation("preparing").queued()) == 1
        async with Worker(store, echoing(tools=[gate.wait])):
            assert {(await ending(run)).stop_cause for run in runs} == {StopCause.COMPLETED}


async def test_a_worker_says_what_is_wrong_with_its_arguments(tmp_path):
    store = store_at(str(tmp_path / "db"))
    for keywords in ({"agent": "gpt"}, {"agent": Agent}, {"options": {"deps": 1}}, {"concurrency": 0}, {"store": "db"}):
        with pytest.raises(ConfigError, match=next(iter(keywords))):
            Worker(**{"store": store, "agent": echoing(), **keywords})
    with pytest.raises(StoreError, match="not open"):
        await Worker(store, echoing()).__aenter__()


class Fleet:
    """Worker processes that are started again when they die."""

    def __init__(self, *arguments):
        self.arguments, self.ready, self.deaths = [*map(str, arguments)], set(), 0

    async def keep_one(self):
        while True:
            command = sys.executable, "-m", "tests.stores.fleet", *self.arguments
            process = await asyncio.create_subprocess_exec(*command, cwd=ROOT, stdout=asyncio.subprocess.PIPE)
            try:
                assert await process.stdout.readline()
                self.ready.add(process)
                await process.wait()
                self.deaths += 1
            finally:
                self.ready.discard(process)
                with suppress(ProcessLookupError):
                    process.kill()
                await process.communicate()

    async def kill_at_random(self, effects):
        """Kills go by the work done. By the clock, a busy machine's workers would die before they had done any."""
        chance = random.Random(0)
        effects.touch()
        while True:
            due = effects.read_text().count("\n") + chance.randint(1, 50)
            while effects.read_text().count("\n") < due:
                await asyncio.sleep(0.02)
            await asyncio.sleep(chance.uniform(0, 0.1))
            with suppress(ProcessLookupError, IndexError):
                chance.choice([*self.ready]).kill()


@asynccontextmanager
async def meanwhile(*coroutines):
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(each) for each in coroutines]
        yield
        for task in tasks:
            task.cancel()


async def test_a_run_that_kills_its_process_is_marked_failed_and_its_neighbours_are_not(address, tmp_path):
    fleet = Fleet(address, tmp_path, 0.4)
    async with store_at(address) as store:
        poison = await store.conversation("poison").send("poison")
        others = [await store.conversation().send("slow") for _ in range(2)]
        async with meanwhile(fleet.keep_one()):
            assert (await ending(poison)).error == "ProcessDied"
            assert [(await ending(run)).stop_cause for run in others] == [StopCause.COMPLETED] * 2
    assert fleet.deaths == 5


async def test_stop_holds_for_a_run_whose_process_has_just_died_even_if_its_caller_leaves(address, tmp_path):
    fleet = Fleet(address, tmp_path, 1)
    async with store_at(address, lease_s=1) as store:
        runs = [await store.conversation(name).send("slow") for name in "ab"]
        async with meanwhile(fleet.keep_one()):
            for name in "ab":
                await until(lambda name=name: state_of(store.conversation(name)), "live")
        async with meanwhile(runs[0].cancel()):
            await until(lambda: store._keeper.signals._awaited != {})
        await until(lambda: state_of(store.conversation("a")), "interrupted")
        await store.conversation("a").append("[The user pressed Stop]")
        agent = echoing()
        async with Worker(store, agent):
            assert await runs[1].cancel()
            assert [(await ending(run)).stop_cause for run in runs] == [StopCause.CANCELLED] * 2
        assert agent.model.requests == []


async def test_messages_are_answered_once_and_in_order_by_workers_that_are_killed(address, tmp_path):
    names = [f"c{number}" for number in range(int(os.environ.get("AGENTRT_FLEET_CONVERSATIONS", "100")))]
    fleet = Fleet(address, tmp_path, 1)

    async def talk(store, name):
        conversation = store.conversation(name, tenant=name[-1], user=name)
        runs = [await conversation.send(f"{name} {number}") for number in range(10)]
        for run in runs:
            await ending(run)

    async with store_at(address) as store:
        async with meanwhile(*(fleet.keep_one() for _ in range(3)), fleet.kill_at_random(tmp_path / "effects")):
            await asyncio.gather(*(talk(store, name) for name in names))
        for name in names:
            expected = [text for number in range(10) for text in (f"{name} {number}", f"re: {name} {number}")]
            assert await texts(store.conversation(name, tenant=name[-1], user=ANY_USER)) == expected
    effects = Counter((tmp_path / "effects").read_text().splitlines())
    print(f"{fleet.deaths} processes were killed, and {len(effects)} tools had their effect.")
    assert set(effects.values()) == {1}
    assert fleet.deaths >= 3
