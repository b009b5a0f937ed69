"""The date that the model is told. It has no clock time, which would defeat both caches."""

from __future__ import annotations

from collections.abc import Callable
from datetime import UTC, datetime, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple

from agentrt.extend import DATE, ConfigError, Note, RunContext, Transcript

Clock = Callable[[], datetime]
"""Gives the present moment, with a time zone."""

_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")  # Whatever the locale.
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def system_clock() -> datetime:
    """The default `Clock`: the machine's time, in UTC."""
    return datetime.now(UTC)


def date_line(clock: Clock, zone: tzinfo) -> str:
    """The sentence that tells the model today's date. Raises `ConfigError` if `clock` gives no time zone."""
    return _today(clock, zone).line


class _Today(NamedTuple):
    date: str
    line: str


def _today(clock: Clock, zone: tzinfo) -> _Today:
    moment = clock()
    if not isinstance(moment, datetime) or moment.tzinfo is None:
        raise ConfigError("clock must return a datetime that has a time zone")
    return _day_at(moment.timestamp() // 60, zone, str(zone))


@lru_cache(maxsize=64)
def _day_at(minute: float, zone: tzinfo, zone_name: str) -> _Today:
    """Every turn asks for the date, which changes only on the minute. Equal zones can have different names."""
    moment = (_EPOCH + timedelta(minutes=minute)).astimezone(zone)
    date = moment.date().isoformat()
    offset = moment.isoformat(timespec="hours")[len("YYYY-MM-DDTHH") :]
    return _Today(date, f"Today is {_WEEKDAYS[moment.weekday()]}, {date} ({zone_name}, UTC{offset}).")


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
    today = _today(clock, ctx.config.zone())
    if today.date in told:
        return None
    return date_note(today.line, ctx.transcript)
