"""A store's memory: notes of one tenant and user, within limits, until they are erased."""

import asyncio
import json
import subprocess

import pytest

from agentrt import Agent, ConfigError, Conversation, ConversationBusy, Toolset
from agentrt._util.word_search import ranked
from agentrt.stores import PostgresStore, SQLiteStore
from agentrt.testing import Reply, ScriptedModel, call
from agentrt.tools import defer

pytestmark = pytest.mark.real_time

ANN = {"tenant": "acme", "user": "ann"}


def opened(address, **options):
    return (SQLiteStore if address.endswith(".db") else PostgresStore)(address, **options)


def bytes_in(folder):
    """Another process reads them, since closing the file here would drop this one's locks."""
    return subprocess.run(["cat", *folder.iterdir()], capture_output=True, check=True).stdout


def keep(text):
    return call("keep_note", text=text)


async def results(store, *calls, conversation=None, **keywords):
    model = ScriptedModel([Reply(calls=list(calls)), "Done."])
    agent = Agent(model, tools=[store.memory()], **keywords)
    await agent.run("Go.", conversation=conversation or store.conversation(**ANN))
    return model.requests[-1].messages[-len(calls) :]


async def texts(store, **owner):
    return [note.text for note in await store.memory().notes(**owner or ANN)]


async def test_notes_reach_later_conversations_of_their_user_only(address):
    text = 'Is vegan. \0 "}] 猫'
    async with opened(address) as store:
        [kept] = await results(store, keep(text))
        note_id = json.loads(kept.text)["id"]
        for other in ({"tenant": "acme", "user": "bob"}, {"tenant": "zeta", "user": "ann"}, {**ANN, "tenant": None}):
            calls = call("search_notes", query=""), call("forget_note", note_id=note_id)
            found, _ = await results(store, *calls, conversation=store.conversation(**other))
            assert json.loads(found.text)["total"] == 0
            assert not await store.memory().forget(note_id, **other)
        [found] = await results(store, call("search_notes", query="VEGAN food"))
        assert json.loads(found.text)["notes"] == [{"id": note_id, "text": text}]
        assert (await results(store, call("search_notes", query="*")))[0].text == found.text
        await results(store, call("forget_note", note_id=note_id), keep("Other."), conversation=Conversation(**ANN))
        assert await texts(store) == ["Other."]
        assert await store.memory().clear(**ANN) == 1


async def test_a_run_without_a_user_is_refused_before_any_model(tmp_path):
    async def guard(ctx):
        await ctx.side_call("Is this fine?", purpose="check")

    model = ScriptedModel(["Hi."])
    async with SQLiteStore(tmp_path / "store.db") as store:
        memory = store.memory()
        for conversation in (store.conversation(tenant="acme"), None):
            with pytest.raises(ConfigError, match="has a user"):
                await Agent(model, tools=[memory], guards=[guard]).run("Hi.", conversation=conversation)
        with pytest.raises(ConfigError, match="has a user"):
            await Agent(model, tools=[defer(memory)], guards=[guard]).run("Hi.")
        assert not model.requests
        await Agent(model, tools=[Toolset(lambda ctx: memory.tools(ctx) if ctx.user else [])]).run("Hi.")
        with pytest.raises(ConfigError, match="user"):
            await memory.notes(tenant="acme", user=None)


async def test_limits_hold_for_runs_that_race(address, monkeypatch):
    monkeypatch.setattr("agentrt.stores.memory.MAX_NOTES", 12)
    async with opened(address) as store:
        assert all(each.is_error for each in await results(store, keep("a" * 1001), keep(" ")))
        outcomes = await asyncio.gather(*(results(store, keep(f"Fact {number}")) for number in range(20)))
        assert sum(result.is_error for [result] in outcomes) == 8
        assert len(await texts(store)) == 12
        [found] = await results(store, call("search_notes", query="fact (a+)+$ %_' " * 50_000))
        assert len(json.loads(found.text)["notes"]) == 10


async def test_a_call_that_runs_again_keeps_one_note(address):
    written = asyncio.Event()

    async def hang(tool_call, ctx, call_next):
        result = await call_next(tool_call)
        if not written.is_set():
            written.set()
            await asyncio.Event().wait()
        return result

    model = ScriptedModel([keep("Is vegan."), "Done."])
    async with opened(address, drain_s=0) as store:
        agent = Agent(model, tools=[store.memory()], tool_middleware=[hang])
        await agent.stream("Go.", conversation=store.conversation("c", **ANN)).detach()
        await asyncio.wait_for(written.wait(), 30)
    async with opened(address) as store:
        await Agent(model, tools=[store.memory()], tool_middleware=[hang]).resume(store.conversation("c", **ANN))
        assert not model.requests[-1].messages[-1].is_error
        assert await texts(store) == ["Is vegan."]


async def test_only_erase_removes_notes_and_leaves_nothing_in_the_file(address, tmp_path):
    async with opened(address) as store:
        conversation = store.conversation(**ANN)
        await results(store, *(keep(f"{number} " + "quince " * 100) for number in range(9)), conversation=conversation)
        await results(store, keep("Stays."), conversation=store.conversation(tenant="acme", user="bob"))
        await conversation.delete()
        await store.prune(idle_for=0)
        assert len(await texts(store)) == 9
        with pytest.raises(ConfigError, match="under a tenant"):
            await store.erase(user="ann")
        assert await store.erase(**ANN) == 0
        assert await texts(store) == []
        assert await texts(store, tenant="acme", user="bob") == ["Stays."]
        if address.endswith(".db"):
            assert b"quince" not in bytes_in(tmp_path)
        await store.erase(tenant="acme")
        assert await texts(store, tenant="acme", user="bob") == []


@pytest.mark.parametrize("moment", ["before the call", "before the write"])
async def test_a_run_that_is_erased_keeps_nothing_even_if_its_id_is_used_again(address, moment, monkeypatch):
    async def erase():
        await store.erase(**ANN)
        await Agent(ScriptedModel(["Hi."])).run("Hi.", conversation=conversation)

    async def layer(tool_call, ctx, call_next):
        if moment == "before the call":
            await erase()
        return await call_next(tool_call)

    async def write(statements, parameters):
        if "slot" in parameters:
            await erase()
        return await real_write(statements, parameters)

    async with opened(address) as store:
        conversation = store.conversation("c", **ANN)
        real_write = store._database.write
        if moment == "before the write":
            monkeypatch.setattr(store._database, "write", write)
        with pytest.raises(ConversationBusy):
            await results(store, keep("Too late."), conversation=conversation, tool_middleware=[layer])
        assert await texts(store) == []


async def test_a_sub_agent_keeps_notes_for_its_parents_user(address):
    async with opened(address) as store:
        child = Agent(ScriptedModel([keep("Is vegan."), "Kept."]), tools=[store.memory()])
        helper = child.as_tool(name="helper", description="Helps.")
        parent = Agent(ScriptedModel([call("helper", task="Note it."), "Done."]), tools=[helper])
        await parent.run("Go.", conversation=store.conversation(**ANN))
        assert await texts(store) == ["Is vegan."]


NOTES = [
    "Has two cats.",
    "Is allergic to crème.",
    "用户住在北京。喜欢猫",
    "コーヒーが好き",
    "ชอบกินข้าวผัด",
    "서울에 산다",
    "मुझे चाय पसंद है",
    "Uses GitHub.",
    "Любит собаку.",
    "His son is Will.",
]


@pytest.mark.parametrize(
    ("query", "position"),
    [
        ("cat", 0),
        ("allergies", 1),
        ("CREME", 1),
        ("北京天气", 2),
        ("猫", 2),
        ("ｺｰﾋｰ", 3),
        ("ข้าว", 4),
        ("서울", 5),
        ("चाय", 6),
        ("github", 7),
        ("собаки", 8),
        ("Will", 9),
        ("is he allergic", 1),
    ],
)
def test_the_search_finds_words_in_any_script(query, position):
    assert ranked(query, NOTES) == [position]


async def test_a_forgotten_tenant_is_refused_and_not_taken_for_no_notes(address):
    async with opened(address) as store:
        await results(store, keep("Is vegan."))
        memory = store.memory()
        for asked in (memory.notes(user="ann"), memory.clear(user="ann"), memory.forget("id", user="ann")):
            with pytest.raises(ConfigError, match="pass tenant="):
                await asked
        assert await memory.clear(tenant=None, user="ann") == await memory.clear(user="bob") == 0
        assert await texts(store) == ["Is vegan."]


@pytest.mark.parametrize("whom", [ANN, {"tenant": "acme"}])
async def test_a_run_in_memory_keeps_no_note_once_its_user_is_erased(address, whom):
    async with opened(address) as store:

        async def erase_first(tool_call, ctx, call_next):
            await store.erase(**whom)
            return await call_next(tool_call)

        [result] = await results(store, keep("Old."), conversation=Conversation(**ANN), tool_middleware=[erase_first])
        assert "erased" in result.text
        await results(store, keep("New."), conversation=Conversation(**ANN))
        assert await texts(store) == ["New."]


async def test_a_first_note_is_not_kept_after_an_erasure_by_a_process_that_uses_no_memory(address):
    async with opened(address) as store, opened(address) as operators:

        async def erase_first(tool_call, ctx, call_next):
            await operators.erase(**ANN)
            return await call_next(tool_call)

        [result] = await results(store, keep("Old."), conversation=Conversation(**ANN), tool_middleware=[erase_first])
        assert "erased" in result.text
        await results(store, keep("New."), conversation=Conversation(**ANN))
        assert await texts(store) == ["New."]

        bobs = Conversation(tenant="acme", user="bob")
        await results(store, keep("Bob's."), conversation=bobs, tool_middleware=[erase_first])
        assert await texts(store, tenant="acme", user="bob") == ["Bob's."]


async def test_memory_without_its_parentheses_is_refused(tmp_path):
    async with SQLiteStore(tmp_path / "notes.db") as store:
        with pytest.raises(ConfigError, match=r"write memory\(\)"):
            Agent(ScriptedModel([]), tools=[store.memory])
