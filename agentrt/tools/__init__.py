"""Functions as tools, running the calls that a model makes, the built-in tools, and those that hosts run."""

from typing import TYPE_CHECKING

from agentrt._util.imports import on_first_use
from agentrt.tools.builtin.plan import plan
from agentrt.tools.builtin.recall import recall

if TYPE_CHECKING:
    from agentrt.core.hosted_tools import CodeExecution, FileSearch, HostedTool, ImageGeneration, WebFetch, WebSearch
    from agentrt.tools.builtin.search import defer
    from agentrt.tools.skills.toolset import Skills
else:
    __getattr__ = on_first_use(
        __name__,
        {
            "agentrt.core.hosted_tools": [
                "CodeExecution",
                "FileSearch",
                "HostedTool",
                "ImageGeneration",
                "WebFetch",
                "WebSearch",
            ],
            "agentrt.tools.builtin.search": ["defer"],
            "agentrt.tools.skills.toolset": ["Skills"],
        },
    )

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
