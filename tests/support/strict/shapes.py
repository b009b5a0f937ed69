"""Checks a body against the types of an official SDK, so an unknown or missing field is found.

Each function returns the first mismatch in words, or `None`. The SDKs are imported late, since that is slow.
"""

import json
import types
from collections import abc
from functools import cache
from typing import Annotated, Any, Literal, NamedTuple, NotRequired, Required, Union, get_args, get_origin

import pydantic
from typing_extensions import get_type_hints, is_typeddict


def chat_mismatch(body):
    from openai.types.chat import completion_create_params as module

    return _in_words(body, module.CompletionCreateParamsStreaming, module.CompletionCreateParamsNonStreaming)


def responses_mismatch(body):
    from openai.types.responses import response_create_params as module

    return _in_words(body, module.ResponseCreateParamsStreaming, module.ResponseCreateParamsNonStreaming)


def anthropic_mismatch(body, *, beta):
    if beta:
        from anthropic.types.beta import message_create_params as module
    else:
        from anthropic.types import message_create_params as module

    return _in_words(body, module.MessageCreateParamsStreaming, module.MessageCreateParamsNonStreaming)


def gemini_mismatch(body):
    for name, value in body.items():
        if name not in _gemini_fields():
            return f'Unknown name "{name}": Cannot find field.'
        try:
            _gemini_fields()[name].validate_json(json.dumps(value))
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            return f"Invalid value at '{'.'.join(map(str, (name, *first['loc'])))}': {first['msg']}."
    return None


@cache
def _gemini_fields():
    from google.genai import types as sdk

    kinds = {
        "contents": list[sdk.Content],
        "systemInstruction": sdk.Content,
        "tools": list[sdk.Tool],
        "toolConfig": sdk.ToolConfig,
        "generationConfig": sdk.GenerateContentConfig,
        "safetySettings": list[sdk.SafetySetting],
        "modelArmorConfig": sdk.ModelArmorConfig,
        "cachedContent": str,
        "continuationToken": str,
        "serviceTier": str,
        "labels": dict[str, str],
    }
    return {name: pydantic.TypeAdapter(kind) for name, kind in kinds.items()}


class _Mismatch(NamedTuple):
    path: tuple
    problem: str


def _in_words(body, streamed_kind, plain_kind):
    found = _check(body, streamed_kind if body.get("stream") else plain_kind, ())
    if found is None:
        return None
    return f"{'.'.join(map(str, found.path))}: {found.problem}"


def _check(value, kind, path):
    """Pydantic cannot do this: it checks an `Iterable` field only lazily, and it ignores unknown keys."""
    origin = get_origin(kind) or kind
    arguments = get_args(kind)
    if origin in (Required, NotRequired, Annotated):
        return _check(value, arguments[0], path)
    if origin in (Union, types.UnionType):
        return _check_union(value, arguments, path)
    if hasattr(kind, "__value__"):  # A named alias.
        return _check(value, kind.__value__, path)
    if is_typeddict(kind) and isinstance(value, dict):
        return _check_fields(value, kind, path)
    if _is_list(origin) and isinstance(value, list):
        mismatches = (_check(item, arguments[0], (*path, index)) for index, item in enumerate(value))
        return next(filter(None, mismatches), None)
    if _is_plain_match(value, origin, arguments):
        return None
    return _Mismatch(path, f"Input should not be {json.dumps(value)[:60]}")


def _is_list(origin):
    return origin in (list, abc.Iterable, abc.Sequence) or getattr(origin, "__name__", "") == "SequenceNotStr"


def _is_plain_match(value, origin, arguments):
    if origin in (Any, object):
        return True
    if origin is Literal:
        return value in arguments
    if origin in (dict, abc.Mapping):
        return isinstance(value, dict)
    if origin is float:
        return type(value) in (int, float)
    return type(value) is origin


def _check_union(value, kinds, path):
    mismatches = []
    for kind in kinds:
        found = _check(value, kind, path)
        if found is None:
            return None
        mismatches.append(found)
    # The member that the value was meant to be is the one that it matched furthest, tags apart.
    return max(mismatches, key=lambda found: len(found.path) - (found.path[-1] in ("type", "role")))


def _check_fields(value, kind, path):
    fields = _fields(kind)
    tags_first = sorted(value, key=lambda name: name not in ("type", "role"))
    for name in tags_first:
        if name not in fields:
            return _Mismatch((*path, name), "Extra inputs are not permitted")
        if found := _check(value[name], fields[name], (*path, name)):
            return found
    for name, field in fields.items():
        if get_origin(field) is Required and name not in value:
            return _Mismatch((*path, name), "Field required")
    return None


@cache
def _fields(kind):
    fields = get_type_hints(kind, include_extras=True)
    for name in _NOT_ENFORCED.get(kind.__name__, ()):
        [fields[name]] = get_args(fields[name])
    return fields


_NOT_ENFORCED = {"ImageGenerationCall": ("result", "status")}
"""Fields that the SDK marks as required, and that accepted requests in the recordings leave out."""
