"""A reply's calls in the terms of the tools that were offered, without the stand-ins that the model was shown."""

from __future__ import annotations

from agentrt._util.jsonio import well_formed
from agentrt.core.messages import ToolCall, new_call_id
from agentrt.core.tool import ToolList
from agentrt.providers import names
from agentrt.providers.blocks import RENAMED, Part
from agentrt.providers.declarations import tool_schema
from agentrt.providers.profile import Profile
from agentrt.providers.schemas import RULES


class Offered:
    """The tools of one request, for reading the calls in its reply."""

    def __init__(self, tools: ToolList, profile: Profile) -> None:
        self._tools = tools
        self._profile = profile

    def real_name(self, written: str) -> str:
        """The name of the tool that the model meant by `written`."""
        return names.real_name(written, self._tools)

    def call(self, part: Part) -> ToolCall:
        """A finished block as a call. If its properties have stand-ins, the block notes them for its echo."""
        call_id = part.call_id or new_call_id()
        call = ToolCall.parse(call_id, part.name, well_formed("".join(part.pieces)))
        renamed = self._renamed(part.name)
        if call.malformed is None and not renamed:
            return call
        if renamed:
            part.data[RENAMED] = renamed
        return ToolCall.parse(call_id, part.name, well_formed(self.arguments_text(part)))

    def arguments_text(self, part: Part) -> str:
        """A call's arguments as JSON text, with each property's real name, and without what a gateway repeated."""
        text = "".join(part.pieces)
        if ToolCall.parse("", "", text).malformed is not None:
            from agentrt.providers.arguments import without_repeats

            text = without_repeats(part.pieces)
        return names.with_real_properties(text, self._renamed(part.name))

    def _renamed(self, tool_name: str) -> dict[str, str]:
        if RULES[self._profile.schema_rules].property_names is None:
            return {}
        tool = self._tools.by_name.get(tool_name)
        if tool is None:
            return {}
        return tool_schema(tool, self._profile).renamed
