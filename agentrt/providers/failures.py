"""What a provider's error means: whether to retry, how long to wait, and whether the prompt is to blame."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from typing import Any

from agentrt.core.errors import ContextOverflow, ModelError
from agentrt.core.jsonio import dumps

_SPENT_QUOTA = (
    r'insufficient_quota|_spend_limit_reached|credit balance is too low|"quotaId":"[^"]*PerDay|"code":"?1113\b'
)
_OVERFLOW = (
    r"context_length_exceeded|exceeds the context window|maximum context length|prompt (is )?too long"
    r"|request_too_large|input token count.{0,80}exceeds the maximum|reduce the length of the messages"
    r"|input is too long for requested model|maximum prompt length is|exceeds the available context size"
    r"|exceed_context_size_error|greater than the context length|exceeded model token limit"
)
# A refusal is put down to the prompt if it speaks of content, or else if it does not speak of the set-up.
_OF_CONTENT = r"image|\bpdf\b|\bfile\b|document|content.(filter|policy|management)|invalid_prompt"
_OF_SET_UP = (
    r"api.?key|\bmodel\b|model_|tool_use_failed|unsupported_value|parameter|temperature|top_[pk]|max_\w*tokens"
    r"|effort|thinking|budget|tool_choice|response_format|schema"
)
_NO_MEDIA = r"(image|audio) input is not supported"
# An error inside a 200 has no status, so its type or code stands for one.
_STATUS_BY_WORD = {
    "rate_limit": 429,
    "too_many_requests": 429,
    "resource_exhausted": 429,
    "overloaded": 529,
    "authentication": 401,
    "billing": 402,
    "permission": 403,
    "not_found": 404,
    "invalid": 400,
    "content_filter": 400,
    "policy": 400,
    "image": 400,
    "too_large": 413,
}


class ReportedError(Exception):
    """A decoder found an error inside a successful response."""

    def __init__(self, body: Any) -> None:
        self.body = body


def classify(where: str, status: int | None, headers: Mapping[str, str], body: Any) -> ModelError:
    """`body` is parsed JSON or text. `status` is `None` for an error inside a 200."""
    body = body[0] if isinstance(body, list) and body else body
    error = (body.get("error") or body) if isinstance(body, dict) else body
    fields = error if isinstance(error, dict) else {"message": error}
    text = body if isinstance(body, str) else dumps(body).decode()
    what = f"answered HTTP {status}" if status else "reported an error in its reply"
    message = f"{where} {what}: {_detail(fields) or 'no details'}"
    status = status or _implied_status(fields)
    said = f"{_detail(fields)} {fields.get('type')}"[:10_000]  # Not the whole body, which may quote the model.
    if status != 429 and re.search(_OVERFLOW, said, re.IGNORECASE):
        return ContextOverflow(message, status=status)
    if re.search(_SPENT_QUOTA, text):
        return ModelError(message, status=status)
    retryable = status is None or status in (408, 409, 429) or status >= 500
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", "").lower(), retryable)
    refused = status in (400, 413, 415, 422) and not retryable
    refused = refused and bool(
        re.search(_OF_CONTENT, said, re.IGNORECASE) or not re.search(_OF_SET_UP, said, re.IGNORECASE)
    )
    if re.search(_NO_MEDIA, said):  # llama.cpp says this with a 500.
        retryable, refused = False, True
    return ModelError(
        message, retryable=retryable, status=status, retry_after_s=_wait(headers, text), prompt_refused=refused
    )


def _detail(fields: dict[str, Any]) -> str:
    message = (
        fields.get("message") or fields.get("detail") or (dumps(fields).decode() if "message" not in fields else "")
    )
    metadata = fields.get("metadata")
    upstream = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    code = next((fields[key] for key in ("code", "type") if isinstance(fields.get(key), str)), None)
    return f"{message} {upstream}".strip() + (f" ({code})" if code else "")


def _implied_status(fields: dict[str, Any]) -> int | None:
    for key in ("status_code", "code", "status"):
        if re.fullmatch("[45][0-9][0-9]", code := str(fields.get(key))):
            return int(code)
    words = " ".join(str(fields.get(key)) for key in ("code", "type", "status")).lower()
    return next((status for word, status in _STATUS_BY_WORD.items() if word in words), None)


def _wait(headers: Mapping[str, str], text: str) -> float | None:
    in_body = re.search(r'"retryDelay":"([0-9.]+)s"', text)
    for value, scale in (
        (headers.get("retry-after-ms"), 0.001),
        (headers.get("retry-after"), 1),
        (in_body and in_body[1], 1),
    ):
        if value and (seconds := _seconds(value, scale)) is not None and 0 <= seconds < math.inf:
            return seconds
    return None


def _seconds(value: str, scale: float) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(value)
        return float(value) * scale if date is None else mktime_tz(date) - time.time()
    except (ValueError, OverflowError):
        return None
