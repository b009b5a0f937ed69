"""The checks of `Agent`'s keywords. Each gives the value to keep, or raises `ConfigError`."""

from __future__ import annotations

import inspect
from typing import Any

from agentrt.agent.options import Capture
from agentrt.context.meters import Meter, ToolCallMeter
from agentrt.core.capture import PayloadCapture
from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, group, instance
from agentrt.tools.binding import listed
from agentrt.tools.signature import is_async


def checked_capture(capture: Capture) -> PayloadCapture | None:
    """A consumer's own capture, if it has one."""
    return None if capture is None else checked("capture", group(PayloadCapture), capture)


def checked_function(name: str, fn: Any, arguments: int) -> Any:
    """`None`, or a function that can be called with this many positional arguments."""
    return None if fn is None else checked_functions(name, [fn], arguments)[0]


def checked_functions(name: str, items: Any, arguments: int) -> list[Any]:
    """A list of such functions."""
    functions = list(listed(items, name))
    for fn in functions:
        try:
            inspect.signature(fn).bind(*range(arguments))
        except TypeError:
            raise ConfigError(f"{name}: {fn!r} is not a function of {arguments} positional argument(s)") from None
        except ValueError:
            continue  # Some built-in functions have no signature to check.
    return functions


def checked_observers(given: Any) -> list[Any]:
    """A list of sync functions of one event."""
    observers = checked_functions("observers", given, 1)
    if any(map(is_async, observers)):
        raise ConfigError("an observer is called inline, so it cannot be async; make it a subscriber")
    return observers


def checked_meters(given: Any) -> list[Meter | ToolCallMeter]:
    """A list of meters whose methods are async."""
    meters = list(listed(given, "meters"))
    for meter in meters:
        checked("each of meters", instance((Meter, ToolCallMeter), "a Meter"), meter)
        if isinstance(meter, Meter) and not (is_async(meter.reserve) and is_async(meter.settle)):
            raise ConfigError("a meter's reserve and settle must be async")
        if isinstance(meter, ToolCallMeter) and not (is_async(meter.reserve_calls) and is_async(meter.settle_calls)):
            raise ConfigError("a meter's reserve_calls and settle_calls must be async")
    return meters
