"""LangChain's agent on LangGraph's own checkpointers, each step committed before the next starts."""

import os
from typing import Any
from uuid import uuid4

import aiosqlite
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from psycopg.rows import dict_row
from psycopg_pool import AsyncConnectionPool

from script import PROMPT, SYSTEM, OnDelta
from tools import TOOLS


class SQLite:
    """WAL with `synchronous=FULL`, as in `SQLiteStore`."""

    saver: Any = None  # One a process, so that the warm-up pays for connections and tables.
    ready = False

    def __init__(self, base_url: str, model: str) -> None:
        type(self).saver = self.saver or self.make_saver(os.environ["BENCH_DATABASE"])
        chat = ChatOpenAI(model=model, base_url=base_url, api_key="mock")
        self.agent = create_agent(chat, tools=TOOLS, system_prompt=SYSTEM, checkpointer=self.saver)

    def make_saver(self, address: str) -> Any:
        connection = aiosqlite.connect(address)
        connection._thread.daemon = True  # Or a worker that fails in its warm-up never exits.
        return AsyncSqliteSaver(connection)

    async def setup(self) -> None:
        await self.saver.setup()
        await self.saver.conn.execute("PRAGMA synchronous=FULL")  # The default, unless SQLite was built with another.

    async def config(self, conversation: str) -> dict[str, Any]:
        if not self.ready:
            await self.setup()
            type(self).ready = True
        return {"configurable": {"thread_id": conversation}}

    async def run(self) -> str:
        config = await self.config(str(uuid4()))
        state = await self.agent.ainvoke({"messages": [("user", PROMPT)]}, config, durability="sync")
        return str(state["messages"][-1].content)

    async def message(self, conversation: str, on_delta: OnDelta) -> None:
        config = await self.config(conversation)
        chunks = self.agent.astream({"messages": [("user", PROMPT)]}, config, stream_mode="messages", durability="sync")
        async for chunk, metadata in chunks:
            if metadata["langgraph_node"] == "model" and chunk.content:
                on_delta(chunk.content)

    async def copy(self, conversation: str, name: str) -> None:
        """Only the newest checkpoint, which holds every message and is all that a run reads."""
        saved = await self.saver.aget_tuple(await self.config(conversation))
        config = {"configurable": {"thread_id": name, "checkpoint_ns": ""}}
        await self.saver.aput(config, saved.checkpoint, saved.metadata, saved.checkpoint["channel_versions"])

    async def length(self, conversation: str) -> int:
        state = await self.agent.aget_state(await self.config(conversation))
        return len(state.values["messages"])


class PostgreSQL(SQLite):
    """A pool of 10, as in `PostgresStore`, with the connection settings of `from_conn_string`."""

    def make_saver(self, address: str) -> Any:
        settings = {"autocommit": True, "prepare_threshold": 0, "row_factory": dict_row}
        self.pool = AsyncConnectionPool(address, min_size=10, kwargs=settings, open=False)
        return AsyncPostgresSaver(self.pool)

    async def setup(self) -> None:
        await self.pool.open(wait=True)
        await self.saver.setup()
