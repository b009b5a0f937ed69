"""Reading an HTTP response into a decoder, by what it holds, whatever its content type says.

A reply that is not whole raises `ModelError`.
"""

from __future__ import annotations

import json
import time
from collections.abc import Callable
from typing import Any

from agentrt._util.digits import loads_written
from agentrt._util.json_size import MAX_VALUES, TOO_MANY_VALUES, has_too_many_values
from agentrt._util.jsonio import loads, loads_exact
from agentrt.core.errors import ModelError
from agentrt.core.messages import Response
from agentrt.core.request import Sink
from agentrt.providers.counts import dollars
from agentrt.providers.decoder import Decoder
from agentrt.providers.failures import ReportedError, classify
from agentrt.providers.incoming import Incoming
from agentrt.providers.sse import SSEParser
from agentrt.providers.watchdog import Watchdog

MAX_REPLY_BYTES = 32 * 2**20
"""A larger reply, streamed or not, is a `ModelError`."""
_MAX_ERROR_BYTES = 2**20
_LINGER_S = 0.25  # After the end marker: long enough for the body's end to come, so that the connection is reused.
_LONGEST_HOSTED_CALL_S = 1800  # For so long, pings show that a hosted call is still running.
_TOO_LARGE = f"the reply is larger than the limit of {MAX_REPLY_BYTES >> 20} MiB"
_BLANKS = b" \t\r\n\xef\xbb\xbf"  # The last three are a byte order mark.
_EVENT_STARTS = (b"d", b"e", b":")
_WRONG_SHAPE = (KeyError, IndexError, TypeError, AttributeError)


class Reading:
    """Reads one HTTP response: call `read`, and then `result`. `where` names the model and its server in errors."""

    def __init__(
        self, where: str, response: Incoming, decoder: Decoder, sink: Sink, watchdog: Watchdog, idle_s: float
    ) -> None:
        self._where = where
        self._decoder = decoder
        self._sink = sink
        self._watchdog = watchdog
        self._idle_s = idle_s
        self._response = response
        self._status = response.status
        self._headers = response.headers
        self.began = False
        """Whether the model has produced anything yet."""

    @property
    def settled(self) -> bool:
        """Whether enough has come for `result`, even if the connection now fails."""
        return self._status >= 300 or self._decoder.ended or self._decoder.finish is not None

    async def read(self) -> None:
        """Feed the body to the decoder. Raises `ModelError` for an error that the host sent, or an unreadable body."""
        response = self._response
        try:
            if 300 <= self._status < 400:
                raise self._not_followed()
            if self._status >= 300:
                self._watchdog.allow(self._idle_s)
                raise classify(self._where, self._status, self._headers, await _error_body(response))
            first = await _first_content(response)
            if self._is_stream(first):
                await self._read_stream(first, response)
            else:
                await self._read_unstreamed(first, response)
        except ReportedError as error:
            raise classify(self._where, None, {}, error.body) from None
        except (ValueError, *_WRONG_SHAPE) as error:
            raise self._unreadable(error) from None

    def result(self) -> Response:
        """The reply. Raises `ModelError` if it is not whole."""
        if self._status >= 300:
            raise classify(self._where, self._status, self._headers, "its body could not be read")
        if not self.settled:
            raise ModelError(f"{self._where} ended its stream before the reply was complete", retryable=True)
        try:
            request_id = self._headers.get("x-request-id") or self._headers.get("request-id")
            return self._decoder.response(request_id, dollars(self._headers.get("x-litellm-response-cost")))
        except (ValueError, *_WRONG_SHAPE) as error:
            raise self._unreadable(error) from None

    def _is_stream(self, first: bytes) -> bool:
        start = first[:1]
        kind = self._headers.get("content-type", "json").lower()
        if "event-stream" in kind:
            return start != b"{"
        return first.startswith((b"data:", b"event:")) or ("json" in kind and start in _EVENT_STARTS)

    async def _read_stream(self, chunk: bytes, response: Incoming) -> None:
        parser = SSEParser()
        decoder = self._decoder
        watchdog = self._watchdog
        pings_count_until = 0.0
        while chunk and not decoder.ended:
            before = decoder.content_size
            self._decode(parser.feed(chunk))
            if decoder.size > MAX_REPLY_BYTES:
                raise ValueError(_TOO_LARGE)
            if decoder.ended:
                watchdog.allow(_LINGER_S)
            elif decoder.content_size != before:  # Pings and empty events do not show that the model is alive.
                self.began = True
                self._sink.began = True
                watchdog.paused = True  # Waiting for a slow reader is not the model's delay.
                await self._sink.drain()
                watchdog.allow(self._idle_s)
                if decoder.awaits_host:
                    pings_count_until = time.monotonic() + _LONGEST_HOSTED_CALL_S
            elif decoder.awaits_host and time.monotonic() < pings_count_until:
                watchdog.allow(self._idle_s)
            chunk = await response.next_chunk()
        while chunk:  # A connection can be used again only once its body has been read.
            chunk = await response.next_chunk()
        if not decoder.ended:
            for event in parser.feed(b"\n\n"):  # Some servers leave out the last blank line.
                try:
                    self._decode([event])
                except ValueError:
                    if decoder.finish is None:
                        return  # It was cut in mid event.

    def _decode(self, events: list[tuple[bytes, bytes]]) -> None:
        decoder = self._decoder
        find_arguments = decoder.OBJECT_ARGUMENTS.search
        for name, data in events:
            if data == b"[DONE]":
                decoder.read_done()
                return
            try:
                if find_arguments(data):  # orjson would round their numbers.
                    event = _parsed(data.decode(errors="replace"), loads_written)
                else:
                    event = loads(data) if len(data) <= MAX_VALUES else _parsed(data.decode(errors="replace"))
            except ValueError:
                is_other_event = name not in (b"", b"message", b"error") and data[:1] != b"{"
                if not data or name == b"bare" or is_other_event:
                    continue  # A keep-alive, or an event that is not for us.
                if name != b"error":
                    raise
                event = data.decode(errors="replace")
            if name == b"error":
                raise ReportedError(event)
            if type(event) is dict:
                decoder.read_event(event)

    async def _read_unstreamed(self, chunk: bytes, response: Incoming) -> None:
        pieces = []
        size = 0
        while chunk:
            pieces.append(chunk)
            size += len(chunk)
            if size > MAX_REPLY_BYTES:
                raise ValueError(_TOO_LARGE)
            if not chunk.isspace():  # Some hosts send blank lines to keep the connection open.
                self.began = True
                self._decoder.undecoded = size
                self._watchdog.allow(self._idle_s)
            chunk = await response.next_chunk()
        data = b"".join(pieces).rstrip()
        data = data.removesuffix(b"data: [DONE]")  # Some gateways add it to a reply that is no stream.
        if data[:1] != b"{":
            self._decoder.undecoded = 0
            raise self._not_a_reply(data.decode(errors="replace").strip())
        body = self._unstreamed_body(data)
        self._decoder.undecoded = 0
        self._decoder.read_unstreamed(body)
        self._decoder.ended = True

    def _unstreamed_body(self, data: bytes) -> Any:
        """Parse the body. The quick parser would round a call's numbers, and refuses a raw line break in a string."""
        if len(data) <= MAX_VALUES and not self._decoder.OBJECT_ARGUMENTS.search(data):
            try:
                return loads(data)
            except ValueError:
                pass
        return _parsed(data.decode(errors="replace"), loads_written)

    def _not_a_reply(self, text: str) -> ModelError:
        kind = self._headers.get("content-type", "no content type")
        what = "with no body"
        if text:
            what = f"with {kind}, not a model's reply; check base_url and any proxy: {text}"
        return ModelError(f"{self._where} answered HTTP {self._status} {what}", retryable=not text, status=self._status)

    def _not_followed(self) -> ModelError:
        target = self._headers.get("location", "no location").partition("?")[0]
        return ModelError(
            f"{self._where} answered HTTP {self._status}: it redirects to {target}. A request is sent again only a few "
            "times, and only within its origin; if that is the right place, put it in base_url",
            status=self._status,
        )

    def _unreadable(self, error: Exception) -> ModelError:
        if isinstance(error, json.JSONDecodeError):  # Most often a body that was cut.
            return ModelError(f"{self._where} sent a reply that is not whole JSON: {error}", retryable=True)
        reason = str(error)
        if not isinstance(error, ValueError):
            reason = f"it has an unexpected shape ({type(error).__name__}: {error})"
        return ModelError(f"{self._where} sent a reply that cannot be read: {reason}")


def _parsed(text: str, parse: Callable[[str], Any] = loads_exact) -> Any:
    """For a text that may be large. orjson would reserve twelve times its size."""
    if has_too_many_values(text):
        raise ValueError(TOO_MANY_VALUES)
    return parse(text)


async def _first_content(response: Incoming) -> bytes:
    """The first chunk that is not blank, or nothing if the body has none."""
    while chunk := await response.next_chunk():
        if content := chunk.lstrip(_BLANKS):
            return content
    return b""


async def _error_body(response: Incoming) -> Any:
    body = await response.start_of_body(_MAX_ERROR_BYTES)
    try:
        return loads(body)
    except ValueError:
        return body.decode(errors="replace")
