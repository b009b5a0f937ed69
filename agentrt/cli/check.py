"""`agentrt check`: try a live model with a few cheap requests, and report what worked."""

from __future__ import annotations

import re
import time
from collections.abc import Callable, Sequence

from attrs import frozen
from rich.console import Group, RenderableType
from rich.table import Column, Table
from rich.text import Text

from agentrt import (
    Agent,
    AgentConfig,
    AgentError,
    ConfigError,
    IncompleteRun,
    ModelError,
    PayloadCapture,
    RetryPolicy,
    RunLimits,
    RunPolicy,
    StructuredOutputError,
    Usage,
)
from agentrt.cli.probes import PROBES, REPLY, THINKING_ON, Finding, Outcome, Probe, Trial
from agentrt.cli.status import Status
from agentrt.cli.text import cached, money, one_line, summed, tokens, totals
from agentrt.events import Event, ModelCompleted, RequestAdapted

_CONFIG = AgentConfig(
    max_turns=3,
    max_tokens=4096,  # The answers are a few words. The rest is room for a model that always thinks.
    force_final_answer=False,
)
_POLICY = RunPolicy(
    limits=RunLimits(max_wall_clock_s=300),
    retry=RetryPolicy(max_attempts=2),
    truncated_empty_retries=0,
    capture=PayloadCapture(model_io=True),  # Checks read the replies from events.
)
_LONGEST_ERROR = 400
_LONGEST_DETAIL = 160
_STYLES = {Outcome.WORKED: "green", Outcome.FAILED: "red", Outcome.WRONG: "yellow"}


@frozen
class Row:
    """A check that has ended, with the events of its runs."""

    probe: Probe
    """The check that was made."""
    finding: Finding
    """How it ended."""
    events: tuple[Event, ...] = ()
    """Its tokens and cost are summed from these."""


@frozen
class Report:
    """What `check` found."""

    rows: Sequence[Row]
    """One for each check, in order, those that were skipped too."""
    seconds: float
    """How long all the checks took."""

    @property
    def status(self) -> Status:
        """The exit code. An ability that the model lacks, or an effect that cannot be seen, is no fault."""
        outcomes = {row.finding.outcome for row in self.rows}
        if Outcome.FAILED in outcomes:
            return Status.ERROR
        if Outcome.WRONG in outcomes:
            return Status.INCOMPLETE
        return Status.OK

    def drawing(self) -> RenderableType:
        """The table, the total, and a line for each field that had to be adapted."""
        table = Table(
            Column("check", no_wrap=True),
            Column("result", no_wrap=True),
            Column("tokens", justify="right", overflow="fold"),
            Column("cost", justify="right", no_wrap=True),
            Column("detail", overflow="fold"),
            box=None,
            pad_edge=False,
        )
        for row in self.rows:
            table.add_row(*_cells(row))
        events = [event for row in self.rows for event in row.events]
        total = Text(f"total: {totals(*_spent(events), self.seconds)}", "bold")
        return Group(table, total, *_adaptations(events))


async def check(model: str, announce: Callable[[str], None]) -> Report:
    """Run every check on the model `"host:model"`. `announce` gets each check's name as it starts."""
    started = time.monotonic()
    rows: list[Row] = []
    events: list[Event] = []
    can_think = False
    async with Agent(model, config=_CONFIG, policy=_POLICY, observers=[events.append], clock=None) as agent:
        for probe in PROBES:
            announce(probe.name)
            events.clear()
            finding = await _finding(probe, Trial(agent, events, can_think=can_think))
            rows.append(Row(probe, finding, tuple(events)))
            if probe is REPLY and finding.outcome is Outcome.FAILED:
                break
            if probe is THINKING_ON:
                can_think = finding.outcome is Outcome.WORKED
    rows += [Row(probe, Finding(Outcome.SKIPPED)) for probe in PROBES[len(rows) :]]
    return Report(rows, time.monotonic() - started)


async def _finding(probe: Probe, trial: Trial) -> Finding:
    try:
        return await probe.run(trial)
    except (IncompleteRun, StructuredOutputError) as error:
        return Finding(Outcome.WRONG, str(error))
    except ConfigError as error:
        if probe is REPLY:
            raise  # It uses no ability, so the mistake is the user's, such as a missing key.
        return Finding(Outcome.UNSUPPORTED, str(error))
    except AgentError as error:
        if isinstance(error, ModelError) and _says_model_lacks(probe.ability, str(error)):
            return Finding(Outcome.UNSUPPORTED, str(error))
        return Finding(Outcome.FAILED, str(error))


def _says_model_lacks(ability: str | None, message: str) -> bool:
    """The wordings are narrow, since a refusal of one field, such as `reasoning_effort`, is a failure."""
    if ability is None:
        return False
    wordings = [
        rf"(does not|doesn't|no endpoints found that) support ({ability})(?![\w]|\.\w)",
        rf"\b({ability})`? (is|are) not supported",
        rf"is not an? ({ability}) model",
    ]
    return any(re.search(wording, message, re.IGNORECASE) for wording in wordings)


def _cells(row: Row) -> list[Text]:
    outcome = row.finding.outcome
    name = Text(row.probe.name)
    result = Text(outcome.value, _STYLES.get(outcome, "dim"))
    if outcome is Outcome.SKIPPED:
        return [name, result]
    usage, cost_usd = _spent(row.events)
    cost = "-" if cost_usd is None or usage == Usage() else money(cost_usd)
    limit = _LONGEST_DETAIL if outcome is Outcome.WRONG else _LONGEST_ERROR
    return [name, result, Text(tokens(usage) + cached(usage)), Text(cost), Text(one_line(row.finding.detail, limit))]


def _spent(events: Sequence[Event]) -> tuple[Usage, float | None]:
    """The tokens and cost of every attempt, failed ones too."""
    return summed([event for event in events if isinstance(event, ModelCompleted)])


def _adaptations(events: Sequence[Event]) -> list[Text]:
    lines = [
        f"adapted: {event.model} refused {event.field} (HTTP {event.status}), so agentrt changed it and asked again. "
        "Its profile of this model is missing or out of date."
        for event in events
        if isinstance(event, RequestAdapted)
    ]
    return [Text(one_line(line), "yellow") for line in dict.fromkeys(lines)]
