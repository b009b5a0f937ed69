"""The public client: its settings, and which connection a call goes to."""

from __future__ import annotations

import asyncio
import importlib
import os
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self, TypeVar
from urllib.parse import urlsplit

from agentrt import ConfigError, Tool, ToolError, Toolset
from agentrt.integrations.mcp._errors import Fault, MCPServerError, SessionEnded, check_encodable, excerpt
from agentrt.integrations.mcp._resources import ENTRIES, READS
from agentrt.integrations.mcp._tools import ApprovalRule, Entry, Selection, tool_of
from agentrt.integrations.mcp._toolset import ServerTools

if TYPE_CHECKING:
    import httpx2

    from agentrt.integrations.mcp._link import Link, Wire

T = TypeVar("T")

_TIMEOUT_S = 120.0
_CONNECT_TIMEOUT_S = 30.0
_MAX_MESSAGE_BYTES = 16 * 2**20


class MCPClient:
    """One session with one Model Context Protocol server, shared by all who hold its tools.

    Make it with `stdio` or `http`, and open it with `async with`. Its tools work while it is open.

    ```python
    shop = MCPClient.stdio("python", "shop.py")
    agent = Agent(model, tools=[shop.toolset(prefix="shop_", needs_approval={"order_status": False})])

    async with shop:
        result = await agent.run("Where is order 1042?")
    ```

    Opening raises `MCPServerError` if the server cannot be started or reached. A connection that is lost later is
    opened again by the next call, and a call that may have run is never sent again.

    Both ways to make a client take these:

    Args:
        name: What to call the server when two tools have one name. By default, what it calls itself.
        timeout_s: Each tool's `timeout_s`, or `None` for no limit. 120 by default.
        connect_timeout_s: For starting and the handshake, and again for each listing. 30 by default.
        max_message_bytes: Reading stops at this size. 16 MiB by default.
        legacy: Go straight to the handshake of revision 2025-11-25, without first asking about 2026-07-28.
    """

    def __init__(
        self,
        label: str,
        name: str | None,
        wire: Callable[[], Wire],
        timeout_s: float | None,
        connect_timeout_s: float,
        max_bytes: int,
        legacy: bool,
    ) -> None:
        if timeout_s is not None:
            _check_positive("timeout_s", timeout_s)
        _check_positive("connect_timeout_s", connect_timeout_s)
        _check_positive("max_message_bytes", max_bytes)
        if name is not None and not isinstance(name, str):
            raise ConfigError(f"MCPClient: name must be text, not {type(name).__name__}")
        self._label = label
        self._name = name
        self._wire = wire
        self._legacy = legacy
        self._timeout_s = timeout_s
        self._connect_timeout_s = connect_timeout_s
        self._loop: asyncio.AbstractEventLoop | None = None
        self._link: Link | None = None
        self._links: set[Link] = set()  # A replaced one lives until its calls end.

    @classmethod
    def stdio(
        cls,
        command: str | os.PathLike[str],
        *args: str | os.PathLike[str],
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        name: str | None = None,
        timeout_s: float | None = _TIMEOUT_S,
        connect_timeout_s: float = _CONNECT_TIMEOUT_S,
        max_message_bytes: int = _MAX_MESSAGE_BYTES,
        legacy: bool = False,
    ) -> Self:
        """A client of a server that runs as a child process, started without a shell when the client is opened.

        Its environment is `env`, and your `HOME`, `LOGNAME`, `PATH`, `SHELL`, `TERM` and `USER`. The other keywords
        are described on the class. Raises `ConfigError` for a bad setting.
        """
        if not command or not all(isinstance(word, str | os.PathLike) for word in (command, *args)):
            raise ConfigError('MCPClient.stdio takes a command and each argument as text: stdio("node", "server.js")')
        words = [os.fspath(word) for word in (command, *args)]
        variables = _texts("env", env)

        def wire() -> Wire:
            from agentrt.integrations.mcp._stdio import StdioWire

            return StdioWire(words, variables, cwd, int(max_message_bytes))

        return cls(words[0], name, wire, timeout_s, connect_timeout_s, max_message_bytes, legacy)

    @classmethod
    def http(
        cls,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        auth: httpx2.Auth | None = None,
        name: str | None = None,
        timeout_s: float | None = _TIMEOUT_S,
        connect_timeout_s: float = _CONNECT_TIMEOUT_S,
        max_message_bytes: int = _MAX_MESSAGE_BYTES,
        legacy: bool = False,
    ) -> Self:
        """A client of a server that speaks Streamable HTTP.

        `headers` go with every request, so each user's credentials need their own client. `auth` is one of the SDK's
        OAuth classes, from `mcp.client.oauth`, or any other `httpx2.Auth`. The other keywords are described on the
        class. Raises `ConfigError` for a bad setting.
        """
        label = _origin(url)
        fixed = _texts("headers", headers)
        for header, value in fixed.items():
            _check_header(header, value)
        if auth is not None:
            _check_auth(auth)

        def wire() -> Wire:
            from agentrt.integrations.mcp._http import HttpWire

            return HttpWire(url, fixed, auth, int(max_message_bytes))

        return cls(label, name, wire, timeout_s, connect_timeout_s, max_message_bytes, legacy)

    def __repr__(self) -> str:
        return f"<MCPClient {self._label}>"

    async def __aenter__(self) -> Self:
        if self._loop is not None:
            raise ConfigError(f"{self!r} is already open")
        self._loop = asyncio.get_running_loop()
        try:
            await _load_sdk()
            link = self._current()
            try:
                session = await link.ready()
            except Fault as fault:
                raise MCPServerError(f"cannot connect to MCP server {self._label}: {fault}{link.detail()}") from None
            if self._name is None and session.server_info is not None:
                self._name = excerpt(session.server_info.name, 100)
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End the session and its process. Any task may call this, any number of times."""
        self._loop = None
        self._link = None
        links = list(self._links)
        for link in links:
            link.stop()
        for link in links:
            await link.ended()

    @property
    def protocol_version(self) -> str | None:
        """The revision agreed with the server, while there is a connection."""
        return self._link.protocol_version if self._link else None

    async def tools(
        self,
        *,
        prefix: str = "",
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        needs_approval: ApprovalRule | Mapping[str, ApprovalRule] = False,
    ) -> list[Tool]:
        """The server's tools as they are now. For tools that follow the server's changes, use `toolset`.

        The keywords name tools as the server does, without the prefix. A tool that cannot be used, because of its
        schema or because it runs only as a task, is left out with a warning.

        Args:
            prefix: Put before each name that the model sees.
            include: Only these tools. All of them by default.
            exclude: Not these tools.
            needs_approval: The rule of every tool, as in `@tool`, or a mapping from names to rules. A tool that a
                mapping does not name needs approval.

        Raises:
            ConfigError: The client is not open, or the server lacks a named tool.
            MCPServerError: The list cannot be read.
        """
        selection = Selection(prefix, include, exclude, needs_approval)
        listing = await self._listed(lambda link: link.list_tools())
        selection.check_names(listing.entries, self._label)
        chosen = selection.chosen(listing.entries).values()
        made = filter(None, (self._tool(selection, entry) for entry in chosen))
        return await asyncio.to_thread(list, made)  # Checking many schemas would stall every other run.

    def toolset(
        self,
        *,
        prefix: str = "",
        include: Iterable[str] | None = None,
        exclude: Iterable[str] = (),
        needs_approval: ApprovalRule | Mapping[str, ApprovalRule] = False,
    ) -> Toolset[Any]:
        """The server's tools as they are before each turn, and on `resume`. The keywords are those of `tools`.

        It may be called before the client is open. A tool that the server adds later is offered unless `include` or
        `exclude` keeps it out, and needs approval if `needs_approval` is a mapping that does not name it.

        The first listing raises as `tools` does, in the run that needs it. If a later one fails, the last list stays
        and a warning is logged. A tool that cannot be used is left out, with one warning.
        """
        selection = Selection(prefix, include, exclude, needs_approval)
        return Toolset(ServerTools(self._label, selection, self._current_list, partial(self._tool, selection)))

    def resource_tools(
        self, *, prefix: str = "", needs_approval: ApprovalRule | Mapping[str, ApprovalRule] = False
    ) -> list[Tool]:
        """The tools `list_resources`, `list_resource_templates` and `read_resource`, for the server's resources.

        It may be called before the client is open. The keywords are those of `tools`.
        """
        selection = Selection(prefix, None, (), needs_approval)
        selection.check_names(ENTRIES, self._label)
        made = (tool_of(entry, selection, self._server(), self._read, self._timeout_s) for entry in ENTRIES)
        return list(filter(None, made))

    async def _current_list(self, must_ask: bool) -> list[Entry]:
        return await self._listed(lambda link: link.catalog.current(must_ask))

    async def _listed(self, ask: Callable[[Link], Awaitable[T]]) -> T:
        link = self._current()
        try:
            return await self._send(ask)
        except Fault as fault:
            raise MCPServerError(f"cannot list the tools of MCP server {self._label}: {fault}{link.detail()}") from None

    def _server(self) -> str:
        """The server's name and its command or origin. Arguments and the rest of a URL may hold a secret."""
        if self._name:
            return f"{self._name} ({self._label})"
        return self._label

    def _tool(self, selection: Selection, entry: Entry) -> Tool | None:
        return tool_of(entry, selection, self._server(), self._call, self._timeout_s)

    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        try:
            return await self._send_for_tool(lambda link: link.call(name, arguments), arguments)
        except SessionEnded as fault:
            raise ToolError(f"The tool was not run. MCP server: {fault}") from fault

    async def _read(self, name: str, arguments: dict[str, Any]) -> object:
        read = READS[name]
        try:
            return await self._send_for_tool(lambda link: link.read(lambda sdk: read(sdk, arguments)), arguments)
        except Fault as fault:
            raise ToolError(f"Nothing was read. MCP server: {fault}") from fault

    async def _send_for_tool(self, ask: Callable[[Link], Awaitable[T]], arguments: dict[str, Any]) -> T:
        check_encodable(arguments)
        try:
            return await self._send(ask)
        except ConfigError as error:
            raise ToolError("The tool was not run: its MCP client is not open.") from error

    async def _send(self, ask: Callable[[Link], Awaitable[T]]) -> T:
        """Make a request. If the server has forgotten the session, nothing ran, so make it once more on a new one."""
        try:
            return await ask(self._current())
        except SessionEnded:
            return await ask(self._current())

    def _current(self) -> Link:
        """The link for new calls, which is a new one if the last was retired."""
        if self._loop is not asyncio.get_running_loop():
            raise ConfigError(f"{self!r} is not open in this event loop; use it inside `async with`")
        if self._link is None or self._link.retired:
            from agentrt.integrations.mcp._link import Link

            self._link = Link(self._wire(), self._connect_timeout_s, self._legacy, self._links)
        return self._link


async def _load_sdk() -> None:
    """Import the SDK in a thread, since the import would stall every other run."""
    try:
        await asyncio.to_thread(importlib.import_module, "agentrt.integrations.mcp._link")
    except ImportError as error:
        raise ConfigError("MCP tools need version 2 of the MCP SDK: install the extra agentrt[mcp]") from error


def _origin(url: str) -> str:
    """The URL's scheme, host and port. The rest may hold a key, so errors name only these."""
    try:
        parts = urlsplit(url)
        if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}"
    except (ValueError, AttributeError):
        pass
    raise ConfigError("MCPClient.http takes a URL such as https://example.com/mcp")


def _texts(name: str, given: Mapping[str, str] | None) -> dict[str, str]:
    if given is not None and not isinstance(given, Mapping):
        raise ConfigError(f"MCPClient: {name} must be a mapping, not {type(given).__name__}")
    for key, value in (given or {}).items():
        if not (isinstance(key, str) and isinstance(value, str)):
            raise ConfigError(f"MCPClient: {name}[{key!r}] must be text, not {type(value).__name__}")
    return dict(given or {})


def _check_header(name: str, value: str) -> None:
    is_printable = re.fullmatch(r"[!-9;-~]+", name) and re.fullmatch(r"[ -~]*", value)
    if not is_printable or value != value.strip():
        raise ConfigError(f"MCPClient: header {name!r} must be printable ASCII, with no space at either end")


def _check_auth(auth: object) -> None:
    try:
        from httpx2 import Auth
    except ImportError as error:
        raise ConfigError("MCPClient: auth needs the MCP SDK: install the extra agentrt[mcp]") from error
    if not isinstance(auth, Auth):
        raise ConfigError(f"MCPClient: auth must be an httpx2.Auth, as in mcp.client.oauth, not {type(auth).__name__}")


def _check_positive(name: str, value: float) -> None:
    if type(value) not in (int, float) or not 0 < value < float("inf"):
        raise ConfigError(f"MCPClient: {name} must be a positive number, not {value!r}")
