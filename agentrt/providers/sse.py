"""Server-sent events, from bytes cut anywhere. No I/O."""

from itertools import repeat

MAX_EVENT_BYTES = 32 * 2**20
"""The most that is held of an event that has not ended."""
_CR = ord("\r")
_LF = ord("\n")
_NEXT_EVENT = b"\n\ndata: "


class SSEParser:
    """Turns the chunks of one stream into events."""

    def __init__(self) -> None:
        self._open_line: list[bytes] = []
        self._open_size = 0
        self._after_cr = False
        self._name = b""
        self._data: list[bytes] = []
        self._data_size = 0

    def feed(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        """The name and data of each event that `chunk` completes. Raises `ValueError` past the size limit."""
        is_between_events = not (self._open_line or self._data or self._name or self._after_cr)
        line, _, rest = chunk.partition(b"\n")
        if is_between_events and rest == b"\n" and line[:5] == b"data:" and _CR not in line:
            return [(b"", line[5:].strip())]  # At a model's own pace, nearly every chunk is one such event.
        pieces = chunk.split(_NEXT_EVENT)
        if len(pieces) < 3:
            return self._feed_lines(chunk)
        # In a burst, the events between the first and the last are usually one line of data each.
        first, *between, last = pieces
        joined = b"".join(between)
        if _LF in joined or _CR in joined:
            return self._feed_lines(chunk)
        events = self._feed_lines(first + b"\n\n")
        events += zip(repeat(b""), map(bytes.strip, between))
        return events + self._feed_lines(b"data:" + last)

    def _feed_lines(self, chunk: bytes) -> list[tuple[bytes, bytes]]:
        if self._after_cr and chunk:
            chunk = chunk.removeprefix(b"\n")  # The second half of a CRLF.
            self._after_cr = False
        lines = chunk.splitlines()  # On bytes this splits at CR and LF only, as the format says.
        if not lines:
            return []
        rest = None if chunk[-1] in b"\r\n" else lines.pop()
        self._after_cr = chunk[-1] == _CR
        if lines and self._open_line:
            lines[0] = b"".join([*self._open_line, lines[0]])
            self._open_line = []
            self._open_size = 0
        if rest is not None:
            self._open_line.append(rest)
            self._open_size += len(rest)
        events = self._events(lines)
        if self._data:
            if events:
                self._data_size = 0
            self._data_size += len(chunk)
        if self._open_size > MAX_EVENT_BYTES or (self._data and self._data_size > MAX_EVENT_BYTES):
            raise ValueError(f"an event is larger than the limit of {MAX_EVENT_BYTES >> 20} MiB")
        return events

    def _events(self, lines: list[bytes]) -> list[tuple[bytes, bytes]]:
        events = []
        data = self._data
        name = self._name
        for line in lines:
            if not line:
                if data:
                    events.append((name, b"\n".join(data)))
                    data.clear()
                    self._data_size = 0
                name = b""
            elif line[:5] == b"data:":
                data.append(line[5:].strip())
            elif line[:6] == b"event:":
                name = line[6:].strip()
            elif line[:6] == b"error:":  # Not in the standard; llama.cpp has sent it.
                events.append((b"error", line[6:].strip()))
            elif line[:1] == b"{" or (name == b"bare" and line[:1] != b":"):
                name = b"bare"  # Gemini's error, as JSON with no field name.
                data.append(line)
            elif line[:3] == b"\xef\xbb\xbf":  # A byte order mark: read the line again without it.
                self._name = name
                events += self._events([line.lstrip(b"\xef\xbb\xbf")])
                name = self._name
        self._name = name
        return events
