"""An agent behind a chat protocol: what `AGUIChat` and `VercelChat` share."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from attrs import evolve

from agentrt import Agent, Approve, ConfigError, Conversation, PayloadCapture, Tool
from agentrt.core.approvals import Approval
from agentrt.history.writer import DetachedRun
from agentrt.integrations._browser_tools import BrowserTools
from agentrt.integrations._chat_history import History
from agentrt.integrations._chat_input import Ask
from agentrt.integrations._chat_replay import Past, WithPayloads, newest_run
from agentrt.integrations._chat_turn import Chosen, Turn
from agentrt.integrations._response import check_keep_alive
from agentrt.integrations._shown import Screen, Show
from agentrt.stores import StoredConversation
from agentrt.tools.toolset import ToolLike

_NEED_TOOL_IO = {"approvals", "arguments", "results", "errors"}
_NEED_MODEL_IO = {"reasoning", "errors"}


class Chat:
    """The settings of a chat, and the steps that do not depend on its protocol."""

    def __init__(
        self,
        agent: Agent[Any, Any],
        *,
        show: Iterable[Show] = (),
        browser_tools: Sequence[ToolLike | str] = (),
        resumable: bool = False,
        may_approve: bool = True,
        may_edit: bool = True,
        keep_alive_s: float = 15,
    ) -> None:
        """A chat keeps no state of its own, so one serves all conversations.

        Args:
            agent: The agent that answers.
            show: What the client sees beyond the text and the names of tools. See `Show`. The runs capture it.
            browser_tools: The tools that the client runs. Each is a tool of your own, whose function is never called,
                or the name of one that an AG-UI client may declare.
            resumable: Whether a run goes on when its client leaves, so that a reload picks it up. By default leaving
                stops it, since that is all that a client's Stop button does. With this, Stop needs a route to `stop`.
            may_approve: Whether the client may approve a call. It may always deny one. Without this, a new message
                gets 409 while a call waits, since it would deny that call.
            may_edit: Whether the client may approve a call with other arguments.
            keep_alive_s: After this much silence a comment is sent, so that proxies keep the connection.
        """
        self._agent = agent
        self._show = tuple(show)
        Screen(self._show)  # This refuses an unknown name now, and not once a run has started.
        check_keep_alive(keep_alive_s)
        self._browser_tools = BrowserTools(agent, browser_tools)
        self._resumable = resumable
        self._may_approve = may_approve
        self._may_edit = may_edit
        self._keep_alive_s = keep_alive_s

    async def stop(self, conversation: StoredConversation) -> bool:
        """Cancel the conversation's run, on whichever replica it is. False if none is under way."""
        info = await _stored(conversation).info()
        if info is None or info.run_id is None:
            return False
        return await conversation._follower()(info.run_id).cancel()

    async def decide(
        self, conversation: StoredConversation, approvals: Mapping[str, Approval], **options: Any
    ) -> DetachedRun:
        """Record someone else's decisions, such as a supervisor's, and resume the run so that clients can follow it.

        `may_approve` and `may_edit` do not apply, so your route must check who calls it. `options` are keywords of
        `Agent.stream_resume`, such as `deps`. It returns once the decisions are stored, and the run goes on.
        """
        keywords = self._keywords(options, self._browser_tools.own)
        return await self._agent.stream_resume(_stored(conversation), approvals=approvals, **keywords).detach()

    async def _take(self, ask: Ask, conversation: StoredConversation, options: Mapping[str, Any]) -> Chosen:
        """The run that answers a request."""
        if taken := options.keys() & {"prompt", "conversation", "approvals"}:
            raise ConfigError(f"respond takes no {min(taken)}=, since the request says what to run")
        self._check_rights(ask)
        # As the run's own tools, these are refused if the first agent has one of the same name.
        tools = self._browser_tools.for_run(ask.declarations)
        turn = Turn(ask, _stored(conversation), {tool.name for tool in tools}, may_approve=self._may_approve)
        chosen = await turn.take(self._agent, self._keywords(options, tools))
        return self._with_payloads(chosen, conversation)

    def _keywords(self, options: Mapping[str, Any], tools: Sequence[Tool]) -> dict[str, Any]:
        """The application's keywords for a run, with the chat's capture and browser tools."""
        return {"capture": self._capture(), **options, "tools": [*(options.get("tools") or ()), *tools]}

    def _check_rights(self, ask: Ask) -> None:
        for decision in ask.decisions.values():
            if isinstance(decision, Approve) and not self._may_approve:
                raise ConfigError("this chat's user may deny a call, but not approve it")
            if isinstance(decision, Approve) and decision.arguments is not None and not self._may_edit:
                raise ConfigError("this chat's user may not edit the arguments of a call")

    def _capture(self) -> PayloadCapture:
        """What the run's events must hold, for the client to get what it may see."""
        tool_io = bool(self._browser_tools.names or _NEED_TOOL_IO.intersection(self._show))
        return PayloadCapture(tool_io=tool_io, model_io=bool(_NEED_MODEL_IO.intersection(self._show)))

    async def _newest_run(self, conversation: StoredConversation) -> Chosen:
        """The run for a client that reconnects."""
        run = await newest_run(_stored(conversation))
        return self._with_payloads(Chosen(run, is_own=False), conversation)

    def _with_payloads(self, chosen: Chosen, conversation: StoredConversation) -> Chosen:
        """Another route may have run or resumed it, without the capture that this chat needs."""
        if isinstance(chosen.run, Past) or not self._capture().tool_io:
            return chosen
        if chosen.is_own and not chosen.answered:
            return chosen
        return evolve(chosen, run=WithPayloads(chosen.run, conversation))

    async def _history(self, conversation: Conversation, limit: int | None) -> History:
        items = await conversation.messages(limit=limit, activity=True)
        return History(items, self._show, self._browser_tools.calls_in(items))


def check_parsed(request: object, kind: type) -> None:
    """Refuse a request that is not the protocol's input, such as a body that has not been parsed."""
    if not isinstance(request, kind):
        name = kind.__name__
        raise ConfigError(f"respond takes {name}, not {type(request).__name__}: call {name}.parse(body) first")


def _stored(conversation: object) -> StoredConversation:
    if not isinstance(conversation, StoredConversation):
        raise ConfigError("a chat needs a conversation from a store: use store.conversation(...)")
    return conversation
