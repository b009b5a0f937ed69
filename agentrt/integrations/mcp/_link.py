"""One connection, from its handshake to its end. It is never reopened, and never sends a call twice.

The SDK's cancel scopes must be left by the task that entered them, in order. So a task of the link's own holds them.
"""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol, TypeVar

import anyio
from mcp import Client
from mcp.client import NotificationFilter
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types import INVALID_PARAMS, METHOD_NOT_FOUND
from pydantic import ValidationError

from agentrt import ToolError
from agentrt.integrations.mcp._catalog import Catalog
from agentrt.integrations.mcp._errors import Fault, NotRun, SessionEnded, excerpt
from agentrt.integrations.mcp._listing import Listing, keep_originals, list_tools
from agentrt.integrations.mcp._results import returned

T = TypeVar("T")


class Wire(Protocol):
    """A way to reach a server: a child process, or HTTP."""

    carries_notifications: bool
    """Whether notifications share one stream with results, so that they are sure to arrive, and in order."""

    def open(self, lost: Callable[[str], None]) -> AbstractAsyncContextManager[Any]:
        """The SDK's pair of streams. It calls `lost` with the reason once the session can take no new call."""

    def detail(self) -> str:
        """What else is known about a failure. It may hold secrets, so it is not for a model."""


class Link:
    """A connection. It starts to connect when it is made, and is in `living` until it has ended."""

    def __init__(self, wire: Wire, timeout_s: float, legacy: bool, living: set[Link]) -> None:
        self.retired = False
        """Whether new calls need another link."""
        self.protocol_version: str | None = None
        self.detail = wire.detail
        self.catalog = Catalog(self.ready, self.list_tools, carries_notifications=wire.carries_notifications)
        self._wire = wire
        self._timeout_s = timeout_s
        self._mode = "legacy" if legacy else "auto"
        self._client: Client | None = None
        self._reason: str | None = None
        """Why the link was retired."""
        self._requests = 0
        """How many calls and listings are under way."""
        self._suspect = False
        """A request was abandoned or a listing failed, so the server may have hung."""
        self._settled = asyncio.Event()
        """Set once the handshake has succeeded or failed."""
        self._changed = asyncio.Event()
        """Wakes `_watch`."""
        self._scope = anyio.CancelScope(deadline=anyio.current_time() + timeout_s)
        # An empty context, since the connection outlives the run that happened to open it.
        self._task = asyncio.create_task(self._hold(), name="agentrt-mcp", context=contextvars.Context())
        living.add(self)
        self._task.add_done_callback(lambda _: living.discard(self))

    async def ready(self) -> Client:
        """Wait for the handshake. Raises `NotRun` if it failed, or the link has ended."""
        await self._settled.wait()
        if self._client is None:
            raise NotRun(self._reason)
        return self._client

    def stop(self) -> None:
        """Begin to close the connection, failing the calls that are under way."""
        self._retire("the client was closed")
        self._scope.cancel()

    async def ended(self) -> None:
        """Wait until the connection has closed, even if the caller is cancelled."""
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.wait([self._task])
        except asyncio.CancelledError:  # The wait is bounded, and leaving now could leave a process behind.
            await asyncio.wait([self._task])
            raise

    async def list_tools(self) -> Listing:
        """Ask the server for its tools. Raises `Fault`."""
        return await self.read(list_tools, self._timeout_s)

    async def read(self, ask: Callable[[Client], Awaitable[T]], timeout_s: float | None = None) -> T:
        """Make requests that change nothing on the server. Raises `Fault`."""
        self._requests += 1
        try:
            client = await self.ready()
            async with asyncio.timeout(timeout_s):
                return await ask(client)
        except asyncio.CancelledError:
            self._suspect = True
            raise
        except Exception as error:
            self._suspect = True
            raise self._explain(error) from None
        finally:
            self._release()

    async def call(self, name: str, arguments: dict[str, Any]) -> object:
        """Call a tool. Raises `SessionEnded`, or a `ToolError` that says whether the call may have run."""
        self._requests += 1
        try:
            client = await self.ready()
            result = await client.call_tool(name, arguments)
        except asyncio.CancelledError:
            self._suspect = True
            raise
        except Exception as error:
            fault = self._explain(error)
            if isinstance(fault, SessionEnded):
                raise fault from None
            raise self._failed(error, fault) from error
        finally:
            self.catalog.on_call_ended()
            self._release()
        return returned(result)

    def _release(self) -> None:
        self._requests -= 1
        if self.retired or self._suspect:
            self._changed.set()

    def _retire(self, reason: str) -> None:
        self.retired = True
        if not self._reason:
            self._reason = reason
        self._changed.set()

    async def _hold(self) -> None:
        try:
            with self._scope:
                transport = self._wire.open(self._retire)
                middleware: list[Any] = [keep_originals, NotificationFilter(self.catalog.on_notification)]
                # Only a model reads a result, so an output schema is no reason to lose one.
                async with Client(
                    transport, mode=self._mode, middleware=middleware, cache=None, validate_tool_results=False
                ) as client:
                    self._scope.deadline = float("inf")
                    self._client = client
                    self.protocol_version = client.protocol_version
                    self._settled.set()
                    await self._watch(client)
                    self._scope.cancel()  # Only when it is cancelled does the SDK limit the time that closing takes.
        except Exception as error:
            self._retire(str(self._explain(error)))
        finally:
            self._retire(f"no answer within {self._timeout_s:g} s")
            self._client = None
            self._settled.set()
            await self.catalog.close()

    async def _watch(self, client: Client) -> None:
        """Return once the link is retired and idle. An abandoned call may mean a hung server, so ask after one."""
        while not self.retired or self._requests:
            await self._changed.wait()
            self._changed.clear()
            if self._suspect and not self.retired:
                self._suspect = False
                await self._probe(client)

    async def _probe(self, client: Client) -> None:
        try:
            with anyio.fail_after(self._timeout_s):
                await client.list_tools()
        except TimeoutError:
            self._retire("it stopped answering")
        except Exception:  # Even an error shows that the server is alive, and a wire reports its own loss.
            pass

    def _failed(self, error: Exception, fault: Fault) -> ToolError:
        unknown = False
        if isinstance(fault, NotRun):
            summary = "The tool was not run."
        elif isinstance(error, MCPError) and error.code in (INVALID_PARAMS, METHOD_NOT_FOUND):
            summary = "The call was refused."
        else:
            summary = "The outcome is unknown: the call may or may not have taken effect."
            unknown = True
        failure = ToolError(f"{summary} MCP server: {fault}", unknown=unknown)
        if detail := self.detail():
            failure.add_note(detail.removeprefix("; "))
        return failure

    def _explain(self, error: BaseException) -> Fault:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, Fault):
            return error
        if isinstance(error, ConnectionClosedError):
            if isinstance(error.__cause__, Fault):
                return error.__cause__
            self._retire("the connection was lost")
            return Fault(self._reason)
        if isinstance(error, MCPError):
            return Fault(f"{excerpt(error.message, 2000)} (error {error.code})")
        if isinstance(error, TimeoutError):
            return Fault(f"no answer within {self._timeout_s:g} s")
        if isinstance(error, ValidationError):
            return Fault("its answer is not valid MCP")
        return Fault(f"the request failed with {type(error).__name__}")
