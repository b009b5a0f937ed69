"""What tokens cost."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, SupportsFloat, TypeAlias

from attrs import frozen

from agentrt.core.errors import ConfigError
from agentrt.core.fields import Checked, group, number, setting
from agentrt.core.usage import NO_USAGE, Usage

Pricing: TypeAlias = Callable[[Usage], float]
"""Gives the US dollars that one request's usage costs."""
USUAL_SEARCH_PRICE = 10
"""What most hosts charge for a thousand web searches, in US dollars."""


@frozen(eq=False, repr=False)
class Prices(Checked):
    """A model's prices, in US dollars for a million tokens. Call it with a `Usage` to get that usage's cost."""

    input: float = setting(number(0))
    """For a million tokens of prompt that are neither read from the provider's cache nor written to it."""
    output: float = setting(number(0))
    """For a million tokens of output, reasoning included."""
    cache_read: float | None = setting(number(0), None)
    """For a million tokens that are read from the provider's cache. By default the same as `input`."""
    cache_write: float | None = setting(number(0), None)
    """For a million tokens that are written to the provider's cache. By default the same as `input`."""

    search: float | None = setting(number(0), None)
    """For a thousand web searches by the host. By default the `search_price` of the model's profile, or else 10."""
    file_search: float = setting(number(0), 2.5)
    """For a thousand searches of files. By default 2.50."""
    audio: float | None = setting(number(0), None)
    """For a million tokens of audio in the prompt that are not read from the cache. By default the same as `input`."""
    image: float | None = setting(number(0), None)
    """For a million tokens of images that the model makes. By default the same as `output`."""
    cache_write_1h: float | None = setting(number(0), None)
    """For a million tokens that are written to the provider's cache for an hour. By default twice `input`."""

    def __attrs_post_init__(self) -> None:
        if self.cache_read is None:
            object.__setattr__(self, "cache_read", self.input)
        if self.cache_write is None:
            object.__setattr__(self, "cache_write", self.input)

    def __call__(self, usage: Usage) -> float:
        uncached_tokens = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        for_reads = usage.cached_tokens * (self.cache_read or 0)
        for_an_hour = min(usage.cache_write_1h_tokens, usage.cache_write_tokens)
        hour_price = 2 * self.input if self.cache_write_1h is None else self.cache_write_1h
        for_writes = (usage.cache_write_tokens - for_an_hour) * (self.cache_write or 0) + for_an_hour * hour_price
        for_cache = for_reads + for_writes
        for_tokens = (uncached_tokens * self.input + for_cache + usage.output_tokens * self.output) / 1e6
        if self.audio is not None:
            uncached_audio = min(uncached_tokens, max(0, usage.audio_tokens - usage.cached_audio_tokens))
            for_tokens += uncached_audio * (self.audio - self.input) / 1e6
        if self.image is not None:
            for_tokens += min(usage.image_tokens, usage.output_tokens) * (self.image - self.output) / 1e6
        search = USUAL_SEARCH_PRICE if self.search is None else self.search
        return for_tokens + (usage.searches * search + usage.file_searches * self.file_search) / 1e3


def pricing(value: Any) -> Any:
    """The check of a model's `prices`."""
    if callable(value):
        return value
    if isinstance(value, Mapping):
        return group(Prices)(value)
    raise ValueError("a Prices, or a function from Usage to dollars")


def cost_of(prices: Pricing | None, usage: Usage) -> float | None:
    """What `usage` costs in US dollars, or `None` without prices. Raises `ConfigError` if they give no amount."""
    if prices is None:
        return None
    cost = 0.0 if usage == NO_USAGE else prices(usage)
    if isinstance(cost, SupportsFloat):
        cost = float(cost)
        if 0 <= cost < math.inf:
            return cost
    raise ConfigError(f"a model's prices function gave {cost}, which is not an amount of dollars")
