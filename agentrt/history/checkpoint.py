"""A checkpoint: what has been folded from a transcript's first entries, as JSON. Imported on first use.

It only saves work. One that cannot be read, that was made from other entries, or that other code wrote is ignored, and
the entries are folded again. So its form is no stored format, and needs no migration.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, partial
from hashlib import sha256
from importlib import metadata
from pathlib import Path
from typing import Any, get_args, get_type_hints

import attrs

from agentrt._util import log
from agentrt._util.jsonio import dumps_exact
from agentrt.history.codec import converter, parse
from agentrt.history.prefix import checksums_of, restore_checksums
from agentrt.history.transcript import CHECKPOINTED, Earlier, Transcript


def dump_checkpoint(transcript: Transcript, anchor: str) -> str | None:
    """The transcript's state, or `None` if a fold's cannot be kept. `anchor` identifies its newest entries."""
    try:
        folds = {}
        for name, (kind, whole) in CHECKPOINTED.items():
            folds[name] = [_stamp(kind), _plain(kind, transcript.fold(kind, whole=whole))]
        saved = {
            "stamp": _stamp(Transcript),
            "anchor": anchor,
            "state": _plain(Transcript, transcript),
            "folds": folds,
            "checksums": checksums_of(transcript.messages),
        }
        return dumps_exact(saved)
    except Exception as error:  # An application's fold may raise anything, and that must not cost a commit.
        log.warn("checkpoint_failed", error)
        return None


def load_checkpoint(text: str, anchor: str, count: int, earlier: Earlier) -> Transcript | None:
    """The transcript as it was after `count` entries, or `None` if this checkpoint cannot be used."""
    try:
        saved = parse(text)
        if saved["stamp"] != _stamp(Transcript) or saved["anchor"] != anchor:
            return None
        folds = {}
        for name, (kind, _) in CHECKPOINTED.items():
            stamp, state = saved["folds"].get(name, (None, None))
            if stamp != _stamp(kind):
                return None
            folds[name] = _restored(state, kind)
        transcript: Transcript = _restored(saved["state"], Transcript)
        restore_checksums(transcript.messages, saved["checksums"])
    except Exception as error:
        log.warn("checkpoint_ignored", error)
        return None
    transcript._follow_checkpoint(count, earlier, folds)
    return transcript


def _has_fields(kind: Any) -> bool:
    return isinstance(kind, type) and (attrs.has(kind) or hasattr(kind, "_fields"))


def _is_state(kind: Any) -> bool:
    """Whether it is an attrs class or a named tuple that has no stored form of its own, as the vocabulary has."""
    return _has_fields(kind) and not kind.__module__.startswith("agentrt.core.")


@cache
def _kept_fields(kind: Any) -> dict[str, Any]:
    """The type of each field that is not transient, by name."""
    if attrs.has(kind):
        fields = attrs.fields(attrs.resolve_types(kind))
        return {field.name: field.type for field in fields if not field.metadata.get("transient")}
    return get_type_hints(kind)


def _plain(kind: Any, state: Any) -> dict[str, Any]:
    return {name: converter.unstructure(getattr(state, name), hint) for name, hint in _kept_fields(kind).items()}


def _restored(data: dict[str, Any], kind: Any) -> Any:
    values = {name: converter.structure(data[name], hint) for name, hint in _kept_fields(kind).items()}
    if not attrs.has(kind):
        return kind(**values)
    state = object.__new__(kind)
    for field in attrs.fields(kind):
        value = values.get(field.name, field.default)
        if isinstance(value, attrs.Factory):  # type: ignore[arg-type]
            value = value.factory()
        object.__setattr__(state, field.name, value)
    return state


@cache
def _stamp(kind: Any) -> str:
    """A digest of the fields of `kind` and of all that it holds, and of the files that define them.

    The release is in it too, since a fold may call code in other files, and a bundled program has no files.
    """
    classes = list(_classes_in(kind, set()))
    digest = sha256(_release().encode())
    for each in classes:
        digest.update(f"{each.__qualname__} {list(_kept_fields(each))}".encode())
    for module in sorted({each.__module__ for each in classes}):
        with suppress(KeyError, AttributeError, OSError):  # A class may have no file.
            digest.update(Path(str(sys.modules[module].__file__)).read_bytes())
    return digest.hexdigest()[:16]


@cache
def _release() -> str:
    try:
        return metadata.version("agentrt")
    except metadata.PackageNotFoundError:
        return ""


def _classes_in(hint: Any, seen: set[Any]) -> Iterator[Any]:
    inner = get_args(hint)
    if _has_fields(hint) and hint not in seen:
        seen.add(hint)
        yield hint
        inner = tuple(_kept_fields(hint).values())
    for each in inner:
        yield from _classes_in(each, seen)


converter.register_unstructure_hook_factory(_is_state, lambda kind: partial(_plain, kind))
converter.register_structure_hook_func(_is_state, _restored)
# The sets of ids grow with the conversation, so their items are not converted one by one.
converter.register_unstructure_hook_func(lambda kind: kind == set[str], list)
converter.register_structure_hook_func(lambda kind: kind == set[str], lambda items, _: set(items))
