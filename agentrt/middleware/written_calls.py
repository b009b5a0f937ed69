"""Recognising a tool call that a model wrote as its text. An answer that only speaks of a call is not one."""

from __future__ import annotations

import ast
import json
import re
import warnings

_NAMESPACES = ("functions", "default_api", "tools")
_NAME_KEYS = ("name", "function", "tool", "tool_name", "action")
_ARGUMENT_KEYS = {"arguments", "parameters", "args", "input", "action_input", "tool_input"}
_CALL_KEYS = {*_NAME_KEYS, *_ARGUMENT_KEYS, "type", "id"}
_LONGEST_PYTHON_CALL = 100_000
_LONGEST_JSON_CALL = 2_000_000

# What chat templates put before a call. One of these may follow some words, but it must start a line.
_MARKER = (
    r"(?m)^[ \t]{0,8}(<(minimax:)?tool_call>|<function(?==| name=)|<function_calls>|<invoke(?= name=)|\[TOOL_CALLS\]"
    r"|<\|python_tag\|>|<\|tool_call|<\uff5c(tool.calls?.begin|DSML)|\[TOOL_REQUEST\]"
    r"|<\|(start\|>assistant<\|)?channel\|>commentary(?= to=)|(?=to=functions\.))"
)
_NAME_IN_JSON = r'"name"\s{0,8}:\s{0,8}"([^"]{1,200})"'
_HEAD = 160  # Characters after a marker, within which the tool's name stands unless the call is JSON.


def called_names(text: str) -> set[str]:
    """The names of the tools that `text` may be calling. Empty for text that does not look like a call."""
    text = text.strip()
    if "<" in text or "[TOOL_" in text or "to=" in text:
        outside_fences = "".join(text.split("```")[::2])
        if marker := re.search(_MARKER, outside_fences):
            return _after_marker(outside_fences[marker.end() :])
    if text.startswith("```") and text.endswith("```"):
        text = text[:-3].partition("\n")[2].strip()
    if text.endswith((")", ")]")):
        return _in_python(text)
    if text.startswith(("{", "[")):
        return _in_json(text)
    return set()


def _after_marker(text: str) -> set[str]:
    """Templates differ, so every word just after the marker, and every "name" in JSON, may be the tool's name."""
    head = text.lstrip()[:_HEAD]
    first_line = re.split(r"[\n{(]", head)[0] or head
    if len(first_line) < len(head) and first_line.endswith(">"):  # Such as `<function_calls>`, with the name below.
        first_line = head
    words = re.findall(r"[\w.-]+", first_line)
    names = {*words, *re.findall(_NAME_IN_JSON, text)}
    return {_without_namespace(name) for name in names} | names


def _without_namespace(name: str) -> str:
    namespace, _, rest = name.partition(".")
    return rest if namespace in _NAMESPACES else name


def _in_python(text: str) -> set[str]:
    """For one call or a list of calls, with nothing but literal keyword arguments."""
    if len(text) > _LONGEST_PYTHON_CALL or not re.match(r"\[?[\w.]{1,200}\(", text):
        return set()
    try:
        with warnings.catch_warnings(action="ignore"):  # The parser warns of odd escapes in strings.
            tree = ast.parse(text, mode="eval").body
        names = set()
        calls = tree.elts if isinstance(tree, ast.List) else [tree]
        for call in calls:
            if isinstance(call, ast.Call) and ast.unparse(call.func) == "print" and len(call.args) == 1:
                call = call.args[0]  # As Gemini writes it.
            if not isinstance(call, ast.Call) or not all(isinstance(argument, ast.Dict) for argument in call.args):
                return set()
            for keyword in call.keywords:
                ast.literal_eval(keyword.value)  # Raises unless it is a literal.
            names.add(_without_namespace(ast.unparse(call.func)))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        return set()
    return names


def _in_json(text: str) -> set[str]:
    """For one call, a list of calls, or an object with nothing but `tool_calls`."""
    if len(text) > _LONGEST_JSON_CALL:
        return set()
    if not any(f'"{key}"' in text for key in _ARGUMENT_KEYS):  # So that a typed answer is not parsed twice.
        return set()
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return set()
    if isinstance(value, dict):
        if value.keys() == {"tool_calls"}:
            value = value["tool_calls"]
        else:
            value = [value]
    if not isinstance(value, list):
        return set()
    return {name for name in map(_name_of, value) if name}


def _name_of(call: object) -> str | None:
    if isinstance(call, dict) and isinstance(call.get("function"), dict):
        call = call["function"]
    if not isinstance(call, dict):
        return None
    has_only_call_keys = call.keys() <= _CALL_KEYS
    has_arguments = not _ARGUMENT_KEYS.isdisjoint(call)
    if has_only_call_keys and has_arguments:
        for key in _NAME_KEYS:
            if isinstance(call.get(key), str):
                return _without_namespace(call[key])
    return None
