"""`step_escalation`: a second opinion on a completed step that looks doubtful.

The reviewer is quarantined. It sees no history and no result, and none of its words enter the conversation.
"""

from __future__ import annotations

import re
from collections import deque
from typing import NamedTuple

from agentrt.context.run import RunContext
from agentrt.core.entries import Entry, Record, RunStart
from agentrt.core.errors import ModelError
from agentrt.core.events import StepReviewed
from agentrt.core.messages import Note, Outcome, Response, ToolCall, ToolResult
from agentrt.core.plan import Plan, Step

_NAME = "step_review"
_MOST_REVIEWS = 5
_LONG_SPAN, _TIMES_THE_MEAN, _LEAST_SIBLINGS = 6, 3, 2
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


class _Completed(NamedTuple):
    step: Step
    calls: list[tuple[ToolCall, Outcome | None]]
    """With no outcome for a call of a tool that does not exist."""
    siblings: list[int]


class _Spans:
    def __init__(self) -> None:
        self.completed: deque[_Completed] = deque()
        self.reviews, self.reviewed_this_turn = 0, False
        self._steps: dict[str, Step] = {}
        self._spans: dict[str, list[tuple[ToolCall, Outcome | None]]] = {}
        self._reply = Response()
        self._calls: dict[str, ToolCall] = {}

    def add(self, entry: Entry) -> None:
        if isinstance(entry, Response):
            self._reply, self.reviewed_this_turn = entry, False
            self._calls = {call.id: call for call in entry.tool_calls if call.name != "plan"}
        elif isinstance(entry, ToolResult) and (call := self._calls.get(entry.call_id)):
            outcome = None if call.id in self._reply.not_offered else entry.outcome
            for step in self._steps.values():
                if step.status == "in_progress":
                    self._spans.setdefault(step.id, []).append((call, outcome))
        elif isinstance(entry, RunStart) and not entry.resumed:
            self.reviews, self.reviewed_this_turn, self.completed = 0, False, deque()
        elif isinstance(entry, Plan):
            self._add_plan(entry)
        elif isinstance(entry, Record) and entry.name == _NAME:
            self.reviews, self.reviewed_this_turn = self.reviews + 1, True
            while self.completed and self.completed.popleft().step.id != entry.data:
                pass

    def _add_plan(self, plan: Plan) -> None:
        done = [step for step in plan.steps if step.status == "completed"]
        for step in done:
            if step.id not in self._steps or self._steps[step.id].status != "completed":
                siblings = [len(self._spans.get(other.id, ())) for other in done if other is not step]
                self.completed.append(_Completed(step, [*self._spans.get(step.id, ())], siblings))
        self._steps = {step.id: step for step in plan.steps}


async def step_review(ctx: RunContext) -> None:
    if not ctx.config.step_escalation:
        return
    spans = ctx.transcript.fold(_Spans, whole=True)
    if spans.reviewed_this_turn or spans.reviews >= _MOST_REVIEWS:
        return
    if (doubtful := next((done for done in spans.completed if _is_ambiguous(done, ctx)), None)) is None:
        return
    verdict = await _review(doubtful, ctx)
    notes = [Note(_TEMPLATE.format(id=doubtful.step.id), _NAME)] if verdict == "revise_plan" else []
    await ctx.append(Record(_NAME, doubtful.step.id), *notes)
    ctx.emit(StepReviewed, doubtful.step.id, verdict)


def _is_ambiguous(done: _Completed, ctx: RunContext) -> bool:
    size, siblings = len(done.calls), done.siblings
    if (
        size >= _LONG_SPAN
        and len(siblings) >= _LEAST_SIBLINGS
        and size * len(siblings) >= _TIMES_THE_MEAN * sum(siblings)
    ):
        return True
    if not re.search(_CLAIMS_CHECK, done.step.title, re.IGNORECASE):
        return False
    checks = {tool.name for tool in ctx.tools if tool.verifies}
    ran = [call for call, outcome in done.calls if outcome not in (None, "rejected")]
    return not any(call.name in checks or _runs_tests(call) for call in ran)


def _runs_tests(call: ToolCall) -> bool:
    commands = [call.arguments[name] for name in _COMMAND_ARGUMENTS if name in call.arguments]
    texts = (" ".join(map(str, command)) if isinstance(command, list) else str(command) for command in commands)
    return any(re.search(_TEST_RUNNER, text[:2000]) for text in texts)


async def _review(done: _Completed, ctx: RunContext) -> str | None:
    calls = [
        f"{call.name}: {outcome}" if outcome else "(no such tool)" for call, outcome in done.calls[:_MOST_CALLS_SHOWN]
    ]
    prompt = (
        f"The step: {done.step.title[:1000]}\nCalls in each other completed step: {done.siblings}\n"
        f"This step's {len(done.calls)} calls:\n" + "\n".join(calls)
    )
    try:
        reply = await ctx.side_call(prompt, purpose=_NAME, system=_REVIEWER, max_tokens=1024)
    except ModelError:
        return None
    verdicts = set(re.findall(r"\b(accept|revise_plan)\b", reply.text.lower()))
    return verdicts.pop() if len(verdicts) == 1 and reply.finish == "stop" else None
