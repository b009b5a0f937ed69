"""A request's `thinking` and `effort`, as the nearest that its model has."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from agentrt.core.request import TURN, Request
from agentrt.providers.profile import LEVELS, Profile


class Reasoning(NamedTuple):
    """What to ask of the model. `None` leaves the choice to it."""

    thinking: bool | None
    """Whether to turn thinking on or off."""
    effort: str | None
    """One of the profile's `efforts`."""
    happens: bool
    """Whether the model will reason, asked to or not."""


_NONE = Reasoning(None, None, happens=False)
_UNASKED = Reasoning(None, None, happens=True)


def reasoning_for(request: Request, profile: Profile) -> Reasoning:
    """The reasoning to ask for. Each encoder spells it in its own dialect."""
    if profile.thinks == "never":
        return _NONE
    thinking = request.thinking
    thinks_unasked = profile.thinks != "on_request"
    if thinking is None and request.effort is None:
        if not _must_not_think(request, profile):
            return _UNASKED if thinks_unasked else _NONE
        thinking = False
    if thinking is False and profile.thinks == "always":
        return Reasoning(None, nearest(LEVELS[0], profile.efforts), happens=True)
    if thinking is False and profile.thinking_off == "omitted":
        return _NONE
    effort = None
    if request.effort is not None:
        effort = nearest(request.effort.value, profile.efforts)
    if thinking is not None:
        return Reasoning(thinking, effort, happens=thinking)
    # On Claude, effort also governs an answer without thinking, so it does not turn thinking on.
    effort_turns_it_on = effort is not None and profile.dialect != "anthropic"
    return Reasoning(None, effort, happens=thinks_unasked or effort_turns_it_on)


def _must_not_think(request: Request, profile: Profile) -> bool:
    """Whether a request that says nothing about reasoning is better off without it."""
    if profile.thinks == "on_request":
        return False
    if request.tools and profile.dialect == "chat" and profile.chat_tools == "without_reasoning":
        return True
    if request.follows_turn:
        return False  # Other reasoning than the turn's would miss the host's cache.
    # A side call's cap is sized for its answer, such as a summary, and thinking would use it up.
    return request.purpose != TURN and request.max_tokens is not None


def level_for(reasoning: Reasoning, profile: Profile) -> str | None:
    """For dialects with one field for both settings, where the level `none` turns reasoning off."""
    if reasoning.thinking is False:
        return "none"
    if reasoning.thinking and reasoning.effort is None:
        return nearest("medium", profile.efforts)
    return reasoning.effort


def nearest(level: str, levels: Sequence[str], *, at_most: str = "max") -> str | None:
    """The one of `levels` that is nearest to `level`. Of two that are as near, the higher."""
    wanted = _rank(level)
    levels = [other for other in levels if _rank(other) <= _rank(at_most)]
    return min(levels, key=lambda other: (abs(_rank(other) - wanted), -_rank(other)), default=None)


def _rank(level: str) -> int:
    ranks = ("minimal", "low", "medium", "high", "xhigh", "max")
    if level == "default":
        level = "medium"
    return ranks.index(level)


def takes_temperature(reasoning: Reasoning, profile: Profile) -> bool:
    """Whether a temperature may go with this reasoning."""
    return profile.temperature == "always" or (profile.temperature == "without_reasoning" and not reasoning.happens)


def temperature_for(reasoning: Reasoning, profile: Profile, temperature: float | None) -> float | None:
    """The temperature to send. A conflict in an agent's own settings was refused when the agent was built."""
    if temperature is not None and takes_temperature(reasoning, profile):
        return temperature
    return None
