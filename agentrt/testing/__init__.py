"""Test doubles, for testing an agent with no network."""

from agentrt.testing.overriding import forbid_requests, override
from agentrt.testing.recorder import EventRecorder
from agentrt.testing.replaying import recording
from agentrt.testing.scripted import Reply, ScriptedModel, call

__all__ = ["EventRecorder", "Reply", "ScriptedModel", "call", "forbid_requests", "override", "recording"]
