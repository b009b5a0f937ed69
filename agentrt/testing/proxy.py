"""A model that stands in for another."""

from __future__ import annotations

from typing import Any, cast

from agentrt.core.request import Model


class ModelProxy:
    """It is like `real` in all that a subclass does not change.

    It does not inherit from `Model`, whose defaults would hide the values of `real`.
    """

    def __init__(self, real: Model) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def as_model(self) -> Model:
        """The proxy itself, for type checkers."""
        return cast(Model, self)
