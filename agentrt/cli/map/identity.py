"""What makes two commands the same job, so that one may go on with the other's answers."""

from __future__ import annotations

import hashlib
import json
from typing import Any

from agentrt import Agent, ResponseFormat
from agentrt.cli.map.template import Template
from agentrt.extend import Hosted

_PARTS = ("template", "model", "system prompt", "thinking setting", "set of tools", "schema")


def job_name(template: Template, agent: Agent[Any, Any], local_tools: list[Any], form: ResponseFormat | None) -> str:
    """A short hash of each part, joined by dashes. Limits, prices and retries are left out, so they may be changed."""
    tools = sorted(tool.name for tool in agent.tools)
    tools += sorted(f"hosted {tool.kind}" for tool in local_tools if isinstance(tool, Hosted))
    schema = None if form is None else [form.kind, form.schema]
    config = agent.config
    thinking = [config.thinking, None if config.effort is None else config.effort.value]
    model = [agent.model.host, agent.model.name]
    parts = (template.text, model, config.system_prompt, thinking, tools, schema)
    return "-".join(_hash(part) for part in parts)


def differences(job: str, other: str) -> list[str]:
    """The parts in which two jobs differ, such as `["template"]`."""
    hashes = zip(_PARTS, job.split("-"), other.split("-"), strict=True)
    return [part for part, ours, theirs in hashes if ours != theirs]


def _hash(part: object) -> str:
    return hashlib.sha256(json.dumps(part, sort_keys=True).encode()).hexdigest()[:12]
