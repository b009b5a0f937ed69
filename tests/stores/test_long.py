"""A stored conversation that is opened from its checkpoint behaves as one with every entry in memory."""

import asyncio
import itertools
import logging
import pickle
import random
from datetime import UTC, datetime, timedelta

import attrs
import pytest

from agentrt import (
    Agent,
    AgentError,
    Answer,
    Approve,
    ConfigError,
    Conversation,
    Deny,
    Image,
    ModelError,
    RunContext,
    StoreError,
    ToolCall,
    ToolContext,
    Toolset,
    Usage,
    UserMessage,
    tool,
)
from agentrt.extend import checkpointed, request_tokens
from agentrt.history import codec
from agentrt.history.transcript import CHECKPOINTED
from agentrt.middleware import RateLimiter
from agentrt.stores import transcripts
from agentrt.testing import Reply, ScriptedModel, call
from agentrt.tools import recall
from tests.stores.test_format import execute
from tests.support.databases import store_at
from tests.support.dialects import PNG

pytestmark = pytest.mark.real_time
COMPACTING = {"compact_at_tokens": 600, "compact_keep_recent": 2}


async def look(what: str) -> list:
    return [f"seen {what} \0 " * 20, Image(PNG)] if what == "picture" else f"seen {what} " * 20


@tool(needs_approval=True)
async def pay(amount: int) -> str:
    return f"paid {amount}"


def sized(request, text="", calls=(), **options):
    return Reply(text, calls, usage=Usage(request_tokens(request), output_tokens=5), **options)


class World:
    """An agent whose every choice comes from one seed, and a record of all that it saw."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.now = datetime(2027, 1, 1, tzinfo=UTC)
        self.ids = itertools.count()
        self.drawn = itertools.count()
        self.seen = []
        child = Agent(ScriptedModel(self.child_reply), name="helper", tools=[pay], clock=lambda: self.now)
        config = {**COMPACTING, "max_turns": 9, "step_escalation": True, "boredom": True, "loop_guard": True}
        tools = [look, pay, recall, child.as_tool(description="Helps.")]
        self.agent = Agent(ScriptedModel(self.reply), tools=tools, config=config, clock=lambda: self.now)

    def child_reply(self, request):
        if request.messages[-1].role == "tool":
            return "Helped."
        return ToolCall("child", "pay", {"amount": 2})

    def reply(self, request):
        self.seen.append((request.purpose, request.system, request.messages, request.tool_choice))
        choose = self.random.choice
        if request.purpose == "step_review":
            return choose(["accept", "revise_plan"])
        if request.purpose != "turn":
            return choose(["A summary.", "A summary.", "Another summary.", ModelError("down")])
        steps = [
            {"title": title, "status": choose(["in_progress", "in_progress", "completed"])}
            for title in self.random.sample(["verify it", "test it", "build"], 2)
        ]
        calls = [
            *[("look", {"what": choose(["a", "a", "a", "picture"])})] * 5,
            *[("plan", {"steps": steps})] * 2,
            *[("pay", {"amount": 1})] * 2,
            ("recall", {"query": "seen"}),
            ("recall", {"message": 3}),
            ("helper", {"task": "Pay."}),
            ("nothing", {}),
        ]
        roll = self.random.random()
        if roll < 0.68:
            call_id = choose(["again", f"c{next(self.ids)}"])
            return sized(request, calls=[ToolCall(call_id, *choose(calls))])
        if roll < 0.8:
            refusal = ModelError("refused")
            refusal.prompt_refused = choose([True, True, False])
            return refusal
        return sized(request, "An answer. " * 10, finish=choose(["stop", "stop", "stop", "length"]))

    async def step(self, conversation, used):
        self.now += timedelta(hours=self.random.choice([0, 0, 30]))
        pending = await conversation.pending()
        roll = self.random.random()
        try:
            if pending and roll < 0.8:
                decision = self.random.choice([Approve("ann"), Approve(), Deny("No."), Answer("Done.")])
                used.append(pending[0].id)
                result = await self.agent.resume(conversation, approvals={pending[0].id: decision})
            elif roll < 0.15:
                return await conversation.append("Appended.", role=self.random.choice(["user", "assistant"]))
            elif roll < 0.2 and used:
                result = await self.agent.resume(conversation, approvals={used[0]: Approve()})
            elif roll < 0.4:
                result = await self.agent.resume(conversation)
            else:
                result = await self.agent.run(f"Prompt {roll:.1f}", conversation=conversation)
        except AgentError as error:
            return type(error), str(error)
        return result.stop_cause, result.text, result.usage, result.pending


@pytest.mark.parametrize("seed", range(6))
async def test_a_fresh_handle_behaves_as_the_conversation_in_memory(address, seed, monkeypatch, caplog):
    monkeypatch.setattr(transcripts, "_SPARE_ENTRIES", seed % 3 * 4)
    monkeypatch.setattr(transcripts, "_SHORTEST_TAIL", seed % 3 * 4)
    monkeypatch.setattr(transcripts, "_ENTRIES_PER_MESSAGE", 0)
    caplog.set_level(logging.WARNING, "agentrt")

    async def play(handle):
        world = World(seed)
        monkeypatch.setattr("agentrt.runtime.toolbox.new_call_id", lambda: f"new{next(world.drawn)}")
        used = []
        outcomes = [await world.step(handle(), used) for _ in range(50)]
        return outcomes, world.seen

    in_memory = Conversation()
    expected_outcomes, expected_requests = await play(lambda: in_memory)
    async with store_at(address) as store:
        outcomes, requests = await play(lambda: store.conversation("long"))
        assert (await store.conversation("long")._current())._offset
        assert len(await store.conversation("long").transcript()) == len(await in_memory.transcript())
    assert requests == expected_requests
    assert outcomes == expected_outcomes
    assert "checkpoint_" not in caplog.text
    assert "history_read_blocked" not in caplog.text


def chatty(request):
    if request.purpose != "turn":
        return "A summary."
    if request.messages[-1].text.startswith("Use "):
        return sized(request, calls=[call(request.messages[-1].text[4:])])
    return sized(request, "An answer. " * 20)


async def long_conversation(store):
    agent = Agent(ScriptedModel(chatty), config=COMPACTING)
    conversation = store.conversation("long")
    for number in range(40):
        await agent.run(f"Prompt {number}", conversation=conversation)
    return await conversation.transcript()


@pytest.fixture
def decoded(monkeypatch):
    """The lines that have been decoded as entries."""
    lines = []
    load_entry = codec.load_entry
    monkeypatch.setattr(codec, "load_entry", lambda line: lines.append(line) or load_entry(line))
    return lines


async def test_an_ordinary_agent_decodes_only_recent_entries(address, decoded):
    async def whose(ctx: ToolContext) -> str:
        return ctx.deps

    async with store_at(address) as store:
        assert len(await long_conversation(store)) > 200
        agent = Agent(
            ScriptedModel(chatty),
            tools=[Toolset(lambda ctx: [whose])],
            middleware=[RateLimiter(max_concurrency=2)],
            cache=store.cache(),
            config={**COMPACTING, "step_escalation": True, "boredom": True},
        )
        decoded.clear()
        await agent.run("Use whose", conversation=store.conversation("long"), deps="Ann's")
        await store.conversation("long").append("More")
        assert await store.conversation("long").pending() == ()
        assert len(await store.conversation("long").messages(limit=2)) == 2
        assert len(decoded) < 150


class Prompts:
    count = 0

    def add(self, entry):
        self.count += isinstance(entry, UserMessage)


READERS = {
    "index": lambda transcript: transcript[1],
    "negative": lambda transcript: transcript[3 - len(transcript)],
    "slice": lambda transcript: transcript[5:200:7],
    "iteration": lambda transcript: list(transcript)[:200],
    "fold": lambda transcript: transcript.fold(Prompts, whole=True).count >= 40,
    "hidden": lambda transcript: transcript.hidden_messages[:50],
    "pickle": lambda transcript: pickle.loads(pickle.dumps(transcript))[:200],
}


async def test_user_code_reads_the_whole_transcript_wherever_it_is(address, caplog):
    caplog.set_level(logging.WARNING, "agentrt")
    got = []

    def look_back(ctx):
        got.append(reader(ctx.transcript))

    async def peek(ctx: ToolContext) -> None:
        look_back(ctx.run)

    async def peek_politely(ctx: ToolContext) -> None:
        await ctx.run.transcript.load()
        look_back(ctx.run)

    def peek_from_a_thread(ctx: ToolContext) -> None:
        look_back(ctx.run)

    async def guard(ctx: RunContext) -> None:
        look_back(ctx)

    async def run(prompt, **options):
        got.clear()
        caplog.clear()
        await Agent(ScriptedModel(chatty), **options).run(prompt, conversation=store.conversation("long"))
        assert got == [reader(whole)]
        return "history_read_blocked" in caplog.text

    async with store_at(address) as store:
        whole = await long_conversation(store)
        for reader in READERS.values():  # noqa: B007
            assert await run("Use peek", tools=[peek])
        reader = READERS["hidden"]
        assert await run("Use peek_from_a_thread", tools=[peek_from_a_thread])
        assert await run("Hi", instructions=look_back)
        assert not await run("Use peek_politely", tools=[peek_politely])
        assert not await run("Hi", guards=[guard])


async def test_old_entries_are_never_taken_from_a_new_conversation_with_the_same_id(address):
    async with store_at(address) as store:
        await long_conversation(store)
        kept = await store.conversation("long")._current()
        await store.conversation("long").delete()
        with pytest.raises(StoreError, match="deleted"):
            kept[0]
        await long_conversation(store)
        with pytest.raises(StoreError, match="deleted"):
            await kept.load()


@pytest.mark.parametrize(
    "damage",
    [
        "DELETE FROM agentrt_checkpoints",
        "UPDATE agentrt_checkpoints SET data = '{'",
        "UPDATE agentrt_checkpoints SET position = 0",
        """UPDATE agentrt_checkpoints SET data = replace(data, '"stamp":"', '"stamp":"other')""",
    ],
)
async def test_a_checkpoint_that_cannot_be_used_is_made_again_by_the_next_write(address, damage):
    async with store_at(address) as store:
        whole = await long_conversation(store)
    await execute(address, damage)
    async with store_at(address) as store:
        await store.conversation("long").append("More")
        current = await store.conversation("long")._current()
    assert current._offset == len(whole) + 1
    assert current.messages == (*whole.messages, UserMessage("More"))


async def test_a_fork_is_cheap_and_a_short_conversation_has_no_checkpoint(address):
    async with store_at(address) as store:
        whole = await long_conversation(store)
        fork = await store.conversation("long").fork()
        assert (await store.conversation(fork.id)._current())._offset
        assert (await fork.transcript())[:-1] == whole[:]
        await Agent(ScriptedModel(chatty)).run("Hi", conversation=store.conversation("short"))
        assert len(await store._database.read("SELECT 1 FROM agentrt_checkpoints", {})) == 2


async def test_a_checkpointed_fold_of_the_application_needs_no_old_entries(address, caplog):
    caplog.set_level(logging.WARNING, "agentrt")
    counts = []

    def instructions(ctx):
        counts.append((ctx.transcript.fold(Counted, whole=True).count, bool(ctx.transcript._offset)))

    async with store_at(address) as store:
        await long_conversation(store)

        @checkpointed(whole=True)
        @attrs.define
        class Counted:
            count: int = 0
            add = Prompts.add

        try:
            agent = Agent(ScriptedModel(chatty), instructions=instructions)
            for _ in range(2):
                await agent.run("Hi", conversation=store.conversation("long"))
        finally:
            CHECKPOINTED.popitem()
    assert counts == [(41, False), (42, True)]
    assert "history_read_blocked" not in caplog.text


def test_a_fold_whose_state_could_be_lost_cannot_be_checkpointed():
    @attrs.define
    class Untyped:
        count = attrs.field(default=0)

    for kind in (Prompts, Untyped):
        with pytest.raises(ConfigError, match=kind.__name__):
            checkpointed()(kind)


async def test_old_entries_are_read_through_pgbouncer_and_after_the_store_has_closed(postgres, pooled):
    async with store_at(pooled(postgres.new_database())) as store:
        whole = await long_conversation(store)
        kept = [await store.conversation("long")._current() for _ in range(3)]
        assert kept[0][0] == await asyncio.to_thread(lambda: kept[1][0]) == whole[0]
    assert kept[2][:] == whole[:]


async def test_temporals_activities_decode_only_recent_entries(address, decoded):
    activities = pytest.importorskip("agentrt.integrations.temporal._activities")
    async with store_at(address) as store:
        await long_conversation(store)
        decoded.clear()
        assert await activities.count_prompts(store.conversation("long")) == 40
        assert await activities._still_waiting(store.conversation("long"), 40) is None
        assert len(decoded) < 100


async def test_a_read_that_has_checked_its_user_never_gets_the_next_owners_entries(address):
    async with store_at(address) as store:
        whole = await long_conversation(store)
        await store.conversation("long").update(user="ann")
        anns = await store.conversation("long", user="ann")._source()
        await store.conversation("long", user="ann").delete()
        await long_conversation(store)
        unowned = await store.conversation("long")._current()
        await store.conversation("long").update(user="bob")
        for read in (anns.whole, anns.recent, lambda: anns.between(0, 5)):
            with pytest.raises(StoreError, match="deleted"):
                await read()
        await unowned.load()
        assert len(list(unowned)) == len(whole)


async def test_a_conversation_that_was_never_compacted_decodes_only_recent_entries(address, decoded):
    async def guard(ctx: RunContext) -> None:
        return None

    async with store_at(address) as store:
        for number in range(60):
            decoded.clear()
            agent = Agent(ScriptedModel(chatty), guards=[guard] if number % 2 else [])
            await agent.run(f"Prompt {number}", conversation=store.conversation("long"))
            assert len(decoded) < 80
        whole = await store.conversation("long").transcript()
        assert (await store.conversation("long")._current()).messages == whole.messages
        assert len(whole.messages) == 120


async def test_a_prompt_with_much_media_is_not_written_again_for_a_few_entries(address):
    agent = Agent(ScriptedModel(chatty))
    async with store_at(address) as store:
        conversation = store.conversation("pictures")
        await agent.run(["Look.", Image(PNG + bytes(500_000))], conversation=conversation)
        for number in range(20):
            await agent.run(f"Prompt {number}", conversation=conversation)
        assert not await store._database.read("SELECT 1 FROM agentrt_checkpoints", {})


async def test_a_page_finds_the_rewinds_without_searching_the_later_entries(address):
    async with store_at(address) as store:
        await long_conversation(store)
        explain = "EXPLAIN QUERY PLAN" if address.endswith(".db") else "EXPLAIN"
        parameters = {"key": store.conversation("long")._key, "start": 0, "stop": 1000}
        plan = await store._database.read(f"{explain} {transcripts._WITH_REWIND}", parameters)
    assert "agentrt_entries_rewinds" in str([tuple(row) for row in plan])
