"""How a response format reaches a host: natively, as a final-answer tool, or in words.

Whichever it is, the decoder gives the answer as the reply's text.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

from attrs import evolve

from agentrt._util.jsonio import dumps
from agentrt.core.request import AnswerFormat, Request
from agentrt.core.tool import NO_TOOLS, Tool
from agentrt.providers.declarations import format_schema
from agentrt.providers.profile import Profile
from agentrt.providers.schemas import RULES


def for_host(request: Request, profile: Profile) -> tuple[Request, Tool | None]:
    """The request to encode, and its final-answer tool if it has one."""
    tools = request.tools
    if request.tool_choice == "none" and not profile.disables_tools:
        tools = NO_TOOLS
    form = request.response_format
    if form is None and tools is request.tools:
        return request, None
    if form is None or form.kind == "text":
        return evolve(request, tools=tools, response_format=None), None
    usable = request.tools if request.tool_choice != "none" else ()
    is_object = form.schema is None or form.schema.get("type") == "object"
    hosts_tools = bool(request.hosted_tools) and request.tool_choice != "none"
    host_takes_it = profile.formats == "with_tools" or (profile.formats == "alone" and not (usable or hosts_tools))
    # OpenAI refuses its JSON mode beside a search.
    only_in_words = bool(request.hosted_tools) and (form.schema is None or not profile.hosted_with_functions)
    native = is_object and host_takes_it and not only_in_words and _has_native_form(form, profile)
    if form.schema is not None and is_object and not (native or only_in_words):
        return _with_answer_tool(request, form, usable, profile)
    system = request.system
    if form.schema is None:
        system = _with_line(request, "Give your final answer as one JSON object, and nothing else.")
    elif not (native and profile.reads_schema):
        schema = dumps(form.schema).decode()
        system = _with_line(request, f"Give your final answer as JSON of this schema, and nothing else: {schema}")
    if not native:
        return evolve(request, system=system, tools=tools, response_format=None), None
    if profile.formats != "with_tools":
        tools = NO_TOOLS
    return evolve(request, system=system, tools=tools), None


def is_typed(request: Request) -> bool:
    """Whether a request that `for_host` gave has a native response format or a final-answer tool."""
    return request.response_format is not None or any(tool.fn is _never_called for tool in request.tools)


def _has_native_form(form: AnswerFormat, profile: Profile) -> bool:
    """Anthropic's format is always strict, while the other dialects also take a loose one."""
    if profile.dialect != "anthropic":
        return True
    if form.schema is None:
        return False
    schema = format_schema(form, profile)
    return schema.strict is not None and schema.size.is_within(RULES[profile.schema_rules].strict_limit)


def _with_answer_tool(
    request: Request, form: AnswerFormat, tools: Sequence[Tool], profile: Profile
) -> tuple[Request, Tool]:
    name = "final_answer"
    while any(tool.name == name for tool in tools):
        name += "_"
    if name not in form.memo:
        description = "Give the final answer. Call this alone, once you have all you need."
        form.memo[name] = Tool(name, description, form.schema or {}, _never_called)
    answer: Tool = form.memo[name]
    hosted_tools = request.hosted_tools if request.tool_choice != "none" else ()
    # A model that must call a function at once could not search first.
    can_force = profile.forced_calls == "honoured" and not request.reasons and not hosted_tools
    forced = request.tool_choice == "required" or can_force
    system = _with_line(request, f"Give your final answer by calling the {name} tool, and in no other way.")
    choice: Literal["required", "auto"] = "required" if forced else "auto"
    offering = evolve(request, tools=(*tools, answer), hosted_tools=hosted_tools, tool_choice=choice)
    return evolve(offering, system=system, response_format=None), answer


def _never_called() -> None:
    """The decoder turns a call of the final-answer tool into text."""


def _with_line(request: Request, line: str) -> str:
    return f"{request.system}\n\n{line}" if request.system else line
