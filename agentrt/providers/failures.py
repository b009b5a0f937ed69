"""What a provider's error means: whether to retry, how long to wait, and whether the prompt is to blame."""

from __future__ import annotations

import math
import re
import time
from collections.abc import Mapping
from typing import Any

from agentrt._util.jsonio import dumps
from agentrt.core.errors import ContextOverflow, ModelError, RefusedFor
from agentrt.providers import wordings

BAD_CALL = "tool_use_failed"
"""The code of an error which says that the model wrote a call that cannot be read."""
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
        """The error as the host wrote it: parsed JSON or text."""


def classify(where: str, status: int | None, headers: Mapping[str, str], body: Any) -> ModelError:
    """The `ModelError` for what a host sent.

    `where` names the model and its server. `body` is parsed JSON or text. `status` is `None` for an error inside a 200.
    """
    if isinstance(body, list) and body:
        body = body[0]
    error = body
    if isinstance(body, dict) and body.get("error"):
        error = body["error"]
    fields = error if isinstance(error, dict) else {"message": error}
    text = body if isinstance(body, str) else dumps(body).decode()
    what = f"answered HTTP {status}" if status else "reported an error in its reply"
    message = f"{where} {what}: {_detail(fields) or 'no details'}"
    status = status or _implied_status(fields)
    said = f"{_detail(fields)} {fields.get('type')}"[:10_000]  # Not all of the body, which may quote the model.
    said = without_name(said, where.rpartition(" at ")[0])
    if _says(said, wordings.BAD_CALL):
        return ModelError(message, status=status, bad_call=True)
    if status != 429 and _says(said, wordings.OVERFLOW) and not _says(said, wordings.THROTTLED):
        return ContextOverflow(message, status=status)
    if _says(text[:10_000], wordings.SPENT_QUOTA):
        return ModelError(message, status=status)
    # llama.cpp answers 500 when its model takes no images. Any other 5xx may pass.
    is_final = status in (400, 403, 404, 413, 415, 422) or "input is not supported" in said
    if is_final and (refused := _refused_content(said)) is not None:
        return ModelError(message, status=status, prompt_refused=True, refused_for=refused)
    retryable = status is None or status in (408, 409, 429) or status >= 500
    advice = headers.get("x-should-retry", "").lower()
    if advice in ("true", "false"):
        retryable = advice == "true"
    return ModelError(message, retryable=retryable, status=status, retry_after_s=_wait(headers, text))


def without_name(text: str, model: str) -> str:
    """`text` without the model's name, in which a word such as `image` would be mistaken for the error's subject."""
    return text.replace(model, "") if "-" in model else text


def _says(text: str, wording: str) -> bool:
    return re.search(wording, text, re.IGNORECASE) is not None


def _refused_content(said: str) -> RefusedFor | None:
    """Which part of the user's content the host refused, if the error is known to say so.

    Refused content is left out of later prompts, so an error in unknown words is never blamed on it.
    """
    if _says(said, wordings.SET_UP):
        return None
    if _says(said, wordings.BAD_MEDIA):
        return "media"
    return "content" if _says(said, wordings.BANNED_CONTENT) else None


def _detail(fields: dict[str, Any]) -> str:
    """An error's message, followed by any upstream host's words, the parameter at fault and the error's code."""
    message = _message(fields)
    metadata = fields.get("metadata")
    upstream = metadata.get("raw", "") if isinstance(metadata, dict) else ""
    detail = f"{message} {upstream}".strip()
    parameter = fields.get("param")
    if isinstance(parameter, str) and parameter not in message:
        detail += f" [{parameter}]"
    code = next((fields[key] for key in ("code", "type") if isinstance(fields.get(key), str)), None)
    if code:
        detail += f" ({code})"
    return detail


def _message(fields: dict[str, Any]) -> str:
    message = fields.get("message") or fields.get("detail")
    if not message:
        return "" if "message" in fields else dumps(fields).decode()
    if isinstance(message, dict):  # Mistral's form of the list below.
        message = message.get("detail") or message
    if isinstance(message, list):  # Pydantic's errors, each of which quotes the request as its `input`.
        message = [_without_input(error) for error in message]
    return str(message)


def _without_input(error: Any) -> Any:
    if isinstance(error, dict) and "input" in error:
        return {**error, "input": "..."}
    return error


def _implied_status(fields: dict[str, Any]) -> int | None:
    for key in ("status_code", "code", "status"):
        if re.fullmatch("[45][0-9][0-9]", code := str(fields.get(key))):
            return int(code)
    words = " ".join(str(fields.get(key)) for key in ("code", "type", "status")).lower()
    return next((status for word, status in _STATUS_BY_WORD.items() if word in words), None)


def _wait(headers: Mapping[str, str], text: str) -> float | None:
    """The seconds that the host asks to wait before a retry, in a header or in Gemini's `retryDelay`."""
    found = re.search(r'"retryDelay":"([0-9.]+)s"', text)
    in_body = found[1] if found else None
    for value, scale in ((headers.get("retry-after-ms"), 0.001), (headers.get("retry-after"), 1), (in_body, 1)):
        if value and (seconds := _seconds(value, scale)) is not None and 0 <= seconds < math.inf:
            return seconds
    return None


def _seconds(value: str, scale: float) -> float | None:
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(value)
        if date is not None:
            return mktime_tz(date) - time.time()
        return float(value) * scale
    except (ValueError, OverflowError):
        return None
