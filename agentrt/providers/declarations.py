"""A request's tools and its response schema on the wire. Each is worked out once, and kept on the tool or format."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from agentrt.core.request import AnswerFormat, Request
from agentrt.core.tool import Tool, ToolList
from agentrt.providers.history import keep
from agentrt.providers.names import legal_name
from agentrt.providers.profile import Profile
from agentrt.providers.schemas import RULES, Size, WireSchema, wire_schema
from agentrt.providers.target import Json
from agentrt.schema.walk import Schema

Declare = Callable[[Json, Schema, bool], object]
"""A tool as its dialect writes it, given its name and description, its schema, and whether that is strict."""
_NOTHING = Size()


class Declared(NamedTuple):
    """The tools of one request."""

    json: bytes
    """Their declarations, with commas between."""
    all_strict: bool
    """Whether the host is asked to hold every tool's arguments to its schema."""


class _Declaration(NamedTuple):
    json: bytes
    is_strict: bool


def tool_schema(tool: Tool, profile: Profile) -> WireSchema:
    """The tool's schema in the forms that this profile's host takes."""
    key = f"schema {profile.schema_rules} {profile.strict_tools}"
    if key not in tool.memo:
        rules = RULES[profile.schema_rules]
        from_types = tool.hints is not None
        tool.memo[key] = wire_schema(
            tool.schema, rules, is_tool=True, from_types=from_types, strict=profile.strict_tools
        )
    schema: WireSchema = tool.memo[key]
    return schema


def format_schema(form: AnswerFormat, profile: Profile) -> WireSchema:
    """The response format's schema in the forms that this profile's host takes."""
    key = f"schema {profile.schema_rules} {profile.strict_formats}"
    if key not in form.memo:
        rules = RULES[profile.schema_rules]
        original = form.schema or {}
        form.memo[key] = wire_schema(
            original, rules, is_tool=False, from_types=form.from_types, strict=profile.strict_formats
        )
    schema: WireSchema = form.memo[key]
    return schema


def openai_format(form: AnswerFormat, profile: Profile) -> dict[str, Any] | None:
    """The fields that Chat Completions and Responses share. `None` for JSON with no schema."""
    if form.schema is None:
        return None
    schema = format_schema(form, profile)
    return {"name": form.name, "schema": schema.strict or schema.loose, "strict": schema.strict is not None}


def declared_tools(request: Request, profile: Profile, declare: Declare) -> Declared:
    """The request's tools as its dialect declares them, each strict if it can be.

    Where a host caps the total size of strict schemas, the response schema is counted first, and then each tool in
    order. A tool that does not fit is declared loose.
    """
    key = f"declared {profile.dialect} {profile.schema_rules} {profile.strict_tools}"
    form = request.response_format
    used = _NOTHING
    if form is not None and _strict_limit(profile) is not None:
        used = format_schema(form, profile).size
    memo = request.tools.memo
    if (key, used) not in memo:
        memo[key, used] = _declared_together(request.tools, key, profile, declare, used)
    declared: Declared = memo[key, used]
    return declared


def _strict_limit(profile: Profile) -> Size | None:
    return RULES[profile.schema_rules].strict_limit if profile.strict_tools else None


def _declared_together(tools: ToolList, key: str, profile: Profile, declare: Declare, used: Size) -> Declared:
    declarations = [tool.memo.get(key) or _declare(tool, key, profile, declare, strict=True) for tool in tools]
    if (limit := _strict_limit(profile)) is not None:
        for position, tool in enumerate(tools):
            with_it = used.plus(tool_schema(tool, profile).size)
            if with_it.is_within(limit):
                used = with_it
            else:
                loose = f"{key} loose"
                declarations[position] = tool.memo.get(loose) or _declare(tool, loose, profile, declare, strict=False)
    all_strict = profile.strict_tools and all(declaration.is_strict for declaration in declarations)
    return Declared(b",".join([declaration.json for declaration in declarations]), all_strict)


def _declare(tool: Tool, key: str, profile: Profile, declare: Declare, *, strict: bool) -> _Declaration:
    schema = tool_schema(tool, profile)
    strict_form = schema.strict if strict else None
    named = {"name": legal_name(tool.name), "description": tool.description}
    is_strict = strict_form is not None
    declaration = _Declaration(keep(declare(named, strict_form or schema.loose, is_strict)), is_strict)
    tool.memo[key] = declaration
    return declaration
