"""Following detached runs and sent messages, on both stores."""

import asyncio
import time
from contextlib import aclosing

import pytest
from attrs import evolve

from agentrt import Agent, Approve, StopCause, StoreError, tool
from agentrt.core.errors import EventsUnavailable, WrongUser
from agentrt.events import ReasoningDelta, RunStarted, TextDelta, ToolCallDelta
from agentrt.runtime.reader import Reader
from agentrt.stores import ANY_USER, Worker, batches, event_log, sweeper, writer
from agentrt.stores.database import key_of
from agentrt.stores.writes import Write
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.stores.test_contract import AWKWARD, WORDS, talker
from tests.stores.test_format import SAMPLES, execute
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time


async def events_of(run, after=0):
    return [event async for event in run.follow(after)]


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.01)


def count_reads(store):
    """The list of the statements that the store reads with from now on."""
    statements = []
    read = store._database.read

    async def counted(statement, parameters):
        statements.append(statement)
        return await read(statement, parameters)

    store._database.read = counted
    return statements


def held_agent(gate):
    """An agent whose tool waits for the gate."""

    async def hold() -> str:
        await gate.wait()
        return "ok"

    return Agent(ScriptedModel([call("hold"), "Done."]), tools=[hold])


def lead_of(child):
    model = ScriptedModel([call("child", task="Talk."), "Done."])
    return Agent(model, tools=[child.as_tool(description="Talks.")])


@pytest.fixture
def small_batches(monkeypatch):
    """A short run then has a log of several pages."""
    monkeypatch.setattr(writer, "EVENT_BATCH_S", 0.001)


@pytest.fixture
def streamed(monkeypatch):
    """The events that the runs' `stream()` readers get."""
    events = []
    push = Reader.push
    monkeypatch.setattr(Reader, "push", lambda reader, event: (events.append(event), push(reader, event)))
    return events


async def test_a_reader_leaves_one_replica_in_mid_answer_and_gets_each_event_once_from_another(address):
    async with store_at(address) as one, store_at(address) as two:
        run, seen = (
            await talker().stream("SECRET", conversation=one.conversation("c", tenant="t")).detach(),
            EventRecorder(),
        )
        async for event in (following := run.follow()):
            seen(event)
            if len(seen.events) == 5:
                await following.aclose()
        assert (await two.conversation("c", tenant="t").info()).state == "live"
        await seen.read(two.run(run.id, tenant="t").follow(after=seen.events[-1].seq))
        assert [event.seq for event in seen.events] == list(range(1, 45)) and seen.text == "".join(WORDS)
        assert "SECRET" not in repr(seen.events) and seen.events[1].request is None
        assert (await EventRecorder().read(run.follow(44))).events == []
        assert len(await one._database.read("SELECT 1 FROM agentrt_events", {})) < 20


async def test_events_expire_and_a_follower_is_told(address):
    async with store_at(address, event_retention_s=0.3) as store:
        run = await talker(0).stream("go", conversation=store.conversation("c")).detach()
        await asyncio.sleep(1)
        with pytest.raises(StoreError, match="expired"):
            await anext(run.follow())
        assert not await store._database.read("SELECT 1 FROM agentrt_events", {})
        assert len(await store.conversation("c").messages()) == 2


async def test_an_approval_that_outlasts_the_events_is_followed_from_its_resumption(address):
    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[tool(lambda: 1, name="pay", needs_approval=True)])
    async with store_at(address, event_retention_s=0.5) as store:
        await agent.stream("go", conversation=(conversation := store.conversation("c"))).detach()
        await asyncio.sleep(0.8)
        run = await agent.stream_resume(
            conversation, approvals={(await conversation.pending())[0].id: Approve()}
        ).detach()
        seen = await EventRecorder().read(run.follow())
    assert seen.events[0].resumed and seen.text == "Paid."


async def test_a_follower_is_told_of_a_run_that_was_replaced_and_of_a_wrong_cursor(address):
    async with store_at(address, drain_s=0) as store:
        first = await talker().stream("go", conversation=store.conversation("c")).detach()
        await asyncio.sleep(0.1)
    async with store_at(address) as store:
        handle = Agent(ScriptedModel([Reply(["x"] * 3000)])).stream("more", conversation=store.conversation("c"))
        second = await handle.detach()
        assert (await handle.result()).output == (await EventRecorder().read(second.follow())).text
        for following, says in ((store.run(first.id).follow(), "replaced"), (second.follow(9999), "no event 9999")):
            with pytest.raises(StoreError, match=says):
                await EventRecorder().read(following)


async def test_stored_events_do_not_repeat_the_history(address):
    async with store_at(address) as store:
        agent = Agent(ScriptedModel(["Hello."]))
        run = await agent.stream("go", conversation=store.conversation(), capture={"model_io": True}).detach()
        started, completed = [event async for event in run.follow() if hasattr(event, "request")]
    assert (started.request, completed.request, completed.response.text) == (None, None, "Hello.")


async def test_followers_get_what_a_reader_would_from_any_place(address, small_batches, streamed):
    child = Agent(ScriptedModel([Reply([AWKWARD, *WORDS * 3], gap_s=0.005)]), name="child")
    async with store_at(address) as store:
        run = await lead_of(child).stream("go", conversation=store.conversation(), children=True).detach()
        assert await events_of(run) == streamed
        assert sum(event.parent_run_id == run.id for event in streamed) > 120
        own = [index for index, event in enumerate(streamed) if event.run_id == run.id]
        later = await asyncio.gather(*(events_of(run, streamed[index].seq) for index in own))
        assert later == [streamed[index + 1 :] for index in own]
        assert await events_of(run) == streamed


async def test_a_sub_agents_events_go_on_after_an_interruption(address):
    agent = lead_of(talker(name="child"))
    async with store_at(address, drain_s=0) as store:
        run = await agent.stream("go", conversation=store.conversation("c"), children=True).detach()
        async with aclosing(run.follow()) as following:
            before = [await anext(following) for _ in range(12)]
    async with store_at(address) as store:
        run = await agent.stream_resume(store.conversation("c"), children=True).detach()
        everything = await events_of(run)
        last_own = [event for event in before if event.run_id == run.id][-1]
        repeats = len(before) - before.index(last_own) - 1
        assert repeats
        assert before + (await events_of(run, last_own.seq))[repeats:] == everything
    starts = [event for event in everything if isinstance(event, RunStarted) and event.parent_run_id]
    assert [start.resumed for start in starts] == [False, True]
    assert everything[-1].stop_cause is StopCause.COMPLETED


async def test_a_follower_is_told_if_a_sub_agents_events_have_expired(address):
    async with store_at(address) as store:
        run = (
            await lead_of(talker(name="child")).stream("go", conversation=store.conversation(), children=True).detach()
        )
        events = await events_of(run)
        waiting = events[next(index for index, event in enumerate(events) if event.parent_run_id) - 1]
        expired = event_log.position_of(waiting.seq) + 5
        await execute(address, f"UPDATE agentrt_events SET expires = 0 WHERE last_seq < {expired}")
        with pytest.raises(EventsUnavailable, match="expired"):
            await events_of(run, waiting.seq)


def test_every_kind_of_delta_is_read_back_exactly():
    now = time.time()
    events = [
        TextDelta("run", None, 1, now, 1, AWKWARD),
        TextDelta("run", None, 2, now - 1, 1, ""),
        TextDelta("run", None, 3, 0.1, 1, "a time that is no whole number of ticks"),
        TextDelta("run", None, 4, now, 2, "["),
        ReasoningDelta("run", None, 5, now, 2, "hm"),
        ToolCallDelta("run", None, 6, now, 2, 0, "pay", "{"),
        ToolCallDelta("run", None, 7, now, 2, 1, "pay", "}"),
        TextDelta("child", "run", 70, now, 1, "a"),
        TextDelta("child", "run", 3, now, 1, "b"),
        TextDelta("grandchild", "child", 4, now, 1, "c"),
    ]
    write = Write("", write=3)
    event_log.add_events(write, None, "run", events, 1)
    assert event_log.load_batch(write.parameters["events"], "run", write.parameters["log_position"]) == events


def test_a_row_with_two_deltas_takes_at_most_160_bytes():
    first = TextDelta("r" * 32, None, 5000, time.time(), 1, "abcd")
    write = Write("", write=2500)
    event_log.add_events(write, None, first.run_id, [first, evolve(first, seq=5001, time=first.time + 0.025)], 1)
    columns = 32 + 8 + 32 + 8
    postgres_header = 34
    assert postgres_header + columns + len(write.parameters["events"]) <= 160


@pytest.mark.parametrize("data", ["[", "[]", "[9,0,1,5,6]", "[0,0,1,5]", '[0,0,1,"a","b"]', "{}"])
async def test_a_damaged_log_fails_its_own_followers(tmp_path, data):
    address = str(tmp_path / "store.db")
    async with store_at(address) as store:
        bad, good = [await talker(0).stream("go", conversation=store.conversation()).detach() for _ in range(2)]
        await asyncio.gather(events_of(bad), events_of(good))
        await execute(address, f"UPDATE agentrt_events SET data = '{data}' WHERE run = '{key_of(None, bad.id)}'")
        error, events = await asyncio.gather(events_of(bad), events_of(good), return_exceptions=True)
    assert isinstance(error, StoreError)
    assert "damaged" in str(error)
    assert len(events) == 44


async def test_a_log_of_format_1_is_followed_read_only_and_goes_on_in_format_2(address, small_batches):
    await execute(address, (SAMPLES / "store-1.sql").read_text("utf-8"))
    async with store_at(address, read_only=True) as store:
        [info] = await store.conversations(tenant="acme")
        old = await events_of(store.run(info.run_id, tenant="acme"))
    model = ScriptedModel([Reply(WORDS * 3, gap_s=0.005)])
    agent = Agent(model, tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    async with store_at(address) as store:
        conversation = store.conversation(info.id, tenant="acme")
        [pending] = await conversation.pending()
        run = await agent.stream_resume(conversation, approvals={pending.id: Approve()}).detach()
        events = await events_of(run)
        assert events[: len(old)] == old
        assert [event.seq for event in events] == list(range(1, len(events) + 1))
        later = await asyncio.gather(*(events_of(run, event.seq) for event in events))
        assert later == [events[event.seq :] for event in events]


async def test_a_crowd_shares_its_queries_and_its_decoding_and_then_costs_nothing(address, monkeypatch):
    decoded = []
    load = batches.load_batch
    monkeypatch.setattr(batches, "load_batch", lambda *row: (decoded.append(row), load(*row))[1])
    gate = asyncio.Event()
    async with store_at(address) as one, store_at(address, read_only=True) as two:
        runs = [await held_agent(gate).stream("go", conversation=one.conversation()).detach() for _ in range(20)]
        reads = count_reads(two)
        began = time.monotonic()
        followers = asyncio.gather(*(events_of(two.run(run.id)) for run in runs * 100))
        await asyncio.sleep(0.5)
        gate.set()
        assert {events[-1].stop_cause for events in await followers} == {StopCause.COMPLETED}
        assert len(reads) < 10 + 100 * (time.monotonic() - began)
        assert len(decoded) == len(set(decoded))
        await until(lambda: all(task.done() for task in two._keeper.watcher._tasks.values()))


async def test_a_follower_that_stalls_holds_up_nobody_and_misses_nothing(address, small_batches):
    agent = Agent(ScriptedModel([Reply(WORDS * 4, gap_s=0.005)]))
    async with store_at(address) as store:
        run = await agent.stream("go", conversation=store.conversation("c")).detach()
        stalled = run.follow()
        first = await anext(stalled)
        events = await events_of(run)
        [tail] = store._keeper.watcher._watches[key_of(None, "c")].tails.values()
        assert len(tail.after(0)) < 32
        assert [first] + [event async for event in stalled] == events


async def test_a_sent_message_is_followed_by_its_user_alone(address):
    async with store_at(address) as one, store_at(address) as two:
        sent = await one.conversation("c", user="ann").send("go")
        for user in (None, "bob"):
            with pytest.raises(WrongUser):
                await events_of(two.run(sent.id, user=user))
        followers = asyncio.gather(*(events_of(two.run(sent.id, user=user)) for user in ("ann", ANY_USER)))
        await until(lambda: two._keeper.watcher._watches)
        async with Worker(one, talker(0)):
            assert [len(events) for events in await followers] == [44, 44]


async def test_a_message_that_steers_is_followed_as_the_run_that_took_it(address):
    gate = asyncio.Event()
    async with store_at(address) as store:
        conversation = store.conversation("c")
        run = await held_agent(gate).stream("go", conversation=conversation).detach()
        follower = asyncio.create_task(events_of(await conversation.send("And this.", when_busy="steer")))
        await until(lambda: store._keeper.watcher._watches)
        await asyncio.sleep(0.5)  # The run hears of the message.
        gate.set()
        assert await follower == await events_of(run)


@pytest.mark.parametrize("how", ["withdraw", "delete", "erase"])
async def test_a_message_that_is_removed_ends_its_followers(address, how):
    async with store_at(address) as one, store_at(address) as two:
        conversation = one.conversation("c", user="ann")
        sent = await conversation.send("go")
        follower = asyncio.create_task(events_of(two.run(sent.id, user="ann")))
        await until(lambda: two._keeper.watcher._watches)
        if how == "withdraw":
            await conversation.withdraw(sent.id)
        elif how == "delete":
            await conversation.delete()
        else:
            await one.erase(user="ann")
        with pytest.raises(EventsUnavailable, match="withdrawn, or its conversation was deleted"):
            await follower


async def test_erasing_a_live_run_ends_its_followers(address):
    async with store_at(address, drain_s=0) as store:
        run = await held_agent(asyncio.Event()).stream("go", conversation=store.conversation(user="ann")).detach()
        following = run.follow()
        await anext(following)
        await store.erase(user="ann")
        with pytest.raises(EventsUnavailable, match="deleted"):
            await EventRecorder().read(following)


async def test_closing_gives_followers_what_was_drained_and_ends_the_rest(address):
    async with store_at(address) as store:
        waiting = asyncio.create_task(events_of(await store.conversation().send("Nobody answers.")))
        run = await talker().stream("go", conversation=store.conversation()).detach()
        drained = asyncio.create_task(events_of(run))
    assert len(await drained) == 44
    with pytest.raises(StoreError, match="closed"):
        await waiting


async def test_followers_outlast_a_restart_and_are_told_of_a_longer_outage(postgres):
    address = postgres.new_database()
    gate = asyncio.Event()
    async with store_at(address) as patient, store_at(address, reconnect_s=0.2, read_only=True) as hasty:
        run = await held_agent(gate).stream("go", conversation=patient.conversation()).detach()
        outlasting = asyncio.create_task(events_of(run))
        following = hasty.run(run.id).follow()
        await anext(following)
        await asyncio.to_thread(postgres.control, "stop")
        try:
            with pytest.raises(StoreError, match="PostgreSQL"):
                await EventRecorder().read(following)
        finally:
            await asyncio.to_thread(postgres.control, "start")
        gate.set()
        assert await outlasting == await events_of(hasty.run(run.id))


async def test_changes_tell_of_messages_and_runs_and_not_of_deltas(address):
    async with store_at(address) as one, store_at(address) as two, asyncio.timeout(20):
        conversation = one.conversation("c")
        async with aclosing(two._keeper.watcher.changes(key_of(None, "c"))) as changes:
            await anext(changes)
            sent = await conversation.send("go")
            await anext(changes)
            await conversation.withdraw(sent.id)
            await anext(changes)
            await talker(0.02).stream("go", conversation=conversation).detach()
            count = 0
            while (await conversation.info()).state == "live":
                await anext(changes)
                count += 1
            assert 1 <= count <= 4
            await conversation.delete()
            await anext(changes)


async def test_replicas_sweep_together_in_steps_and_spare_what_has_not_expired(address, monkeypatch):
    async with store_at(address) as one, store_at(address) as two:
        numbers = "WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < 1800)"
        expires = "CASE WHEN n = 7 THEN 1e12 ELSE n END"
        rows = {
            "events": f"'run', n, 'c', '', {expires}",
            "cache (key, value, expires)": f"'k' || n, '', {expires}",
            "signals": f"'k' || n, '', '', 'taken', {expires}, ''",
            "reservations": f"'k' || n, '', 0, {expires}, 0",
        }
        for table, columns in rows.items():
            await execute(address, f"{numbers} INSERT INTO agentrt_{table} SELECT {columns} FROM numbers")
        steps = []
        write = one._database.write

        async def counted(statements, parameters):
            steps.append(deleted := await write(statements, parameters))
            return deleted

        monkeypatch.setattr(one._database, "write", counted)
        await asyncio.gather(sweeper.sweep(one._database), sweeper.sweep(two._database))
        assert max(map(len, steps)) <= 500
        await sweeper.sweep(one._database)
        for table in ("events", "cache", "signals", "reservations"):
            assert len(await one._database.read(f"SELECT 1 FROM agentrt_{table}", {})) == 1


async def test_followers_work_through_pgbouncer(postgres, pooled):
    address = pooled(postgres.new_database())
    async with store_at(address) as one, store_at(address) as two:
        runs = [await talker().stream("go", conversation=one.conversation()).detach() for _ in range(5)]
        followed = await asyncio.gather(*(events_of(two.run(run.id)) for run in runs * 20))
    assert {len(events) for events in followed} == {44}


@pytest.mark.parametrize("query", [batches._NEWEST, batches._OLDEST], ids=["newest", "oldest"])
async def test_postgres_reads_a_page_without_scanning_other_logs(postgres, query):
    address = postgres.new_database()
    async with store_at(address) as store:
        rows = "SELECT md5(CAST(n % 20 AS TEXT)), n, '', '', 1e12 FROM generate_series(1, 20000) n"
        await execute(address, f"INSERT INTO agentrt_events {rows}; ANALYZE")
        plan = await store._database.read(f"EXPLAIN {query}", {"cursors": "[]"})
    assert not any("Seq Scan" in line for (line,) in plan)


@pytest.mark.parametrize("column", ["user_id", "progress"])
async def test_a_damaged_conversation_fails_its_own_followers(address, column):
    async with store_at(address) as store:
        runs = []
        for name in ("damaged", "sound"):
            run = await Agent(ScriptedModel(["Hi"])).stream("Hi", conversation=store.conversation(name)).detach()
            await events_of(run)
            runs.append(run)
        await execute(address, f"""UPDATE agentrt_conversations SET {column} = 'x' WHERE id = '"damaged"'""")
        error, events = await asyncio.gather(*map(events_of, runs), return_exceptions=True)
    assert isinstance(error, StoreError)
    assert "is damaged" in str(error)
    assert events[-1].stop_cause is StopCause.COMPLETED
