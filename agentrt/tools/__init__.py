"""Functions as tools, running the calls that a model makes, the built-in tools, and those that hosts run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from agentrt.tools.builtin.plan import plan
from agentrt.tools.builtin.recall import recall

if TYPE_CHECKING:
    from agentrt.core.hosted_tools import CodeExecution, FileSearch, HostedTool, ImageGeneration, WebFetch, WebSearch
    from agentrt.tools.builtin.search import defer
    from agentrt.tools.skills.toolset import Skills

__all__ = [
    "CodeExecution",
    "FileSearch",
    "HostedTool",
    "ImageGeneration",
    "Skills",
    "WebFetch",
    "WebSearch",
    "defer",
    "plan",
    "recall",
]


def __getattr__(name: str) -> Any:
    """The hosted tools, `Skills` and `defer` are imported on first use."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    if name == "Skills":
        return import_module("agentrt.tools.skills.toolset").Skills
    if name == "defer":
        return import_module("agentrt.tools.builtin.search").defer
    return getattr(import_module("agentrt.core.hosted_tools"), name)
