"""The example of evals passes with a good model, and each of its checks can fail."""

import asyncio
import importlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from agentrt.testing import Reply, ScriptedModel, call, forbid_requests, override

EXAMPLE = Path(__file__).parents[1] / "docs/examples/test_evals.py"
# The model samples by default, and this test must not.
PYTEST_AT_TEMPERATURE_0 = """
import os, sys, pytest

class Steady:
    def pytest_configure(self):
        from agentrt import providers
        from agentrt.testing import override

        self.block = override(model=providers.model(os.environ["EVAL_MODEL"], temperature=0))
        self.block.__enter__()

    def pytest_unconfigure(self):
        self.block.__exit__(None, None, None)

sys.exit(pytest.main(plugins=[Steady()]))
"""


@pytest.fixture
def evals(monkeypatch):
    example = importlib.import_module("test_evals")
    monkeypatch.setattr(example, "MODEL", "vllm:agent")
    monkeypatch.setattr(example, "JUDGE", "vllm:judge")
    with forbid_requests():
        yield example


def good(request):
    last = request.messages[-1]
    if last.role == "tool":
        return last.text
    name = "cancel_order" if "cancel" in last.text else "track_order"
    return call(name, order_id="A17" if "A17" in last.text else "B42")


def judge(request):
    tone = "rude" if "idiot" in request.messages[-1].text else "polite"
    return json.dumps({"reason": "Its words.", "tone": tone})


def models(agent, judge=judge):
    return override(model={"agent": ScriptedModel(agent), "judge": ScriptedModel(judge)})


def outcomes_of(evals):
    return asyncio.run(evals.run_cases(evals.PROMPT))


def test_a_good_model_passes_every_check(evals):
    with models(good):
        outcomes = outcomes_of(evals)
        for case in evals.CASES:
            evals.test_the_calls_and_the_answer(outcomes, case.name)
            evals.test_the_answer_is_polite(outcomes, case.name)
        evals.test_the_judge_tells_good_from_bad()
        evals.test_the_prompt_breaks_no_case_that_the_old_one_passed(outcomes)


@pytest.mark.parametrize(
    ("first", "last", "fault"),
    [
        ("On Friday.", None, "it called []"),
        (call("cancel_order", order_id="A17"), "On Friday.", "it called [('cancel_order'"),
        (call("track_order", order_id="B42"), "On Friday.", "B42"),
        (call("track_order", order_id="A17"), "Soon.", "'Friday' is not in"),
        (Reply("On Fri", finish="length"), None, "it has no answer"),
    ],
)
def test_a_wrong_run_fails_its_case(evals, first, last, fault):
    with models(lambda request: last if request.messages[-1].role == "tool" else first):
        outcomes = outcomes_of(evals)
    assert fault in evals.fault_in(outcomes["track"])
    with pytest.raises(AssertionError):
        evals.test_the_calls_and_the_answer(outcomes, "track")


def test_a_rude_answer_fails_and_so_does_a_judge_that_passes_anything(evals):
    with models(lambda request: "On Friday, idiot."), pytest.raises(AssertionError, match="Its words"):
        evals.test_the_answer_is_polite(outcomes_of(evals), "track")
    with models(good, lambda request: '{"reason": "", "tone": "polite"}'), pytest.raises(AssertionError):
        evals.test_the_judge_tells_good_from_bad()


def test_a_worse_prompt_fails_the_comparison(evals):
    with models(lambda request: "Email us."):
        worse = outcomes_of(evals)
    with models(good), pytest.raises(AssertionError):
        evals.test_the_prompt_breaks_no_case_that_the_old_one_passed(worse)


def test_pytest_runs_its_cases_on_the_real_model(llama):
    """This model is too small to be a judge, and often gets the case `late` wrong."""
    environment = {**os.environ, "LLAMACPP_BASE_URL": llama.base_url, "EVAL_MODEL": f"llamacpp:{llama.name}"}
    command = [
        sys.executable,
        "-c",
        PYTEST_AT_TEMPERATURE_0,
        EXAMPLE,
        "-p",
        "no:cacheprovider",
        "-k",
        "calls_and_the_answer and not late",
    ]
    done = subprocess.run(command, cwd=EXAMPLE.parents[2], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "2 passed" in done.stdout
