"""From a server's list to tools. Its annotations are never read, since a server may say anything about itself."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import Any, TypeAlias

from agentrt import ConfigError, Tool
from agentrt._util import log
from agentrt.integrations.mcp._errors import excerpt
from agentrt.integrations.mcp._schemas import mended
from agentrt.tools.binding import KnowsItsOrigin, as_tool, check_approval_rule

Entry: TypeAlias = dict[str, Any]
"""A tool as the server listed it, of which only the name has been checked."""

ApprovalRule: TypeAlias = bool | Callable[[dict[str, Any], Any], object]
"""A tool's `needs_approval`: true, false, or a function of a call's arguments and its context."""

Send: TypeAlias = Callable[[str, dict[str, Any]], Awaitable[object]]
"""Calls the tool that has this name on the server, with these arguments."""


class Selection:
    """The keywords of `tools` and `toolset`, checked.

    What they say of a tool depends on its name alone, and never on when the server first listed it.
    """

    def __init__(
        self,
        prefix: str,
        include: Iterable[str] | None,
        exclude: Iterable[str],
        needs_approval: ApprovalRule | Mapping[str, ApprovalRule],
    ) -> None:
        if not isinstance(prefix, str):
            raise ConfigError(f"prefix must be text, not {type(prefix).__name__}")
        self.prefix = prefix
        self._include = None if include is None else _names("include", include)
        self._exclude = _names("exclude", exclude)
        self._rules: dict[str, ApprovalRule] = {}
        self._rule_of_others: ApprovalRule
        if isinstance(needs_approval, Mapping):
            self._rules = dict(needs_approval)
            self._rule_of_others = True  # A tool that nobody thought of must not be the one that runs unasked.
        else:
            self._rule_of_others = needs_approval
        _check_rules(self._rules, self._rule_of_others)

    def check_names(self, listed: list[Entry], server: str) -> None:
        """Raise `ConfigError` if a keyword names a tool that is not listed.

        A misspelt exclusion would offer the very tool that it was meant to hide.
        """
        known = dict.fromkeys(entry["name"] for entry in listed)
        named = {*(self._include or ()), *self._exclude, *self._rules}
        if missing := named - known.keys():
            names = excerpt(", ".join(known), 2000)
            raise ConfigError(f"MCP server {server}: there is no tool {min(missing)!r}; the tools are: {names}")

    def chosen(self, listed: list[Entry]) -> dict[str, Entry]:
        """The entries that pass the filters, by name. Of two with one name, the later counts."""
        return {entry["name"]: entry for entry in listed if self._admits(entry["name"])}

    def approval_rule(self, name: str) -> ApprovalRule:
        """The `needs_approval` of the tool that has this name on the server."""
        return self._rules.get(name, self._rule_of_others)

    def _admits(self, name: str) -> bool:
        if name in self._exclude:
            return False
        return self._include is None or name in self._include


def _names(option: str, given: Iterable[str]) -> set[str]:
    if isinstance(given, Iterable) and not isinstance(given, str):
        listed = list(given)
        if all(isinstance(name, str) for name in listed):
            return set(listed)
    raise ConfigError(f"{option} must be a list of tool names")


def _check_rules(by_name: Mapping[str, ApprovalRule], of_others: ApprovalRule) -> None:
    """Checked apart from any entry, or a toolset would blame the server for a bad rule and skip the tool."""
    rules = [*by_name.values(), of_others]
    has_names = all(isinstance(name, str) for name in by_name)
    if not has_names or not all(isinstance(rule, bool) or callable(rule) for rule in rules):
        raise ConfigError(
            "needs_approval must be true, false or a function, or map tool names to those: "
            'with {"look_up": False}, every other tool needs approval'
        )
    for rule in rules:
        check_approval_rule(rule)


class _ServerFunction(KnowsItsOrigin):
    """The `fn` of a server's tool. Its `repr` names the server, for the error about two tools with one name."""

    def __init__(self, name: str, server: str, send: Send) -> None:
        self._name = name
        self._send = send
        self.origin = f"<{excerpt(name)} of MCP server {server}>"

    async def __call__(self, /, **arguments: Any) -> object:
        return await self._send(self._name, arguments)

    def __repr__(self) -> str:
        return self.origin

    def __deepcopy__(self, memo: object) -> _ServerFunction:
        return self  # As for any function. A copy of a tool uses the same connection.


def description_of(entry: Entry) -> str:
    """What the model is told about the tool."""
    for field in ("description", "title"):
        text = entry.get(field)
        if text and isinstance(text, str):
            return text
    return ""


def runs_only_as_task(entry: Entry) -> bool:
    """Whether the server refuses an ordinary call of the tool."""
    execution = entry.get("execution")
    return isinstance(execution, dict) and execution.get("taskSupport") == "required"


def tool_of(entry: Entry, selection: Selection, server: str, send: Send, timeout_s: float | None) -> Tool | None:
    """The tool for an entry, with its schema compiled. If it cannot be used, this logs why and gives `None`."""
    name = entry["name"]
    offered_name = selection.prefix + name
    if runs_only_as_task(entry):
        reason = "it runs only as a task"
    else:
        try:
            unchecked = Tool(
                offered_name,
                description_of(entry),
                mended(entry.get("inputSchema")),
                _ServerFunction(name, server, send),
                timeout_s=timeout_s,
                needs_approval=selection.approval_rule(name),
            )
            return as_tool(unchecked)
        except ConfigError as error:
            reason = str(error).removeprefix(f"tool {offered_name}: ")
        except RecursionError:
            reason = "the schema is nested too deeply"
    log.warn("mcp_tool_skipped", server=server, tool=excerpt(name), reason=excerpt(reason))
    return None
