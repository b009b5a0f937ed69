"""The file of a recording: requests, each with its reply or its error."""

from __future__ import annotations

import difflib
import json
import textwrap
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

import cattrs
from attrs import define, evolve

from agentrt._util.jsonio import loads_exact
from agentrt.core.errors import ConfigError, ContextOverflow, ModelError
from agentrt.core.messages import Response
from agentrt.history.codec import converter
from agentrt.testing.steady import Item, Items

T = TypeVar("T")

_VERSION = 1
_ERROR_FIELDS = ("retryable", "status", "prompt_refused", "refused_for", "bad_call")
_DAMAGE = (
    *(OSError, ValueError, LookupError, TypeError, AttributeError, OverflowError, RecursionError),
    cattrs.BaseValidationError,
)
_HOW_TO_RENEW = "To record it again, delete the file."
_MOST_DIFF_LINES = 30
_LONGEST_DIFF_LINE = 200


@define(eq=False)
class _Exchange:
    request: Items
    outcome: dict[str, Any]
    """`reply` and perhaps `cost_usd`, or else `error`."""
    is_used: bool = False


class Tape:
    """What was recorded, in the order in which the replies came."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._exchanges: list[_Exchange] = []
        self._by_request: dict[Items, list[_Exchange]] = {}
        self._first_miss: str | None = None
        self.windows: dict[str, int] = {}
        """By model, the window that its server gave."""

    def add(self, request: Items, outcome: Response | ModelError) -> None:
        """Keep an outcome. It replaces the request's earlier error, so that a replay waits for no retry that worked."""
        same = self._by_request.get(request)
        if same and "error" in same[-1].outcome:
            self._exchanges.remove(same.pop())
        self._keep(_Exchange(request, _plain(outcome)))

    def _keep(self, exchange: _Exchange) -> None:
        self._exchanges.append(exchange)
        self._by_request.setdefault(exchange.request, []).append(exchange)

    def play(self, request: Items) -> Response:
        """The first unused reply to this request. Raises its recorded error, or `AssertionError` if it has neither."""
        # A sub-agent's failure changes its parent's next request. The first miss is the cause, so it is reported again.
        if self._first_miss is None:
            for exchange in self._by_request.get(request, ()):
                if not exchange.is_used:
                    exchange.is_used = "reply" in exchange.outcome  # An error is the answer to every retry.
                    return _replayed(exchange.outcome)
            self._first_miss = f"{self._why_missed(request)}\n{_HOW_TO_RENEW}"
        raise AssertionError(self._first_miss)

    def _why_missed(self, request: Items) -> str:
        unused = [exchange.request for exchange in self._exchanges if not exchange.is_used]
        if not unused:
            return f"{self._path} has no more replies, and the model was asked again."
        asked = _short_lines(request)
        nearest = min((_short_lines(each) for each in unused), key=lambda lines: len({*lines} ^ {*asked}))
        diff = difflib.unified_diff(nearest, asked, "recorded", "now", n=2, lineterm="")
        shown = "\n".join(islice(diff, _MOST_DIFF_LINES))
        return f"The request is not in {self._path}. It differs from the nearest one:\n{shown}"

    def save(self) -> None:
        """Write the file. A request that goes on from an earlier one has that one's number, and only what it adds."""
        written = []
        numbers: dict[Items, int] = {}
        lengths = sorted({len(request) for request in self._by_request}, reverse=True)
        for number, exchange in enumerate(self._exchanges):
            request = exchange.request
            starts = (request[:length] for length in lengths if length <= len(request))
            shared = next((len(start) for start in starts if start in numbers), 0)
            entry: dict[str, Any] = {"after": numbers[request[:shared]]} if shared else {}
            entry["request"] = [item.data for item in request[shared:]]
            numbers[request] = number
            written.append(entry | exchange.outcome)
        text = _as_text({"version": _VERSION, "windows": self.windows, "exchanges": written})
        self._path.parent.mkdir(parents=True, exist_ok=True)
        self._path.write_bytes(f"{text}\n".encode(errors="backslashreplace"))

    def load(self) -> None:
        """Read the file. Raises `ConfigError` if it is not a recording that this release can read."""
        try:
            data = json.loads(self._path.read_bytes())
            if data["version"] != _VERSION:
                raise ValueError(f"its version is {data['version']!r}")
            self.windows = converter.structure(data["windows"], dict[str, int])
            for entry in data["exchanges"]:
                start = self._request_of(entry.pop("after")) if "after" in entry else ()
                self._keep(_Exchange((*start, *map(Item.of, entry.pop("request"))), entry))
                _outcome(entry)
        except _DAMAGE as error:
            reason = f"{type(error).__name__}: {error}"
            raise ConfigError(f"{self._path} cannot be read as a recording: {reason}\n{_HOW_TO_RENEW}") from None

    def _request_of(self, number: object) -> Items:
        if not isinstance(number, int) or not 0 <= number < len(self._exchanges):
            raise ValueError(f'"after" must be the number of an earlier exchange, not {number!r}')
        return self._exchanges[number].request


def _as_text(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _short_lines(request: Items) -> list[str]:
    """Long lines are wrapped, so that a diff shows a change at the end of a paragraph."""
    lines = _as_text([item.data for item in request]).splitlines()
    return [piece for line in lines for piece in textwrap.wrap(line, _LONGEST_DIFF_LINE, drop_whitespace=False)]


def _plain(outcome: Response | ModelError) -> dict[str, Any]:
    if isinstance(outcome, ContextOverflow):
        return {"error": {"message": str(outcome), "overflow": True, "context_window": outcome.context_window}}
    if isinstance(outcome, ModelError):
        return {"error": {"message": str(outcome), **{name: getattr(outcome, name) for name in _ERROR_FIELDS}}}
    # Only the host needs the echo, which names its URL.
    reply = converter.unstructure(evolve(outcome, echo=None, request_id=None))
    if "usage" in reply:
        reply["usage"] = {name: count for name, count in reply["usage"].items() if count}
    return {"reply": reply} if outcome.cost_usd is None else {"reply": reply, "cost_usd": outcome.cost_usd}


def _outcome(plain: dict[str, Any]) -> Response | ModelError:
    if "reply" in plain:
        reply = converter.structure(plain["reply"], Response)
        for call in reply.tool_calls:
            loads_exact(json.dumps(call.arguments))  # It refuses arguments that no model could have given.
        return evolve(reply, cost_usd=_optional(plain.get("cost_usd"), float))
    error = plain["error"]
    if error.get("overflow"):
        overflow = ContextOverflow(error["message"])
        overflow.context_window = _optional(error["context_window"], int)
        return overflow
    fields = {name: error[name] for name in _ERROR_FIELDS}
    fields["status"] = _optional(error["status"], int)
    return ModelError(error["message"], **fields)


def _optional(value: object, kind: type[T]) -> T | None:
    return None if value is None else converter.structure(value, kind)


def _replayed(plain: dict[str, Any]) -> Response:
    outcome = _outcome(plain)
    if isinstance(outcome, ModelError):
        raise outcome
    return outcome
