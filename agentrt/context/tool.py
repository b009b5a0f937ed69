"""What a tool's function is given."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Generic

from attrs import field, frozen

from agentrt.context.run import Deps, RunContext
from agentrt.core.value import Value
from agentrt.history.conversation import Conversation


@frozen(eq=False, repr=False)
class ToolContext(Value, Generic[Deps]):
    """A tool's parameter of this type is filled in by the runtime, and hidden from the model.

    ```python
    async def balance(ctx: ToolContext[Database]) -> int:
        return await ctx.deps.balance_of(ctx.tenant)
    ```
    """

    deps: Deps = field(repr=False)
    """What was passed to the run as `deps=`."""
    tenant: str | None
    """Whose conversation this is."""
    call_id: str
    """The id of this call."""
    idempotency_key: str
    """The same each time that this call runs, and different for every other call."""
    run: RunContext[Deps]
    """What layers and guards get. Use it only from an async tool."""
    _emit: Callable[[str, Any], None] = field(repr=False, alias="emit")

    @property
    def user(self) -> str | None:
        """The conversation's user, if it has one."""
        return self.run.user

    @property
    def conversation(self) -> Conversation:
        """The conversation that the call is in. If it is stored, an async tool can `send` to it."""
        return self.run.conversation

    def emit(self, name: str, data: Any = None) -> None:
        """Emit a `Custom` event. A sync tool may call this from its thread."""
        self._emit(name, data)
