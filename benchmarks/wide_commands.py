"""Jobs of `wide.py`: the command line."""
# ruff: noqa: ASYNC240 - Files are prepared before a job is timed.

import json
import os
import sys
from contextlib import redirect_stderr
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

from agentrt.cli.commands import execute
from agentrt.stores import SQLiteStore

from wide_case import DONE, NEW_DATABASE, Jobs, calling, case, history
from wide_host import HOST
from wide_replies import cited_by_chat

# isort: split
from tests.support.server import streamed


def command(*arguments: str) -> None:
    """`agentrt run` writes to the descriptor, so replacing `sys.stdout` would not silence it."""
    with open(os.devnull, "w") as nowhere, open(os.dup(1), "w") as table, redirect_stderr(nowhere):
        os.dup2(nowhere.fileno(), 1)
        try:
            assert execute(arguments) == 0
            sys.stdout.flush()
        finally:
            os.dup2(table.fileno(), 1)


@case("`agentrt run --json` of {} deltas", 2000, has_own_loop=True, flags=["--json"])
@case("`agentrt run` of {} deltas", 2000, has_own_loop=True, flags=[])
async def running(size: int, flags: list[str]) -> Jobs:
    with patch.dict(os.environ, VLLM_BASE_URL=HOST.script(streamed(*["word "] * size))):
        yield partial(command, "run", "--model", "vllm:m", *flags, "go")


@case("`agentrt show` of {} entries", 200, has_own_loop=True)
async def showing(size: int) -> Jobs:
    async with SQLiteStore(path := NEW_DATABASE["SQLite"]()) as store:
        await history(size, store.conversation("c"))
    yield partial(command, "show", path, "c")


@case("`agentrt run` of {} calls", 30, has_own_loop=True)
async def running_tools(size: int) -> Jobs:
    with TemporaryDirectory() as folder, patch.dict(os.environ, VLLM_BASE_URL=HOST.script(calling("echo", size), DONE)):
        module = Path(folder, f"{Path(folder).name}.py")
        module.write_text("from agentrt import tool\n\n@tool\nasync def echo(text: str) -> str:\n    return text\n")
        yield partial(command, "run", "--model", "vllm:m", "--tools", str(module), "go")


@case("`agentrt run` of {} citations", 100, has_own_loop=True)
async def running_cited(size: int) -> Jobs:
    with patch.dict(os.environ, VLLM_BASE_URL=HOST.script(cited_by_chat(size))):
        yield partial(command, "run", "--model", "vllm:m", "go")


@case("`agentrt map` of {} files, twice", 10, has_own_loop=True, source="items")
@case("`agentrt map` of {} CSV rows, twice", 10, has_own_loop=True, source="items.csv")
@case("`agentrt map` of {} JSON lines, twice", 10, has_own_loop=True, source="items.jsonl")
async def mapping(size: int, source: str) -> Jobs:
    texts = [f"Review {n} of the lamp." for n in range(size)]
    with TemporaryDirectory() as folder, patch.dict(os.environ, VLLM_BASE_URL=HOST.script(DONE)):
        path = Path(folder, source)
        if path.suffix == ".csv":
            path.write_text("\n".join(["text", *texts]))
        elif path.suffix == ".jsonl":
            path.write_text("\n".join(json.dumps({"text": text}) for text in texts))
        else:
            path.mkdir()
            for n, text in enumerate(texts):
                (path / f"{n}.txt").write_text(text)
        output = Path(folder, "out.jsonl")
        arguments = ("map", "--model", "vllm:m", str(path), "-p", "Rate {text}", "-o", str(output))
        yield lambda: [command(*arguments) for _ in range(2)]
        assert [json.loads(line)["output"] for line in output.read_text().splitlines()] == ["Done."] * size
