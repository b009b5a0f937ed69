"""Telling a mistake that would fail every item from items that fail by themselves."""

from __future__ import annotations

from agentrt.agent.mapping.outcome import MapOutcome
from agentrt.core.errors import CapReached, ConfigError, ModelError, StoreError
from agentrt.core.verdicts import StopCause

_MOST_SET_UP_FAILURES = 3
_MOST_FAILURES = 20
_SET_UP_STATUSES = (401, 402, 403, 404, 429)
"""When such an error is not worth a retry, it is about the key, the credit or the model's name."""
_ITEMS_OWN_CAUSES = (StopCause.REFUSED, StopCause.AWAITING_APPROVAL)


class Streak:
    """The failures since an item last succeeded."""

    def __init__(self) -> None:
        self._failures = 0
        self._set_up_failures = 0
        self.error: Exception | None = None
        """The newest failure, once there are so many that no more items should start."""

    def add(self, outcome: MapOutcome[object, object], *, has_failed_before: bool) -> None:
        """Count an outcome.

        An item that failed in an earlier run too counts only for a fault of the set-up. Otherwise a stretch of bad
        items would stop the job at the same place each time.
        """
        error = outcome.error
        if error is None:
            self._failures = 0
            self._set_up_failures = 0
            self.error = None
            return
        if outcome.from_store or isinstance(error, CapReached):
            return
        if _is_about_set_up(error):
            self._set_up_failures += 1
        elif has_failed_before or _is_about_item(outcome):
            return
        self._failures += 1
        if self._set_up_failures >= _MOST_SET_UP_FAILURES or self._failures >= _MOST_FAILURES:
            self.error = error

    def check(self) -> None:
        """Raise `error`, if there is one."""
        if self.error is not None:
            self.error.add_note(f"The job has stopped, since {self._failures} items in a row failed.")
            raise self.error


def _is_about_set_up(error: Exception) -> bool:
    if isinstance(error, ModelError):
        return error.status in _SET_UP_STATUSES and not error.retryable and not error.prompt_refused
    # A `ConfigError` before a run begins is about the item's prompt, since the job has checked all else.
    return isinstance(error, StoreError) or (isinstance(error, ConfigError) and error.partial is not None)


def _is_about_item(outcome: MapOutcome[object, object]) -> bool:
    if isinstance(outcome.error, ModelError):
        return outcome.error.prompt_refused
    return outcome.result is not None and outcome.result.stop_cause in _ITEMS_OWN_CAUSES
