"""What deleting one conversation costs in a SQLite store: `python -m benchmarks.scrub [MEGABYTES]`."""

import asyncio
import random
import sys
import tempfile
import time
from pathlib import Path

from agentrt.stores import SQLiteStore


async def fill(store: SQLiteStore, path: Path, megabytes: int) -> None:
    """Add interleaved conversations with messages of mixed sizes, until the file is that large."""
    chance = random.Random(0)
    while (await asyncio.to_thread(path.stat)).st_size < megabytes * 10**6:
        conversations = [store.conversation() for _ in range(200)]
        for _ in range(5):
            sizes = chance.choices([100, 1000, 3000, 20_000], k=len(conversations))
            await asyncio.gather(*(each.append("x" * size) for each, size in zip(conversations, sizes, strict=True)))


async def delete_one(store: SQLiteStore) -> tuple[float, float]:
    """The seconds that a deletion takes, and the longest that another write takes meanwhile."""
    conversation = store.conversation()
    await conversation.append("Forget this.")
    started = time.perf_counter()
    deletion = asyncio.create_task(conversation.delete())
    longest = 0.0
    while not deletion.done():
        sent = time.perf_counter()
        await store.conversation().append("Hi")
        longest = max(longest, time.perf_counter() - sent)
        await asyncio.wait([deletion], timeout=0.005)
    await deletion
    return time.perf_counter() - started, longest


async def main(megabytes: int) -> None:
    """Print the figures of three deletions."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "store.db")
        async with SQLiteStore(path) as store:
            await fill(store, path, megabytes)
            for _ in range(3):
                took, longest = await delete_one(store)
                print(f"delete: {took * 1000:.0f} ms; longest other write: {longest * 1000:.0f} ms")


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if sys.argv[1:] else 1000))
