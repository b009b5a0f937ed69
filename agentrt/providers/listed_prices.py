"""Prices from the data that `genai-prices` ships, if the `prices` extra is installed. It makes no network call."""

from __future__ import annotations

from importlib.util import find_spec

from agentrt.core.prices import Pricing
from agentrt.core.usage import Usage


def listed_prices(host: str, model: str) -> Pricing | None:
    if find_spec("genai_prices") is None:
        return None
    import genai_prices

    def price(usage: Usage) -> float:
        counts = genai_prices.Usage(
            input_tokens=max(usage.input_tokens, usage.cached_tokens + usage.cache_write_tokens),
            cache_read_tokens=usage.cached_tokens,
            cache_write_tokens=usage.cache_write_tokens,
            output_tokens=usage.output_tokens,
        )
        return float(genai_prices.calc_price(counts, model, provider_id={"xai": "x-ai"}.get(host, host)).total_price)

    try:
        price(Usage())
    except LookupError:
        return None
    return price
