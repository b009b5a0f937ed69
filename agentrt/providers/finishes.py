"""Why a reply ended, in the words of every dialect. Gateways pass on one another's words, in any case."""

from __future__ import annotations

from agentrt.core.messages import Finish
from agentrt.providers.failures import BAD_CALL, ReportedError

_WORDS: dict[Finish, str] = {
    "stop": "stop end_turn stop_sequence eos eos_token end_of_text stop_word end complete completed finished",
    "tool_calls": "tool_calls tool_call tool_use function_call function_calls",
    "length": "length model_length max_tokens max_output_tokens token_limit model_context_window_exceeded",
    "content_filter": "content_filter content_filtered refusal sensitive guardrail_intervened "
    "safety recitation blocklist prohibited_content spii model_armor",
}
_FINISHES = {word: finish for finish, words in _WORDS.items() for word in words.split()}
_FAILURES = ("error", "network_error", "insufficient_system_resource", "schema_enforcement_failed")


def finish_of(reason: object) -> Finish:
    """Raises `ReportedError` for a reason that means that the reply failed."""
    if type(reason) is str and reason in _FINISHES:
        return _FINISHES[reason]
    word = str(reason).strip().lower().replace("-", "_").removeprefix("finish_reason_").removeprefix("image_")
    if word in _FINISHES:
        return _FINISHES[word]
    if "malformed_function_call" in word or "malformed_tool_use" in word:
        raise ReportedError({"message": f"the reply ended with {reason}", "code": BAD_CALL})
    if word in _FAILURES:
        raise ReportedError(f"the reply ended with {reason}")
    return "other"
