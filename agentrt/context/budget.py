"""Fitting an attempt into a budget. A run's own budgets and a tenant's follow this one rule."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable

from attrs import evolve, frozen

from agentrt.context.meters import Claim
from agentrt.context.run import RunContext
from agentrt.core.entries import Spend
from agentrt.core.errors import ConfigError
from agentrt.core.prices import cost_of
from agentrt.core.request import TURN
from agentrt.core.usage import Usage
from agentrt.core.verdicts import StopCause

WRAP_UP_TOKENS = 1024
"""The cap of the wrap-up's reply when a budget has run out. Earlier attempts leave room for it."""
_WRAP_UP_NOTE_TOKENS = 64  # The note that tells the model to wrap up.
_ROOM_TO_ANSWER = 1.05  # A wrap-up needs a little more than the cost of its input, to write anything.
_SEARCHING = ("web_search", "web_fetch", "file_search")
_USUAL_SEARCHES = 5  # For each such tool that has no `max_uses`.
_TOKENS_PER_SEARCH = 15_000  # What a search adds to the input. Half of the recorded ones added under 9,500.
BUDGET_CAUSES = (StopCause.OUTPUT_TOKEN_BUDGET, StopCause.COST_BUDGET)
"""The stop causes that mean that a budget ran out."""


@frozen(eq=False, repr=False)
class Unit:
    """What a budget counts."""

    cause: StopCause
    """What the run stops with when the budget runs out."""
    at_most: Callable[[Claim, int, int], float]
    """The most that a claim can use with so many more input tokens, and so many output tokens."""
    used: Callable[[Spend], float]
    """How much a settled attempt has used."""


def _most_dollars(claim: Claim, more_input: int, output: int) -> float:
    """The dearer of two cases: that none of the prompt is written to the provider's cache, or that all of it is."""
    model = claim.request.model
    tokens = claim.input_tokens + more_input
    if model.prices is None:
        raise unpriced(model.name)
    audio = claim.audio_tokens
    # All of the output may be an image, which costs more on a model that makes them.
    usage = Usage(tokens, output_tokens=output, audio_tokens=audio, image_tokens=output)
    uncached = cost_of(model.prices, usage)
    for_an_hour = tokens - audio if claim.request.cache_lifetime == "1h" else 0
    written = cost_of(model.prices, evolve(usage, cache_write_tokens=tokens - audio, cache_write_1h_tokens=for_an_hour))
    return max(uncached or 0, written or 0)


def unpriced(name: str) -> ConfigError:
    """The error for a budget of money on the model `name`, which has no prices."""
    return ConfigError(
        f"a cap in money such as max_cost_usd needs the prices of {name}: "
        "pass prices=Prices(...) to that model, or install the extra agentrt[prices] if it is a listed one"
    )


OUTPUT_TOKENS = Unit(
    StopCause.OUTPUT_TOKEN_BUDGET,
    at_most=lambda _claim, _more_input, output: output,
    used=lambda spend: spend.usage.output_tokens,
)
"""The unit of a budget of output tokens."""
DOLLARS = Unit(StopCause.COST_BUDGET, at_most=_most_dollars, used=lambda spend: spend.cost_usd or 0)
"""The unit of a budget in US dollars."""


def fit(claim: Claim, unit: Unit, total: float, spent: float, reserved: float, owner: RunContext) -> float | None:
    """Lower the claim's cap to what is left, and give the amount to reserve.

    `owner` is the run whose wrap-up the budget provides for. Gives `None` if only others' open
    reservations are in the way. Raises a verdict if nothing fits.
    """
    ctx = claim.ctx
    request = claim.request
    wrap_up = ctx.transcript.run.wrap_up if request.purpose == TURN else None
    asked = claim.max_tokens or request.model.usual_max_tokens
    wanted = asked
    if wrap_up in BUDGET_CAUSES:
        wanted = min(asked, WRAP_UP_TOKENS)

    left = total - spent
    is_owners_wrap_up = ctx.run_id == owner.run_id and wrap_up is not None
    if owner.config.force_final_answer and not is_owners_wrap_up:
        left -= _kept_for_wrap_up(claim, unit, total)

    for_searches = 0.0
    if request.hosted_tools and request.tool_choice != "none":
        for_searches = _fit_searches(claim, unit, left)
        left -= for_searches

    cap = wanted
    if unit.at_most(claim, 0, wanted) > left:
        # The largest cap that still fits, or -1 if the input alone does not.
        cap = bisect_right(range(wanted), left, key=lambda tokens: unit.at_most(claim, 0, tokens)) - 1
        if cap < max(request.model.least_max_tokens, request.least_max_tokens):
            raise ctx.config.ending(unit.cause)
    amount = unit.at_most(claim, 0, cap)
    if reserved and amount + reserved > left:
        return None
    claim.implicit_cap = request.max_tokens is None
    if cap < asked:
        claim.limited_by = unit.cause
    claim.max_tokens = cap
    return amount + for_searches


def _fit_searches(claim: Claim, unit: Unit, left: float) -> float:
    """Bound the claim's searches to what half of the rest can pay for, and give their amount.

    Each tool keeps one use. A budget that cannot pay for those ends the run, which must not answer as if it had
    searched.
    """
    searching = [tool for tool in claim.request.hosted_tools if tool.kind in _SEARCHING]
    if not searching:
        return 0
    plain = unit.at_most(claim, 0, 0)
    kinds = {tool.kind for tool in searching}
    each = unit.at_most(claim, _TOKENS_PER_SEARCH, 0)  # A host may bill the whole prompt again after each search.
    if unit is DOLLARS:
        fee = Usage(searches=1) if "web_search" in kinds else Usage(file_searches=int("file_search" in kinds))
        each += cost_of(claim.request.model.prices, fee) or 0
    if not each:
        return 0
    wanted = claim.most_searches or sum(tool.most_uses or _USUAL_SEARCHES for tool in searching)
    claim.most_searches = max(len(searching), int(min(wanted, (left - plain) / 2 / each)))
    return claim.most_searches * each


def _kept_for_wrap_up(claim: Claim, unit: Unit, total: float) -> float:
    """How much of the budget this claim must leave, so that the run can still pay for its wrap-up."""
    wrap_up_needs = unit.at_most(claim, _WRAP_UP_NOTE_TOKENS, WRAP_UP_TOKENS)
    kept = min(total / 4, wrap_up_needs)
    transcript = claim.ctx.transcript
    reported = transcript.reported_usage
    if claim.request.purpose == TURN and transcript.run.turns and reported:
        # If the prompt grows as it just did, the wrap-up must still be able to pay for reading it.
        growth = max(0, claim.input_tokens - reported.input_tokens) + _WRAP_UP_NOTE_TOKENS
        return max(kept, unit.at_most(claim, growth, 0) * _ROOM_TO_ANSWER)
    return kept
