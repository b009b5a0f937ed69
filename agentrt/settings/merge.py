"""The one way in which changes are laid over settings: for a run, for `resume`, and over a file."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agentrt.core.fields import Checked, field_values


def merged(base: object, changes: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `base`, a mapping or a group of settings, with `changes` applied at every depth.

    A mapping changes only the fields that it names. Any other value replaces the old one, and so does a schema.
    """
    if isinstance(base, Checked):
        base = field_values(base)
    fields = dict(base) if isinstance(base, Mapping) else {}
    for name, change in changes.items():
        if isinstance(change, Checked):
            change = change._as_changes()
        if isinstance(change, Mapping) and name != "schema":
            change = merged(fields.get(name), change)
        fields[name] = change
    return fields
