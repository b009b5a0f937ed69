"""What `agentrt run` and `agentrt map` both do before the first request."""

from __future__ import annotations

import asyncio
import signal
from collections.abc import Iterable
from contextlib import AsyncExitStack
from pathlib import Path
from typing import Any

from agentrt import Agent, AgentFile, ConfigError
from agentrt.cli import modules, servers


def local_tools(sources: Iterable[str]) -> list[Any]:
    """The tools of these modules. Call it before the event loop starts, since a module may run one of its own."""
    return [tool for source in dict.fromkeys(sources) for tool in modules.tools_of(source)]


def interrupt_on_termination() -> None:
    """Make SIGTERM and SIGHUP act as Ctrl-C does: the run is recorded as cancelled, and servers are stopped."""
    task = asyncio.current_task()
    assert task is not None
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # A signal that `nohup` ignores stays ignored.
            asyncio.get_running_loop().add_signal_handler(number, task.cancel)


async def agent(path: Path | None, model: str | None, tools: list[Any], stack: AsyncExitStack) -> Agent[Any, Any]:
    """The agent of a file, a model or both. The file's servers stay open until `stack` closes."""
    given: dict[str, Any] = {} if model is None else {"model": model}
    if path is None:
        return Agent(**given, tools=tools)
    file = AgentFile(path, **given)
    settings = file.servers()
    try:
        Agent(**file.keywords)  # Every mistake in the file is found before a server starts.
        remote = await servers.connect(settings, stack)
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None
    return Agent(**file.keywords, tools=[*tools, *remote])
