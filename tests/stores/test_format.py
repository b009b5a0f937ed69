"""Stored data outlives releases. `samples/` has one of each format version, which must open for ever."""

import sqlite3
import stat
from contextlib import closing
from pathlib import Path

import asyncpg
import pytest

from agentrt import Agent, Approve, ConfigError, Conversation, StoreError, tool
from agentrt.stores import PostgresStore, SQLiteStore, schema
from agentrt.testing import EventRecorder, ScriptedModel
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time
SAMPLES = Path(__file__).parent / "samples"


async def execute(address, script):
    if address.startswith("postgresql:"):
        connection = await asyncpg.connect(address)
        await connection.execute(script)
        await connection.close()
    else:
        with closing(sqlite3.connect(address)) as connection:
            connection.executescript(script)


async def assert_sample(conversation):
    texts = [message.text for message in await conversation.messages()]
    assert texts == ["Hello \0 é", "Hi.", "Pay.", "Paying."] and len(await conversation.transcript()) == 20
    agent = Agent(ScriptedModel(["Paid."]), tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    [pending] = await conversation.pending()
    result = await agent.resume(conversation, approvals={pending.id: Approve()})
    assert (result.output, result.usage.output_tokens) == ("Paid.", 20)


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
async def test_a_store_of_each_version_opens_and_goes_on(address, version):
    await execute(address, (SAMPLES / f"store-{version}.sql").read_text("utf-8"))
    async with store_at(address) as store:
        [info] = await store.conversations(tenant="acme", state="waiting")
        assert (await EventRecorder().read(store.run(info.run_id, tenant="acme").follow())).text == "Paying."
        await assert_sample(store.conversation(info.id, tenant="acme"))


@pytest.mark.parametrize("version", range(1, len(schema.MIGRATIONS) + 1))
async def test_a_saved_conversation_of_each_version_opens_and_goes_on(version):
    await assert_sample(Conversation.from_json((SAMPLES / f"conversation-{version}.json").read_bytes()))


@pytest.mark.parametrize(("step", "works"), [("CREATE TABLE agentrt_new (n BIGINT)", True), ("NOT SQL", False)])
async def test_a_migration_is_applied_whole_or_not_at_all(address, monkeypatch, step, works):
    await execute(address, (SAMPLES / "store-1.sql").read_text("utf-8"))
    with monkeypatch.context() as patch:
        patch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, ("DELETE FROM agentrt_events", step)])
        try:
            async with store_at(address) as store:
                assert works and len(await store.conversations(tenant="acme")) == 1
        except StoreError:
            assert not works
    if works:
        with pytest.raises(StoreError, match=r"has format 3.*upgrade agentrt"):
            await store_at(address).__aenter__()
    else:
        async with store_at(address) as store:
            assert await store._database.read("SELECT 1 FROM agentrt_events", {})


@pytest.mark.parametrize(
    "damage",
    [
        "DROP TABLE agentrt_entries",
        "DELETE FROM agentrt_format",
        "UPDATE agentrt_entries SET data = '{'",
        "DELETE FROM agentrt_entries WHERE position = 0",
    ],
)
async def test_a_damaged_store_is_refused(address, damage):
    await execute(address, (SAMPLES / "store-1.sql").read_text("utf-8") + damage)
    with pytest.raises(StoreError, match="damaged"):
        async with store_at(address) as store:
            await Agent(ScriptedModel([])).run("go", conversation=store.conversation("sample", tenant="acme"))


@pytest.mark.parametrize("kind", ["newer", "text", "cut", "scribbled"])
async def test_a_file_that_is_refused_is_left_untouched(tmp_path, kind):
    path = tmp_path / "store.db"
    await execute(
        str(path),
        (SAMPLES / "store-1.sql").read_text("utf-8") + "UPDATE agentrt_format SET version = 9" * (kind == "newer"),
    )
    good = path.read_bytes()
    path.write_bytes(
        content := {"text": b"notes " * 99, "cut": good[:9000], "scribbled": good[:-4096] + b"\xff" * 4096}.get(
            kind, good
        )
    )
    with pytest.raises(StoreError, match=r"store\.db.*left untouched"):
        await SQLiteStore(path).__aenter__()
    assert path.read_bytes() == content


async def test_the_files_are_readable_by_their_owner_only(tmp_path):
    async with SQLiteStore(tmp_path / "store.db") as store:
        await store.conversation().append("x")
        assert [stat.S_IMODE(path.stat().st_mode) for path in tmp_path.iterdir()] == [0o600] * 3


async def test_a_wrong_address_is_a_clear_error_with_no_password(tmp_path):
    with pytest.raises(StoreError, match="missing"):
        await SQLiteStore(tmp_path / "missing/store.db").__aenter__()
    for dsn in (f"postgresql://user:SECRET@/db?host={tmp_path}", "mysql://user:SECRET@127.0.0.1/db"):
        with pytest.raises((StoreError, ConfigError)) as caught:
            await PostgresStore(dsn).__aenter__()
        assert "SECRET" not in str(caught.value)
