"""Names and ids that a host might refuse get a legal stand-in on the wire, and are turned back in its reply."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from agentrt.core.messages import new_call_id
from agentrt.core.tool import ToolList

_LONGEST_NAME = 64
_STEM_LENGTH = 53
# Some models leave their own syntax on a name: `functions.cart:0`, `cart<|channel|>commentary`.
_MARKED_NAME = r"\s*(?:to=)?(?:(?:functions|default_api|tools)[.:])?(.+?)(?::\d+)?\s*(?:<\|.*)?"


def digest(text: str) -> str:
    """Nine letters and digits that stand for `text`."""
    return new_call_id(hashlib.sha256(text.encode(errors="surrogatepass")).digest())


def legal_name(name: str) -> str:
    """A tool's name as every host takes it."""
    if len(name) <= _LONGEST_NAME and name.isascii() and name[:1] != "-" and name.replace("-", "_").isidentifier():
        return name
    return _stand_in(name, r"[^A-Za-z0-9_-]")


def legal_property(name: str) -> str:
    """A stand-in for a property's name that every host takes."""
    return _stand_in(name, r"[^A-Za-z0-9_]")


def _stand_in(name: str, illegal: str) -> str:
    stem = re.sub(illegal, "_", name[:_STEM_LENGTH])
    if not re.match("[A-Za-z_]", stem):
        stem = f"_{stem}"
    return f"{stem}_{digest(name)}"


def real_name(written: str, offered: ToolList) -> str:
    """The name of the offered tool that the model meant by `written`. Failing that, `written`."""
    if "wire names" not in offered.memo:
        offered.memo["wire names"] = {legal_name(tool.name): tool.name for tool in offered}
    by_wire_name: dict[str, str] = offered.memo["wire names"]
    if written in by_wire_name:
        return by_wire_name[written]
    marked = re.fullmatch(_MARKED_NAME, written[:200], re.DOTALL)
    if marked is None:
        return written
    return by_wire_name.get(marked[1], written)


def with_real_properties(text: str, renamed: Mapping[str, str]) -> str:
    """JSON `text` with the real name for each stand-in. A stand-in ends in a digest, so nothing else looks like one."""
    for stand_in, name in renamed.items():
        text = text.replace(f'"{stand_in}"', json.dumps(name))
    return text


def with_stand_ins(value: Any, renamed: Mapping[str, str]) -> Any:
    """A call's arguments as the model wrote them."""
    if isinstance(value, dict):
        stand_ins = {name: stand_in for stand_in, name in renamed.items()}
        return {stand_ins.get(key, key): with_stand_ins(item, renamed) for key, item in value.items()}
    if isinstance(value, list):
        return [with_stand_ins(item, renamed) for item in value]
    return value
