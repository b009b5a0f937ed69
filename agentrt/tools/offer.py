"""A call runs only on the tool that the model was shown.

Each call records a fingerprint of that tool. After `resume`, a tool of the same name runs it only if the fingerprint
is still the same.
"""

from __future__ import annotations

from functools import cached_property

from agentrt._util.text import Names
from agentrt.core.tool import ToolList
from agentrt.history.view import OpenCall
from agentrt.settings.policy import Rewrite, RunPolicy

_NO_TOOL = ""
_FROM_A_LAYER = "+layer"
_EDITED = "+edited"


class Offer:
    """The tools that a reply's calls may run on."""

    def __init__(self, tools: ToolList, own: ToolList, policy: RunPolicy) -> None:
        """`own` are the agent's and its toolsets'. Any other among `tools` came from a layer."""
        self.tools = tools
        """The tools of the request, as it was after every layer."""
        self.own = own
        """The run's tools, before any layer changed them."""
        self.by_name = tools.by_name
        """Each of `tools`, under the name that a call uses."""
        rule = policy.unknown_tool
        self._rewrite_to = rule.name if isinstance(rule, Rewrite) else None

    @cached_property
    def names(self) -> Names:
        """The tools' names, to suggest for an unknown one."""
        return Names(self.by_name)

    def fingerprint(self, name: str) -> str:
        """The fingerprint of the tool with this name, marked if a layer supplied it or edited its declaration."""
        if (tool := self.by_name.get(name)) is None:
            return _NO_TOOL
        if self.tools is self.own:
            return tool.fingerprint
        own = self.own.by_name.get(name)
        if own is None or own.fn is not tool.fn:
            return tool.fingerprint + _FROM_A_LAYER
        if own.fingerprint != tool.fingerprint or own.needs_approval is not tool.needs_approval:
            return own.fingerprint + _EDITED
        return own.fingerprint

    def fingerprint_for_call(self, name: str) -> str | None:
        """The fingerprint of the tool on which a new call of `name` would run. `None` if it can run on none."""
        if name in self.by_name:
            return self.fingerprint(name)
        return None if self._rewrite_to is None else self.fingerprint(self._rewrite_to)

    def fingerprint_for_approval(self, name: str) -> str:
        """The fingerprint that an approval is for. It holds on `resume`, when no layer has edited the tool."""
        return self.fingerprint(name).removesuffix(_EDITED)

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
        if call.fingerprint is None:
            return False
        now = self.fingerprint(self.target(call))
        # A layer's edits are gone on `resume`. They have done their work once the call has passed its checks.
        has_passed_checks = call.started or bool(call.requests)
        return call.fingerprint != now and not (has_passed_checks and call.fingerprint == now + _EDITED)
