"""`Target`: the model that a request is encoded for, and that a reply is decoded from."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from attrs import evolve, field, frozen

from agentrt.providers.profile import Profile

Json = dict[str, Any]
"""A JSON object."""


@frozen(slots=False, eq=False, repr=False)  # With slots, `cached_property` would slow every attribute.
class Target:
    """Where a request goes, as far as an encoder or decoder needs to know."""

    name: str
    """The model's name, as the host knows it."""
    origin: str
    """The dialect, endpoint and model. Provider data goes back only to the origin that it came from."""
    profile: Profile
    """What the model accepts, with any adaptations applied."""
    temperature: float | None = None
    """The model's `temperature` option."""
    extra_body: Mapping[str, Any] = field(factory=dict)
    """The user's fields, which are merged into each request's JSON."""
    changed: Mapping[str, Any] = field(factory=dict)
    """The facts in which `profile` differs from the model's own."""
    key: str = field(init=False)
    """Targets with one key render a message alike."""

    @key.default
    def _key(self) -> str:
        return f"{self.origin} {hash(self.profile)}"

    def with_facts(self, facts: Mapping[str, Any]) -> Target:
        """This target, with these fields of its profile replaced."""
        return evolve(self, profile=evolve(self.profile, **facts), changed=facts)

    @cached_property
    def without_reasoning(self) -> Target:
        """This target, for a history that goes without the model's earlier reasoning."""
        return self.with_facts({"takes_reasoning_back": False})

    def cap(self, max_tokens: int) -> int:
        """`max_tokens`, lowered to the most that the model can write, since a higher cap would be refused."""
        return min(max_tokens, self.profile.most_output_tokens or max_tokens)
