"""Entries and events to and from JSON, through cattrs. Imported on first use.

The tags and field names here are a stored format: a change needs a new version and a migration.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from types import NoneType, UnionType
from typing import Any, NamedTuple, NoReturn, Union, get_args, get_origin

import attrs
import cattrs
import jiter
from cattrs.dispatch import StructureHook
from cattrs.gen import make_dict_structure_fn, make_dict_unstructure_fn, override

from agentrt._util.jsonio import dumps_exact
from agentrt.core import entries, events, messages
from agentrt.core.approvals import ApprovalDecision, ApprovalRequest
from agentrt.core.compaction import Compacted
from agentrt.core.errors import ConfigError
from agentrt.core.hosted import Hosted
from agentrt.core.media import PDF, Audio, Document, Image, Media, Video, recording_kind
from agentrt.core.plan import Plan
from agentrt.core.request import AnswerFormat, Model, Request, Sink, model_name
from agentrt.core.tool import Tool, ToolList
from agentrt.core.usage import Usage
from agentrt.schema.formats import ResponseFormat
from agentrt.schema.values import to_plain

FORMAT_VERSION = 2
"""The stored format that is written. Version 1 lacks some fields with defaults, and has ceilings as text."""

_MESSAGES: dict[str, type] = {
    "user": messages.UserMessage,
    "assistant": messages.Response,
    "tool": messages.ToolResult,
    "note": messages.Note,
}
_ENTRIES: dict[str, type] = {
    **_MESSAGES,
    "run_start": entries.RunStart,
    "run_end": entries.RunEnd,
    "tool_start": entries.ToolStart,
    "spend": entries.Spend,
    "charge": entries.Charge,
    "wrap_up": entries.WrapUpStart,
    "sent_whole": entries.SentWhole,
    "record": entries.Record,
    "fork": entries.Fork,
    "rewind": entries.Rewind,
    "handoff": entries.Handoff,
    "input_checked": entries.InputChecked,
    "refusal": entries.Refusal,
    "compacted": Compacted,
    "plan": Plan,
    "child": entries.ChildEntry,
    "approval_request": ApprovalRequest,
    "approval_decision": ApprovalDecision,
}
_MEDIA: dict[str, type] = {"image": Image, "pdf": PDF, "audio": Audio, "video": Video, "document": Document}
_EVENTS: dict[str, type] = {kind.__name__: kind for kind in get_args(events.Event)}
_TAGS = {kind: tag for table in (_ENTRIES, _MEDIA, _EVENTS) for tag, kind in table.items()}
_TOOL_FIELDS = [field.name for field in attrs.fields(Tool) if field.eq]
_PLAIN_CALL = {"kind": "call"}
_WHEN_LEFT_OUT: dict[str, Any] = {
    **dict.fromkeys(("cost_usd", "max_tokens", "provider", "server", "tenant", "user", "by")),
    **dict.fromkeys(("model", "from_model", "to_model", "field"), ""),
    **dict.fromkeys(("tokens_before", "tokens_after"), 0),
    "usage": {},
    "estimated": False,
}

converter = cattrs.Converter(unstruct_collection_overrides={tuple: list})
"""Converts entries and events to plain data and back, with the hooks that are registered below."""


@attrs.define(slots=False)
class _NamedModel(Model):
    """Stands for the model of a request that was read from JSON."""

    name: str

    async def complete(self, request: Request, sink: Sink) -> messages.Response:
        _not_restored()


def _not_restored(**_: Any) -> NoReturn:
    raise ConfigError("a model or tool that was read from JSON cannot be called")


def parse(text: str | bytes) -> Any:
    """What `json.loads` gives, several times sooner. orjson would turn a large integer into a float."""
    try:
        return jiter.from_json(text.encode() if isinstance(text, str) else text, cache_mode="keys")
    except ValueError:  # jiter refuses lone surrogates and deep nesting.
        return json.loads(text)


def _tagged(value: Any) -> dict[str, Any]:
    return {"type": _TAGS[type(value)], **converter.unstructure(value)}


def _plain_entry(entry: entries.Entry) -> dict[str, Any]:
    """The entry as plain data. Its usage has no zero counts, which would be a quarter of a chat's stored bytes."""
    data = _tagged(entry)
    if "usage" in data:
        data["usage"] = {name: count for name, count in data["usage"].items() if count}
    return data


_hook_for = cache(converter.get_structure_hook)


def _untagged(table: Mapping[str, type], data: Any, _: object = None) -> Any:
    kind = table.get(data["type"])
    if kind is None:
        raise ValueError(f"unknown type {str(data['type'])[:40]!r}")
    return _hook_for(kind)(data, kind)


def _is_optional(hint: Any) -> bool:
    return get_origin(hint) in (Union, UnionType) and get_args(hint)[1:] == (NoneType,)


def _optional_hook(hint: Any) -> StructureHook:
    kind = get_args(hint)[0]
    hook = converter.get_structure_hook(kind)
    return lambda data, _: None if data is None else hook(data, kind)


def _is_series(hint: Any) -> bool:
    if get_origin(hint) is list:
        return len(get_args(hint)) == 1
    return get_origin(hint) is tuple and get_args(hint)[1:] == (...,)


def _series_hook(hint: Any) -> StructureHook:
    series = get_origin(hint)
    kind = get_args(hint)[0]
    hook = converter.get_structure_hook(kind)
    return lambda data, _: series([hook(item, kind) for item in data])


def _stored_fields(kind: type) -> dict[str, Any]:
    """The cattrs overrides that leave out the transient fields of `kind`."""
    attrs.resolve_types(kind)
    return {field.name: override(omit=True) for field in attrs.fields(kind) if field.metadata.get("transient")}


def _unstructurer(kind: type) -> Any:
    # Clients read events and their usage, so those show every field.
    omit_defaults = not issubclass(kind, events.BaseEvent | Usage)
    return make_dict_unstructure_fn(kind, converter, _cattrs_omit_if_default=omit_defaults, **_stored_fields(kind))


def _exactly(value: Any, kind: type) -> Any:
    if type(value) is not kind:
        raise ValueError(f"expected {kind.__name__}")
    return value


def _media(data: Any) -> Any:
    """Format 1 has audio and video only as an image or a PDF. They are read as what they are."""
    if data["type"] in ("image", "pdf"):
        start = base64.b64decode((data.get("data") or "")[:32])
        if (kind := recording_kind(start, data.get("media_type"))) is not None:
            is_named = recording_kind(None, data.get("media_type")) is not None
            return converter.structure(data if is_named else {**data, "media_type": None}, kind)
    return _untagged(_MEDIA, data)


def _content(data: Any, _: object) -> Any:
    if data is None or isinstance(data, str):
        return data
    return tuple(part if isinstance(part, str) else _media(part) for part in data)


def _plain_content(content: Any) -> Any:
    if content is None or isinstance(content, str):
        return content
    return [part if isinstance(part, str) else _tagged(part) for part in content]


def _echo_hook(kind: type) -> StructureHook:
    """Most echoes only say that a reply had some calls, so those are shared and not built for each."""
    general: StructureHook = make_dict_structure_fn(kind, converter, **_stored_fields(kind))

    def structure(data: Any, _: object) -> Any:
        origin = data.get("origin")
        blocks = data.get("blocks")
        if type(origin) is str and type(blocks) is list and blocks.count(_PLAIN_CALL) == len(blocks):
            return messages.echo_of_plain_calls(origin, len(blocks))
        return general(data, kind)

    return structure


def _plain_format(form: AnswerFormat) -> dict[str, Any]:
    return {"kind": form.kind, "schema": form.schema, "name": form.name}


def _ceilings(data: Any, _: object) -> entries.Ceilings | None:
    if not data:
        return None
    if not isinstance(data, str):
        return converter.structure(data, entries.Ceilings)
    return _ceilings_of_format_1(data)


def _ceilings_of_format_1(text: str) -> entries.Ceilings:
    """Format 1 has the four values as Python prints them, such as "40 None 0.5 True"."""
    turns, tokens, cost, loop_guard = text.split()
    return entries.Ceilings(
        max_turns=0 if turns == "None" else int(turns),
        max_output_tokens=None if tokens == "None" else int(tokens),
        max_cost_usd=None if cost == "None" else float(cost),
        loop_guard=loop_guard == "True",
    )


# Any attrs class, without its transient fields.
converter.register_unstructure_hook_factory(attrs.has, _unstructurer)
converter.register_structure_hook_factory(
    attrs.has, lambda kind: make_dict_structure_fn(kind, converter, **_stored_fields(kind))
)

# The hooks that cattrs has for these look up the inner type's hook anew for every value, which is slow.
converter.register_structure_hook_factory(_is_optional, _optional_hook)
converter.register_structure_hook_factory(_is_series, _series_hook)
converter.register_structure_hook_func(lambda kind: kind == dict[str, Any], lambda data, _: _exactly(data, dict))

# Scalars are checked and never coerced. Bytes are base64.
for _scalar in (str, int, bool):
    converter.register_structure_hook(_scalar, _exactly)
converter.register_unstructure_hook_func(lambda kind: kind is Any, to_plain)
converter.register_unstructure_hook(bytes, lambda data: base64.b64encode(data).decode())
converter.register_structure_hook(bytes, lambda text, _: base64.b64decode(text, validate=True))

# A member of a union carries its tag in the field "type".
_CONTENT = str | tuple[str | Media, ...]
for _kind in (_CONTENT, _CONTENT | None):
    converter.register_unstructure_hook(_kind, _plain_content)
    converter.register_structure_hook(_kind, _content)
converter.register_unstructure_hook(Media, _tagged)
converter.register_structure_hook(Media, lambda data, _: _media(data))
converter.register_unstructure_hook(entries.Entry, _plain_entry)
converter.register_structure_hook(entries.Entry, partial(_untagged, _ENTRIES))
converter.register_unstructure_hook(messages.Message, _plain_entry)
converter.register_structure_hook(messages.Message, partial(_untagged, _MESSAGES))

# Of a model, a format or a tool, only the description is stored.
converter.register_unstructure_hook_func(lambda kind: kind is Model, model_name)
converter.register_structure_hook_func(lambda kind: kind is Model, lambda name, _: _NamedModel(name))
converter.register_unstructure_hook_func(lambda kind: kind is AnswerFormat, _plain_format)
converter.register_structure_hook_func(lambda kind: kind is AnswerFormat, lambda data, _: ResponseFormat(**data))
converter.register_unstructure_hook(Tool, lambda tool: {name: getattr(tool, name) for name in _TOOL_FIELDS})
converter.register_structure_hook(Tool, lambda data, _: Tool(**data, fn=_not_restored))
converter.register_unstructure_hook(ToolList, lambda tools: converter.unstructure(tools, tuple[Tool, ...]))
converter.register_structure_hook(ToolList, lambda data, _: converter.structure(data, tuple[Tool, ...]))

# A hosted tool's options may hold a token, and its fallback is code. So a request keeps only what kind each one was.
converter.register_unstructure_hook_func(lambda kind: kind is Hosted, lambda tool: {"kind": tool.kind})
converter.register_structure_hook_func(lambda kind: kind is Hosted, lambda data, _: Hosted())

converter.register_structure_hook_func(lambda kind: kind == entries.Ceilings | None, _ceilings)
converter.register_structure_hook_factory(lambda kind: kind is messages.Echo, _echo_hook)


@contextmanager
def reading(what: str) -> Iterator[None]:
    """Turn any failure to read stored data into a `ConfigError` that names `what` was being read."""
    try:
        yield
    except cattrs.BaseValidationError as error:
        raise ConfigError(f"cannot read {what}: {cattrs.transform_error(error)[0]}") from None
    except KeyError as error:
        raise ConfigError(f"cannot read {what}: {error} is missing") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ConfigError(f"cannot read {what}: {error}") from None


def dump_event(event: events.Event) -> str:
    """One line of JSON whose `type` is the name of the event's class."""
    return dumps_exact(_tagged(event))


def load_event(text: str | bytes) -> events.Event:
    """The event that `dump_event` gave this text for. Raises `ConfigError` if it cannot be read."""
    with reading("the event"):
        event: events.Event = _untagged(_EVENTS, parse(text))
        return event


def load_sent_event(text: str | bytes) -> events.Event:
    """As `load_event`, but the event may lack the fields that an HTTP response keeps from its client."""
    with reading("the event"):
        event: events.Event = _untagged(_EVENTS, {**_WHEN_LEFT_OUT, **parse(text)})
        return event


def dump_entry(entry: entries.Entry) -> str:
    """One line of JSON, payloads included, as a store keeps it."""
    return dumps_exact(_plain_entry(entry))


def load_entry(text: str | bytes) -> entries.Entry:
    """The entry that `dump_entry` gave this text for. Raises `ConfigError` if it cannot be read."""
    with reading("the entry"):
        entry: entries.Entry = _untagged(_ENTRIES, parse(text))
        return entry


def dump_conversation(
    conversation_id: str,
    tenant: str | None,
    transcript: Iterable[entries.Entry],
    user: str | None,
    metadata: Mapping[str, Any],
) -> str:
    """One JSON document with the format's version and every entry."""
    document = {"version": FORMAT_VERSION, "id": conversation_id, "tenant": tenant, "user": user, "metadata": metadata}
    return dumps_exact({**document, "entries": [_plain_entry(entry) for entry in transcript]})


class SavedConversation(NamedTuple):
    """What a conversation's JSON document holds."""

    id: str
    """The id that the conversation had when it was saved."""
    tenant: str | None
    """Whose conversation it is."""
    transcript: list[entries.Entry]
    """Every entry, oldest first."""
    user: str | None
    """The user whom it is for. Format 1 has none."""
    metadata: dict[str, Any] | None
    """The application's own data. Format 1 has none."""


def load_conversation(text: str | bytes) -> SavedConversation:
    """Read what `dump_conversation` gave. Raises `ConfigError` if it is malformed or of a newer format."""
    with reading("the conversation"):
        if isinstance(text, str):
            text = text.removeprefix("\ufeff")
        document = parse(text)
        if not isinstance(document, dict):
            raise ValueError("it is not what to_json gives; for a list of roles and contents use from_messages")
        version = document["version"]
        if version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format is version {version!r}, and this release reads up to {FORMAT_VERSION}")
        tenant = document["tenant"]
        if tenant is not None:
            _exactly(tenant, str)
        transcript = [_untagged(_ENTRIES, entry) for entry in _exactly(document["entries"], list)]
        conversation_id = _exactly(document["id"], str)
        return SavedConversation(conversation_id, tenant, transcript, document.get("user"), document.get("metadata"))
