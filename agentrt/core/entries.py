"""What a transcript holds beside messages."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Literal, TypeAlias

from attrs import field, frozen

from agentrt.core.approvals import ApprovalDecision, ApprovalRequest
from agentrt.core.compaction import Compacted
from agentrt.core.errors import ConfigError, RefusedFor
from agentrt.core.media import Media
from agentrt.core.messages import Message, transient
from agentrt.core.plan import Plan
from agentrt.core.usage import Usage
from agentrt.core.value import Value
from agentrt.core.verdicts import StopCause


@frozen(eq=False, repr=False)
class Ceilings(Value):
    """The settings of `AgentConfig` that make a run wrap up."""

    max_turns: int
    """The most turns that the run may take before it wraps up."""
    max_output_tokens: int | None
    """The run's budget of output tokens, or `None` for none."""
    max_cost_usd: float | None
    """The run's budget in US dollars, or `None` for none."""
    loop_guard: bool
    """Whether the loop guard is on."""


@frozen(eq=False, repr=False)
class RunStart(Value):
    """A run begins or, if `resumed`, goes on."""

    run_id: str
    """The run's id, which a resumption repeats."""
    time: float
    """When it began or went on, in seconds since the epoch."""
    tenant: str | None = None
    """Whose run it is, if it has a tenant."""
    resumed: bool = False
    """Whether this continues the run before it, as opposed to beginning a new one."""
    overrides: dict[str, Any] = field(factory=dict, repr=False)
    """The per-run keywords as JSON. One that has no JSON form is `None`, and must be given again to resume."""
    has_deps: bool = False
    """Whether the run was given `deps`. They are never stored, so `resume` must be given them again."""
    date_line: str | None = None
    """The line of the system prompt that tells the date, if there is one."""
    ceilings: Ceilings | None = None
    """The ceilings in force. If they differ when the run is resumed, its wrap-up is lifted."""
    live: Mapping[str, Any] | None = transient()
    """The per-run keywords as the objects that were given. They are not stored."""


@frozen(eq=False, repr=False)
class RunEnd(Value):
    """A run stops. A `RunStart` with `resumed` may follow. An interrupted run has no such entry."""

    cause: StopCause
    """Why it stopped."""
    time: float
    """When it stopped, in seconds since the epoch."""
    seq: int
    """The number of the run's terminal event."""
    attempts: int
    """The number of the run's last attempt, from which a resumption counts on."""
    elapsed_s: float
    """The run's working time so far, in seconds, without the time between a stop and a resumption."""
    error: str | None = None
    """The class name of the exception that ended the run, if one did."""
    prompt_refused: bool = False
    """Whether the host refused the request's content. The next run then leaves some of it out."""
    refused_for: RefusedFor | None = None
    """With `prompt_refused`: what was wrong with the content, if that is known."""
    withdraws_note: bool = False
    """Whether the note of a wrap-up that got no reply leaves the prompt, since it would mislead the next run."""


@frozen(eq=False, repr=False)
class ToolStart(Value):
    """A tool is about to run. If no result follows this entry, the call's outcome is unknown."""

    call_id: str
    """The id of the `ToolCall`."""
    time: float
    """When the tool was started, in seconds since the epoch."""


ChangedPart: TypeAlias = Literal["model", "tools", "system", "message"]
"""A part of a request whose change makes the host's prompt cache miss."""


@frozen(eq=False, repr=False)
class SentPrompt(Value):
    """Checksums of a turn's request, as far as it differs from the conversation's last one."""

    tools: str
    """That of its tools."""
    system: str
    """That of its system prompt."""
    kept: int
    """How many messages at its start are as they were."""
    added: str
    """The checksums of the other messages, one after another."""
    changed: ChangedPart | None = None
    """The first part that is not as it was. `None` if messages were only added."""


@frozen(eq=False, repr=False)
class Spend(Value):
    """What one attempt used, whether it succeeded or not. A run's usage and cost are the sums of these."""

    attempt: int
    """The attempt's number in its run, from 1."""
    model: str
    """The name of the model that was asked."""
    purpose: str
    """`"turn"`, or what a side call was for."""
    usage: Usage
    """The tokens that the attempt is charged."""
    time: float
    """When the attempt ended, in seconds since the epoch."""
    seq: int
    """The number that the run's events had reached, from which a resumption counts on."""
    estimated: bool = False
    """Whether `usage` is an estimate, because the provider did not report it."""
    cost_usd: float | None = None
    """The cost in US dollars, or `None` if there is no price for it."""
    prompt: SentPrompt | None = field(default=None, repr=False)
    """What was sent, if this was for a turn and got a reply."""


@frozen(eq=False, repr=False)
class Charge(Value):
    """What a run has used that a tool started by itself. That run has its own transcript."""

    call_id: str
    """The id of the tool's call."""
    spend: Spend | None = None
    """One of that run's attempts."""
    tool_calls: int = 0
    """How many of that run's calls have ended."""


@frozen(eq=False, repr=False)
class WrapUpStart(Value):
    """The next reply is the run's last."""

    cause: StopCause
    """The ceiling that was reached, which becomes the run's stop cause."""


@frozen(eq=False, repr=False)
class SentWhole(Value):
    """These results go to the model whole after all, since it could not be offered `recall` with their previews."""

    call_ids: tuple[str, ...]
    """The ids of their calls."""


@frozen(eq=False, repr=False)
class Record(Value):
    """State that a guard or layer keeps in the transcript. The model does not see it. `data` must be JSON."""

    name: str
    """A name of your choice, by which you find your own records among the entries."""
    data: Any = field(default=None, repr=False)
    """Any JSON value. It is copied when the record is appended."""

    def as_stored(self) -> Record:
        """A copy that shares no object with this one, and reads the same after saving.

        Raises `ConfigError` if the name is not text or the data is not JSON.
        """
        if not isinstance(self.name, str):
            raise ConfigError(f"a Record's name must be text, not {type(self.name).__name__}")
        try:
            return Record(self.name, json.loads(json.dumps(self.data, allow_nan=False)))
        except (TypeError, ValueError) as error:
            raise ConfigError(f"the data of Record {self.name!r} must be JSON: {error}") from None


@frozen(eq=False, repr=False)
class Handoff(Value):
    """Another agent is active, once the calls of the newest reply have ended."""

    first: str | None
    """The name of the agent that the run was given to. A run of any other agent ignores this entry."""
    path: tuple[str, ...]
    """The agents that lead from that one to the active one, which is the last. Empty if the first is active again."""
    call_id: str | None = None
    """The call that handed off. `None` if the active agent could no longer be found."""

    def path_from(self, agent: str | None) -> tuple[str, ...]:
        """The path for a run of the agent with that name."""
        return self.path if agent == self.first else ()

    def active(self, agent: str | None) -> str | None:
        """The name of the agent that answers for the one with that name."""
        path = self.path_from(agent)
        return path[-1] if path else agent


@frozen(eq=False, repr=False)
class InputChecked(Value):
    """The input validators have finished with a user message: the oldest that was unchecked, or that at `position`."""

    replacement: str | tuple[str | Media, ...] | None = field(default=None, repr=False)
    """What models get in its place, if anything."""
    refused: bool = False
    """Whether it was refused, so that no model gets it."""
    is_stale: bool = False
    """Whether an earlier run left it unchecked, so that its refusal does not end this one."""
    agents: tuple[str, ...] = ()
    """The agents after a handoff whose own validators took part."""
    position: int | None = None
    """For a message from before a handoff, its index in the prompt."""


@frozen(eq=False, repr=False)
class Refusal(Value):
    """What the user was told by `Refuse`. No model sees it."""

    text: str = field(repr=False)
    """The reply."""
    agent: str | None = None
    """The name of the agent that was active."""


@frozen(eq=False, repr=False)
class Fork(Value):
    """What stands before this was copied from another conversation, whose runs stay its own."""

    source: str
    """The id of the conversation that was copied."""


@frozen(eq=False, repr=False)
class Rewind(Value):
    """The entries from `position` up to this one are withdrawn, because a user regenerated or edited a message.

    `messages()` leaves them out, and their run cannot be resumed. It says what the prompt becomes, so that a reader
    needs no old entries.
    """

    position: int
    """That of the first entry which is withdrawn."""
    kept: int
    """How many of the prompt's first messages stay."""
    added: tuple[Message, ...] = field(default=(), repr=False)
    """What follows those: anything that a withdrawn compaction had hidden, and the calls that have had an effect."""


@frozen(eq=False, repr=False)
class ChildEntry(Value):
    """An entry of the sub-agent that serves the call `call_id`."""

    call_id: str
    """The id of the parent's call that the sub-agent serves."""
    entry: Entry
    """The sub-agent's own entry. It is another `ChildEntry` if that agent has a sub-agent too."""


Entry: TypeAlias = (
    Message
    | RunStart
    | RunEnd
    | ToolStart
    | Spend
    | Charge
    | WrapUpStart
    | SentWhole
    | Record
    | Fork
    | Rewind
    | Handoff
    | InputChecked
    | Refusal
    | Compacted
    | Plan
    | ApprovalRequest
    | ApprovalDecision
    | ChildEntry
)
"""Anything that a transcript holds. Entries are frozen, and are only ever appended."""
