"""The date that the model is told. It has no clock time, which would defeat both caches."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo

from agentrt.context.run import RunContext
from agentrt.core.errors import ConfigError
from agentrt.core.messages import DATE, Note
from agentrt.history.transcript import Transcript

Clock = Callable[[], datetime]

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")  # Whatever the locale.


def system_clock() -> datetime:
    return datetime.now(UTC)


def _local(clock: Clock, zone: tzinfo) -> datetime:
    moment = clock()
    if not isinstance(moment, datetime) or moment.tzinfo is None:
        raise ConfigError("clock must return a datetime that has a time zone")
    return moment.astimezone(zone)


def date_line(clock: Clock, zone: tzinfo) -> str:
    moment = _local(clock, zone)
    offset = moment.isoformat(timespec="hours")[13:]
    return f"Today is {_WEEKDAYS[moment.weekday()]}, {moment.date()} ({zone}, UTC{offset})."


def date_note(today: str, transcript: Transcript) -> Note | None:
    """The system prompt keeps the date of the conversation's first run, so a later date is a note."""
    told = transcript.date_told
    return None if told is None or told.endswith(today) else Note(f"The date has changed. {today}", DATE)


async def date_change(clock: Clock, ctx: RunContext) -> Note | None:
    """The guard for a date that changes in mid run."""
    told = ctx.transcript.date_told
    if told is None or _local(clock, zone := ctx.config.zone()).date().isoformat() in told:
        return None
    return date_note(date_line(clock, zone), ctx.transcript)
