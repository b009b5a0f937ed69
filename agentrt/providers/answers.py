"""How a response format reaches a host: natively, as a final-answer tool, or in words.

Whichever it is, the decoder gives the answer as the reply's text.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

from attrs import evolve

from agentrt.core.jsonio import dumps
from agentrt.core.request import Request
from agentrt.core.schema.walk import subschemas
from agentrt.core.tool import Tool
from agentrt.providers.hosts import Quirks

_STRICT_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "enum", "const", "anyOf"}
_STRICT_KEYWORDS |= {"title", "description"}


def adapt(request: Request, quirks: Quirks, *, expressible: bool) -> tuple[Request, str | None]:
    """The request to encode, and the name of its final-answer tool if it has one.

    `expressible` says whether the dialect has a native form for the request's format.
    """
    tools = request.tools if request.tool_choice != "none" or quirks.disables_tools else ()
    form = request.response_format
    if form is None and tools is request.tools:
        return request, None
    if form is None or form.kind == "text":
        return evolve(request, tools=tools, response_format=None), None
    usable = request.tools if request.tool_choice != "none" else ()
    is_object = form.schema is None or form.schema.get("type") == "object"
    host_takes_it = quirks.formats == "with_tools" or (quirks.formats == "alone" and not usable)
    native = expressible and is_object and host_takes_it
    if form.schema is not None and is_object and not native:
        return _with_answer_tool(request, form.schema, usable, quirks)
    system = request.system
    if form.schema is None:
        system = _with_line(request, "Give your final answer as one JSON object, and nothing else.")
    elif not (native and quirks.reads_schema):
        schema = dumps(form.schema).decode()
        system = _with_line(request, f"Give your final answer as JSON of this schema, and nothing else: {schema}")
    tools = tools if quirks.formats == "with_tools" or not native else ()
    return evolve(request, system=system, tools=tools, response_format=form if native else None), None


def _with_answer_tool(
    request: Request, schema: dict[str, Any], tools: Sequence[Tool], quirks: Quirks
) -> tuple[Request, str]:
    name = "final_answer"
    while any(tool.name == name for tool in tools):
        name += "_"
    answer = Tool(name, "Give the final answer. Call this alone, once you have all you need.", schema, _never_called)
    forced = request.tool_choice == "required" or (quirks.forces_tools and not request.reasons)
    system = _with_line(request, f"Give your final answer by calling the {name} tool, and in no other way.")
    choice: Literal["required", "auto"] = "required" if forced else "auto"
    return evolve(request, system=system, tools=(*tools, answer), tool_choice=choice, response_format=None), name


def _never_called() -> None:
    """The decoder turns a call of the final-answer tool into text."""


def _with_line(request: Request, line: str) -> str:
    return f"{request.system}\n\n{line}" if request.system else line


def is_closed(schema: dict[str, Any], *, all_required: bool) -> bool:
    """Whether a host's strict mode takes this schema as it is."""
    for part in subschemas(schema):
        if not part.keys() <= _STRICT_KEYWORDS or not part.keys() & {"type", "anyOf"}:
            return False
        if "array" in str(part.get("type")) and "items" not in part:
            return False
        if "object" in str(part.get("type")):
            optional = set(part.get("properties", ())) - set(part.get("required", ()))
            if part.get("additionalProperties") is not False or (all_required and optional):
                return False
    return True


def openai_format(request: Request) -> dict[str, Any] | None:
    """The fields that Chat Completions and Responses share."""
    if (form := request.response_format) is None or form.schema is None:
        return None
    return {"name": form.name, "schema": form.schema, "strict": is_closed(form.schema, all_required=True)}
