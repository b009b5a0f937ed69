"""The checks of `agentrt check`. Each makes a few small requests, and judges the replies."""

from __future__ import annotations

import asyncio
import enum
import struct
import zlib
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any

from attrs import frozen

from agentrt import Agent, ContextOverflow, Conversation, Image, Response, RunResult
from agentrt.events import Event, ModelCompleted, ToolCompleted

_PUZZLE = "What is the smallest number above 100 that leaves 3 when divided by 7 and 4 when divided by 9?"
_NUMBER_ONLY = "Reply with the number only."
_FRAMING_TOKENS = 16  # What a host may count as output beside the text, such as the marks that end a turn.
_LOCKER_CODE = "7351"

# A line is ten tokens or more. Most hosts cache a prompt from 1,024 tokens, and some only from 4,096.
_SHORT_PROMPT_LINES = 120
_LONG_PROMPT_LINES = 440
_LEAST_CACHE_HIT = 500  # A local server also reports the few tokens with which every prompt starts.
_CACHE_WRITE_S = 1  # A host may fill its cache just after it replies.


class Outcome(enum.Enum):
    """How a check ended, as the table shows it."""

    WORKED = "worked"
    """The replies showed the effect."""
    FAILED = "failed"
    """The host refused a request, or gave no readable reply."""
    WRONG = "wrong"
    """The host accepted the requests, but the model's answer was wrong or incomplete."""
    UNCONFIRMED = "unconfirmed"
    """The host accepted the requests, but the replies do not show the effect."""
    UNSUPPORTED = "unsupported"
    """The model has no such ability."""
    SKIPPED = "skipped"
    """It was not tried, since the plainest request failed."""


@frozen
class Finding:
    """An outcome and its reason. The reason may quote the model or the host, so it is not yet safe to print."""

    outcome: Outcome
    detail: str = ""


class Trial:
    """What a check works with: an agent, and the events of this check's runs."""

    def __init__(self, agent: Agent[Any, Any], events: list[Event], *, can_think: bool) -> None:
        self.agent = agent
        """It has the model that is being checked, and no tools."""
        self.events = events
        """The list grows as the runs go on."""
        self.can_think = can_think
        """An earlier check saw the model think."""

    def replies(self) -> list[Response]:
        """The model's replies so far."""
        return [event.response for event in self.events if isinstance(event, ModelCompleted) and event.response]


@frozen
class Probe:
    """One check, which is one row of the table."""

    name: str
    """What the table calls it."""
    run: Callable[[Trial], Awaitable[Finding]]
    """Makes the requests, and judges the replies."""
    ability: str | None = None
    """A pattern for what hosts call the ability that it needs, when they say that a model lacks it."""


async def _reply(trial: Trial) -> Finding:
    result = await trial.agent.run("What is the capital of France? Reply with one word.")
    return _expect("Paris", result.output)


def locker_code(locker: int) -> str:
    """Look up the code that opens a locker."""
    return _LOCKER_CODE if locker == 12 else "There is no such locker."


async def _tool_loop(trial: Trial) -> Finding:
    prompt = "Look up the code that opens locker 12, and tell me what it is."
    async with trial.agent.stream(prompt, tools=[locker_code]) as run:
        async for _ in run:  # With a reader, the replies are streamed, so this checks streaming too.
            pass
        answer = (await run.result()).output
    if not any(isinstance(event, ToolCompleted) for event in trial.events):
        return Finding(Outcome.WRONG, f"the model called no tool, and said: {answer}")
    return _expect(_LOCKER_CODE, answer)


@dataclass
class Person:
    """A person's name, and their age in years."""

    name: str
    age: int


async def _typed_output(trial: Trial) -> Finding:
    result = await trial.agent.run("Ada is 36 years old. Give her name and age.", output_type=Person)
    if result.output != Person("Ada", 36):
        return Finding(Outcome.WRONG, f"expected Ada and 36, got: {result.text}")
    return Finding(Outcome.WORKED)


async def _image(trial: Trial) -> Finding:
    # Two colours, since a model that is not shown the image may guess one.
    question = "Which two colours does this image have? Reply with their names only."
    result = await trial.agent.run([question, Image.from_bytes(_green_and_yellow_png())])
    answer = result.output.lower()
    if "green" in answer and "yellow" in answer:
        return Finding(Outcome.WORKED)
    return Finding(Outcome.WRONG, f"expected green and yellow (the model may not see images), got: {result.output}")


def _green_and_yellow_png() -> bytes:
    side = 64
    green = bytes([0, 160, 0])
    yellow = bytes([255, 255, 0])
    row = b"\0" + green * (side // 2) + yellow * (side // 2)  # A row starts with its filter, here none.
    header = struct.pack(">IIBBBBB", side, side, 8, 2, 0, 0, 0)  # Eight bits for each of red, green and blue.
    png = b"\x89PNG\r\n\x1a\n"
    for kind, data in [(b"IHDR", header), (b"IDAT", zlib.compress(row * side)), (b"IEND", b"")]:
        png += struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
    return png


async def _thinking_on(trial: Trial) -> Finding:
    await trial.agent.run(f"{_PUZZLE} {_NUMBER_ONLY}", config={"thinking": True})
    if any(map(_shows_thinking, trial.replies())):
        return Finding(Outcome.WORKED)
    return Finding(Outcome.UNCONFIRMED, "no reasoning was reported; the model may have none")


async def _thinking_off(trial: Trial) -> Finding:
    await trial.agent.run(f"{_PUZZLE} {_NUMBER_ONLY}", config={"thinking": False})
    if any(map(_shows_thinking, trial.replies())):
        return Finding(Outcome.UNCONFIRMED, "the model still reasoned; some always do")
    return Finding(Outcome.WORKED)


def _shows_thinking(reply: Response) -> bool:
    """Reasoning that a host hides still shows as more output tokens than the text could take."""
    most_for_text = len(reply.text.encode(errors="replace")) + _FRAMING_TOKENS
    return bool(reply.reasoning.strip()) or reply.usage.output_tokens > most_for_text


async def _new_instructions(trial: Trial) -> Finding:
    conversation = Conversation()

    async def ask(prompt: str, name: str) -> RunResult[str]:
        # Some hosts tie reasoning to the instructions that it was written under, so the history should hold some.
        return await trial.agent.run(
            prompt,
            conversation=conversation,
            config={"system_prompt": f"Your name is {name}.", "thinking": trial.can_think or None},
        )

    await ask(f"{_PUZZLE} {_NUMBER_ONLY}", "Maple")
    result = await ask("What is your name?", "Walnut")
    return _expect("Walnut", result.output)


async def _cache_hit(trial: Trial) -> Finding:
    try:
        if await _is_cached(trial, _SHORT_PROMPT_LINES):
            return Finding(Outcome.WORKED)
        if await _is_cached(trial, _LONG_PROMPT_LINES):
            return Finding(Outcome.WORKED, "only with the longer of two prompts")
    except ContextOverflow:
        return Finding(Outcome.UNCONFIRMED, "no cache hit was reported, and the window is too small to try further")
    return Finding(Outcome.UNCONFIRMED, "no cache hit was reported")


async def _is_cached(trial: Trial, lines: int) -> bool:
    """Whether the second of two conversations reads their common system prompt from the host's cache."""
    system = "\n".join(f"Shelf {number} holds the spare parts for machine {number + 500}." for number in range(lines))
    await trial.agent.run(f"Which machine is shelf 3 for? {_NUMBER_ONLY}", config={"system_prompt": system})
    await asyncio.sleep(_CACHE_WRITE_S)
    result = await trial.agent.run(f"Which machine is shelf 8 for? {_NUMBER_ONLY}", config={"system_prompt": system})
    return result.usage.cached_tokens >= _LEAST_CACHE_HIT


def _expect(word: str, answer: str) -> Finding:
    if word.lower() in answer.lower():
        return Finding(Outcome.WORKED)
    return Finding(Outcome.WRONG, f"expected {word}, got: {answer}")


REPLY = Probe("reply", _reply)
"""The plainest request. If it fails, so would every other."""

THINKING_ON = Probe("thinking on", _thinking_on, "thinking|reasoning")
"""If it works, later checks may turn thinking on."""

PROBES = (
    REPLY,
    Probe("tool loop", _tool_loop, "tools|tool use|tool calling|function calling"),
    Probe("typed output", _typed_output),
    Probe("image", _image, "images?|image inputs?|vision|multimodal"),
    THINKING_ON,
    Probe("thinking off", _thinking_off),
    Probe("new instructions", _new_instructions),
    Probe("cache hit", _cache_hit),
)
"""Every check, in the order in which they run."""
