"""Telling a mistake that would fail every item from items that fail by themselves."""

from __future__ import annotations

from agentrt.agent.mapping.outcome import MapOutcome
from agentrt.agent.mapping.set_up import is_about_set_up
from agentrt.core.errors import CapReached, ModelError
from agentrt.core.verdicts import StopCause

_MOST_SET_UP_FAILURES = 3
_MOST_FAILURES = 20
_ITEMS_OWN_CAUSES = (StopCause.REFUSED, StopCause.AWAITING_APPROVAL)


class Streak:
    """The failures since an item last succeeded."""

    def __init__(self) -> None:
        self._failures = 0
        self._set_up_failures = 0
        self._has_seen_answer = False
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
            self._has_seen_answer = True
            self.error = None
            return
        if outcome.from_store or isinstance(error, CapReached):
            return
        if is_about_set_up(error):
            self._set_up_failures += 1
        elif has_failed_before or self._is_about_item(outcome):
            return
        self._failures += 1
        if self._set_up_failures >= _MOST_SET_UP_FAILURES or self._failures >= _MOST_FAILURES:
            self.error = error

    def check(self) -> None:
        """Raise `error`, if there is one."""
        if self.error is not None:
            self.error.add_note(f"The job has stopped, since {self._failures} items in a row failed.")
            raise self.error

    def _is_about_item(self, outcome: MapOutcome[object, object]) -> bool:
        if isinstance(outcome.error, ModelError):
            return outcome.error.prompt_refused
        if outcome.result is None:  # The item has no usable prompt. An answer shows that `prompt=` works for others.
            return self._has_seen_answer
        return outcome.result.stop_cause in _ITEMS_OWN_CAUSES
