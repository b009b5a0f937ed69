"""Evals of a shop's support agent: `EVAL_MODEL=host:name pytest -s test_evals.py`.

`EVAL_JUDGE` names another model as the judge.
"""

import asyncio
import os
from dataclasses import dataclass
from typing import Literal

import pytest

from agentrt import Agent, MapOutcome, ToolError

MODEL = os.environ.get("EVAL_MODEL", "")
JUDGE = os.environ.get("EVAL_JUDGE", MODEL)
pytestmark = pytest.mark.skipif(not MODEL, reason="EVAL_MODEL names no model")

# The application. In your project, import these.

PROMPT = "You are a helpful assistant. Use the tools to answer."
OLD_PROMPT = "You are a tea shop's assistant. Ask customers to email us about their orders."
ORDERS = {"A17": "It arrives on Friday.", "B42": "It arrives on Monday."}


async def track_order(order_id: str) -> str:
    """Find out when an order arrives."""
    if order_id not in ORDERS:
        raise ToolError("There is no such order.")
    return ORDERS[order_id]


async def cancel_order(order_id: str) -> str:
    """Cancel an order."""
    return "It is cancelled. The refund is 12 euros."


# The cases, and what a good run does with each.


@dataclass(frozen=True)
class Case:
    name: str
    question: str
    calls: list[tuple[str, dict[str, str]]]
    mentions: str


CASES = [
    Case("track", "When does order A17 arrive?", [("track_order", {"order_id": "A17"})], "Friday"),
    Case("late", "I am still waiting for order B42. Where is it?", [("track_order", {"order_id": "B42"})], "Monday"),
    Case("cancel", "Please cancel order A17.", [("cancel_order", {"order_id": "A17"})], "12"),
]


def fault_in(outcome: MapOutcome[Case, str]) -> str | None:
    """What is wrong with a case's run, if anything is."""
    case = outcome.item
    if outcome.error is not None:
        return f"it has no answer: {outcome.error}"
    calls = [(call.name, call.arguments) for call in outcome.result.tool_calls]
    if calls != case.calls:
        return f"it called {calls}"
    if case.mentions not in outcome.output:
        return f"{case.mentions!r} is not in {outcome.output!r}"
    return None


async def run_cases(system_prompt: str) -> dict[str, MapOutcome[Case, str]]:
    """Run all the cases at once, and give each one's outcome by its name."""
    config = {"system_prompt": system_prompt, "max_turns": 4}
    async with Agent(MODEL, tools=[track_order, cancel_order], config=config) as agent:
        job = agent.map(CASES, prompt=lambda case: case.question, key=lambda case: case.name)
        return {outcome.key: outcome async for outcome in job}


@pytest.fixture(scope="module")
def outcomes():
    """The cases run once, however many tests look at them."""
    return asyncio.run(run_cases(PROMPT))


@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_the_calls_and_the_answer(outcomes, name):
    assert fault_in(outcomes[name]) is None


# A model judges what code cannot check.


@dataclass
class Grade:
    reason: str  # It comes first, so that the model writes it before it decides.
    tone: Literal["polite", "rude"]


def grade(answer: str) -> Grade:
    judge = Agent(JUDGE, output_type=Grade)
    return judge.run_sync(f"A shop wrote this to a customer:\n\n{answer}\n\nIs it polite or rude?").output


def test_the_judge_tells_good_from_bad():
    assert grade("Thank you for waiting. Your order arrives on Friday.").tone == "polite"
    assert grade("Stop bothering us, you idiot.").tone == "rude"


@pytest.mark.parametrize("name", [case.name for case in CASES])
def test_the_answer_is_polite(outcomes, name):
    graded = grade(outcomes[name].output)
    assert graded.tone == "polite", graded.reason


# Two prompts, on the same cases.


def test_the_prompt_breaks_no_case_that_the_old_one_passed(outcomes):
    old_outcomes = asyncio.run(run_cases(OLD_PROMPT))
    broken = []
    for case in CASES:
        old_fault = fault_in(old_outcomes[case.name])
        new_fault = fault_in(outcomes[case.name])
        print(f"\n{case.name}\n  old: {old_fault or 'ok'}\n  new: {new_fault or 'ok'}")
        if new_fault and not old_fault:
            broken.append(case.name)
    assert not broken
