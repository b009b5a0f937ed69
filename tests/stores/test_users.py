"""Conversations that have a user, their listing and budgets, and erasing them."""

import asyncio
from contextlib import aclosing, suppress
from datetime import UTC, datetime, timedelta

import pytest

from agentrt import Agent, AgentError, ConfigError, ConversationBusy, StopCause, ToolContext, tool
from agentrt.stores import ANY_USER, EventsUnavailable, Worker, WrongUser, schema
from agentrt.testing import ScriptedModel, call
from tests.stores.helpers import Gate, echoing, ending, texts
from tests.stores.test_format import SAMPLES, execute
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time
TOMORROW = datetime.now(UTC) + timedelta(days=1)


async def row_counts(store):
    tables = sorted(schema.TABLES - {"agentrt_format"})
    counts = {name: (await store._database.read(f"SELECT COUNT(*) FROM {name}", {}))[0][0] for name in tables}
    return {name.removeprefix("agentrt_"): count for name, count in counts.items() if count}


@pytest.mark.parametrize(("owner", "asker"), [("ann", None), ("ann", "bob"), (None, "bob"), ("ann", "ANY_USER")])
async def test_nothing_of_a_conversation_opens_for_another_user(address, owner, asker):
    agent = echoing()
    async with store_at(address) as store:
        mine = store.conversation("c", user=owner)
        old = await agent.stream("Hi", conversation=mine).detach()
        await ending(old)
        await agent.run("Again", conversation=mine)
        queued = await mine.send("Later", at=TOMORROW)
        before = await row_counts(store)
        theirs = store.conversation("c", user=asker)
        attempts = [theirs.messages, theirs.transcript, theirs.pending, theirs.info, theirs.snapshot, theirs.fork]
        attempts += [theirs.queued, theirs.delete, lambda: theirs.withdraw(queued.id), lambda: theirs.update(title="x")]
        attempts += [lambda: theirs.send("x"), lambda: theirs.append("x"), lambda: theirs.update(user="bob")]
        attempts += [lambda: agent.run("x", conversation=theirs), lambda: agent.resume(theirs)]
        attempts += [lambda: agent.run("x", conversation=mine, user="bob")]
        for run_id in (old.id, queued.id, (await mine.info()).run_id):
            run = store.run(run_id, user=asker)
            attempts += [run.cancel, lambda run=run: run.steer("x"), lambda run=run: ending(run)]
        for attempt in attempts:
            with pytest.raises(WrongUser) as caught:
                await attempt()
            assert "ann" not in str(caught.value)
        assert await store.conversations(user=asker) == []
        assert await row_counts(store) == before
        assert len(await store.conversation("c", user=ANY_USER).messages()) == 4


async def test_of_two_users_who_create_one_id_at_once_only_one_gets_it(address):
    async def race(store, name):
        ways = store.conversation(name, user="ann").send("ann"), store.conversation(name, user="bob").append("bob")
        await asyncio.gather(*ways, store.conversation(name, user="cy").send("cy"), return_exceptions=True)
        conversation = store.conversation(name, user=ANY_USER)
        assert [each.text for each in await conversation.messages() + await conversation.queued()] == [
            conversation.user
        ]

    async with store_at(address) as store:
        await asyncio.gather(*(race(store, f"c{number}") for number in range(30)))


async def test_a_users_conversations_are_listed_newest_first_with_titles(address):
    async with store_at(address) as store:
        for name, prompt in {"a": "  Where is\nmy order? ", "b": "word " * 50, "c": "Hi"}.items():
            await store.conversation(name, user="ann", metadata={"page": name}).append(prompt)
        await store.conversation("d", user="bob").append("Hi")
        await store.conversation("a", user="ann", metadata={"ignored": 1}).append("More")
        await store.conversation("c", user="ann").update(title="Renamed", metadata={"pinned": True})
        a, c, b = await store.conversations(user="ann")
        assert (a.id, a.title, a.user, a.metadata) == ("a", "Where is my order?", "ann", {"page": "a"})
        assert (c.title, c.metadata) == ("Renamed", {"pinned": True})
        assert b.title == "word " * 15 + "word…"
        assert await store.conversations(user="ann", after="a", limit=1) == [c]
        await store.conversation("c", user="ann").delete()
        assert await store.conversations(user="ann", after=c) == [b]
        assert [info.id for info in await store.conversations(user=ANY_USER)] == ["a", "b", "d"]
        fork = await store.conversation("a", user=ANY_USER).fork()
        info = await store.conversation(fork.id, user="ann").info()
        assert (info.title, info.metadata) == (a.title, a.metadata)


async def test_a_conversation_of_format_1_can_be_given_a_user_once(address):
    await execute(address, (SAMPLES / "store-1.sql").read_text("utf-8"))
    async with store_at(address) as store:
        conversation = store.conversation("sample", tenant="acme")
        await conversation.update(user="ann")
        assert len(await conversation.pending()) == 1
        assert [info.id for info in await store.conversations(tenant="acme", user="ann", state="waiting")] == ["sample"]
        with pytest.raises(ConfigError, match="has a user already"):
            await conversation.update(user="bob")


@pytest.mark.parametrize("metadata", [{"a": "x" * 20_000}, {"a": object()}, {1: 2}, {"a": float("nan")}, ["a"]])
def test_bad_metadata_is_refused_at_once(tmp_path, metadata):
    with pytest.raises(ConfigError, match="metadata"):
        store_at(str(tmp_path / "db")).conversation(metadata=metadata)


async def test_a_budget_per_user_outlasts_time_and_erasure(address, monkeypatch):
    async with store_at(address) as store:
        trial = store.budget(tokens=lambda tenant, user: 0 if user == "cy" else 10**6, per="user", period="total")
        agent = echoing(meters=[trial])
        await agent.run("Hi", conversation=store.conversation(tenant="acme", user="ann"))
        await agent.run("Hi", tenant="acme", user="ann")
        await agent.run("Hi", tenant="other", user="ann")
        assert (await agent.run("Hi", tenant="acme", user="cy")).stop_cause is StopCause.OUTPUT_TOKEN_BUDGET
        await store.erase(tenant="acme", user="ann")
        monkeypatch.setattr("time.gmtime", lambda: (2099, 1, 1, 0, 0, 0, 0, 1, 0))
        assert [await trial.spent("acme", user=user) for user in ("ann", "bob")] == [30, 0]
        with pytest.raises(ConfigError, match="pass user="):
            await trial.spent("acme")
        with pytest.raises(ConfigError, match="tenant, user"):
            store.budget(tokens=lambda tenant: 1, per="user")
        with pytest.raises(ConfigError, match='per="user"'):
            await store.budget(tokens=1).spent("acme", user="ann")


async def fill(store, agent, tenant, user):
    conversation = store.conversation(f"of {user}", tenant=tenant, user=user, metadata={"note": f"MARK-{user}"})
    await ending(await conversation.send(f"MARK-{user}"))
    await conversation.send(f"MARK-{user} later", at=TOMORROW, key=f"MARK-{user}")
    return conversation


async def test_erasing_a_user_leaves_nothing_of_theirs_and_all_of_others(address, tmp_path):
    async with store_at(address) as store, Worker(store, agent := echoing(cache=store.cache())):
        await fill(store, agent, "acme", "bob")
        await fill(store, agent, "acme", None)
        await agent.run("Hi", tenant="other", user="ann")
        before = await row_counts(store)
        await (await fill(store, agent, "acme", "ann")).fork()
        await agent.run("MARK-ann in memory", tenant="acme", user="ann")
        assert await store.erase(tenant="acme", user="ann") == 2
        assert await row_counts(store) == before
        assert not any(b"MARK-ann" in path.read_bytes() for path in tmp_path.iterdir())
        for keywords in (
            {"tenant": "acme", "user": None},
            {},
            {"tenant": None},
            {"tenant": "acme", "user": ""},
            {"user": "bob"},
        ):
            with pytest.raises(ConfigError):
                await store.erase(**keywords)
        assert await store.erase(tenant="acme") == 2
        assert await row_counts(store) == {"cache": 1}


async def test_deleting_drops_its_replies_and_those_with_no_owner(address):
    async with store_at(address) as store, Worker(store, agent := echoing(cache=store.cache())):
        await fill(store, agent, "acme", "bob")
        before = await row_counts(store)
        await store.cache().set("no owner", b"reply", None)
        await (await fill(store, agent, "acme", "ann")).delete()
        assert await row_counts(store) == before


async def test_a_run_that_is_erased_stores_nothing_more(address):
    entered, erased = asyncio.Event(), asyncio.Event()

    async def remind(ctx: ToolContext) -> None:
        entered.set()
        await erased.wait()
        await ctx.conversation.send("Reminder")

    async def slow(request, ctx, call_next):
        entered.set()
        await erased.wait()
        return await call_next(request)

    async with store_at(address) as store:
        with_tool = Agent(ScriptedModel([call("remind"), "Done."]), tools=[remind])
        for agent in (with_tool, echoing(middleware=[slow], cache=store.cache())):
            entered.clear()
            erased.clear()
            conversation = store.conversation(user="ann")
            async with agent.stream("Hi", conversation=conversation) as run:
                await entered.wait()
                with pytest.raises(ConversationBusy):
                    await conversation.delete()
                assert await store.erase(user="ann") == 1
                erased.set()
                with pytest.raises(ConversationBusy, match="erased"):
                    await run.result()
            assert await row_counts(store) == {}
            with pytest.raises(EventsUnavailable):
                await ending(store.run(run.id, user="ann"))


async def test_a_delete_that_races_writes_leaves_all_or_nothing(address):
    async def after(steps, action):
        for _ in range(steps):
            await asyncio.sleep(0)
        with suppress(AgentError):
            await action

    async with store_at(address) as store:
        for attempt in range(150):
            await store.conversation("c").append("old")
            writes = store.conversation("c").append("raced"), store.conversation("c").send("raced")
            await asyncio.gather(*writes, after(attempt, store.conversation("c").delete()), return_exceptions=True)
            await store.conversation("c").delete()
            assert await row_counts(store) == {}


async def test_a_fork_that_races_an_erasure_does_not_outlive_it(address):
    async def soon(steps, action):
        await asyncio.sleep(steps / 10_000)
        await action

    async with store_at(address) as store:
        for steps in range(30):
            conversation = store.conversation(user="ann")
            await conversation.append("Hi")
            await asyncio.gather(conversation.fork(), soon(steps, store.erase(user="ann")), return_exceptions=True)
            for info in await store.conversations(user="ann"):  # It may be a fork of what was already gone.
                assert await store.conversation(info.id, user="ann").messages() == []
            await store.erase(user="ann")


async def test_a_handle_does_not_bring_deleted_metadata_back(address):
    async with store_at(address) as store:
        await store.conversation("c", metadata={"private": 1}).append("Hi")
        conversation = store.conversation("c")
        await conversation.delete()
        await conversation.append("Hi")
        assert (await conversation.info()).metadata == {}


async def test_watching_tells_of_each_change_and_only_its_user(address):
    async with store_at(address) as store, store_at(address) as other:
        async with aclosing(store.conversation("c", user="ann").watch()) as changes:
            assert await anext(changes) is None
            await other.conversation("c", user="ann").append("Hi")
            assert (await anext(changes)).title == "Hi"
        with pytest.raises(WrongUser):
            await anext(store.conversation("c").watch())


async def test_the_migration_removes_what_a_raced_delete_left(address):
    ghost = """INSERT INTO agentrt_entries SELECT conversation, 20, '{"type":"user","content":"deleted"}'
        FROM agentrt_entries WHERE position = 0"""
    await execute(address, (SAMPLES / "store-1.sql").read_text("utf-8") + ghost)
    async with store_at(address) as store:
        await store.conversation("sample", tenant="acme").append("new")
        assert (await texts(store.conversation("sample", tenant="acme")))[-1] == "new"


async def test_pruning_spares_what_is_recent_or_unfinished(address):
    gate = Gate()
    asking = Agent(ScriptedModel([call("pay")]), tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    async with store_at(address, drain_s=0) as store:
        await store.conversation("old", tenant="acme", user="ann").append("Hi")
        await asking.run("Pay.", conversation=store.conversation("waiting"))
        await store.conversation("queued").send("Hi", at=TOMORROW)
        await gate.agent.stream("wait", conversation=store.conversation("live")).detach()
        await gate.entered.wait()
        await store._database.write(("UPDATE agentrt_conversations SET updated = updated - 7200",), {})
        await store.conversation("recent").append("Hi")
        assert await store.prune(idle_for=timedelta(hours=1)) == 1
        assert await store.prune(idle_for=0) == 1
        assert [info.id for info in await store.conversations()] == ["live", "queued", "waiting"]
        with pytest.raises(ConfigError, match="idle_for"):
            await store.prune(idle_for=-1)


async def test_a_title_is_what_the_input_validator_passed(address):
    agent = echoing(input_validator=lambda message, ctx: message.text != "bad" and message.text.replace("4111", "****"))
    async with store_at(address) as store:
        conversation = store.conversation()
        for prompt in ("bad", "Card 4111"):
            await agent.run(prompt, conversation=conversation)
        assert (await conversation.info()).title == "Card ****"


@pytest.mark.parametrize("whom", [{"tenant": "acme", "user": "ann"}, {"tenant": "acme"}])
async def test_a_run_in_memory_caches_no_reply_once_its_user_is_erased(address, whom):
    async with store_at(address) as store, store_at(address) as eraser:

        async def close_account() -> None:
            await eraser.erase(**whom)

        model = ScriptedModel([call("close_account"), "Goodbye, Ann.", "Hello."])
        agent = Agent(model, tools=[close_account], cache=store.cache())
        await agent.run("I am Ann.", tenant="acme", user="ann")
        assert await row_counts(store) == {}
        await agent.run("I am new.", tenant="acme", user="ann")
        assert await row_counts(store) == {"cache": 1}
