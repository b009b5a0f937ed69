"""A server as a child process.

The SDK's own transport reads a line of any length, logs junk with a traceback, and leaves the children of a server
that has exited. This one bounds what it reads, keeps the reason for a failure, and ends the whole process group.
"""

from __future__ import annotations

import asyncio
import json
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, JSONRPCMessage, jsonrpc_message_adapter

from agentrt.integrations.mcp._errors import NotRun, excerpt

_GRACE_S = 1.0
_MAX_JUNK_LINES = 1000
_TAIL_BYTES = 500


class _Child(asyncio.subprocess.SubprocessStreamProtocol):
    """Unlike `Process.wait`, `exited` does not wait for a grandchild that holds the pipes."""

    def __init__(self, limit: int) -> None:
        super().__init__(limit, asyncio.get_running_loop())
        self.exited, self.ended = asyncio.Event(), asyncio.Event()
        self.last_words = b""

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        if fd == 2 and isinstance(data, bytes):
            self.last_words = (self.last_words + data)[-_TAIL_BYTES:]
        else:
            super().pipe_data_received(fd, data)

    def process_exited(self) -> None:
        super().process_exited()
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        super().connection_lost(exc)
        self.ended.set()


class StdioWire:
    def __init__(
        self, words: list[str], env: dict[str, str], cwd: str | os.PathLike[str] | None, max_bytes: int
    ) -> None:
        self._words, self._env, self._cwd, self._max_bytes = words, env, cwd, max_bytes
        self._child = _Child(max_bytes)
        self._junk = b""

    def detail(self) -> str:
        said = {"it printed what is not MCP": self._junk, "its stderr ends": self._child.last_words}
        return "".join(
            f"; {what}: {excerpt(text.decode(errors='replace'), _TAIL_BYTES)}" for what, text in said.items() if text
        )

    @asynccontextmanager
    async def open(self, lost: Callable[[str], None]) -> AsyncIterator[Any]:
        with anyio.CancelScope(shield=True):
            process = await self._start()
        to_session, incoming = anyio.create_memory_object_stream[SessionMessage](1)
        outgoing, from_session = anyio.create_memory_object_stream[SessionMessage](1)
        try:
            with to_session, incoming, outgoing, from_session:
                async with anyio.create_task_group() as group:
                    group.start_soon(self._read, process, to_session, lost)
                    group.start_soon(self._write, from_session)
                    group.start_soon(self._outlive, process, to_session, lost)
                    yield incoming, outgoing
                    group.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await self._stop(process)

    async def _start(self) -> asyncio.SubprocessTransport:
        loop, env = asyncio.get_running_loop(), get_default_environment() | self._env
        try:
            process, _ = await loop.subprocess_exec(
                lambda: self._child, *self._words, env=env, cwd=self._cwd, start_new_session=True
            )
        except (OSError, ValueError) as error:
            where = " (cwd)" if self._cwd and str(getattr(error, "filename", "")) == str(self._cwd) else ""
            raise NotRun(f"it did not start: {getattr(error, 'strerror', error)}{where}") from None
        return process

    async def _read(
        self,
        process: asyncio.SubprocessTransport,
        session: MemoryObjectSendStream[SessionMessage],
        lost: Callable[[str], None],
    ) -> None:
        with session, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            lost(await self._pass_on(session) or await self._why_silent(process))

    async def _pass_on(self, session: MemoryObjectSendStream[SessionMessage]) -> str | None:
        """Give the session each message, until the output ends or there is a reason to stop."""
        assert self._child.stdout
        junk_lines = 0
        while junk_lines < _MAX_JUNK_LINES:
            try:
                line = await self._child.stdout.readuntil()
            except asyncio.LimitOverrunError:
                return f"it sent a message of more than {self._max_bytes:,} bytes"
            except (asyncio.IncompleteReadError, OSError):
                return None
            if (message := _message(line)) is None:  # Many servers print a banner or a log line by mistake.
                self._junk, junk_lines = line[:_TAIL_BYTES].strip() or self._junk, junk_lines + 1
            else:
                junk_lines = 0
                await session.send(SessionMessage(message))
        return f"it printed {_MAX_JUNK_LINES:,} lines in a row that are not MCP"

    async def _why_silent(self, process: asyncio.SubprocessTransport) -> str:
        if await _within_grace(self._child.exited):
            return f"it exited with code {process.get_returncode()}"
        return "it closed its output"

    async def _outlive(
        self,
        process: asyncio.SubprocessTransport,
        session: MemoryObjectSendStream[SessionMessage],
        lost: Callable[[str], None],
    ) -> None:
        """Notice an exit even while the server's children hold its output open."""
        await self._child.exited.wait()
        lost(await self._why_silent(process))
        await anyio.sleep(_GRACE_S)  # Answers may still be in the pipe.
        session.close()

    async def _write(self, session: MemoryObjectReceiveStream[SessionMessage]) -> None:
        assert self._child.stdin
        with session, suppress(OSError):
            async for item in session:
                self._child.stdin.write(
                    item.message.model_dump_json(by_alias=True, exclude_unset=True).encode() + b"\n"
                )
                await self._child.stdin.drain()

    async def _stop(self, process: asyncio.SubprocessTransport) -> None:
        """The protocol's order: close its input, ask it to end, make it end."""
        assert self._child.stdin
        try:
            self._child.stdin.close()
            await _within_grace(self._child.exited)
            _signal(process, signal.SIGTERM)
            await _within_grace(self._child.ended)
        finally:
            _signal(process, signal.SIGKILL)
            await _within_grace(self._child.exited)
            process.close()


def _message(line: bytes) -> JSONRPCMessage | None:
    with suppress(ValueError):
        return jsonrpc_message_adapter.validate_json(line, by_name=False)
    data = None
    with suppress(ValueError, RecursionError):  # Bad bytes, or half a surrogate pair from a string that was cut.
        data = json.loads(line.decode(errors="replace"))
        mended = json.dumps(data, ensure_ascii=False).encode(errors="replace")
        return jsonrpc_message_adapter.validate_json(mended, by_name=False)
    # A broken answer fails its call now, not at the timeout.
    if isinstance(data, dict) and "jsonrpc" in data and "method" not in data and type(data.get("id")) is int:
        error = ErrorData(code=PARSE_ERROR, message="its answer is not valid MCP")
        return JSONRPCError(jsonrpc="2.0", id=data["id"], error=error)
    return None


def _signal(process: asyncio.SubprocessTransport, number: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(process.get_pid(), number)


async def _within_grace(event: asyncio.Event) -> bool:
    with anyio.move_on_after(_GRACE_S):
        await event.wait()
    return event.is_set()
