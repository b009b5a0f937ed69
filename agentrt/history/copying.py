"""Entries for a deep copy or a pickle of a conversation.

What a store would keep is plain, frozen data. Only transient fields hold the application's own objects, and one that
cannot be copied is left out, as a store leaves it out.
"""

from __future__ import annotations

import copy
import pickle
from collections.abc import Callable
from typing import Any

import attrs

from agentrt.core.entries import ChildEntry, Entry

# A run's own keywords and a tool's exception can lead to clients, and so to credentials.
_OF_THIS_PROCESS = ("live", "exception")


def deep_copied(entry: Entry, memo: dict[int, Any]) -> Entry:
    """The entry with copies of its values. It shares the run's own keywords, so that `resume` still has them."""

    def duplicate(field: attrs.Attribute[Any], value: Any) -> Any:
        if field.name in _OF_THIS_PROCESS:
            return value
        return copy.deepcopy(value, memo)

    return _with_transients(entry, duplicate)


def picklable(entry: Entry) -> Entry:
    """The entry with only what can be pickled and read back."""

    def tried(field: attrs.Attribute[Any], value: Any) -> Any:
        if field.name in _OF_THIS_PROCESS:
            return field.default
        pickle.loads(pickle.dumps(value))
        return value

    return _with_transients(entry, tried)


def _with_transients(entry: Entry, change: Callable[[attrs.Attribute[Any], Any], Any]) -> Entry:
    """A new entry with `change` applied to each transient field. A message's wire forms are not carried over."""
    if isinstance(entry, ChildEntry):
        return ChildEntry(entry.call_id, _with_transients(entry.entry, change))
    changes = {}
    for field in attrs.fields(type(entry)):
        if not field.metadata.get("transient"):
            continue
        value = getattr(entry, field.name)
        if value is field.default:
            continue
        try:
            changes[field.alias] = change(field, value)
        except Exception:  # An object's own code may raise anything when it is copied.
            changes[field.alias] = field.default
    return attrs.evolve(entry, **changes)
