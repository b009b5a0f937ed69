"""Runs that a fleet of Temporal workers drives. The store holds the run, and Temporal sees that someone resumes it."""

from importlib.util import find_spec

if find_spec("temporalio") is None:
    raise ImportError("agentrt.integrations.temporal needs Temporal's SDK: install the extra agentrt[temporal]")

from agentrt.integrations.temporal._activities import agent_activities
from agentrt.integrations.temporal._client import TemporalRun
from agentrt.integrations.temporal._payloads import Decision, Job, Outcome
from agentrt.integrations.temporal._workflow import AgentWorkflow

__all__ = ["AgentWorkflow", "Decision", "Job", "Outcome", "TemporalRun", "agent_activities"]
