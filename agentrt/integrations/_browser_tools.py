"""Tools that a chat's client runs. A call of one waits as for an approval, and the client's result answers it."""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn

from attrs import evolve

from agentrt import Agent, ConfigError, Tool, ToolError
from agentrt.entries import ChatApproval, ChatCall, ChatItem
from agentrt.integrations._chat_history import is_of_sub_agent
from agentrt.integrations._chat_input import Posted
from agentrt.tools.binding import as_tool, listed
from agentrt.tools.toolset import ToolLike

_LONGEST_DECLARATION = 16_384
_NOT_IN_A_CLIENTS_SCHEMA = {"$ref", "$dynamicRef", "$recursiveRef", "patternProperties"}


class BrowserTools:
    """A chat's `browser_tools`. Only `agent` has them, and not its sub-agents or those that it hands off to."""

    def __init__(self, agent: Agent[Any, Any], given: Sequence[ToolLike | str]) -> None:
        allowed = listed(given, "browser_tools")
        self._agent_name = agent.name
        self._declarable = {name for name in allowed if isinstance(name, str)}
        self.own = [_in_browser(as_tool(tool)) for tool in allowed if not isinstance(tool, str)]
        """Those that the application declares."""
        self.names = self._declarable | {tool.name for tool in self.own}
        """Those of the application's, and those that a client may declare."""
        self.names -= {tool.name for tool in agent.tools}

    def for_run(self, declarations: Iterable[Posted]) -> list[Tool]:
        """The application's tools, and those of the client's that it allows."""
        return [*self.own, *(_declared(posted) for posted in declarations if posted["name"] in self._declarable)]

    def calls_in(self, items: Sequence[ChatItem]) -> set[str]:
        """The ids of the calls that were left to the browser, which sees them whatever `show` says.

        The name alone does not tell, since another agent may have a tool of that name that runs on the server.
        """
        calls = (item for item in items if isinstance(item, ChatCall))
        by_first_agent = {call.call_id for call in calls if call.agent in (None, self._agent_name)}
        approvals = (item for item in items if isinstance(item, ChatApproval) and not is_of_sub_agent(item.approval_id))
        return by_first_agent & {approval.call_id for approval in approvals if approval.name in self.names}


def _in_browser(tool: Tool) -> Tool:
    """A tool whose calls wait for the client's result."""
    return evolve(tool, fn=_not_here, hints=None, needs_approval=True)


def _not_here(**_: object) -> NoReturn:
    raise ToolError("This tool runs in the user's browser, which gave no result.")


def _declared(posted: Posted) -> Tool:
    if len(json.dumps(posted)) > _LONGEST_DECLARATION:
        raise ConfigError(f"the declaration of {posted['name']} is longer than {_LONGEST_DECLARATION:,} characters")
    schema = posted.get("parameters") or {"type": "object", "properties": {}}
    _check_schema(posted["name"], schema)
    return _in_browser(Tool(posted["name"], posted.get("description", ""), schema, _not_here))


def _check_schema(name: str, schema: object) -> None:
    """The server validates calls against a client's schema, and a reference or a pattern could make that endless."""
    unseen = [schema]
    while unseen:
        value = unseen.pop()
        if isinstance(value, list):
            unseen += value
        elif isinstance(value, Mapping):
            unseen += value.values()
            if isinstance(value.get("pattern"), str) or value.keys() & _NOT_IN_A_CLIENTS_SCHEMA:
                raise ConfigError(f"the schema of {name} may have no $ref or pattern; declare the tool on the server")
