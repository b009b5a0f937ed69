"""`AgentConfig`: what the agent tells the model, and how long it may go on."""

from __future__ import annotations

import datetime
import os
from pathlib import Path
from typing import Any, TypedDict

from attrs import frozen

from agentrt._util.text import nearest_first
from agentrt.core.errors import ConfigError
from agentrt.core.fields import flag, integer, member, number, one_of, setting, text
from agentrt.core.request import CacheLifetime, Effort
from agentrt.core.verdicts import Stop, StopCause, Verdict, WrapUp
from agentrt.settings.base import Settings
from agentrt.settings.files import read_text

COMPACT_FRACTION = 0.66
"""The part of a model's window at which the prompt is compacted, unless `compact_at_tokens` is set.

The spare third is room for the next reply and a burst of tool results.
"""


def _path(value: Any) -> str:
    if not isinstance(value, str | os.PathLike) or not os.fspath(value):
        raise ValueError("a path")
    return str(os.fspath(value))


def _zone_name(value: Any) -> str:
    import zoneinfo

    name = text(value).strip()
    try:
        zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"an IANA time zone, such as {_nearest_zone(name)!r}") from None
    return str(name)


def _nearest_zone(name: str) -> str:
    """The zone of the city `name` if there is one, and otherwise the zone that is spelt most like it."""
    import zoneinfo

    zones = zoneinfo.available_timezones()
    city = name.lower().replace(" ", "_")
    for zone in sorted(zones):
        if zone.lower().endswith(f"/{city}"):
            return zone
    return nearest_first(name, zones)[0]


@frozen(kw_only=True, eq=False, repr=False)
class AgentConfig(Settings):
    """What the agent tells the model, and how long a run may go on.

    It is frozen. A wrong value or an unknown keyword is a `ConfigError`. A run changes fields with a mapping.

    ```python
    config = AgentConfig(system_prompt="You help customers.", max_turns=12)
    agent = Agent(model, config=config)
    await agent.run("Hi", config={"max_tokens": 500})
    ```
    """

    system_prompt: str | None = setting(text, None, payload=True)
    """The start of the system prompt, the same in every run. The agent's `instructions` come after it."""
    system_prompt_file: str | os.PathLike[str] | None = setting(_path, None)
    """A UTF-8 file whose text is used in place of `system_prompt`. It is read when the agent is built.

    In a settings file, the path is relative to that file.
    """
    max_turns: int = setting(integer(1), 40)
    """The ceiling on one run's turns, 40 by default. Reaching it ends the run with `MAX_TURNS`."""
    max_tokens: int | None = setting(integer(1), None)
    """The cap on each reply's output tokens. `None` leaves it to the provider, unless that demands one."""
    effort: Effort | None = setting(member(Effort), None)
    """How hard the model reasons: an `Effort`, or its name. `None` leaves it to the model."""
    thinking: bool | None = setting(flag, None)
    """Turns reasoning on or off. `None` leaves it to `effort`, and then to the model."""
    cache_prompt: bool = setting(flag, True)
    """Whether the prompt is marked for the provider's cache, where the dialect has such marks. On by default."""
    cache_lifetime: CacheLifetime = setting(one_of("5m", "1h"), "5m")
    """How long the provider keeps the prompt, where it offers a choice. With `"1h"`, writing it may cost more."""
    force_final_answer: bool = setting(flag, True)
    """Whether a run that reaches a ceiling gets one more turn, without tools, to answer. On by default."""
    max_output_tokens: int | None = setting(integer(0), None)
    """The run's budget of output tokens, over all attempts. It ends the run with `OUTPUT_TOKEN_BUDGET`."""
    max_cost_usd: float | None = setting(number(0), None)
    """The run's budget in US dollars. It ends the run with `COST_BUDGET`, and needs prices for every model."""
    compact_at_tokens: int | None = setting(integer(1), None)
    """The prompt size at which older turns are summarised.

    By default it is `COMPACT_FRACTION` of the model's `context_window`. With neither, compaction is off.
    """
    compact_keep_recent: int = setting(integer(0), 6)
    """How many of the newest turns a compaction keeps word for word, if they fit. 6 by default."""
    compact_validate: bool = setting(flag, True)
    """Whether a second call checks each summary for omissions, to have it written again. On by default."""
    timezone: str | None = setting(_zone_name, None)
    """The IANA time zone of the date that the model is told, such as `"Asia/Kolkata"`. By default the machine's."""
    loop_guard: bool = setting(flag, True)
    """Whether a run that starts its work over after compactions is ended with `LOOP`. On by default."""
    boredom: bool = setting(flag, True)
    """Whether a model that repeats a call, or a failure, gets a note to try another way. On by default."""
    step_escalation: bool = setting(flag, False)
    """Whether the model gets the `plan` tool, and its doubtful steps are reviewed. Off by default."""

    def resolve_system_prompt(self) -> str | None:
        """The system prompt in force: the file's text if there is a file.

        Raises `ConfigError` if the file cannot be read.
        """
        if self.system_prompt_file is None:
            return self.system_prompt
        try:
            return read_text(Path(self.system_prompt_file))
        except ConfigError as error:
            raise ConfigError(f"system_prompt_file: {error}") from None

    def compact_at(self, context_window: int | None) -> int | None:
        """The prompt size at which to compact, or `None` if compaction is off."""
        if self.compact_at_tokens is not None or context_window is None:
            return self.compact_at_tokens
        return int(COMPACT_FRACTION * context_window)

    def zone(self) -> datetime.tzinfo:
        """The time zone in force: `timezone`, or else the machine's."""
        if self.timezone is not None:
            import zoneinfo

            return zoneinfo.ZoneInfo(self.timezone)
        import tzlocal

        try:
            return tzlocal.get_localzone()
        except (KeyError, ValueError):  # The machine's zone has no IANA name, as with TZ=CET-1CEST.
            return datetime.datetime.now().astimezone().tzinfo or datetime.UTC

    def ending(self, cause: StopCause) -> Verdict:
        """The verdict with which a ceiling ends the run."""
        return WrapUp(cause) if self.force_final_answer else Stop(cause)


class ConfigChanges(TypedDict, total=False):
    """The fields of `AgentConfig` to change for one run."""

    system_prompt: str | None
    """Changes `AgentConfig.system_prompt` for this run."""
    system_prompt_file: str | os.PathLike[str] | None
    """Changes `AgentConfig.system_prompt_file` for this run."""
    max_turns: int
    """Changes `AgentConfig.max_turns` for this run."""
    max_tokens: int | None
    """Changes `AgentConfig.max_tokens` for this run."""
    effort: Effort | str | None
    """Changes `AgentConfig.effort` for this run."""
    thinking: bool | None
    """Changes `AgentConfig.thinking` for this run."""
    cache_prompt: bool
    """Changes `AgentConfig.cache_prompt` for this run."""
    cache_lifetime: CacheLifetime
    """Changes `AgentConfig.cache_lifetime` for this run."""
    force_final_answer: bool
    """Changes `AgentConfig.force_final_answer` for this run."""
    max_output_tokens: int | None
    """Changes `AgentConfig.max_output_tokens` for this run."""
    max_cost_usd: float | None
    """Changes `AgentConfig.max_cost_usd` for this run."""
    compact_at_tokens: int | None
    """Changes `AgentConfig.compact_at_tokens` for this run."""
    compact_keep_recent: int
    """Changes `AgentConfig.compact_keep_recent` for this run."""
    compact_validate: bool
    """Changes `AgentConfig.compact_validate` for this run."""
    timezone: str | None
    """Changes `AgentConfig.timezone` for this run."""
    loop_guard: bool
    """Changes `AgentConfig.loop_guard` for this run."""
    boredom: bool
    """Changes `AgentConfig.boredom` for this run."""
    step_escalation: bool
    """Changes `AgentConfig.step_escalation` for this run."""
