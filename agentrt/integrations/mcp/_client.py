"""The public client: its settings, and which connection a call goes to."""

from __future__ import annotations

import asyncio
import importlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import urlsplit

from agentrt import ConfigError, Tool, ToolError
from agentrt.integrations.mcp._errors import Fault, MCPServerError
from agentrt.integrations.mcp._tools import as_tool, chosen, names

if TYPE_CHECKING:
    from agentrt.integrations.mcp._link import Link, Wire

_TIMEOUT_S = 120.0
_CONNECT_TIMEOUT_S = 30.0
_MAX_MESSAGE_BYTES = 16 * 2**20


class MCPClient:
    """One session with one server, shared by all who hold its tools. Make it with `stdio` or `http`."""

    def __init__(
        self,
        label: str,
        wire: Callable[[], Wire],
        timeout_s: float | None,
        connect_timeout_s: float,
        max_bytes: int,
        legacy: bool,
    ) -> None:
        _check_positive("timeout_s", 1 if timeout_s is None else timeout_s)
        _check_positive("connect_timeout_s", connect_timeout_s)
        _check_positive("max_message_bytes", max_bytes)
        self._label, self._wire, self._legacy = label, wire, legacy
        self._timeout_s, self._connect_timeout_s = timeout_s, connect_timeout_s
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
        timeout_s: float | None = _TIMEOUT_S,
        connect_timeout_s: float = _CONNECT_TIMEOUT_S,
        max_message_bytes: int = _MAX_MESSAGE_BYTES,
        legacy: bool = False,
    ) -> Self:
        """A server run as a child process, without a shell. It gets `env` and a few harmless variables."""
        if not command or not all(isinstance(word, str | os.PathLike) for word in (command, *args)):
            raise ConfigError('MCPClient.stdio takes a command and each argument as text: stdio("node", "server.js")')
        words, variables = [os.fspath(word) for word in (command, *args)], _texts("env", env)

        def wire() -> Wire:
            from agentrt.integrations.mcp._stdio import StdioWire

            return StdioWire(words, variables, cwd, int(max_message_bytes))

        return cls(words[0], wire, timeout_s, connect_timeout_s, max_message_bytes, legacy)

    @classmethod
    def http(
        cls,
        url: str,
        *,
        headers: Mapping[str, str] | None = None,
        timeout_s: float | None = _TIMEOUT_S,
        connect_timeout_s: float = _CONNECT_TIMEOUT_S,
        max_message_bytes: int = _MAX_MESSAGE_BYTES,
        legacy: bool = False,
    ) -> Self:
        """A server that speaks Streamable HTTP. The headers are fixed, so each user's credentials need a client."""
        label, fixed = _origin(url), _texts("headers", headers)
        for name, value in fixed.items():
            if not (re.fullmatch(r"[!-9;-~]+", name) and re.fullmatch(r"[ -~]*", value) and value == value.strip()):
                raise ConfigError(f"MCPClient: header {name!r} must be printable ASCII, with no space at either end")

        def wire() -> Wire:
            from agentrt.integrations.mcp._http import HttpWire

            return HttpWire(url, fixed, int(max_message_bytes))

        return cls(label, wire, timeout_s, connect_timeout_s, max_message_bytes, legacy)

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
                await link.ready()
            except Fault as fault:
                raise MCPServerError(f"cannot connect to MCP server {self._label}: {fault}{link.detail()}") from None
        except BaseException:
            await self.aclose()
            raise
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        """End the session and its process. Any task may call this, any number of times."""
        self._loop = self._link = None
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
        self, *, prefix: str = "", include: Iterable[str] | None = None, exclude: Iterable[str] = ()
    ) -> list[Tool]:
        """The server's tools as they are now. The filters take the server's own names, without the prefix."""
        if not isinstance(prefix, str):
            raise ConfigError(f"prefix must be text, not {type(prefix).__name__}")
        wanted, unwanted = None if include is None else names("include", include), names("exclude", exclude)
        link = self._current()
        try:
            listed = await link.list_tools()
        except Fault as fault:
            raise MCPServerError(f"cannot list the tools of MCP server {self._label}: {fault}{link.detail()}") from None
        try:
            made = (as_tool(entry, prefix, self._call, self._timeout_s) for entry in chosen(listed, wanted, unwanted))
            return await asyncio.to_thread(list, made)  # Checking many schemas would stall every other run.
        except ConfigError as error:
            raise ConfigError(f"MCP server {self._label}: {error}") from None

    async def _call(self, name: str, arguments: dict[str, Any]) -> object:
        try:
            link = self._current()
        except ConfigError as error:
            raise ToolError("The tool was not run: its MCP client is not open.") from error
        return await link.call(name, arguments)

    def _current(self) -> Link:
        if self._loop is not asyncio.get_running_loop():
            raise ConfigError(f"{self!r} is not open in this event loop; use it inside `async with`")
        if self._link is None or self._link.retired:
            from agentrt.integrations.mcp._link import Link

            self._link = Link(self._wire(), self._connect_timeout_s, self._legacy, self._links)
        return self._link


async def _load_sdk() -> None:
    """In a thread, since the import would stall every other run."""
    try:
        await asyncio.to_thread(importlib.import_module, "agentrt.integrations.mcp._link")
    except ImportError as error:
        raise ConfigError("MCP tools need version 2 of the MCP SDK: install the extra agentrt[mcp]") from error


def _origin(url: str) -> str:
    """The rest of a URL may hold a key, so errors name only this."""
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


def _check_positive(name: str, value: float) -> None:
    if type(value) not in (int, float) or not 0 < value < float("inf"):
        raise ConfigError(f"MCPClient: {name} must be a positive number, not {value!r}")
