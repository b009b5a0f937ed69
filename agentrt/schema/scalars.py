"""The JSON form of numbers, bytes and times. Where a JSON number would lose digits, the form is a string."""

import datetime
import math
from collections.abc import Callable
from typing import Any

Plain = Callable[[Any], Any]
"""Gives the JSON data for a part of a value. Each converter is handed one."""

_LONGEST_INT_BITS = 14_000  # Python will not print an int of more than 4,300 digits.


def from_int(value: int, plain: Plain) -> int | str:
    """The integer, or its digits if there are too many to print as a number."""
    if value.bit_length() < _LONGEST_INT_BITS:
        return int(value)
    from decimal import Decimal

    return format(Decimal(value), "f")


def from_float(value: float, plain: Plain) -> float | str:
    """The number, or `NaN`, `Infinity` or `-Infinity` as a string."""
    if math.isfinite(value):
        return float(value)
    return str(value).replace("nan", "NaN").replace("inf", "Infinity")


def from_bytes(value: bytes | bytearray, plain: Plain) -> str:
    """The text, if the bytes are UTF-8, and otherwise a note of their size."""
    try:
        return value.decode()
    except UnicodeDecodeError:
        return f"<{len(value):,} bytes of binary data>"


def from_moment(value: datetime.date | datetime.time, plain: Plain) -> str | None:
    """The ISO 8601 text of a date or a time. pandas' `NaT` is a `datetime` too, and is `None`."""
    text = value.isoformat()
    return None if text == "NaT" else text


def from_duration(value: datetime.timedelta, plain: Plain) -> float | str:
    """The seconds of a `timedelta`, with the nanoseconds that pandas' subclass adds."""
    microseconds = (value.days * 86_400 + value.seconds) * 10**6 + value.microseconds
    return seconds(microseconds * 1000 + getattr(value, "nanoseconds", 0))


def seconds(nanoseconds: int) -> float | str:
    """So many nanoseconds, in seconds."""
    sign = "-" if nanoseconds < 0 else ""
    whole, fraction = divmod(abs(nanoseconds), 10**9)
    digits = f"{whole}.{fraction:09}".rstrip("0")
    # A float holds any 15 digits.
    if len(digits.replace(".", "")) <= 15:
        return float(sign + digits)
    return sign + digits
