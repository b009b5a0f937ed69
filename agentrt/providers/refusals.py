"""Learning from a refusal, since any table of profiles goes stale.

`_RULES` is the closed list of what may change. Each rule corrects a fact of the profile, so only a field or form that
agentrt chose can differ in the next request: never `store`, a restriction, a cap's size, the tools on offer, content
or `extra_body`.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from agentrt.core.errors import Adaptation
from agentrt.core.request import Request
from agentrt.providers.profile import LEVELS, Profile
from agentrt.providers.reasoning import Reasoning, level_for, reasoning_for

_UNKNOWN_FIELD = (
    r"unknown|unrecognized|unexpected|extra.(inputs|forbidden)|not permitted|unsupported.(parameter|property)"
    r"|is unsupported|not enabled|does not support (\w+ )?.?(thinking|reasoning|effort|parameter)"
)


class Refusal(NamedTuple):
    """A request that got a 400 or a 422, and what the host said."""

    text: str
    """The host's error message, without the model's name."""
    request: Request
    """The request as the runtime made it, before any encoding."""
    profile: Profile
    """The facts that it was encoded with, earlier adaptations included."""

    def says(self, *patterns: str) -> bool:
        """Whether the host's words match every one of these."""
        return all(re.search(pattern, self.text, re.IGNORECASE | re.DOTALL) for pattern in patterns)


def candidates(refusal: Refusal) -> Iterator[Adaptation]:
    """What might mend the request, the likeliest first. The caller takes the first that changes what is sent."""
    for rule in _RULES:
        yield from rule(refusal)


def _change(field: str, **facts: Any) -> Adaptation:
    return Adaptation(field, facts)


def _earlier_reasoning(refusal: Refusal) -> Iterator[Adaptation]:
    stale = refusal.profile.stale_thinking
    if refusal.says(
        r"signature.{0,20}thinking|thinking.{0,40}blocks?.{0,80}(modified|bound)|encrypted.content.+(verif|decrypt)"
        r"|invalid.{0,20}redacted_thinking|(corrupted|invalid) thought.signature|thought.signature is not valid"
    ):
        if stale == "accepted" and refusal.says("bound to"):
            yield _change("thinking.block_binding", stale_thinking="dropped")
        # Only this conversation holds the bad reasoning, so the change is not remembered for others.
        yield Adaptation("reasoning", {"takes_reasoning_back": False}, lasting=False)
    elif refusal.says(r"container is expired"):  # The calls that name it go with the reasoning.
        yield Adaptation("reasoning", {"takes_reasoning_back": False}, lasting=False)
    elif stale == "dropped" and refusal.says(r"block_binding|anthropic.beta|beta (flag|header)|thinking-binding"):
        yield _change("thinking.block_binding", stale_thinking="refused")
    elif refusal.says("reasoning_content", r"missing|required|must be passed"):
        yield _change("reasoning_content", needs_reasoning=True)
    elif refusal.says(r"messages.+reasoning|reasoning_(content|details)", _UNKNOWN_FIELD):
        yield _change("reasoning", takes_reasoning_back=False, needs_reasoning=False)


def _cap(refusal: Refusal) -> Iterator[Adaptation]:
    """A cap moves to the other field only if the host refuses this one by name, and not for its size."""
    field = refusal.profile.max_tokens_field
    if field == "max_tokens" and refusal.says(
        r"\bmax_tokens", r"use .?max_completion_tokens|max_completion_tokens.? instead"
    ):
        yield _change("max_tokens", max_tokens_field="max_completion_tokens")
    elif refusal.says("max_completion_tokens", rf"{_UNKNOWN_FIELD}|not supported"):
        yield _change("max_completion_tokens", max_tokens_field="max_tokens")
    # Anthropic needs a cap, so a request that has none gets one of our choosing.
    most = re.search(r"max_tokens\W+\d+ > ([1-9]\d{0,8})\b", refusal.text)
    if most and refusal.request.max_tokens is None:
        yield _change("max_tokens", most_output_tokens=int(most[1]))


def _reasoning_extras(refusal: Refusal) -> Iterator[Adaptation]:
    if refusal.says(r"reasoning.summar|thinking.{0,12}display|include_?thoughts"):
        yield _change("reasoning.summary", summarises_reasoning=False)
    if refusal.says(r"encrypted.content|\binclude\b"):
        yield _change("include", encrypts_reasoning=False)
    if refusal.says(r"tools", r"reasoning", r"/responses"):
        yield _change("reasoning_effort", chat_tools="without_reasoning", thinks="by_default")


def _thinking(refusal: Refusal) -> Iterator[Adaptation]:
    if not refusal.says(r"thinking|reasoning|effort|budget|'(none|minimal|low|medium|high|xhigh|max)'"):
        return
    if refusal.says(r"\btools\b"):
        return  # It is refused only together with tools, so requests with no tools must keep their reasoning.
    profile = refusal.profile
    reasoning = reasoning_for(refusal.request, profile)
    names_the_effort = reasoning.effort is not None and refusal.says(rf"\b{reasoning.effort}\b")
    if reasoning.thinking is False and not names_the_effort:
        yield from _thinking_off(refusal)
    else:
        yield from _thinking_on(refusal, reasoning)


def _thinking_off(refusal: Refusal) -> Iterator[Adaptation]:
    """The host refused the way in which thinking was turned off."""
    profile = refusal.profile
    if profile.thinking_off == "disabled" and refusal.says("between_tools"):
        yield _change("thinking", thinking_off="between_tools")
    elif profile.thinking_off == "between_tools" and refusal.says("disabled"):
        yield _change("thinking", thinking_off="disabled")
    if refusal.says(_UNKNOWN_FIELD) and not refusal.says(r"\b(none|disabled|false|0)\b"):
        yield _change("thinking", thinks="never")
    yield _change("thinking", thinks="always")


def _thinking_on(refusal: Refusal, reasoning: Reasoning) -> Iterator[Adaptation]:
    """The host refused the effort level, or the way in which thinking was asked for."""
    profile = refusal.profile
    if profile.dialect in ("anthropic", "gemini"):
        level = reasoning.effort
    else:
        level = level_for(reasoning, profile)
    if level is not None and refusal.says(rf"(\b|_){level}\b"):
        yield _change("effort", efforts=_other_levels(refusal, level))
    mode_sent = r"enabled|budget" if profile.thinking_budget else r"adaptive|thinking.?level"
    if refusal.says(mode_sent):
        yield _change("thinking", thinking_budget=not profile.thinking_budget)
    if refusal.says(r"effort|level|\breasoning\b"):
        yield _change("effort", efforts=())
    if refusal.says(rf"{_UNKNOWN_FIELD}|not supported"):
        yield _change("thinking", thinks="never")


def _other_levels(refusal: Refusal, refused: str) -> tuple[str, ...]:
    """The effort levels that the error lists or, if it lists none, the profile's. Neither has the refused one."""
    words = set(re.findall(r"[a-z]+", refusal.text.lower()))
    listed = [level for level in LEVELS if level in words and level != refused]
    return tuple(listed or [level for level in refusal.profile.efforts if level != refused])


def _schemas(refusal: Refusal) -> Iterator[Adaptation]:
    """Loosen a schema that the host refused. That is safe, as values are still validated against the original."""
    profile = refusal.profile
    of_format = refusal.says(
        r"response_?(json_?)?(format|schema|mime)|(text|output_config)\.format|json_(schema|object)"
    )
    of_tools = not of_format and refusal.says(r"tools?\b|function")
    if refusal.says(r"schema|\bstrict|grammar|\bVALIDATED\b|propert(y|ies)\W+(key|name)|function_?declarations"):
        if not of_format:
            yield _change("strict", strict_tools=False)
        if not of_tools and refusal.says(r"\bstrict|invalid schema|too (complex|large|many)"):
            yield _change("strict", strict_formats=False)
        if not of_format:
            yield _change("schema", schema_rules="plain", strict_tools=False)
    if of_format or refusal.says(r"json mode|structured.output|too many states"):
        if profile.formats == "with_tools":
            yield _change("response_format", formats="alone")
        yield _change("response_format", formats="never")


def _tool_choice(refusal: Refusal) -> Iterator[Adaptation]:
    if not refusal.says(r"tool.?choice|function.?calling.?(config|mode)"):
        return
    if refusal.request.tool_choice == "none":  # With no tools listed, none can be called either.
        yield _change("tool_choice", disables_tools=False)
    if refusal.profile.forced_calls == "honoured":  # This changes only a call that agentrt forced.
        yield _change("tool_choice", forced_calls="unreliable")


def _forms(refusal: Refusal) -> Iterator[Adaptation]:
    if refusal.says(r"stream_options|include_usage"):
        yield _change("stream_options", asks_for_usage=False)
    elif refusal.says(r"stream.? must be|must (be )?(set )?stream|only supports? stream|streaming is required"):
        yield _change("stream", stream=True)
    elif refusal.says(
        r"verified to stream|does not support .?stream|stream(ing)?.? is not supported|unsupported \w+: 'stream'"
    ):
        yield _change("stream", stream=False)
    if refusal.says(r"\bttl\b"):
        yield _change("ttl", hour_marks=False)
    if refusal.says("cache_control"):
        yield _change("cache_control", cache_marks=False)
    if refusal.says("prompt_cache_key"):
        yield _change("prompt_cache_key", takes_cache_key=False)
    if refusal.says("prompt_cache_retention"):
        yield _change("prompt_cache_retention", cache_retention=False)
    if refusal.says(r"call.id.+(length of 9|9 (alphanumeric )?characters)"):
        yield _change("tool_call_id", short_ids=True)
    if refusal.says(r"role .?user.? after role .?tool"):
        yield _change("messages", user_after_tool=False)


_RULES: tuple[Callable[[Refusal], Iterator[Adaptation]], ...] = (
    _forms,
    _cap,
    _earlier_reasoning,
    _reasoning_extras,
    _tool_choice,
    _schemas,
    _thinking,
)
