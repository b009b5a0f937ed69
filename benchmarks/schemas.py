"""Declarations of the tools, for code that has no framework to derive them. Their size matters, their accuracy not."""

from collections.abc import Callable
from typing import Any

from tools import TOOLS

TYPES = {int: "integer", float: "number", bool: "boolean"}


def declare(tool: Callable[..., object]) -> dict[str, Any]:
    fields = {key: {"type": TYPES.get(hint, "string")} for key, hint in tool.__annotations__.items() if key != "return"}
    parameters = {"type": "object", "properties": fields, "required": list(fields), "additionalProperties": False}
    return {"name": tool.__name__, "description": tool.__doc__, "parameters": parameters}


DECLARATIONS = [declare(tool) for tool in TOOLS]
