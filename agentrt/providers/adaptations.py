"""What this process has learned from hosts' refusals. The rules that find an adaptation are in `refusals`."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

from agentrt.core.errors import Adaptation

_MOST_ACCOUNTS = 1024


_learned: dict[Hashable, Mapping[str, Any]] = {}


def learned(account: Hashable) -> Mapping[str, Any] | None:
    """The facts that this process has learned of an endpoint, model and credential."""
    return _learned.get(account) if _learned else None


def remember(account: Hashable, adaptations: tuple[Adaptation, ...]) -> None:
    """Keep the lasting adaptations of a request that got a reply. Past 1,024 accounts, the oldest is forgotten."""
    facts = dict(_learned.pop(account, {}))
    for adaptation in adaptations:
        if adaptation.lasting:
            facts |= adaptation.facts
    if facts:
        _learned[account] = facts
    if len(_learned) > _MOST_ACCOUNTS:
        _learned.pop(next(iter(_learned)), None)
