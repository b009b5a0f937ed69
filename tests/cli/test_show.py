import asyncio
import re
import sqlite3
from contextlib import closing

import pytest

from agentrt import Agent, Prices, Usage
from agentrt.testing import Reply, ScriptedModel, call
from tests.cli.driving import cli
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time


def priced(*script):
    model = ScriptedModel(script)
    model.prices = Prices(1000, 2000)
    return model


async def test_conversations_are_listed_and_drawn(address):
    assert (await cli("show", address)).code == 2
    helper = Agent(priced("Found \x1b[2J [/it]"), name="helper").as_tool(description="Helps.")
    async with store_at(address) as store:
        agent = Agent(priced(call("helper", task="Look"), "Done. " + "long " * 99 + "END"), tools=[helper])
        result = await agent.run("Hi", conversation=store.conversation("c", tenant="[/acme]\x07"))
        for tenant in "ab":
            await store.conversation("twice", tenant=tenant).append(f"from {tenant}")
    commands = (), ("c",), ("c", "--full"), ("twice",), ("twice", "--tenant", "b")
    listed, drawn, full, unclear, chosen = await asyncio.gather(*(cli("show", address, *rest) for rest in commands))
    assert re.search(r"^c +\[/acme\]\\x07 +idle", listed.out, re.MULTILINE)
    assert re.search(r"assistant +Found \\x1b\[2J \[/it\]", drawn.out)
    assert f"total: 30 in, 15 out, ${result.cost_usd:.4f}" in drawn.out
    assert ("END" in drawn.out, "END" in full.out) == (False, True)
    assert "--tenant" in unclear.err
    assert "from b" in chosen.out


async def test_show_creates_no_store(folder):
    with closing(sqlite3.connect("other.db")) as other:
        other.execute("CREATE TABLE mine (x)")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for code, out, err in await asyncio.gather(*(cli("show", name) for name in ("no.db", "other.db", "shop.py"))):
        assert (code > 0, out, err.count("\n")) == (True, "", 1)
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


async def test_a_very_long_text_is_shown_whole_below_the_table(folder):
    text = "short line\n" * 2000 + "w" * 500
    async with store_at("long.db") as store:
        await store.conversation("c").append(text + "\x1b")
    shown = await cli("show", "long.db", "c", "--full")
    assert "(text 1, below)" in " ".join(shown.out.split()) and f"text 1:\n{text}\\x1b\n" in shown.out


async def test_show_gives_the_cache_hit_rate_and_why_it_missed(tmp_path):
    model = ScriptedModel(lambda request: Reply("Hi.", usage=Usage(100, cached_tokens=40)))
    async with store_at(address := str(tmp_path / "store.db")) as store:
        for page in "aab":
            await Agent(model, instructions=page).run("Hi", conversation=store.conversation("c"))
    shown = " ".join((await cli("show", address, "c")).out.split())
    assert "prompt cache: 40% of the input; misses: 1 after a change of the system prompt" in shown
    assert shown.count("cache miss:") == 1
