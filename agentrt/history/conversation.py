"""A mutable handle on a transcript, which takes one writer at a time."""

from __future__ import annotations

import json
import os
import threading
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, overload

from agentrt.core.approvals import PendingCall
from agentrt.core.entries import Entry, Fork, RunStart
from agentrt.core.errors import ConfigError, ConversationBusy, WrongUser
from agentrt.core.fields import checked, flag, instance, text
from agentrt.core.messages import DATE, Note, Prompt, Response, UserMessage
from agentrt.history.state import Phase
from agentrt.history.transcript import Transcript
from agentrt.history.writer import DetachedRun, Writer

if TYPE_CHECKING:
    from agentrt.history.chat import ChatItem, ChatMessage, Role
    from agentrt.history.paging import EntrySource

WhenBusy = Literal["queue", "steer", "interrupt"]
"""What a message does to a run that is under way: it waits for its end, joins it, or cancels it."""
LARGEST_METADATA = 16_384
"""The most characters that a conversation's metadata may have as JSON."""


def new_id() -> str:
    """A random id of 32 hexadecimal digits, for a conversation or a run."""
    return os.urandom(16).hex()


class Conversation:
    """The history that runs share, kept in memory. A store gives durable ones with the same methods.

    It takes one run at a time, and a second gets `ConversationBusy`. Without an `id`, it gets a random one. Without a
    `tenant` or a `user`, it takes those of its first run. `metadata` is any JSON object of up to 16,384 characters.

    ```python
    conversation = Conversation(tenant="acme")
    await agent.run("Capital of France?", conversation=conversation)
    await agent.run("And of Italy?", conversation=conversation)
    for message in await conversation.messages():
        print(message.role, message.text)
    ```
    """

    def __init__(
        self,
        id: str | None = None,  # noqa: A002
        *,
        tenant: str | None = None,
        user: str | None = None,
        metadata: Mapping[str, Any] | None = None,
    ) -> None:
        self.id = id or new_id()
        """What events and stores know the conversation by."""
        self.tenant = tenant
        """Whose conversation it is. A run for another tenant is a `ConfigError`."""
        self.user: str | None = None if user is None else checked("user", text, user)
        """The one user whom it is for, if it has one. A run for another user is a `WrongUser`."""
        self.metadata = {} if metadata is None else checked_metadata(metadata)
        """The application's own JSON data. The model never sees it."""
        self._transcript = Transcript()
        self._lock = threading.Lock()

    def __repr__(self) -> str:
        return f"{type(self).__name__}(id={self.id!r}, tenant={self.tenant!r})"

    def __copy__(self) -> Conversation:
        return _restored(self.id, self.tenant, self._transcript, self.user, self.metadata)

    def __deepcopy__(self, memo: dict[int, Any]) -> Conversation:
        from agentrt.history.copying import deep_copied

        duplicate = Conversation(self.id, tenant=self.tenant, user=self.user, metadata=self.metadata)
        memo[id(self)] = duplicate  # One of its values may refer back to it.
        duplicate._transcript = Transcript(deep_copied(entry, memo) for entry in self._transcript[:])
        return duplicate

    def __reduce__(self) -> tuple[Any, ...]:
        from agentrt.history.copying import picklable

        entries = [picklable(entry) for entry in self._transcript[:]]
        return _restored, (self.id, self.tenant, entries, self.user, self.metadata)

    async def transcript(self) -> Transcript:
        """Every entry, including those that a chat page does not show."""
        return self._transcript

    @overload
    async def messages(
        self,
        *,
        limit: int | None = None,
        before: str | None = None,
        after: str | None = None,
        activity: Literal[False] = False,
    ) -> list[ChatMessage]: ...
    @overload
    async def messages(
        self, *, limit: int | None = None, before: str | None = None, after: str | None = None, activity: bool
    ) -> list[ChatItem]: ...
    async def messages(
        self, *, limit: int | None = None, before: str | None = None, after: str | None = None, activity: bool = False
    ) -> list[Any]:
        """What a chat page shows, oldest first: prompts, and replies with text. An id never changes, even in a fork.

        Args:
            limit: The most items to give. They are the newest, or with `after` the oldest.
            before: Give only what came before the item with this id.
            after: Give only what came after the item with this id.
            activity: Also give tool calls and their results, approvals and their decisions, and the ends of runs that
                did not complete. Their classes are in `agentrt.entries`.

        Raises:
            ConfigError: An argument cannot be used, or the conversation has no item with such an id.
        """
        from agentrt.history.paging import Paging

        paging = Paging(limit, before, after, activity)
        return await paging.page_of(await self._source())

    async def pending(self) -> tuple[PendingCall, ...]:
        """The calls that wait for an approval."""
        return (await self._current()).pending

    async def append(self, content: Prompt, *, role: Role = "user") -> ChatMessage:
        """Add a message without running the agent. Raises `ConversationBusy` while a run holds the conversation."""
        from agentrt.history.chat import chat_message

        entry = _entry(role, content)
        writer = await self._open()
        state = writer.transcript.run
        run_id = state.start.run_id if state.is_under_way else None
        writer.stage(entry)
        await writer.close()
        message = chat_message(len(writer.transcript) - 1, entry, run_id)
        assert message is not None
        return message

    async def send(
        self, prompt: Prompt, *, key: str | None = None, when_busy: WhenBusy = "queue", at: datetime | None = None
    ) -> DetachedRun:
        """Leave a message for a `Worker` to answer. Only a `StoredConversation` has an inbox."""
        raise ConfigError("send needs a conversation from a store: use store.conversation(...)")

    async def fork(self, *, before: str | None = None) -> Conversation:
        """A new conversation with everything before the message whose id is `before`, or with everything.

        Its runs are its own, and it has no pending calls. An unknown id is a `ConfigError`.
        """
        from agentrt.history.chat import chat_message

        entries = list(await self.transcript())
        if before is not None:
            shown = (chat_message(position, entry, None) for position, entry in enumerate(entries))
            if before not in {message.id for message in shown if message is not None}:
                raise ConfigError(f"the conversation has no message with id {before!r}")
            entries = _entries_before(entries, int(before))
        fork = self._sibling()
        writer = await fork._open()
        for entry in (*entries, Fork(self.id)):
            writer.stage(entry)
        await writer.close()
        return fork

    def to_json(self) -> str:
        """The whole transcript as JSON, payloads included, for `from_json` to open."""
        from agentrt.history.codec import dump_conversation

        return dump_conversation(self.id, self.tenant, self._transcript, self.user, self.metadata)

    @staticmethod
    def from_json(text: str | bytes) -> Conversation:
        """Open what `to_json` gave. The text is trusted, so never take it from a client."""
        from agentrt.history.codec import load_conversation

        saved = load_conversation(text)
        return _restored(*saved)

    @staticmethod
    def from_messages(messages: Iterable[object], *, tenant: str | None = None, trusted: bool = False) -> Conversation:
        """A conversation from a list of `{"role", "content"}` messages.

        Args:
            messages: The history, in the format of OpenAI's Chat Completions.
            tenant: Whose conversation it is.
            trusted: Whether the history is the application's own. It may then hold system messages, media, tool calls
                and results, as dicts or as the openai SDK's objects. No imported call runs. By default the history is
                taken to be a client's, and only the user's and the assistant's text is accepted.

        Raises:
            ConfigError: A message cannot be taken. The error gives its position, counted from 0.
        """
        if isinstance(messages, str | bytes | Mapping) or not isinstance(messages, Iterable):
            raise ConfigError(f"messages must be a list, not {type(messages).__name__}")
        if checked("trusted", flag, trusted):
            from agentrt.history.importing import imported

            return _restored(new_id(), tenant, imported(messages))
        conversation = Conversation(tenant=tenant)
        for position, message in enumerate(messages):
            try:
                entry = _client_entry(message)
                if entry is not None:
                    conversation._transcript._add(entry)
            except ConfigError as error:
                raise ConfigError(f"message {position}: {error}") from None
        return conversation

    async def _current(self) -> Transcript:
        """The transcript, for its folded state. It may have left its old entries in a store."""
        return await self.transcript()

    async def _source(self) -> EntrySource:
        """The entries so far, to be read a stretch at a time."""
        from agentrt.history.paging import InMemory

        return InMemory(await self.transcript())

    def _follower(self) -> Callable[[str], DetachedRun]:
        """What gives a handle on one of this conversation's runs, from its id."""
        raise ConfigError("a detached run needs a conversation from a store: pass conversation=store.conversation(...)")

    def _sibling(self) -> Conversation:
        """A new, empty conversation that is kept in the same place and has the same tenant, user and metadata."""
        return Conversation(tenant=self.tenant, user=self.user, metadata=self.metadata)

    async def _open(self, tenant: str | None = None, user: str | None = None) -> Writer:
        """Take the right to append, for a run of `tenant` and `user`. Raises `ConversationBusy` if another has it."""
        if self._transcript.run.phase is Phase.NO_RUN:  # The first run says whose conversation this is.
            if self.tenant is None:
                self.tenant = tenant
            if self.user is None:
                self.user = user
        self._check_owner(tenant, user)
        if not self._lock.acquire(blocking=False):
            raise self._busy()
        return Writer(self._transcript, self._lock.release)

    def _busy(self) -> ConversationBusy:
        return ConversationBusy(f"conversation {self.id!r} already has a run in progress")

    def _check_owner(self, tenant: str | None, user: str | None) -> None:
        if tenant is not None and tenant != self.tenant:
            raise ConfigError(f"conversation {self.id} does not belong to tenant {tenant!r}")
        if user is not None and user != self.user:
            raise WrongUser(f"conversation {self.id} does not belong to user {user!r}")


def checked_metadata(metadata: object) -> dict[str, Any]:
    """A copy of `metadata`. Raises `ConfigError` unless it is a JSON object within the limit."""
    given = dict(checked("metadata", instance(Mapping, "a mapping"), metadata, payload=True))
    try:
        encoded = json.dumps(given, allow_nan=False, ensure_ascii=False)
    except (TypeError, ValueError, RecursionError) as error:
        raise ConfigError(f"metadata must be JSON: {error}") from None
    if len(encoded) > LARGEST_METADATA:
        raise ConfigError(f"metadata has {len(encoded):,} characters as JSON, and the limit is {LARGEST_METADATA:,}")
    copy: dict[str, Any] = json.loads(encoded)
    if copy != given:
        raise ConfigError("metadata must be JSON: its keys must be text, and its sequences lists")
    return copy


def _restored(
    conversation_id: str,
    tenant: str | None,
    entries: Iterable[Entry],
    user: str | None = None,
    metadata: Mapping[str, Any] | None = None,
) -> Conversation:
    """A conversation in memory with these entries. Pickles name this function."""
    conversation = Conversation(conversation_id, tenant=tenant, user=user, metadata=metadata)
    conversation._transcript = Transcript(entries)
    return conversation


def _entries_before(entries: list[Entry], position: int) -> list[Entry]:
    """The entries before the message at `position`, without the run's start and date that came with that message."""
    kept = entries[:position]
    if kept and isinstance(kept[-1], Note) and kept[-1].source == DATE:
        kept.pop()
    if kept and isinstance(kept[-1], RunStart) and not kept[-1].resumed:
        kept.pop()
    return kept


def _entry(role: object, content: Any) -> UserMessage | Response:
    if role not in ("user", "assistant"):
        raise ConfigError(f"the role must be 'user' or 'assistant', not {str(role)[:40]!r}")
    message = UserMessage.of(content)
    if role == "user":
        return message
    if message.media:
        raise ConfigError("an assistant's message holds only text")
    return Response(message.text)


def _client_part(part: object) -> object:
    """The text of a part such as `{"type": "text", "text": "Hi"}`. Any other part is left to be checked later."""
    if isinstance(part, Mapping) and "text" in part:
        return part["text"]
    return part


def _client_entry(message: object) -> UserMessage | Response | None:
    if not isinstance(message, Mapping) or "content" not in message:
        raise ConfigError("expected an object with a role and a content")
    if message.get("tool_calls"):
        raise ConfigError("a client's history cannot hold tool calls; for your application's own, pass trusted=True")
    role = message.get("role")
    content = message["content"]
    if isinstance(content, list):
        content = [_client_part(part) for part in content]
        parts = content
    else:
        parts = [content or ""]
    if role == "assistant" and all(isinstance(part, str) and not part.strip() for part in parts):
        return None  # Chat pages keep an empty bubble for an answer that never came.
    return _entry(role, content)
