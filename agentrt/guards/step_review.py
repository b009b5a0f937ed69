"""`step_escalation`: a second opinion on a completed step that looks doubtful.

The reviewer is quarantined. It sees no history and no result, and none of its words enter the conversation.
"""

from __future__ import annotations

import re
from collections import deque
from typing import NamedTuple

from agentrt.entries import Entry, Plan, Record, RunStart, Step
from agentrt.events import StepReviewed
from agentrt.extend import ModelError, Note, Outcome, Response, RunContext, ToolCall, ToolResult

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


class _Made:
    """A call that was made while a step was in progress."""

    def __init__(self, call: ToolCall, outcome: Outcome | None) -> None:
        self.call = call
        self.outcome = outcome
        """`None` for a call of a tool that does not exist."""


class _Completed(NamedTuple):
    step: Step
    calls: list[_Made]
    siblings: list[int]
    """How many calls each of the other completed steps took."""


class _Spans:
    """Each step's span, which is the calls that were made while it was in progress."""

    def __init__(self) -> None:
        self.completed: deque[_Completed] = deque()
        """The steps that this run has completed since the one that was last reviewed."""
        self.reviews = 0
        self.reviewed_this_turn = False
        self._steps: dict[str, Step] = {}
        self._spans: dict[str, list[_Made]] = {}
        self._not_offered: tuple[str, ...] = ()
        self._calls: dict[str, ToolCall] = {}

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
                    self._spans.setdefault(step.id, []).append(_Made(call, outcome))
        elif isinstance(entry, RunStart) and not entry.resumed:
            self.reviews = 0
            self.reviewed_this_turn = False
            self.completed = deque()
        elif isinstance(entry, Plan):
            self._add_plan(entry)
        elif isinstance(entry, Record) and entry.name == _NAME:
            self._add_review(entry.data)

    def _add_plan(self, plan: Plan) -> None:
        done = [step for step in plan.steps if step.status == "completed"]
        for step in done:
            before = self._steps.get(step.id)
            if before is None or before.status != "completed":
                calls = list(self._spans.get(step.id, ()))
                siblings = [len(self._spans.get(other.id, ())) for other in done if other is not step]
                self.completed.append(_Completed(step, calls, siblings))
        self._steps = {step.id: step for step in plan.steps}

    def _add_review(self, step_id: object) -> None:
        """Forget the reviewed step, and those before it, which raised no doubt."""
        self.reviews += 1
        self.reviewed_this_turn = True
        while self.completed:
            done = self.completed.popleft()
            if done.step.id == step_id:
                break


async def step_review(ctx: RunContext) -> None:
    """Have a side call review the first doubtful step: one in a turn, and five in a run, at most."""
    if not ctx.config.step_escalation:
        return
    spans = ctx.transcript.fold(_Spans, whole=True)
    if spans.reviewed_this_turn or spans.reviews >= _MOST_REVIEWS:
        return
    for done in spans.completed:
        if _took_long(done) or _claims_a_check_it_did_not_run(done, ctx):
            await _review(done, ctx)
            return


def _took_long(done: _Completed) -> bool:
    """Whether the step took many calls, and several times the mean of the other steps."""
    size = len(done.calls)
    if size < _LONG_SPAN or len(done.siblings) < _LEAST_SIBLINGS:
        return False
    return size * len(done.siblings) >= _TIMES_THE_MEAN * sum(done.siblings)


def _claims_a_check_it_did_not_run(done: _Completed, ctx: RunContext) -> bool:
    if not re.search(_CLAIMS_CHECK, done.step.title, re.IGNORECASE):
        return False
    checks = {tool.name for tool in ctx.tools if tool.verifies}
    ran = [made.call for made in done.calls if made.outcome not in (None, "rejected")]
    return not any(call.name in checks or _runs_tests(call) for call in ran)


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
    lines = []
    for made in done.calls[:_MOST_CALLS_SHOWN]:
        if made.outcome is None:
            lines.append("(no such tool)")
        else:
            lines.append(f"{made.call.name}: {made.outcome}")
    prompt = (
        f"The step: {done.step.title[:1000]}\nCalls in each other completed step: {done.siblings}\n"
        f"This step's {len(done.calls)} calls:\n" + "\n".join(lines)
    )
    try:
        reply = await ctx.side_call(prompt, purpose=_NAME, system=_REVIEWER, max_tokens=1024)
    except ModelError:
        return None
    opinions: set[str] = set(re.findall(r"\b(accept|revise_plan)\b", reply.text.lower()))
    if len(opinions) != 1 or reply.finish != "stop":
        return None
    return opinions.pop()
