"""Which run answers a chat client's request. The choice is made from what the store has, for both protocols.

| The request has | What happens |
|---|---|
| a decision, or a browser tool's result, for a call that waits | the run is resumed |
| messages whose ids the store does not know | a run that is under way is stopped, and a new one answers them |
| a known last message, and asks to regenerate | what followed that message is withdrawn, and a new run answers it |
| nothing new | it is a repeat, and follows the run that it had started |

A choice takes effect in the run's first commit, and only if nobody has written since it was made.
"""

from __future__ import annotations

import asyncio
import json
from collections.abc import Collection, Mapping, Sequence
from hashlib import sha256
from typing import Any

from attrs import field, frozen

from agentrt import Agent, Answer, Approve, ConfigError, ConversationBusy
from agentrt.core.approvals import Approval, PendingCall, taken_apart
from agentrt.core.entries import Entry
from agentrt.core.messages import Response, UserMessage
from agentrt.history.chat import ChatDecision, ChatMessage
from agentrt.history.paging import message_at
from agentrt.history.rewinding import rewind
from agentrt.history.transcript import Transcript
from agentrt.history.writer import DetachedRun
from agentrt.integrations._chat_history import is_of_sub_agent, stored_position
from agentrt.integrations._chat_input import Ask
from agentrt.stores import StoredConversation
from agentrt.stores.finding import find_run
from agentrt.stores.writer import StoredWriter

_RETRY_S = 0.05
_LONGEST_WAIT_S = 15  # A run that is stopped has 10 s to clean up.
_RECENT_ITEMS = 200


@frozen
class Chosen:
    """The run that a response follows."""

    run: DetachedRun
    is_own: bool
    """Whether this request started or resumed it, so that its client may stop it by leaving."""
    answered: frozenset[str] = frozenset()
    """The approvals that the request answers. Its client has seen the run up to there."""


@frozen
class _Start:
    """A run to start or, without a prompt, to resume."""

    before: Sequence[Entry] = ()
    """What goes into the transcript ahead of it."""
    prompt: UserMessage | None = None
    approvals: Mapping[str, Approval] = field(factory=dict)


class _AwaitsApprover(ConversationBusy):
    """A call waits for someone else. Unlike a run that is being stopped, that is not worth waiting for."""


class _AsItWas(StoredConversation):
    """The handle that the agent gets. It opens only if the conversation is as it was when the choice was made."""

    def __init__(self, original: StoredConversation, count: int, start: _Start, run_id: str | None) -> None:
        owner = original.tenant, original._asked_user
        super().__init__(original._keeper, original.id, *owner, original._first_metadata, recover=original._recover)
        self._count = count
        self._start: _Start | None = start
        self._run_id = run_id

    async def _open(self, tenant: str | None = None, user: str | None = None) -> StoredWriter:
        writer = await super()._open(tenant, user)
        if self._start is None:  # The application has kept the handle, and uses it as any other.
            return writer
        if len(writer.transcript) != self._count:
            raise self._busy()
        for entry in self._start.before:
            writer.stage(entry)
        writer.next_run_id = self._run_id
        self._start = None
        return writer


class Turn:
    """One request to one conversation. `browser_tools` are the names of the tools whose results the client may give."""

    def __init__(
        self, ask: Ask, conversation: StoredConversation, browser_tools: Collection[str], *, may_approve: bool
    ) -> None:
        self._may_approve = may_approve
        self._ask = ask
        self._conversation = conversation
        self._browser_tools = browser_tools
        self._run_id = _run_id(ask, conversation)

    async def take(self, agent: Agent[Any, Any], options: Mapping[str, Any]) -> Chosen:
        """Start, resume or find the run. `options` are the keywords of `stream`."""
        loop = asyncio.get_running_loop()
        deadline = loop.time() + _LONGEST_WAIT_S
        while True:
            try:
                return await self._try(agent, options)
            except _AwaitsApprover as error:
                raise ConversationBusy(str(error)) from None
            except ConversationBusy:
                if loop.time() > deadline:
                    raise
            await asyncio.sleep(_RETRY_S)

    async def _try(self, agent: Agent[Any, Any], options: Mapping[str, Any]) -> Chosen:
        transcript = await self._conversation._current()
        start = await self._choose(transcript)
        if isinstance(start, Chosen):
            return start
        if not start.approvals:
            self._check_may_drop_calls(transcript)
            if transcript.run.is_under_way:
                await self._conversation._follower()(transcript.run.start.run_id).cancel()
                raise self._conversation._busy()  # Its end changes the transcript, so the choice is made again.
        conversation = _AsItWas(self._conversation, len(transcript), start, self._run_id)
        if start.prompt is None:
            handle = agent.stream_resume(conversation, approvals=start.approvals, **options)
        else:
            message: Any = start.prompt  # `stream` keeps its key.
            handle = agent.stream(message, conversation=conversation, **options)
        return Chosen(await handle.detach(), is_own=True, answered=frozenset(start.approvals))

    def _check_may_drop_calls(self, transcript: Transcript) -> None:
        """A message, an edit or a regenerate denies the calls that wait, which only an approver may do in passing."""
        if not self._may_approve and not all(self._is_for_browser(call, transcript) for call in transcript.pending):
            raise _AwaitsApprover("a call waits for someone else's approval; send this again once it is decided")

    async def _choose(self, transcript: Transcript) -> _Start | Chosen:
        ask = self._ask
        new = [prompt for prompt in ask.prompts if await self._stored(prompt, transcript) is None]
        approvals = self._waiting_answers(transcript)
        earlier = {}
        # An AG-UI client that was stopped must repeat its decisions with its next message, where they mean nothing.
        if not new:
            earlier = await self._recorded_answers(approvals)
        if approvals:
            return _Start(new, approvals=approvals)
        if ask.prompts and await self._has_run_before():
            return self._following(self._run_id)
        if new:
            return _Start(new[:-1], new[-1])
        if earlier and (ask.decisions or not ask.prompts):
            return self._following(next(iter(earlier.values())), frozenset(earlier))
        if ask.prompts:
            return await self._again(ask.prompts[-1], transcript)
        raise ConfigError("the request has no new message of the user's, and no answer to a call that waits")

    async def _stored(self, prompt: UserMessage, transcript: Transcript) -> ChatMessage | None:
        """The stored message that the client knows by this prompt's key."""
        key = prompt.key or ""
        position = transcript.keyed_prompts.get(key, stored_position(key))
        if position is None:
            return None
        found = await message_at(await self._conversation._source(), position)
        return found if found is not None and found.role == "user" else None

    def _waiting_answers(self, transcript: Transcript) -> dict[str, Approval]:
        """The request's answers to the calls that wait."""
        ask = self._ask
        answers: dict[str, Approval] = {}
        for call in transcript.pending:
            if call.id in ask.decisions:
                _check_unchanged(ask.decisions[call.id], ask.seen_arguments.get(call.id), call.arguments)
                answers[call.id] = ask.decisions[call.id]
            elif call.id in ask.results and self._is_for_browser(call, transcript):
                answers[call.id] = Answer(ask.results[call.id], by=self._conversation.user)
        return answers

    def _is_for_browser(self, call: PendingCall, transcript: Transcript) -> bool:
        """Browser tools are the first agent's. Another agent's tool may have the same name, and runs on the server."""
        is_handed_off = transcript.handoff is not None and bool(transcript.handoff.path)
        return call.name in self._browser_tools and not is_handed_off and not is_of_sub_agent(call.id)

    async def _recorded_answers(self, waiting: Collection[str]) -> dict[str, str | None]:
        """By approval id, the run of each answer that is on record already. Any other decision is refused."""
        ask = self._ask
        others = (ask.decisions.keys() | ask.results.keys()) - set(waiting)
        if not others:
            return {}
        items = await self._conversation.messages(limit=_RECENT_ITEMS, activity=True)
        recorded = {item.approval_id: item for item in items if isinstance(item, ChatDecision)}
        for approval_id in others & ask.decisions.keys():
            if approval_id not in recorded:
                raise ConfigError(f"approval {approval_id[:80]!r} is not pending")
            if not _is_same(ask.decisions[approval_id], recorded[approval_id]):
                raise ConfigError(f"approval {approval_id[:80]!r} has already been answered in another way")
        return {approval_id: recorded[approval_id].run_id for approval_id in others & recorded.keys()}

    async def _again(self, prompt: UserMessage, transcript: Transcript) -> _Start | Chosen:
        """For a request whose last message is stored."""
        conversation = self._conversation
        stored = await self._stored(prompt, transcript)
        if stored is None:  # Another request has just withdrawn it.
            raise conversation._busy()
        following = await conversation.messages(after=stored.id, limit=1, activity=True)
        # Another request may have overtaken this one, and brought its message together with a later one.
        was_overtaken = stored.run_id is None and any(_is_prompt(item) for item in following)
        if not self._ask.regenerates or was_overtaken:
            run_id = following[0].run_id if following else None
            return self._following(run_id or transcript.run.start.run_id)
        await transcript.load()
        return await asyncio.to_thread(_regeneration, transcript, stored, prompt)

    async def _has_run_before(self) -> bool:
        if self._run_id is None:
            return False
        conversation = self._conversation
        found = await find_run(conversation._database, self._run_id, conversation.tenant, conversation._asked_user)
        return found is not None

    def _following(self, run_id: str | None, answered: frozenset[str] = frozenset()) -> Chosen:
        return Chosen(self._conversation._follower()(run_id or ""), is_own=False, answered=answered)


def _regeneration(transcript: Transcript, stored: ChatMessage, prompt: UserMessage) -> _Start:
    """Withdraw the message and send it again or, if its answer began with tools, withdraw only that answer.

    The model then finds those calls after the message, where they read as done, and goes on from their results.
    """
    position = int(stored.id)
    is_edited = (prompt.text, prompt.media) != (stored.text, stored.media)
    if not is_edited:
        for later, entry in enumerate(transcript[position + 1 :], position + 1):
            if isinstance(entry, Response) and entry.tool_calls:
                return _Start([rewind(transcript, later)])
            if isinstance(entry, Response | UserMessage):
                break
    return _Start([rewind(transcript, position)], prompt)


def _run_id(ask: Ask, conversation: StoredConversation) -> str | None:
    """The id for the run of a request that has a name. A repeat of the request gives the same id."""
    if ask.request_id is None or not ask.prompts:
        return None
    last = ask.prompts[-1]
    name = json.dumps([conversation._key, ask.request_id, last.key, last.text])
    return sha256(name.encode()).hexdigest()[:32]


def _is_prompt(item: object) -> bool:
    return isinstance(item, ChatMessage) and item.role == "user"


def _is_same(approval: Approval, recorded: ChatDecision) -> bool:
    if isinstance(approval, Approve) and approval.arguments != recorded.arguments:
        return False
    return taken_apart(recorded.approval_id, approval)[0] == recorded.decision


def _check_unchanged(approval: Approval, seen: object, arguments: dict[str, Any]) -> None:
    """Refuse a plain approval from a client that shows other arguments than those which would run."""
    if not isinstance(approval, Approve) or approval.arguments is not None or not seen:
        return
    if _as_in_javascript(seen) != _as_in_javascript(arguments):
        raise ConfigError("the call's input is not the one that waits; to change it, put editedArgs in its approval")


def _as_in_javascript(value: object) -> object:
    return json.loads(json.dumps(value), parse_int=float)
