"""No model sees a user's message until the input validators have passed it, and that is on record."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from agentrt._util.awaiting import awaited
from agentrt.context.run import InputValidator
from agentrt.core.entries import InputChecked, RunEnd, RunStart
from agentrt.core.errors import ConfigError, LimitExceeded
from agentrt.core.events import ContentWithheld
from agentrt.core.messages import UserMessage
from agentrt.core.verdicts import Refuse, Stop, StopCause, Verdict
from agentrt.history.transcript import Transcript
from agentrt.runtime.run import Run

_REFUSAL = "Sorry, I cannot help with that."
_LEFT_OUT = "[This message was left out.]"


async def check_input(run: Run) -> None:
    """Take each message through the validators that it has not passed. Raises what ends the run."""
    later_agents = _later_agents(run)
    await _check_unanswered(run, tuple(later_agents))
    if later_agents:
        await _check_from_before_handoff(run, later_agents)


def _later_agents(run: Run) -> dict[str, list[InputValidator]]:
    """By name, each agent after the first that has validators of its own, and those."""
    agents = {}
    for outer, inner in pairwise(run.team):
        if own := [each for each in inner.input_validators if each not in outer.input_validators]:
            agents[str(inner.name)] = own
    return agents


async def _check_unanswered(run: Run, agents: tuple[str, ...]) -> None:
    """Check each message that has not been, oldest first. If a check does not finish, its message stays unchecked.

    After a refusal the rest are still checked, so that the next run does not meet another old one.

    A *stale* message is one that an earlier run left unchecked. If it does not pass, it is left out and the run goes
    on. That is recorded only once a newer message's check has finished, so no message is lost to a validator's outage.
    """
    messages = run.transcript.unchecked
    refusal = None
    stale_count = 0
    checks = []
    for index, message in enumerate(messages):
        try:
            kept = await _validated(message, run.blueprint.input_validators, run)
        except Exception as error:
            if index + 1 < len(messages) and not stale_count:
                stale_count = await _count_stale(run.transcript, len(messages))
            if index < stale_count and _is_about_the_message(error):
                checks.append(InputChecked(refused=True, is_stale=True))
            elif _is_refusal(error):
                checks.append(InputChecked(refused=True))
                refusal = error
            else:
                raise
        else:
            checks.append(InputChecked(None if kept == message else kept.content, agents=agents))
        if index >= stale_count:
            await _record(checks, run)
            checks = []
    if refusal is not None:
        raise refusal


async def _record(checks: list[InputChecked], run: Run) -> None:
    if left_out := sum(check.is_stale for check in checks):
        run.emit(ContentWithheld, "guard", left_out)
    for check in checks:
        run.writer.stage(check)
    if not checks[-1].refused:  # A refusal becomes durable with the run's end.
        await run.append()


async def _count_stale(transcript: Transcript, unchecked_count: int) -> int:
    """How many of the unchecked messages an earlier run had. None count as stale unless a newer one follows."""
    await transcript.load()
    newer = 0
    newer_at_start = None
    for entry in reversed(transcript):
        if isinstance(entry, RunEnd):
            break
        if isinstance(entry, UserMessage):
            newer += 1
        elif isinstance(entry, RunStart):
            if newer_at_start is not None:  # The run before has no end, so the messages since its start are its own.
                newer = newer_at_start
                break
            newer_at_start = newer
    return max(0, unchecked_count - newer) if newer else 0


async def _check_from_before_handoff(run: Run, agents: dict[str, list[InputValidator]]) -> None:
    """Take the prompt's earlier messages through the validators of the agents that were not active when they came.

    Such a message has replies, so one that does not pass leaves a stand-in. Only the newest can end the run.
    """
    messages = {at: each for at, each in enumerate(run.transcript.messages) if isinstance(each, UserMessage)}
    newest = max(messages, default=None)
    # Validators that have passed the newest message are working, so an error is the fault of the older message.
    are_working = newest is not None and agents.keys() <= set(messages[newest].checked_by)
    for position, message in messages.items():
        names = tuple(name for name in agents if name not in message.checked_by)
        if not names:
            continue
        try:
            kept = await _validated(message, [each for name in names for each in agents[name]], run)
        except Exception as error:
            if not _is_refusal(error) and not (are_working and _is_about_the_message(error)):
                raise
            run.writer.stage(InputChecked(_LEFT_OUT, agents=names, position=position))
            if position == newest:
                raise
            run.emit(ContentWithheld, "guard", 1)
        else:
            await run.append(InputChecked(None if kept == message else kept.content, agents=names, position=position))


def _is_refusal(error: Exception) -> bool:
    return isinstance(error, Stop) and error.cause is StopCause.REFUSED


def _is_about_the_message(error: Exception) -> bool:
    """A limit or a budget that a validator's side call has met says nothing of the message."""
    return _is_refusal(error) or not isinstance(error, Verdict | LimitExceeded)


async def _validated(message: UserMessage, validators: Sequence[InputValidator], run: Run) -> UserMessage:
    """The message, or what the validators put in its place."""
    for validator in validators:
        returned: Any = await awaited(validator(message, run))
        if isinstance(returned, UserMessage):
            returned = returned.content
        if returned is False or (isinstance(returned, str) and not returned.strip()):
            raise Refuse(_REFUSAL)
        if isinstance(returned, Stop):
            raise returned
        if returned is None or returned is True:
            continue
        try:
            message = UserMessage.of(returned)
        except ConfigError as error:
            raise ConfigError(
                f"input_validator returned no usable message ({error}); to reject, raise Refuse"
            ) from None
    return message
