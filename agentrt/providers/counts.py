"""Token counts and cost, from the `usage` that a host reports."""

from __future__ import annotations

import math
from typing import Any

from agentrt._util.digits import Written
from agentrt.core.usage import Usage
from agentrt.providers.target import Json

_READS = (
    "cached_tokens",
    "cache_read_input_tokens",
    "cache_read_tokens",
    "prompt_cache_hit_tokens",
    "num_cached_tokens",
)
_WRITES = ("cache_write_tokens", "cache_creation_input_tokens", "cache_creation_tokens", "cache_write_input_tokens")
_CACHE_COUNTS = _READS + _WRITES
_TICKS_A_DOLLAR = 10**10


def count(fields: Any, key: str) -> int:
    """A token count, where a missing or absurd one is 0."""
    value: Any = fields.get(key) if isinstance(fields, dict) else None
    if type(value) in (int, float, Written) and 0 < value < 2**40:
        return int(value)
    return 0


def merged(earlier: Json, later: Json) -> Json:
    """A stream's counts are cumulative, so a later one replaces an earlier one. A later zero or null does not."""
    usage = dict(earlier)
    for key, value in later.items():
        if type(value) is dict and type(usage.get(key)) is dict:
            usage[key] = merged(usage[key], value)
        elif value or key not in usage:
            usage[key] = value
    return usage


def openai_usage(usage: Json, prompt: int, details: Any, output: int) -> Usage:
    """For the two OpenAI dialects, where gateways put cache counts under many names, in `details` or beside it."""
    read = 0
    written = 0
    for fields in (details, usage):
        if isinstance(fields, dict) and not fields.keys().isdisjoint(_CACHE_COUNTS):
            read = read or max(count(fields, key) for key in _READS)
            written = written or max(count(fields, key) for key in _WRITES)
    if prompt < max(read, written):  # The gateway left cached tokens out of the prompt's count, as Anthropic does.
        prompt += read + written
    return Usage(prompt, read, written, output, audio_tokens=count(details, "audio_tokens"))


def of_modality(details: Any, modality: str) -> int:
    """The tokens of one modality, such as `"AUDIO"`, in one of Gemini's lists of counts."""
    if not isinstance(details, list):
        return 0
    return sum(count(each, "tokenCount") for each in details if type(each) is dict and each.get("modality") == modality)


def reported_cost(usage: Json) -> float | None:
    """The US dollars that the host says it billed."""
    if "cost_in_usd_ticks" in usage:  # xAI
        ticks = dollars(usage["cost_in_usd_ticks"])
        return None if ticks is None else ticks / _TICKS_A_DOLLAR
    billed = usage.get("cost", usage.get("estimated_cost"))  # The second is DeepInfra's.
    if isinstance(billed, dict):
        billed = billed.get("total_cost")
    cost = dollars(billed)
    if cost is None or usage.get("is_byok") is not True:
        return cost
    # With the user's own key, OpenRouter bills only its fee, and the vendor bills the rest.
    details = usage.get("cost_details")
    if not isinstance(details, dict):
        return None
    upstream = dollars(details.get("upstream_inference_cost"))
    return None if upstream is None else cost + upstream


def dollars(value: Any) -> float | None:
    """An amount given as a number or as text. `None` for anything else."""
    if type(value) not in (int, float, Written, str):
        return None
    try:
        amount = float(value)
    except (ValueError, OverflowError):
        return None
    return amount if 0 <= amount < math.inf else None
