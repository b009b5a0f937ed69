"""`RunPolicy`: what a run may use, what it does on failure, and what it reveals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TypedDict

from attrs import frozen

from agentrt.core.fields import Settings, flag, group, setting


@frozen(cache_hash=True)
class PayloadCapture(Settings):
    """Which payloads events and logs may hold."""

    model_io: bool = setting(flag, False)
    tool_io: bool = setting(flag, False)


@frozen(kw_only=True)
class RunPolicy(Settings):
    capture: PayloadCapture = setting(group(PayloadCapture), PayloadCapture())


class PolicyChanges(TypedDict, total=False):
    """The fields of `RunPolicy` to change for one run."""

    capture: PayloadCapture | Mapping[str, bool]
