"""How many values a JSON text holds, found without parsing it.

Parsing `{},` turns three bytes into seventy, so a limit on bytes alone does not bound memory.
"""

MAX_VALUES = 1_000_000
"""The most values that a reply may hold. No model writes that many, since each takes a token or more."""
TOO_MANY_VALUES = f"it holds more JSON values than the limit of {MAX_VALUES:,}"
_WINDOW = 2**16


def count_values(data: str | bytes) -> int:
    """The values inside `data`, with an empty object or array as two. Counting stops soon after `MAX_VALUES`."""
    if isinstance(data, str):
        data = data.encode(errors="replace")
    data = data.replace(b"\\\\", b"").replace(b'\\"', b"")  # Each quote that is left opens or closes a string.
    count = 0
    quotes = 0
    for start in range(0, len(data), _WINDOW):
        pieces = data[start : start + _WINDOW].split(b'"')
        outside_strings = b"".join(pieces[quotes % 2 :: 2])
        count += outside_strings.count(b",") + outside_strings.count(b"[") + outside_strings.count(b"{")
        if count > MAX_VALUES:
            break
        quotes += len(pieces) - 1
    return count


def has_too_many_values(data: str | bytes) -> bool:
    """Whether `data` passes `MAX_VALUES`. A text that is too short for that is not read."""
    return len(data) > MAX_VALUES and count_values(data) > MAX_VALUES
