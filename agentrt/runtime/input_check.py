"""No model sees a user's message until the input validators have passed it, and that is on record."""

from __future__ import annotations

from typing import Any

from agentrt._util.awaiting import awaited
from agentrt.core.entries import InputChecked
from agentrt.core.errors import ConfigError
from agentrt.core.messages import UserMessage
from agentrt.core.verdicts import Refuse, Stop, StopCause
from agentrt.runtime.run import Run

_REFUSAL = "Sorry, I cannot help with that."


async def check_input(run: Run) -> None:
    """Check each message that has not been, oldest first. If a check does not finish, its message stays unchecked.

    After a refusal the rest are still checked, so that the next run does not meet another old one.
    """
    refusal = None
    for message in run.transcript.unchecked:
        try:
            kept = await _validated(message, run)
        except Stop as stop:
            if stop.cause is not StopCause.REFUSED:
                raise
            run.writer.stage(InputChecked(refused=True))
            refusal = stop
        else:
            await run.append(InputChecked(None if kept == message else kept.content))
    if refusal is not None:
        raise refusal


async def _validated(message: UserMessage, run: Run) -> UserMessage:
    """The message, or what the validators put in its place."""
    for validator in run.blueprint.input_validators:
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
