"""A tool as the runtime sees it, and what a tool's function can raise."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import Any

from attrs import evolve, field, frozen

from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, flag, instance
from agentrt.core.messages import transient


@frozen
class Tool:
    """`fn` is called with keyword arguments, once they have passed the JSON Schema `schema`."""

    name: str
    description: str = field(repr=False)
    schema: dict[str, Any] = field(repr=False, hash=False)
    fn: Callable[..., Any] = field(eq=False, repr=False)
    timeout_s: float | None = field(default=None, kw_only=True)
    sequential: bool = field(default=False, kw_only=True)
    idempotent: bool = field(default=False, kw_only=True)
    verifies: bool = field(default=False, kw_only=True)
    needs_approval: bool | Callable[[dict[str, Any], Any], object] = field(default=False, kw_only=True, eq=False)
    hints: Mapping[str, Any] | None = transient()
    """The Python type of each argument, when the schema was derived from them."""
    memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """Work done on the name, description and schema, such as their encoded form. It can always be done again."""
    fn_memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """The same for work done on `fn`, which two tools that are declared alike do not share."""

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not self.name.strip():
            raise ConfigError(f"a tool's name must be text, not {self.name!r}")
        if not isinstance(self.description, str):
            raise ConfigError(f"tool {self.name}: the description must be text")
        if not isinstance(self.schema, dict) or self.schema.get("type", "object") != "object":
            raise ConfigError(f"tool {self.name}: the schema must be a dict that describes an object")
        if not callable(self.fn):
            raise ConfigError(f"tool {self.name}: fn must be callable")
        if self.timeout_s is not None and not (type(self.timeout_s) in (int, float) and self.timeout_s > 0):
            raise ConfigError(f"tool {self.name}: timeout_s must be a positive number, not {self.timeout_s!r}")
        checked(
            f"tool {self.name}: needs_approval",
            instance(bool | Callable, "true, false or a function"),
            self.needs_approval,
        )
        checked(f"tool {self.name}: sequential", flag, self.sequential)
        checked(f"tool {self.name}: idempotent", flag, self.idempotent)
        checked(f"tool {self.name}: verifies", flag, self.verifies)

    @cached_property
    def fingerprint(self) -> str:
        """Stands for the name, description, schema and need for approval. A call runs only on a tool with the same."""
        approval = "by rule" if callable(self.needs_approval) else self.needs_approval
        declaration = json.dumps([self.name, self.description, self.schema, approval], sort_keys=True, default=str)
        return sha256(declaration.encode()).hexdigest()[:16]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.fn(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Tool:
        """Bind a method that was decorated with `@tool`."""
        bind = getattr(self.fn, "__get__", None)
        if instance is None or bind is None:
            return self
        return evolve(self, fn=bind(instance, owner))


class ToolError(Exception):
    """Raised by a tool to give the model this message as an error result."""

    def __init__(self, message: object = "", *, unknown: bool = False) -> None:
        super().__init__(message)
        self.unknown = unknown
        """The call may have had its effect all the same, as when a connection dies after a request was sent."""


class FinishRun(Exception):
    """Raised by a tool to complete the run with `output`, once the turn's other calls end."""

    def __init__(self, output: Any) -> None:
        super().__init__()
        self.output = output
