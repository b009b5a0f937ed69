"""One watcher in a process serves all of its followers."""

from __future__ import annotations

from agentrt.stores.database import Database


class Watcher:
    """Tells followers when a conversation has changed."""

    def __init__(self, database: Database) -> None:
        self.database = database
        """Where the conversations are."""

    async def aclose(self) -> None:
        """The store is closing, and its runs have been drained."""
