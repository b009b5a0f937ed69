"""A toolset that comes from a package which may not import `agentrt.tools`, such as a store's memory."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

from agentrt.context.run import RunContext
from agentrt.core.tool import Tool


class ToolProvider(ABC):
    """An item of `tools=` that stands for `Toolset(provider.tools)`."""

    @abstractmethod
    def tools(self, ctx: RunContext) -> Sequence[Tool]:
        """The tools for this run. It is also asked before a run starts, so that it can refuse the run."""
