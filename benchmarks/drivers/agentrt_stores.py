"""agentrt on its stores, with their default options. A lost lease raises, and so counts as a failure."""

import json
import os

from agentrt import Agent, AgentConfig
from agentrt.events import TextDelta
from agentrt.providers import OpenAIChat
from agentrt.stores import PostgresStore, SQLiteStore, Store, StoredConversation

from script import MAX_TURNS, PROMPT, SYSTEM, OnDelta
from tools import TOOLS

SAME = "tenant, state, run_id, entries, progress, updated, fence, writes, lease_until, title"
COPY = (
    f"""INSERT INTO agentrt_conversations (key, id, {SAME})
        SELECT :new, :id, {SAME} FROM agentrt_conversations WHERE key = :old RETURNING 1""",
    "INSERT INTO agentrt_entries SELECT :new, position, data FROM agentrt_entries WHERE conversation = :old",
    "INSERT INTO agentrt_checkpoints SELECT :new, position, data FROM agentrt_checkpoints WHERE conversation = :old",
)


class SQLite:
    store_class: type[SQLiteStore | PostgresStore] = SQLiteStore
    store: Store | None = None  # One a process, so that the warm-up pays for connections and tables.

    def __init__(self, base_url: str, model: str) -> None:
        config = AgentConfig(system_prompt=SYSTEM, max_turns=MAX_TURNS)
        self.agent = Agent(OpenAIChat(model, base_url=base_url, api_key="mock"), tools=TOOLS, config=config)

    async def handle(self, conversation: str | None = None) -> StoredConversation:
        if self.store is None:
            type(self).store = await self.store_class(os.environ["BENCH_DATABASE"]).__aenter__()
        return self.store.conversation(conversation)

    async def run(self) -> str:
        return (await self.agent.run(PROMPT, conversation=await self.handle())).output

    async def message(self, conversation: str, on_delta: OnDelta) -> None:
        async with self.agent.stream(PROMPT, conversation=await self.handle(conversation)) as run:
            async for event in run:
                if isinstance(event, TextDelta):
                    on_delta(event.text)
            await run.result()

    async def copy(self, conversation: str, name: str) -> None:
        """Row by row, since `fork` would pack the entries into a few rows, which are cheaper to read."""
        original = await self.handle(conversation)
        copy = await self.handle(name)
        await original._database.write(COPY, {"old": original._key, "new": copy._key, "id": json.dumps(name)})

    async def length(self, conversation: str) -> int:
        handle = await self.handle(conversation)
        return len((await handle.transcript()).messages)


class PostgreSQL(SQLite):
    store_class = PostgresStore
