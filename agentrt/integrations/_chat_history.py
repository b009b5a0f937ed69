"""A stored conversation as both protocols show it: prompts, and replies with their calls. No I/O."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Collection, Iterable
from typing import Any

from attrs import define, field

from agentrt.core.hosted import Citation
from agentrt.core.media import Image, Media
from agentrt.core.messages import Outcome
from agentrt.entries import ChatApproval, ChatCall, ChatDecision, ChatHostedCall, ChatItem, ChatMessage, ChatResult
from agentrt.integrations._untrusted import raster_images, with_safe_links

_STORED_ID = re.compile(r"stored-([0-9]{1,18})")
SUCCESSES = ("ok", "finished")
HOSTED_RESULT = "done"
"""What stands for a hosted call's result, which only the model sees. With none, a client would take it to be open."""
UNKNOWN_TYPE = "application/octet-stream"


@define
class ShownCall:
    """A call, without what `show` does not name."""

    id: str
    name: str
    arguments: dict[str, Any]
    outcome: Outcome | None = None
    """`None` while it has no result."""
    result: str = ""
    """The result's text or, if that is hidden, the outcome."""
    approval_id: str | None = None
    """That of its newest approval."""
    approved: bool | None = None
    """`None` until that approval is decided."""


@define
class ShownReply:
    """One reply of the model's."""

    id: str
    """Unique within the conversation."""
    run_id: str | None
    agent: str | None = None
    text: str = ""
    citations: tuple[Citation, ...] = ()
    images: tuple[Image, ...] = ()
    hosted_calls: list[ShownCall] = field(factory=list)
    calls: list[ShownCall] = field(factory=list)


def client_id(message: ChatMessage) -> str:
    """The id by which a client knows a prompt: the one that it gave, or else one made from the position."""
    return message.key or f"stored-{message.id}"


def stored_position(message_id: str) -> int | None:
    """The position in an id that `client_id` made."""
    match = _STORED_ID.fullmatch(message_id)
    return None if match is None else int(match[1])


def in_base64(file: Media) -> str:
    """The file's bytes. One that is given by a provider's file id has none, and that id is never sent."""
    return base64.b64encode(file.data or b"").decode()


def encodable(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The messages with `?` for each half of a character, as in a cut emoji. A route could not send that in UTF-8."""
    cleaned: list[dict[str, Any]] = json.loads(json.dumps(messages, ensure_ascii=False).encode(errors="replace"))
    return cleaned


def is_of_sub_agent(approval_id: str) -> bool:
    """Whether a sub-agent asks for this approval, so that it is not about the call that waits for it."""
    return "/" in approval_id


class History:
    """Groups the items of `messages(activity=True)`. A call that the browser ran is shown whole."""

    def __init__(self, items: Iterable[ChatItem], show: Collection[str], browser_calls: Collection[str]) -> None:
        self.messages: list[ChatMessage | ShownReply] = []
        """The prompts and the replies, oldest first."""
        self._show = show
        self.browser_calls = browser_calls
        """The ids of the calls that were left to the browser."""
        self._calls: dict[str, ShownCall] = {}
        self._reply_of: dict[str, ShownReply] = {}
        """By call id."""
        self._answered: set[str] = set()
        """The ids of the calls whose result the browser gave."""
        for item in items:
            self._add(item)

    def _add(self, item: ChatItem) -> None:
        match item:
            case ChatMessage(role="user"):
                self.messages.append(item)
            case ChatMessage():
                citations = with_safe_links(item.citations)
                images = raster_images(item.media)
                self.messages.append(
                    ShownReply(f"stored-{item.id}", item.run_id, item.agent, item.text, citations, images)
                )
            case ChatHostedCall():
                arguments = item.arguments if "arguments" in self._show else {}
                call = ShownCall(f"stored-{item.id}", item.name, arguments, "ok", HOSTED_RESULT)
                self._reply(item).hosted_calls.append(call)
            case ChatCall():
                arguments = item.arguments if "arguments" in self._show else {}
                self._add_call(ShownCall(item.call_id, item.name, arguments), self._reply(item))
            # A page may begin after the call.
            case ChatApproval() if item.call_id in self._calls:
                self._add_approval(item)
            case ChatDecision() if item.call_id in self._calls:
                self._add_decision(item)
            case ChatResult() if item.call_id in self._calls:
                self._add_result(item)

    def _shows_approval(self, call: ShownCall) -> bool:
        return call.id in self.browser_calls or "arguments" in self._show or "approvals" in self._show

    def _reply(self, call: ChatCall | ChatHostedCall) -> ShownReply:
        reply_id = f"stored-{call.id.partition('.')[0]}"
        last = self.messages[-1] if self.messages else None
        if not isinstance(last, ShownReply) or last.id != reply_id:
            last = ShownReply(reply_id, call.run_id)
            self.messages.append(last)
        return last

    def _add_call(self, call: ShownCall, reply: ShownReply) -> None:
        reply.calls.append(call)
        self._calls[call.id] = call
        self._reply_of[call.id] = reply

    def _asked(self, item: ChatApproval | ChatDecision) -> ShownCall | None:
        return self._calls.get(item.approval_id if is_of_sub_agent(item.approval_id) else item.call_id)

    def _add_approval(self, item: ChatApproval) -> None:
        call = self._asked(item)
        if call is None:
            call = ShownCall(item.approval_id, item.name, {})
            self._add_call(call, self._reply_of[item.call_id])
        if self._shows_approval(call):
            call.arguments = item.arguments
        call.approval_id = item.approval_id
        call.approved = None

    def _add_decision(self, item: ChatDecision) -> None:
        call = self._asked(item)
        if call is None:
            return
        call.approved = item.decision != "deny"
        if item.decision == "answer" and call.id in self.browser_calls:
            self._answered.add(call.id)
        if item.arguments is not None and self._shows_approval(call):
            call.arguments = item.arguments
        if is_of_sub_agent(item.approval_id):  # Its result is the sub-agent's own.
            call.outcome = "ok" if call.approved else "rejected"
            call.result = "approved" if call.approved else "denied"

    def _add_result(self, item: ChatResult) -> None:
        call = self._calls[item.call_id]
        call.outcome = item.outcome
        needed = "results" if item.outcome in SUCCESSES else "errors"
        is_shown = needed in self._show or call.id in self._answered
        call.result = item.text if is_shown else item.outcome
        for other in self._reply_of[call.id].calls:
            if other.outcome is None and other.id.startswith(f"{call.id}/"):  # Its sub-agent waits no more.
                other.outcome = "rejected"
                other.result = "rejected"
