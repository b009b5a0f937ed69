"""Prices from the data that `genai-prices` ships, if the `prices` extra is installed. It makes no network call."""

from __future__ import annotations

from collections.abc import Mapping
from importlib.util import find_spec
from typing import Any

from attrs import evolve, frozen

from agentrt.core.messages import Response
from agentrt.core.usage import Usage
from agentrt.providers.profile import Profile

FAST_MODE = "fast mode"
"""The tier that stands for Claude's `speed: "fast"`. To OpenAI, the tier "fast" is the priority one."""
_PROVIDERS = {"xai": "x-ai", "bedrock": "aws", "vertex": "google"}
_TIERS = {
    **dict.fromkeys(("priority", "fast", "on_demand_priority"), "priority"),
    **dict.fromkeys(("flex", "on_demand_flex"), "flex"),
    FAST_MODE: FAST_MODE,
}


def _tier_named(word: object) -> str | None:
    """`"priority"`, `"flex"` or `FAST_MODE` for a word for one of them, and otherwise `None`, the standard tier."""
    return _TIERS.get(str(word).lower())


@frozen
class ListedPrices:
    """A model's list prices in one service tier."""

    provider: str
    """The host's id in `genai-prices`."""
    model: str
    """The model's name on that host."""
    profile: Profile
    """It gives the price of a tier that the list lacks, as a multiple of the standard one."""
    tier: str | None = None
    """`"priority"`, `"flex"`, `FAST_MODE`, or `None` for the standard tier."""

    def __call__(self, usage: Usage) -> float:
        return self._of_tokens(usage) + self._of_searches(usage)

    def _of_searches(self, usage: Usage) -> float:
        """The fees are the same in every tier. A web search that the list has no price for costs the profile's."""
        if not (usage.searches or usage.file_searches):
            return 0
        of_web = self._listed({"web_searches": usage.searches}) or usage.searches * self.profile.search_price / 1000
        return of_web + self._listed({"storage_searches": usage.file_searches})

    def _of_tokens(self, usage: Usage) -> float:
        standard = self._price(usage, "default")
        if self.tier is None:
            return standard
        if (listed := self._price(usage, self.tier)) != standard:
            return listed
        if self.tier == "flex":
            return standard * self.profile.flex_price
        return standard * self.profile.priority_price

    def in_tier(self, word: object) -> ListedPrices:
        """These prices in the tier that a host calls `word`."""
        return evolve(self, tier=_tier_named(word))

    def repriced(self, response: Response, tier: object) -> Response:
        """The reply, with its cost set if the host says that it served it in another tier than this one."""
        if response.cost_usd or _tier_named(tier) == self.tier or not response.usage.input_tokens:
            return response
        return evolve(response, cost_usd=self.in_tier(tier)(response.usage))

    def _price(self, usage: Usage, tier: str) -> float:
        counts = {
            "input_tokens": max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
            "cache_read_tokens": usage.cached_tokens,
            "cache_write_tokens": usage.cache_write_tokens,
            "output_tokens": usage.output_tokens,
        }
        if usage.image_tokens:
            counts["output_image_tokens"] = min(usage.image_tokens, usage.output_tokens)
        if usage.audio_tokens:  # The list refuses counts that contradict each other, as a host's may.
            cached_audio = min(usage.cached_audio_tokens, usage.cached_tokens, usage.audio_tokens)
            uncached = counts["input_tokens"] - usage.cached_tokens
            uncached_audio = min(uncached, usage.audio_tokens - cached_audio)
            counts["cache_audio_read_tokens"] = min(usage.cached_tokens, usage.audio_tokens - uncached_audio)
            counts["input_audio_tokens"] = counts["cache_audio_read_tokens"] + uncached_audio
            counts["cache_write_tokens"] = min(usage.cache_write_tokens, uncached - uncached_audio)
            counts["cache_audio_write_tokens"] = 0
        price = self._listed(counts, tier)
        for_an_hour = min(usage.cache_write_1h_tokens, counts["cache_write_tokens"])
        if not for_an_hour or not self.profile.cache_marks:
            return price
        if (listed := self._listed({**counts, "cache_write_1h_tokens": for_an_hour}, tier)) != price:
            return listed
        # The list has no price for the hour, as for most gateways. It is twice the price of input.
        as_input = self._listed({**counts, "cache_write_tokens": counts["cache_write_tokens"] - for_an_hour}, tier)
        all_input = self._listed({"input_tokens": counts["input_tokens"]}, tier)
        return as_input + all_input * for_an_hour / counts["input_tokens"]

    def _listed(self, counts: dict[str, Any], tier: str = "default") -> float:
        import genai_prices

        usage = genai_prices.Usage(**counts)
        context = {"speed": "fast"} if tier == FAST_MODE else {"service_tier": tier}
        return float(
            genai_prices.calc_price(usage, self.model, provider_id=self.provider, price_context=context).total_price
        )


def listed_prices(host: str, model: str, profile: Profile, extra_body: Mapping[str, Any]) -> ListedPrices | None:
    """The prices in the service tier that `extra_body` asks for, so that a budget reserves enough.

    `None` if `genai-prices` is not installed, or does not know the model.
    """
    if find_spec("genai_prices") is None:
        return None
    prices = ListedPrices(_PROVIDERS.get(host, host), model, profile)
    try:
        prices(Usage())
    except LookupError:
        return None
    if extra_body.get("speed") == "fast":
        return prices.in_tier(FAST_MODE)
    return prices.in_tier(extra_body.get("service_tier") or extra_body.get("serviceTier"))
