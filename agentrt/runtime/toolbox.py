"""Which tools a run has, and which of them the model was shown."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from attrs import evolve

from agentrt.context.run import RunContext
from agentrt.core.messages import JUST_DECODED, Response, ToolCall, new_call_id
from agentrt.core.request import TURN, Request
from agentrt.core.tool import NO_TOOLS, Tool, ToolList
from agentrt.runtime.blueprint import Blueprint
from agentrt.tools.offer import Offer
from agentrt.tools.toolset import Made, fixed_tools, hosted_tools, resolve_deferred, resolve_tools

_APPROVAL_ID_MARKS = frozenset("/#")  # An approval's id is built from call ids with these.


class _Calling(NamedTuple):
    """The calls that an attempt made, and what it was offered."""

    calls: tuple[ToolCall, ...]
    offer: Offer


class Toolbox:
    """Layers may change a request's tools, so the innermost request decides what was offered."""

    def __init__(self, blueprint: Blueprint) -> None:
        self._blueprint = blueprint
        self._made: Made = {}
        self._own = blueprint.tools
        self.hosted = blueprint.hosted_tools
        """The hosted tools of the next turn."""
        self.deferred: dict[str, Tool] = {}
        """By name, the deferred tools of the next turn, found or not."""
        self._found: Collection[str] = ()
        """The names of those that have been found. Layers see them in a request's tools, and hosts do not."""
        self.innermost: Request | None = None
        """The turn's request as far in as it has got, since a layer may reply in the model's place."""
        self._replies: tuple[_Calling, ...] = ()
        """The attempts of this turn that made calls."""
        self._offer: Offer | None = None

    @property
    def offer(self) -> Offer:
        """What the open calls may run on."""
        return self._offer or self._offer_of(self._own)

    async def resolve(self, ctx: RunContext) -> None:
        """Ask the toolsets, and put the run's tools in `ctx.tools`."""
        tools = await resolve_tools(self._blueprint.tool_sources, ctx, self._made)
        self._own = fixed_tools(tools)
        self.hosted = hosted_tools(tools)
        if self._blueprint.deferred:
            await self._add_found(ctx)
        ctx.tools = self._own

    async def _add_found(self, ctx: RunContext) -> None:
        from agentrt.tools.found import found_tools

        self.deferred = await resolve_deferred(self._blueprint.deferred, self._own, ctx, self._made)
        found = found_tools(self.deferred, ctx.transcript)
        self._found = {tool.name for tool in found}
        self._own = ToolList((*self._own, *found))

    def as_sent(self, request: Request) -> Request:
        """The request without the found tools, so that the list which the host has cached stays the same."""
        if not self._found:
            return request
        return evolve(request, tools=tuple(tool for tool in request.tools if tool.name not in self._found))

    def with_own_names(self, reply: Response) -> Response:
        """The reply, with each call of a deferred tool under that tool's name."""
        if not (self._blueprint.deferred and reply.tool_calls):
            return reply
        from agentrt.tools.builtin.search import under_own_name

        calls = tuple(under_own_name(call, self._found) for call in reply.tool_calls)
        if all(new is old for new, old in zip(calls, reply.tool_calls, strict=True)):
            return reply
        return evolve(reply, tool_calls=calls)

    def _usable(self, request: Request) -> ToolList:
        """The tools that may be called. A layer that takes `call_tool` away takes the found tools with it."""
        if request.tool_choice == "none":
            return NO_TOOLS
        if self._found and "call_tool" not in request.tools.by_name:
            return self.as_sent(request).tools
        return request.tools

    def add(self, tool: Tool, ctx: RunContext) -> None:
        """Put a tool after the run's own, until the toolsets are next asked."""
        self._own = ToolList((*self._own, tool))
        ctx.tools = self._own

    def note_reply(self, request: Request, reply: Response) -> tuple[str, ...]:
        """Take an attempt's reply, and give the ids of its calls to tools that `request` did not offer."""
        if not reply.tool_calls:
            return ()
        offer = self._offer_of(self._usable(request))
        if request.purpose == TURN:
            self._replies += (_Calling(reply.tool_calls, offer),)
        return tuple([call.id for call in reply.tool_calls if call.name not in offer.by_name])

    def bind(self, reply: Response, taken_ids: set[str], agent: str | None) -> Response:
        """The turn's reply as `agent`'s, with each call bound to its tool, under an id that no other call has."""
        replies = self._replies
        request = self.innermost
        self._replies = ()
        self.innermost = None
        if not reply.tool_calls:
            return reply if reply.agent == agent else evolve(reply, agent=agent)
        reply = self.with_own_names(reply)  # A layer may have written it.
        offer = _offer_behind(reply, replies) or self._offer_of(self._own if request is None else self._usable(request))
        self._offer = offer
        calls: dict[str, ToolCall] = {}
        fingerprints = {}
        strays = []
        for call in reply.tool_calls:
            is_taken = call.id in calls or call.id in taken_ids
            if not call.id or is_taken or not _APPROVAL_ID_MARKS.isdisjoint(call.id):
                call = evolve(call, id=new_call_id())
            calls[call.id] = call
            if call.name not in offer.by_name:
                strays.append(call.id)
            if (fingerprint := offer.fingerprint_for_call(call.name)) is not None:
                fingerprints[call.id] = fingerprint
        bound = tuple(calls.values())
        not_offered = tuple(strays)
        lacks_only_fingerprints = (
            bound == reply.tool_calls and not_offered == reply.not_offered and agent == reply.agent
        )
        if reply.memo.pop(JUST_DECODED, False) and lacks_only_fingerprints:
            # This finishes building the reply. Building it again would slow every turn.
            reply.fingerprints.update(fingerprints)
            return reply
        return evolve(reply, tool_calls=bound, not_offered=not_offered, fingerprints=fingerprints, agent=agent)

    def _offer_of(self, tools: ToolList) -> Offer:
        offer = self._replies[-1].offer if self._replies else self._offer
        if offer is not None and offer.tools is tools and offer.own is self._own:
            return offer
        return Offer(tools, self._own, self._blueprint.policy)


def _offer_behind(reply: Response, replies: tuple[_Calling, ...]) -> Offer | None:
    """What the newest attempt that made the reply's calls was offered, if one made them."""
    for calls, offer in reversed(replies):
        if calls == reply.tool_calls:
            return offer
    return None
