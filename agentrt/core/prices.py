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


@frozen
class Prices(Checked):
    """US dollars for a million tokens. Cache reads and writes cost the same as input unless they are given."""

    input: float = setting(number(0))
    output: float = setting(number(0))
    cache_read: float | None = setting(number(0), None)
    cache_write: float | None = setting(number(0), None)

    def __attrs_post_init__(self) -> None:
        for name in ("cache_read", "cache_write"):
            if getattr(self, name) is None:
                object.__setattr__(self, name, self.input)

    def __call__(self, usage: Usage) -> float:
        plain = max(0, usage.input_tokens - usage.cached_tokens - usage.cache_write_tokens)
        cached = usage.cached_tokens * (self.cache_read or 0) + usage.cache_write_tokens * (self.cache_write or 0)
        return (plain * self.input + cached + usage.output_tokens * self.output) / 1e6


def pricing(value: Any) -> Any:
    """The check of a model's `prices`."""
    if not isinstance(value, Mapping) and not callable(value):
        raise ValueError("a Prices, or a function from Usage to dollars")
    return value if callable(value) else group(Prices)(value)


def cost_of(prices: Pricing | None, usage: Usage) -> float | None:
    if prices is None:
        return None
    cost = 0.0 if usage == NO_USAGE else prices(usage)
    if not isinstance(cost, SupportsFloat) or not 0 <= (cost := float(cost)) < math.inf:
        raise ConfigError(f"a model's prices function gave {cost}, which is not an amount of dollars")
    return cost
