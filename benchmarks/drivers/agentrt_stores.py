"""agentrt on its stores, with their default options. A lost lease raises, and so counts as a failure."""

import os

from agentrt import Agent, AgentConfig
from agentrt.providers import OpenAIChat
from agentrt.stores import PostgresStore, SQLiteStore, Store

from script import MAX_TURNS, PROMPT, SYSTEM
from tools import TOOLS


class SQLite:
    store_class: type[SQLiteStore | PostgresStore] = SQLiteStore
    store: Store | None = None  # One a process, so that the warm-up pays for connections and tables.

    def __init__(self, base_url: str, model: str) -> None:
        config = AgentConfig(system_prompt=SYSTEM, max_turns=MAX_TURNS)
        self.agent = Agent(OpenAIChat(model, base_url=base_url, api_key="mock"), tools=TOOLS, config=config)

    async def run(self) -> str:
        if self.store is None:
            type(self).store = await self.store_class(os.environ["BENCH_DATABASE"]).__aenter__()
        return (await self.agent.run(PROMPT, conversation=self.store.conversation())).output


class PostgreSQL(SQLite):
    store_class = PostgresStore
