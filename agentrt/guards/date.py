"""The date that the model is told. It has no clock time, which would defeat both caches."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, tzinfo

from agentrt.extend import DATE, ConfigError, Note, RunContext, Transcript

Clock = Callable[[], datetime]
"""Gives the present moment, with a time zone."""

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")  # Whatever the locale.


def system_clock() -> datetime:
    """The default `Clock`: the machine's time, in UTC."""
    return datetime.now(UTC)


def _local(clock: Clock, zone: tzinfo) -> datetime:
    moment = clock()
    if not isinstance(moment, datetime) or moment.tzinfo is None:
        raise ConfigError("clock must return a datetime that has a time zone")
    return moment.astimezone(zone)


def date_line(clock: Clock, zone: tzinfo) -> str:
    """The sentence that tells the model today's date. Raises `ConfigError` if `clock` gives no time zone."""
    moment = _local(clock, zone)
    offset = moment.isoformat(timespec="hours")[len("YYYY-MM-DDTHH") :]
    return f"Today is {_WEEKDAYS[moment.weekday()]}, {moment.date()} ({zone}, UTC{offset})."


def date_note(today: str, transcript: Transcript) -> Note | None:
    """The system prompt keeps the date of the conversation's first run, so a later date is a note."""
    told = transcript.date_told
    if told is None or told.endswith(today):
        return None
    return Note(f"The date has changed. {today}", DATE)


def date_change(clock: Clock, ctx: RunContext) -> Note | None:
    """The guard for a date that changes in mid run."""
    told = ctx.transcript.date_told
    if told is None:
        return None
    zone = ctx.config.zone()
    today = _local(clock, zone).date()
    if today.isoformat() in told:
        return None
    return date_note(date_line(clock, zone), ctx.transcript)
