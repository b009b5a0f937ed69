"""A JSON number as each of Python's kinds of number, with its digits kept. Each function raises `ValueError`."""

import decimal
from typing import Any

from agentrt._util.digits import is_rounded

LARGEST_EXACT = 2**53
"""Up to here, a float holds every integer."""


def as_integer(number: Any) -> int:
    """1e30 has thirty zeros, which the nearest float does not."""
    if not isinstance(number, float):
        return int(number)
    exact = as_decimal(number)
    if exact != exact.to_integral_value():
        raise ValueError("it must be a whole number")
    return int(exact)


def as_float(number: Any) -> float:
    """A fraction becomes the nearest float. A long integer, which may be an id, is refused if that would change it."""
    if isinstance(number, int) and abs(number) > LARGEST_EXACT:
        if abs(number) > 1e308 or is_rounded(number):
            raise ValueError("it has more digits than a float can hold")
    return float(number)


def as_decimal(number: Any) -> decimal.Decimal:
    """From a number or from text."""
    try:
        exact = decimal.Decimal(str(number))
        if exact.is_finite():
            return exact
    except decimal.InvalidOperation:
        pass
    raise ValueError("not a decimal number")
