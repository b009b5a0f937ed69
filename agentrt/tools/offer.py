"""A call runs only on the tool that the model was shown.

Each call records a fingerprint of that tool. After `resume`, a tool of the same name runs it only if the fingerprint
is still the same.
"""

from __future__ import annotations

from agentrt.core.tool import Tool
from agentrt.history.view import OpenCall
from agentrt.settings.policy import Rewrite, RunPolicy

_FROM_A_LAYER = "+layer"


class Offer:
    """The tools that a reply's calls may run on."""

    def __init__(self, tools: tuple[Tool, ...], own: tuple[Tool, ...], policy: RunPolicy) -> None:
        """`own` are the agent's and its toolsets'. Any other among `tools` came from a layer."""
        self.tools = tools
        """The tools of the request, as it was after every layer."""
        self.own = own
        """The run's tools, before any layer changed them."""
        self.by_name = {tool.name: tool for tool in tools}
        """Each of `tools`, under the name that a call uses."""
        rule = policy.unknown_tool
        self._rewrite_to = rule.name if isinstance(rule, Rewrite) else None

    def fingerprint(self, name: str) -> str | None:
        """The fingerprint of the tool with this name, marked if a layer supplied it. `None` if there is none."""
        if (tool := self.by_name.get(name)) is None:
            return None
        if self.tools is self.own or any(_is_same(tool, own) for own in self.own):
            return tool.fingerprint
        return tool.fingerprint + _FROM_A_LAYER

    def fingerprint_for_call(self, name: str) -> str | None:
        """The fingerprint of the tool on which a new call of `name` would run."""
        if name not in self.by_name and self._rewrite_to:
            name = self._rewrite_to
        return self.fingerprint(name)

    def target(self, call: OpenCall) -> str:
        """The name of the tool that `call` is for: its own, unless the policy rewrites an unknown one."""
        name = call.call.name
        # A call from stored format 1 has no fingerprint, and then a tool that has gone counts as unknown.
        is_known = call.offered and (call.fingerprint is not None or name in self.by_name)
        if is_known:
            return name
        return self._rewrite_to or name

    def has_changed(self, call: OpenCall) -> bool:
        """Whether the tool that `call` was made for is now another, or gone."""
        return call.fingerprint is not None and call.fingerprint != self.fingerprint(self.target(call))


def _is_same(tool: Tool, own: Tool) -> bool:
    """A layer may pass on a copy of the agent's tool."""
    return tool is own or (tool.fn is own.fn and tool.needs_approval is own.needs_approval and tool == own)
