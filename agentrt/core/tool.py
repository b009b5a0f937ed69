"""A tool as the runtime sees it, and what a tool's function can raise."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from hashlib import sha256
from typing import TYPE_CHECKING, Any, ClassVar, Concatenate, Generic, Literal, Self, overload

from attrs import evolve, field, frozen
from typing_extensions import ParamSpec, TypeVar

from agentrt.core.errors import ConfigError
from agentrt.core.fields import checked, flag, instance
from agentrt.core.messages import transient
from agentrt.core.value import Value

Needs = TypeVar("Needs", contravariant=True, default=Any)
"""The type of `deps` that a tool or a toolset needs. An agent's may be a subtype of it."""
# With a `ParamSpec` in place of this, mypy would take a list of two different tools for a `list[object]`.
Function = TypeVar("Function", covariant=True, default=Any)
"""The type of a tool's function."""
_P = ParamSpec("_P")
_R = TypeVar("_R")


@frozen(eq=False, repr=False)
class Tool(Value, Generic[Needs, Function]):
    """A function that a model can call, with the JSON Schema of its arguments.

    `@tool` makes one from a function's type hints. Build one yourself when you have the schema already. A field of the
    wrong type is a `ConfigError`. Calling a `Tool` calls its function, with no validation.

    ```python
    schema = {"type": "object", "properties": {"sql": {"type": "string"}}, "required": ["sql"]}
    explain = Tool("explain", "Explain a query.", schema, lambda sql: f"A plan for {sql}", timeout_s=5)
    agent = Agent("ollama:qwen3", tools=[explain])
    ```

    The type parameters are the `deps` that it needs, and the type of its function. A bare `Tool` is any tool.
    """

    name: str
    """What the model calls it."""
    description: str = field(repr=False)
    """Tells the model what the tool does, and when to use it."""
    schema: dict[str, Any] = field(repr=False, hash=False)
    """The JSON Schema of the arguments, which describes an object. Every keyword but `format` is enforced."""
    fn: Callable[..., Any] = field(eq=False, repr=False)
    """Called with keyword arguments, once they have passed `schema`. A sync function runs in a thread."""
    timeout_s: float | None = field(default=None, kw_only=True)
    """The seconds after which the model is told that the outcome is unknown. By default there is no timeout."""
    sequential: bool = field(default=False, kw_only=True)
    """Whether a call runs alone, in its place in the order. By default one reply's calls run together."""
    idempotent: bool = field(default=False, kw_only=True)
    """Whether a call is safe to repeat, so that `resume` may run it again if it was interrupted."""
    verifies: bool = field(default=False, kw_only=True)
    """Whether a call counts as a check of the work, in step review."""
    needs_approval: bool | Callable[[dict[str, Any], Any], object] = field(default=False, kw_only=True, eq=False)
    """Whether a call waits for a person: a bool, or a sync or async `fn(arguments, ctx)` that decides.

    The function gets the validated arguments, as JSON with their defaults, and the `ToolContext`.
    """
    max_result_chars: int | Literal["run"] | None = field(default="run", kw_only=True, eq=False)
    """The most characters of a result that the model gets whole. `None` is no limit, and by default it is the run's."""
    hints: Mapping[str, Any] | None = transient()
    """By argument, the parameter and its Python type, when the schema was derived from those."""
    memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """Work done on the name, description and schema, such as their encoded form. It can always be done again."""
    fn_memo: dict[str, Any] = field(factory=dict, init=False, eq=False, repr=False)
    """Work done on `fn`. It is apart from `memo`, which tools with the same declaration may share."""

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
        limit = self.max_result_chars
        if limit not in ("run", None) and not (type(limit) is int and limit > 0):
            raise ConfigError(
                f"tool {self.name}: max_result_chars must be a positive integer, or None for no limit, not {limit!r}"
            )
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
        """A hash of the name, description, schema and need for approval.

        A call runs only on a tool that has the same fingerprint as the one which the model was offered.
        """
        approval = "by rule" if callable(self.needs_approval) else self.needs_approval
        schema = json.loads(json.dumps(self.schema, default=str), object_hook=_with_sets_in_order)
        declaration = json.dumps([self.name, self.description, schema, approval], sort_keys=True)
        return sha256(declaration.encode()).hexdigest()[:16]

    if TYPE_CHECKING:
        # A tool is callable, so one with the wrong `deps` would pass as a plain function. This keeps it from matching
        # `PlainFunction` in `tools/toolset.py`.
        __sizeof__: ClassVar[None]  # type: ignore[assignment]

    def __call__(self: Tool[Any, Callable[_P, _R]], /, *args: _P.args, **kwargs: _P.kwargs) -> _R:
        result: _R = self.fn(*args, **kwargs)
        return result

    @overload
    def __get__(self, instance: None, owner: type | None = None) -> Self: ...
    @overload
    def __get__(
        self: Tool[Needs, Callable[Concatenate[Any, _P], _R]], instance: object, owner: type | None = None
    ) -> Tool[Needs, Callable[_P, _R]]: ...
    def __get__(self, instance: object, owner: type | None = None) -> Any:
        """Bind a method that was decorated with `@tool`."""
        bind = getattr(self.fn, "__get__", None)
        if instance is None or bind is None:
            return self
        return evolve(self, fn=bind(instance, owner))


class ToolList(tuple[Tool, ...]):
    """The tools of a request. Most turns offer the same list, so work on it is kept and a turn does not repeat it."""

    @cached_property
    def memo(self) -> dict[object, Any]:
        """Work done on the list, such as its encoded form. It can always be done again."""
        return {}

    @cached_property
    def by_name(self) -> Mapping[str, Tool]:
        """Each tool, under the name that a call uses."""
        return {tool.name: tool for tool in self}


NO_TOOLS = ToolList()
"""The empty list."""


def as_tool_list(tools: Iterable[Tool]) -> ToolList:
    """The same object if it is a `ToolList` already, so that its work is kept."""
    return tools if type(tools) is ToolList else ToolList(tools)


def _with_sets_in_order(schema: dict[str, Any]) -> dict[str, Any]:
    """These lists are sets. One that was built from a Python set has another order in each process."""
    for keyword in ("enum", "required"):
        if isinstance(schema.get(keyword), list):
            schema[keyword].sort(key=repr)
    return schema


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
        """What becomes `RunResult.output`."""

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.output,)
