"""What both stores do."""

import asyncio
from pathlib import Path

import pytest

from agentrt import Agent, Approve, ConfigError, ConversationBusy, Image, Prices, StopCause, StoreError, Usage, tool
from agentrt.events import CacheHit, RunCompleted, RunStarted, TextDelta
from agentrt.testing import EventRecorder, Reply, ScriptedModel, call
from tests.stores.test_format import SAMPLES, execute
from tests.support.databases import store_at
from tests.support.dialects import PNG
from tests.support.runs import read

pytestmark = pytest.mark.real_time
AWKWARD = "nul \0 half \ud83d é\n\u2028'; DROP TABLE x; --"
WORDS = [f"{n} " for n in range(40)]


async def echo(value: str) -> str:
    return value


def talker(gap_s=0.01, **options):
    return Agent(ScriptedModel(lambda _: Reply(WORDS, gap_s=gap_s)), **options)


async def test_a_conversation_is_whole_in_another_store_object(address):
    agent = Agent(ScriptedModel([call("echo", value=AWKWARD), AWKWARD, "Again."]), tools=[echo])
    async with store_at(address) as store:
        first = await agent.run([AWKWARD, Image(PNG)], conversation=store.conversation(AWKWARD, tenant=AWKWARD))
    async with store_at(address) as store:
        conversation = store.conversation(AWKWARD, tenant=AWKWARD)
        question, answer = await conversation.messages()
        assert (question.text, question.media, answer.text) == (AWKWARD, (Image(PNG),), AWKWARD)
        [info] = await store.conversations(tenant=AWKWARD)
        assert (info.id, info.tenant, info.state, info.run_id) == (AWKWARD, AWKWARD, "idle", first.run_id)
        fork = await conversation.fork(before=answer.id)
        assert (await agent.resume(store.conversation(fork.id, tenant=AWKWARD))).output == "Again."
        assert agent.model.requests[2].messages == agent.model.requests[1].messages
        assert await (await conversation.snapshot()).messages() == [question, answer]


async def test_tenants_are_kept_apart_and_conversations_are_paged_and_deleted(address):
    async with store_at(address) as store:
        for tenant, name in [("a", "1"), ("a", "2"), ("a", "3"), ("b", "1"), (None, "1"), ("null", "1")]:
            await store.conversation(name, tenant=tenant).append(f"{tenant} {name}")
        page = await store.conversations(tenant="a", limit=2)
        assert [info.id for info in (*page, *await store.conversations(tenant="a", after=page[-1].id))] == [
            "1",
            "2",
            "3",
        ]
        run = await talker(0).stream("go", conversation=store.conversation("1", tenant="a")).detach()
        await EventRecorder().read(run.follow())
        assert not await store.run(run.id, tenant="b").cancel()
        with pytest.raises(StoreError, match="has no run"):
            await anext(store.run(run.id, tenant="b").follow())
        with pytest.raises(ConfigError, match="tenant"):
            await talker().run("go", conversation=store.conversation("1", tenant="a"), tenant="b")
        await store.conversation("1", tenant="a").delete()
        assert await store.conversation("1", tenant="a").info() is None
        with pytest.raises(StoreError, match="no run"):
            await anext(run.follow())
        for tenant in ("b", None, "null"):
            assert [m.text for m in await store.conversation("1", tenant=tenant).messages()] == [f"{tenant} 1"]
        assert set(await store.tenants()) == {"a", "b", None, "null"}


async def test_of_many_writers_one_runs_and_the_rest_call_no_model(address):
    agent = talker()
    async with store_at(address) as one, store_at(address) as two:
        for _ in range(2):  # A new conversation, and then one that exists.
            runs = [agent.run("go", conversation=store.conversation("c")) for store in (one, two) * 5]
            outcomes = await asyncio.gather(*runs, return_exceptions=True)
            assert sum(isinstance(outcome, ConversationBusy) for outcome in outcomes) == 9
        assert len(agent.model.requests) == 2 and len(await one.conversation("c").messages()) == 4


async def test_a_lease_is_renewed_while_a_run_works(address):
    async with store_at(address, lease_s=0.4) as one, store_at(address) as two:
        async with Agent(ScriptedModel([Reply("x", delay_s=1.2)])).stream(
            "go", conversation=one.conversation("c")
        ) as run:
            await asyncio.sleep(0.9)
            assert [info.id for info in await two.conversations(state="live")] == ["c"]
            for change in (two.conversation("c").append("x"), two.conversation("c").delete()):
                with pytest.raises(ConversationBusy):
                    await change
            await run.result()
        await two.conversation("c").append("x")


async def test_any_process_may_answer_an_approval_and_only_one_answer_counts(address):
    ran = []
    pay = tool(lambda: ran.append(1), name="pay", needs_approval=True)
    agent = Agent(ScriptedModel([call("pay"), "Paid."]), tools=[pay])
    async with store_at(address) as store:
        await agent.run("go", conversation=store.conversation("c", tenant="t"))
    async with store_at(address) as one, store_at(address) as two:
        assert await one.tenants(state="waiting") == ["t"] and not await one.conversations(
            tenant="t", state="interrupted"
        )
        [pending] = await one.conversation("c", tenant="t").pending()
        clicks = [agent.resume(s.conversation("c", tenant="t"), approvals={pending.id: Approve()}) for s in (one, two)]
        outcomes = await asyncio.gather(*clicks, return_exceptions=True)
        assert sum(isinstance(outcome, ConversationBusy | ConfigError) for outcome in outcomes) == 1 and ran == [1]


async def test_a_run_is_steered_and_cancelled_from_another_replica(address):
    agent = talker(0.02)
    async with store_at(address) as one, store_at(address) as two:
        started = await agent.stream("go", conversation=one.conversation("c")).detach()
        run, seen = two.run(started.id), EventRecorder()
        assert await run.steer(AWKWARD)
        async for event in run.follow():
            seen(event)
            if isinstance(event, TextDelta) and (event.attempt, event.text) == (2, "0 "):
                assert await run.cancel()
        assert (
            seen.events[-1].stop_cause is StopCause.CANCELLED and agent.model.requests[1].messages[-1].text == AWKWARD
        )
        last = (await two.conversation("c").messages())[-1]
        assert last.incomplete and seen.text == "".join(WORDS) + last.text
        assert not await run.cancel() and not await run.steer("late")


@pytest.mark.parametrize("drain_s", [0, 5])
async def test_shutdown_drains_a_run_or_leaves_it_resumable(address, drain_s):
    agent = talker()
    async with store_at(address, drain_s=drain_s) as store:
        run = await agent.stream("go", conversation=store.conversation("c")).detach()
        await asyncio.sleep(0.1)
    async with store_at(address) as store:
        assert (await store.conversation("c").info()).state == ("idle" if drain_s else "interrupted")
        if not drain_s:
            with pytest.raises(StoreError, match="interrupted"):
                await EventRecorder().read(store.run(run.id).follow(wait_s=0))
            await agent.stream_resume(store.conversation("c")).detach()
        seen = await EventRecorder().read(store.run(run.id).follow())
    assert (
        seen.text == "".join(WORDS)
        and len(seen.of(RunCompleted)) == 1
        and len(seen.of(RunStarted)) == 1 + (not drain_s)
    )


async def test_detaching_needs_a_store_and_a_store_must_be_open(address):
    with pytest.raises(ConfigError, match="store"):
        await talker().stream("go").detach()
    with pytest.raises(StoreError, match="async with"):
        await store_at(address).conversation("c").messages()


async def test_the_cache_is_shared_and_expires(address):
    async with store_at(address) as one, store_at(address) as two:
        await talker(0, cache=one.cache()).run("go")
        assert (await read(talker(cache=two.cache()).stream("go")))[0].of(CacheHit)
        await one.cache().set("k", b"\0\xff", 0.2)
        assert await two.cache().get("k") == b"\0\xff"
        await asyncio.sleep(0.3)
        assert await two.cache().get("k") is None


@pytest.mark.parametrize("turns", [10, 200])
async def test_a_turn_takes_two_commits_and_stores_only_what_is_new(address, turns):
    agent = Agent(ScriptedModel([*(call("echo", value=f"{n:032}") for n in range(turns)), "Done."]), tools=[echo])
    async with store_at(address) as store:
        await agent.run("go", conversation=store.conversation("c"), config={"max_turns": 250})
        [(commits,)] = await store._database.read("SELECT writes FROM agentrt_conversations", {})
        [(size,)] = await store._database.read("SELECT sum(length(data)) FROM agentrt_entries", {})
    assert commits == 2 * (turns + 1) and size / (turns + 1) < 1000


async def test_a_tenants_budget_stops_a_run_as_its_own_would_and_leaves_other_tenants(address):
    def step(request):
        usage = Usage(20, output_tokens=min(400, request.max_tokens))
        return (
            Reply("So far.", usage=Usage(20, output_tokens=3))
            if request.tool_choice == "none"
            else Reply(calls=[call("x")], usage=usage)
        )

    async with store_at(address) as store:
        money, tokens = (
            store.budget(usd=lambda tenant: {"a": 2, "b": 4}[tenant], period="day"),
            store.budget(tokens=3000),
        )
        agent = Agent(ScriptedModel(step, prices=Prices(100, 1000)), meters=[money])
        for tenant, cap in (("a", 2), ("b", 4)):
            result = await agent.run("go", tenant=tenant)
            assert (result.stop_cause, result.output) == (StopCause.COST_BUDGET, "So far.")
            assert cap / 2 < await money.spent(tenant) == pytest.approx(result.cost_usd) and result.cost_usd <= cap
        result = await Agent(ScriptedModel(step), meters=[tokens]).run("go", tenant="a")
        assert result.stop_cause is StopCause.OUTPUT_TOKEN_BUDGET
        assert await tokens.spent("a") == result.usage.input_tokens + result.usage.output_tokens <= 3000


async def test_a_new_period_starts_afresh(address):
    async with store_at(address) as store:
        budget = store.budget(tokens=10**6, period=0.5)
        await talker(0, meters=[budget]).run("go")
        await asyncio.sleep(0.5)
        assert await budget.spent(None) == 0


async def test_budgets_listed_in_different_orders_do_not_wait_for_each_other(address):
    async with store_at(address) as store:
        budgets = [store.budget(tokens=10_000, period=period) for period in ("day", "month")]
        agents = [talker(0, meters=meters) for meters in (budgets, budgets[::-1])]
        results = await asyncio.wait_for(asyncio.gather(*(agent.run("go") for agent in agents * 3)), 10)
        assert {result.stop_cause for result in results} == {StopCause.COMPLETED}


@pytest.mark.parametrize("at", ["entries", "used"])
async def test_a_cancellation_during_a_commit_leaves_nothing_held(address, at):
    async with store_at(address) as store:
        write, conversation = store._database.write, store.conversation("c")

        async def interrupted(statements, parameters):
            rows = await write(statements, parameters)
            if at in parameters:
                store._database.write = write
                running.cancel()
                await asyncio.sleep(1)
            return rows

        store._database.write = interrupted
        running = asyncio.create_task(talker(meters=[store.budget(tokens=10**5)]).run("go", conversation=conversation))
        await asyncio.wait([running])
        assert (await conversation.info()).state == "idle"
        assert not await store._database.read("SELECT 1 FROM agentrt_budgets WHERE reserved > 0", {})


@pytest.mark.parametrize("options", [{"create": False}, {"read_only": True}])
async def test_a_store_that_must_exist_is_not_created(address, options):
    with pytest.raises(ConfigError, match=r"no such file|holds no agentrt store"):
        await store_at(address, **options).__aenter__()
    assert not await asyncio.to_thread(Path(address).exists)
    await execute(address, "CREATE TABLE mine (x BIGINT)")
    with pytest.raises(ConfigError, match="holds no agentrt store"):
        await store_at(address, **options).__aenter__()
    await execute(address, "CREATE TABLE agentrt_format (x BIGINT)")  # This would fail if the store had made it.


async def test_a_read_only_store_is_read_and_neither_migrated_nor_written(address):
    await execute(address, (SAMPLES / "store-1.sql").read_text("utf-8"))
    agent = talker()
    async with store_at(address, read_only=True) as store:
        [info] = await store.conversations(tenant="acme")
        assert await store.conversation(info.id, tenant="acme").messages()
        with pytest.raises(StoreError, match="read_only"):
            await agent.run("Hi", conversation=store.conversation("new"))
        assert (await store._database.read("SELECT version FROM agentrt_format", {}))[0][0] == 1
    assert not agent.model.requests
    async with store_at(address, create=False) as store:
        await store.conversation("new").append("Hi")
        assert (await store._database.read("SELECT version FROM agentrt_format", {}))[0][0] > 1
