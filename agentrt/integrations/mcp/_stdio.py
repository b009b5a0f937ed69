"""A server as a child process.

The SDK's own transport reads a line of any length, does not give the exit code, takes 4 s to end a server that
hangs, and leaves the children of a server that has exited. This one bounds what it reads, keeps the reason for a
failure, and ends the whole process group.
"""

from __future__ import annotations

import asyncio
import json
import os
import signal
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import anyio
from anyio.streams.memory import MemoryObjectReceiveStream, MemoryObjectSendStream
from mcp.client.stdio import get_default_environment
from mcp.shared.message import SessionMessage
from mcp_types import PARSE_ERROR, ErrorData, JSONRPCError, JSONRPCMessage, jsonrpc_message_adapter

from agentrt._util.json_size import has_too_many_values
from agentrt.integrations.mcp._errors import SENT_TOO_MANY_VALUES, NotRun, excerpt

_GRACE_S = 1.0
_MAX_JUNK_LINES = 1000
_TAIL_BYTES = 500
_STDIN = 0
_STDOUT = 1


class _LineTooLong(Exception):
    pass


class _Child(asyncio.SubprocessProtocol):
    """The pipes of a server's process. It is a protocol, since `Process.wait` also waits for the pipes to close."""

    def __init__(self, max_bytes: int) -> None:
        self.exited = asyncio.Event()
        """The process has exited. Its own children may still hold the pipes."""
        self.ended = asyncio.Event()
        """The process has exited, and every pipe has closed."""
        self.stderr_tail = b""
        self._max_bytes = max_bytes
        self._unread = bytearray()
        self._output_closed = False
        self._readable = asyncio.Event()
        self._writable = asyncio.Event()
        self._writable.set()

    async def read_line(self) -> bytes | None:
        """The next line of stdout, or `None` at its end. Raises `_LineTooLong`."""
        searched = 0
        while (end := self._unread.find(b"\n", searched, self._max_bytes + 1)) < 0:
            searched = len(self._unread)
            if searched > self._max_bytes:
                raise _LineTooLong
            if self._output_closed:
                return None
            self._readable.clear()
            self._stdout.resume_reading()
            await self._readable.wait()
        line = bytes(self._unread[: end + 1])
        del self._unread[: end + 1]
        return line

    async def write(self, data: bytes) -> None:
        """Write to stdin, and wait while the pipe is full. Raises `BrokenPipeError` if it has closed."""
        if self._stdin.is_closing():
            raise BrokenPipeError
        self._stdin.write(data)
        await self._writable.wait()

    def close_input(self) -> None:
        self._stdin.close()

    # What the event loop calls

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        process = cast(asyncio.SubprocessTransport, transport)
        self._stdin = cast(asyncio.WriteTransport, process.get_pipe_transport(_STDIN))
        self._stdout = cast(asyncio.ReadTransport, process.get_pipe_transport(_STDOUT))

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if fd != _STDOUT:
            self.stderr_tail = (self.stderr_tail + data)[-_TAIL_BYTES:]
            return
        self._unread += data
        self._readable.set()
        if len(self._unread) > self._max_bytes:
            self._stdout.pause_reading()

    def pipe_connection_lost(self, fd: int, exc: Exception | None) -> None:
        if fd == _STDIN:
            self._writable.set()
        elif fd == _STDOUT:
            self._output_closed = True
            self._readable.set()

    def pause_writing(self) -> None:
        self._writable.clear()

    def resume_writing(self) -> None:
        self._writable.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.ended.set()


class StdioWire:
    """The `Wire` to a child process. `words` are its command and arguments."""

    carries_notifications = True

    def __init__(
        self, words: list[str], env: dict[str, str], cwd: str | os.PathLike[str] | None, max_bytes: int
    ) -> None:
        self._words = words
        self._env = env
        self._cwd = cwd
        self._max_bytes = max_bytes
        self._child = _Child(max_bytes)
        self._junk = b""
        """The start of the last line on stdout that was not MCP."""

    def detail(self) -> str:
        detail = ""
        if self._junk:
            detail += f"; it printed what is not MCP: {_quoted(self._junk)}"
        if self._child.stderr_tail:
            detail += f"; its stderr ends: {_quoted(self._child.stderr_tail)}"
        return detail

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
        loop = asyncio.get_running_loop()
        env = get_default_environment() | self._env
        try:
            process, _ = await loop.subprocess_exec(
                lambda: self._child, *self._words, env=env, cwd=self._cwd, start_new_session=True
            )
        except OSError as error:
            is_about_cwd = bool(self._cwd) and str(error.filename) == str(self._cwd)
            where = " (cwd)" if is_about_cwd else ""
            raise NotRun(f"it did not start: {error.strerror}{where}") from None
        except ValueError as error:
            raise NotRun(f"it did not start: {error}") from None
        return process

    async def _read(
        self,
        process: asyncio.SubprocessTransport,
        session: MemoryObjectSendStream[SessionMessage],
        lost: Callable[[str], None],
    ) -> None:
        with session, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            reason = await self._pass_on(session)
            if reason is None:
                reason = await self._why_silent(process)
            lost(reason)

    async def _pass_on(self, session: MemoryObjectSendStream[SessionMessage]) -> str | None:
        """Give the session each message, until the output ends or there is a reason to stop."""
        junk_lines = 0
        while junk_lines < _MAX_JUNK_LINES:
            try:
                line = await self._child.read_line()
            except _LineTooLong:
                return f"it sent a message of more than {self._max_bytes:,} bytes"
            if line is None:
                return None
            if has_too_many_values(line):
                return SENT_TOO_MANY_VALUES
            if (message := _message(line)) is None:  # Many servers print a banner or a log line by mistake.
                junk_lines += 1
                if junk := line[:_TAIL_BYTES].strip():
                    self._junk = junk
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
        with session, suppress(OSError):
            async for item in session:
                text = item.message.model_dump_json(by_alias=True, exclude_unset=True)
                await self._child.write(text.encode() + b"\n")

    async def _stop(self, process: asyncio.SubprocessTransport) -> None:
        """The protocol's order: close its input, ask it to end, make it end."""
        try:
            self._child.close_input()
            await _within_grace(self._child.exited)
            _signal(process, signal.SIGTERM)
            await _within_grace(self._child.ended)
        finally:
            _signal(process, signal.SIGKILL)
            await _within_grace(self._child.exited)
            process.close()


def _quoted(output: bytes) -> str:
    return excerpt(output.decode(errors="replace"), _TAIL_BYTES)


def _message(line: bytes) -> JSONRPCMessage | None:
    """The message on this line, mended if its text is badly encoded, or `None` if the line is not MCP."""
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
