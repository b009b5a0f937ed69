"""Which agent is active in a run.

The transcript has the path of names from the first agent to the active one. Each agent on it was found among the tools
of the one before, and is wrapped by all of those. So the same transcript gives the same agent in any process.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable

from attrs import evolve

from agentrt.core.entries import Handoff
from agentrt.core.errors import ConfigError
from agentrt.core.events import HandedOff
from agentrt.core.tool import Tool
from agentrt.runtime.blueprint import AgentFunction, Blueprint
from agentrt.runtime.run import Run, not_under_way
from agentrt.runtime.stack import stack_for


class Transfer(AgentFunction):
    """The function of a tool that makes another agent the active one."""

    @abstractmethod
    def under(self, outer: Blueprint) -> Blueprint:
        """That agent, wrapped by the one that hands off to it."""


def check_transfers(tools: Iterable[Tool]) -> set[str | None]:
    """The names of the agents that these tools hand off to. Raises `ConfigError` if two agents have one name."""
    agents: dict[str | None, Blueprint] = {}
    for tool in tools:
        if isinstance(tool.fn, Transfer):
            agent = tool.fn.blueprint
            if agents.setdefault(agent.name, agent) is not agent:
                raise ConfigError(f"there are handoffs to two agents named {agent.name}; give each its own name")
    return set(agents)


async def follow_handoff(run: Run) -> None:
    """Make the agent that the transcript names the active one, if it is not yet."""
    handoff = run.transcript.handoff
    if handoff is run.followed_handoff:
        return
    names = () if handoff is None else handoff.path_from(run.team[0].name)
    kept = 0
    while kept < min(len(names), len(run.team) - 1) and run.team[kept + 1].name == names[kept]:
        kept += 1
    await _become(run, run.team[: kept + 1])
    for name in names[kept:]:
        transfer = _transfer_to(name, run.toolbox.offer.tools)
        if transfer is None:
            await run.resolve_tools()
            transfer = _transfer_to(name, (*run.tools, *run.toolbox.deferred.values()))
        if transfer is None:
            await _stay_short_of(run, names)
            return
        run.blueprint.used_agents.add(transfer.agent)
        await _become(run, (*run.team, transfer.under(run.blueprint)))
    run.followed_handoff = handoff


async def record_handoff(run: Run, source: str | None, target: str | None, call_id: str | None) -> None:
    """Record that `target` is active from the next turn on. Handing back to an agent on the path shortens the path."""
    names = [member.name for member in run.team]
    names = names[: names.index(target) + 1] if target in names else [*names, target]
    # The event comes first, so that a store keeps it in the same commit as the entry.
    run.emit(HandedOff, source, target)
    await run.append(Handoff(names[0], tuple(str(name) for name in names[1:]), call_id))


async def _stay_short_of(run: Run, names: tuple[str, ...]) -> None:
    """The active agent is no longer offered, so the last one that is goes on."""
    if run.transcript.open_calls:
        # They were made for the missing agent's tools, and must run on no namesake. So until they have results, an
        # agent with no tools stands in for it.
        stand_in = evolve(run.blueprint, name=None, tool_sources=())
        run.become((*run.team, stand_in))
        return
    await record_handoff(run, names[-1], run.blueprint.name, None)
    run.followed_handoff = run.transcript.handoff


async def _become(run: Run, team: tuple[Blueprint, ...]) -> None:
    if team[-1] is run.team[-1]:
        return
    run.become(team)
    if run.stack is not not_under_way:
        run.stack = stack_for(run)
    if run.blueprint.may_read_history:
        await run.transcript.load()


def _transfer_to(name: str, tools: Iterable[Tool]) -> Transfer | None:
    for tool in tools:
        if isinstance(tool.fn, Transfer) and tool.fn.blueprint.name == name:
            return tool.fn
    return None
