"""`step_escalation`: a second opinion on a completed step that looks doubtful.

The reviewer is quarantined. It sees no history and no result, and none of its words enter the conversation.
"""

from __future__ import annotations

import copy
import re
from collections.abc import Awaitable
from typing import NamedTuple

from attrs import define, field

from agentrt.entries import Entry, Plan, Record, RunStart, Step
from agentrt.events import StepReviewed
from agentrt.extend import ModelError, Note, Outcome, Response, RunContext, ToolCall, ToolResult, checkpointed

_NAME = "step_review"
_MOST_REVIEWS = 5
_LONG_SPAN = 6
_TIMES_THE_MEAN = 3
_LEAST_SIBLINGS = 2
_MOST_CALLS_SHOWN = 200
_CLAIMS_CHECK = r"\b(test|verify|confirm|ensure)\b"
_COMMAND_ARGUMENTS = ("command", "cmd", "script", "args", "argv")
_TEST_RUNNER = (
    r"(^|[;&|(\n]) *(\w+=\S* +)*"
    r"((uv|poetry|pdm|pipenv|hatch) run +|npx +|bundle exec +|timeout \w+ +|\S*python[\d.]* -m +)*"
    r"(\S*/)?(pytest|unittest|tox|nox|jest|vitest|mocha|rspec|phpunit|ctest|"
    r"(npm|pnpm|yarn|bun|deno|cargo|go|make|mvn|gradlew?|dotnet|mix|swift|rake) +(run +)?test)(?![\w./-])"
)
_REVIEWER = (
    "An agent has marked a step of its plan as completed. Judge from its tool calls whether that is credible, and "
    "whether the step was as small as its plan assumed. Reply with one word: accept or revise_plan."
)
_TEMPLATE = (
    "A review doubts that step {id} of your plan went as planned. Check that it is really complete, "
    "and revise the plan."
)


@define(eq=False, repr=False)
class _Span:
    """The calls that were made while a step was in progress, in as much detail as a review needs."""

    size: int = 0
    lines: list[str] = field(factory=list)
    """What the reviewer is shown of the first calls."""
    tools_run: set[str] = field(factory=set)
    ran_tests: bool = False

    def add(self, call: ToolCall, outcome: Outcome | None) -> None:
        """`outcome` is `None` for a call of a tool that does not exist."""
        self.size += 1
        if len(self.lines) < _MOST_CALLS_SHOWN:
            self.lines.append("(no such tool)" if outcome is None else f"{call.name}: {outcome}")
        if outcome not in (None, "rejected"):
            self.tools_run.add(call.name)
            self.ran_tests = self.ran_tests or _runs_tests(call)


class _Completed(NamedTuple):
    step: Step
    span: _Span
    siblings: list[int]
    """How many calls each of the other completed steps took."""


@checkpointed(whole=True)
@define(eq=False, repr=False)
class _Spans:
    """The span of each step of the plan."""

    completed: list[_Completed] = field(factory=list)
    """The steps that this run has completed since the one that was last reviewed."""
    reviews: int = 0
    reviewed_this_turn: bool = False
    _steps: dict[str, Step] = field(factory=dict)
    _spans: dict[str, _Span] = field(factory=dict)
    _not_offered: tuple[str, ...] = ()
    _calls: dict[str, ToolCall] = field(factory=dict)

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Response):
            self.reviewed_this_turn = False
            self._not_offered = entry.not_offered
            self._calls = {call.id: call for call in entry.tool_calls if call.name != "plan"}
        elif isinstance(entry, ToolResult) and entry.call_id in self._calls:
            call = self._calls[entry.call_id]
            outcome = None if call.id in self._not_offered else entry.outcome
            for step in self._steps.values():
                if step.status == "in_progress":
                    self._spans[step.id].add(call, outcome)
        elif isinstance(entry, RunStart) and not entry.resumed:
            self.reviews = 0
            self.reviewed_this_turn = False
            self.completed = []
        elif isinstance(entry, Plan):
            self._add_plan(entry)
        elif isinstance(entry, Record) and entry.name == _NAME:
            self._add_review(entry.data)

    def _add_plan(self, plan: Plan) -> None:
        self._spans = {step.id: self._spans.get(step.id) or _Span() for step in plan.steps}
        done = [step for step in plan.steps if step.status == "completed"]
        for step in done:
            before = self._steps.get(step.id)
            if before is None or before.status != "completed":
                span = copy.deepcopy(self._spans[step.id])
                siblings = [self._spans[other.id].size for other in done if other is not step]
                self.completed.append(_Completed(step, span, siblings))
        self._steps = {step.id: step for step in plan.steps}

    def _add_review(self, step_id: object) -> None:
        """Forget the reviewed step, and those before it, which raised no doubt."""
        self.reviews += 1
        self.reviewed_this_turn = True
        while self.completed:
            done = self.completed.pop(0)
            if done.step.id == step_id:
                break


def step_review(ctx: RunContext) -> Awaitable[None] | None:
    """Have a side call review the first doubtful step: one in a turn, and five in a run, at most."""
    if not ctx.config.step_escalation:
        return None
    spans = ctx.transcript.fold(_Spans, whole=True)
    if spans.reviewed_this_turn or spans.reviews >= _MOST_REVIEWS:
        return None
    for done in spans.completed:
        if _took_long(done) or _claims_a_check_it_did_not_run(done, ctx):
            return _review(done, ctx)
    return None


def _took_long(done: _Completed) -> bool:
    """Whether the step took many calls, and several times the mean of the other steps."""
    size = done.span.size
    if size < _LONG_SPAN or len(done.siblings) < _LEAST_SIBLINGS:
        return False
    return size * len(done.siblings) >= _TIMES_THE_MEAN * sum(done.siblings)


def _claims_a_check_it_did_not_run(done: _Completed, ctx: RunContext) -> bool:
    if not re.search(_CLAIMS_CHECK, done.step.title, re.IGNORECASE):
        return False
    checks = {tool.name for tool in ctx.tools if tool.verifies}
    return not done.span.ran_tests and checks.isdisjoint(done.span.tools_run)


def _runs_tests(call: ToolCall) -> bool:
    commands = [call.arguments[name] for name in _COMMAND_ARGUMENTS if name in call.arguments]
    for command in commands:
        if isinstance(command, list):
            command = " ".join(map(str, command))
        if re.search(_TEST_RUNNER, str(command)[:2000]):
            return True
    return False


async def _review(done: _Completed, ctx: RunContext) -> None:
    """Get an opinion, record the review, and tell the model if the plan needs revising."""
    opinion = await _opinion(done, ctx)
    entries: list[Entry] = [Record(_NAME, done.step.id)]
    if opinion == "revise_plan":
        entries.append(Note(_TEMPLATE.format(id=done.step.id), _NAME))
    await ctx.append(*entries)
    ctx.emit(StepReviewed, done.step.id, opinion)


async def _opinion(done: _Completed, ctx: RunContext) -> str | None:
    """`"accept"` or `"revise_plan"`; or `None` if the reviewer failed, or did not say exactly one of them."""
    prompt = (
        f"The step: {done.step.title[:1000]}\nCalls in each other completed step: {done.siblings}\n"
        f"This step's {done.span.size} calls:\n" + "\n".join(done.span.lines)
    )
    try:
        reply = await ctx.side_call(prompt, purpose=_NAME, system=_REVIEWER, max_tokens=1024)
    except ModelError:
        return None
    opinions: set[str] = set(re.findall(r"\b(accept|revise_plan)\b", reply.text.lower()))
    if len(opinions) != 1 or reply.finish != "stop":
        return None
    return opinions.pop()
