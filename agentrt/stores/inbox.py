"""Messages that are left for a conversation, until a run takes them.

A message is `queued`. A writer marks it `claimed`, and then `delivered` in the commit that puts it in the transcript.
Only one writer can commit, so each message is delivered once. Its row then stays, without the text, so that its key is
still known.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, get_args

from attrs import field, frozen

from agentrt.core.errors import ConfigError, InboxFull, StoreError
from agentrt.core.fields import checked, instance, one_of
from agentrt.core.media import Media
from agentrt.core.messages import Prompt, UserMessage
from agentrt.history.conversation import WhenBusy, new_id
from agentrt.stores.database import Lane, Row, escaped, key_of, quoted
from agentrt.stores.owners import checked_text
from agentrt.stores.rows import NO_PROGRESS, UNCHANGED, UNTOUCHED
from agentrt.stores.writes import Write

MOST_MESSAGES = 1000
"""How many undelivered messages one conversation may have."""
LARGEST_MESSAGE = 16 * 2**20
"""The most characters that a message may have as JSON, with its media in base64."""

UNDELIVERED = "FROM agentrt_inbox WHERE conversation = :key AND agentrt_inbox.state <> 'delivered'"
"""The messages that wait in the conversation whose key is `:key`."""

_COUNT = f"SELECT COUNT(*) {UNDELIVERED}"
_KNOWN = "SELECT message_id FROM agentrt_inbox WHERE name = :name"
# A time that has passed counts as now, so that it does not jump the queue.
_AT = "CASE WHEN :at > {now} THEN :at ELSE {now} END"
_CHANGE = f"""touches = agentrt_conversations.touches + 1, updated = {{now}},
    is_ready = CASE WHEN :at > {{now}} THEN is_ready ELSE 1 END,
    due = CASE WHEN agentrt_conversations.due <= {_AT} THEN agentrt_conversations.due ELSE {_AT} END"""
_HAS_ROOM = f"""agentrt_conversations.user_id = :user AND {UNTOUCHED}
    AND NOT EXISTS ({_KNOWN}) AND ({_COUNT}) < {MOST_MESSAGES}"""
_TO_STORED = f"UPDATE agentrt_conversations SET {_CHANGE} WHERE key = :key AND {_HAS_ROOM} RETURNING 1"
_TO_NEW = f"""INSERT INTO agentrt_conversations
    (key, tenant, id, state, run_id, entries, progress, updated, fence, writes, lease_until, user_id, metadata,
        due, is_ready)
    VALUES (:key, :tenant, :id, 'idle', '', 0, '{NO_PROGRESS}', {{now}}, :message_id, 0, 0, :user, :metadata,
        {_AT}, CASE WHEN :at > {{now}} THEN 0 ELSE 1 END)
    ON CONFLICT DO NOTHING RETURNING 1"""
_ADD = f"""INSERT INTO agentrt_inbox
    SELECT :message_id, :name, :key, :message_key, :when_busy, {_AT}, {{now}}, 'queued', :data, :message_id
    WHERE {{guarded}}"""
_IN_ORDER = "ORDER BY at, sent"
_COLUMNS = "message_id, message_key, when_busy, at, data"
_LIST = f"SELECT {_COLUMNS} {UNDELIVERED} {_IN_ORDER}"
_DUE = f"{UNDELIVERED} AND at <= {{now}}"
_NEXT = f"""SELECT {_COLUMNS} FROM agentrt_inbox WHERE message_id = COALESCE(
    (SELECT message_id {_DUE} AND when_busy = 'interrupt' {_IN_ORDER} LIMIT 1),
    (SELECT message_id {_DUE} {_IN_ORDER} LIMIT 1))"""
_STEERING = f"SELECT {_COLUMNS} {_DUE} AND when_busy = 'steer' {_IN_ORDER}"
_CLAIM = "UPDATE agentrt_inbox SET state = 'claimed' WHERE message_id = :id AND state <> 'delivered' RETURNING 1"
_DELIVER = """UPDATE agentrt_inbox SET state = 'delivered', data = '', run_id = :run_id
    WHERE message_id IN {each:delivered} AND {guarded}"""
# The next message does not wait out this one's failures.
_AFTER_WITHDRAWAL = "touches = touches + 1, failures = 0, claimed_until = 0"
_WITHDRAW = (
    "DELETE FROM agentrt_inbox WHERE message_id = :id AND conversation = :key AND state = 'queued' RETURNING 1",
    f"UPDATE agentrt_conversations SET {_AFTER_WITHDRAWAL} WHERE key = :key AND {{guarded}}",
)
# A new fencing token makes the first commit of the writer that claimed the message fail.
_WITHDRAW_CLAIMED = (
    f"""UPDATE agentrt_conversations SET {_AFTER_WITHDRAWAL}, fence = :fence
        WHERE key = :key AND lease_until <= {{now}} AND {UNCHANGED}
        AND EXISTS (SELECT 1 {UNDELIVERED} AND message_id = :id) RETURNING 1""",
    "DELETE FROM agentrt_inbox WHERE message_id = :id AND {guarded}",
)


@frozen
class QueuedMessage:
    """A message that was sent, and that no run has taken yet."""

    id: str
    """What `withdraw` and `Store.run` take."""
    key: str | None
    """The `key=` that it was sent with."""
    when_busy: WhenBusy
    """What it does to a run that is under way when it is due."""
    at: datetime
    """When it is due, in UTC."""
    message: UserMessage = field(repr=False)
    """The prompt."""

    @property
    def text(self) -> str:
        """The prompt's text."""
        return self.message.text

    @property
    def media(self) -> tuple[Media, ...]:
        """The prompt's media."""
        return self.message.media


class Inbox:
    """The inbox of the conversation with one key. Its callers have checked the user."""

    def __init__(self, database: Lane, key: str) -> None:
        self._database = database
        self._key = key

    def letter(self, prompt: Prompt, key: str | None, when_busy: WhenBusy, at: datetime | None) -> dict[str, Any]:
        """The arguments of `send`, checked, as `add` takes them."""
        from agentrt.history.codec import dump_entry

        data = dump_entry(UserMessage.of(prompt))
        if len(data) > LARGEST_MESSAGE:
            raise ConfigError(
                f"the message is too large to send: it takes {len(data) / 2**20:.1f} MiB as JSON, "
                f"and the limit is {LARGEST_MESSAGE // 2**20} MiB"
            )
        message_id = new_id()
        return {
            "key": self._key,
            "message_id": message_id,
            "message_key": quoted(None if key is None else checked_text("key", key)),
            "name": message_id if key is None else key_of(self._key, key),
            "when_busy": checked("when_busy", one_of(*get_args(WhenBusy)), when_busy),
            "at": 0.0 if at is None else _timestamp(at),
            "data": data,
        }

    async def add(self, letter: dict[str, Any], conversation: dict[str, str], *, create: bool) -> str | None:
        """Store the message, and give its id, or that of the one with its key. `None` means: try again.

        `conversation` has the columns that name the conversation. With `create`, it is not stored yet.
        """
        if await self._database.write((_TO_NEW if create else _TO_STORED, _ADD), {**conversation, **letter}):
            return str(letter["message_id"])
        if rows := await self._database.read(_KNOWN, {"name": letter["name"]}):
            return str(rows[0][0])
        [(count,)] = await self._database.read(_COUNT, {"key": self._key})
        if count >= MOST_MESSAGES:
            raise InboxFull(f"the inbox is full: a conversation holds up to {MOST_MESSAGES} undelivered messages")
        return None

    async def all(self) -> list[QueuedMessage]:
        """Every message that is not delivered, by the time that it is due."""
        return _messages(await self._database.read(_LIST, {"key": self._key}))

    async def next(self) -> QueuedMessage | None:
        """The due message that starts the next run. One that interrupts comes before the others."""
        found = _messages(await self._database.read(_NEXT, {"key": self._key}))
        return found[0] if found else None

    async def steering(self) -> list[QueuedMessage]:
        """The due messages that a live run should take."""
        return _messages(await self._database.read(_STEERING, {"key": self._key}))

    async def claim(self, message: QueuedMessage) -> bool:
        """Say that a writer is about to deliver the message. False if it was withdrawn or delivered."""
        return bool(await self._database.write((_CLAIM,), {"id": message.id}))

    async def withdraw(self, message_id: str) -> bool:
        """Remove the message. False if a run has it, or there is none."""
        which = {"key": self._key, "id": escaped(message_id)}
        if await self._database.write(_WITHDRAW, which):
            return True
        return bool(await self._database.write(_WITHDRAW_CLAIMED, {**which, "fence": new_id()}))


def mark_delivered(write: Write, message_ids: Sequence[str]) -> None:
    """Make a writer's commit, which puts these messages in the transcript, take them out of the inbox."""
    write.add(_DELIVER, delivered=json.dumps(message_ids))


def _timestamp(at: object) -> float:
    moment: datetime = checked("at", instance(datetime, "a datetime with a time zone"), at)
    if moment.utcoffset() is None:
        raise ConfigError(f"at={moment.isoformat()} has no time zone: use one such as datetime.now(UTC)")
    return min(moment.timestamp(), datetime(9999, 1, 1, tzinfo=UTC).timestamp())


def _messages(rows: Sequence[Row]) -> list[QueuedMessage]:
    from agentrt.history.codec import load_entry

    messages = []
    for message_id, key, when_busy, at, data in rows:
        try:
            message = checked("it", instance(UserMessage, "a prompt"), load_entry(data), payload=True)
        except ConfigError as error:
            raise StoreError(f"the queued message {message_id} is damaged: {error}") from None
        messages.append(QueuedMessage(message_id, json.loads(key), when_busy, datetime.fromtimestamp(at, UTC), message))
    return messages
