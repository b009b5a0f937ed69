"""Replays conversations through one target, and prints each scenario's bill as JSON. Usage: TARGET [FOLDER]"""

import asyncio
import itertools
import json
import re
import sys
from collections import deque
from dataclasses import dataclass
from pathlib import Path

from bill_data import Data, Json, Recording, generate, load
from bill_host import Host, as_blocks
from bill_targets import TARGETS, Setup

LARGE_CHARS = 200_000
PREVIEW = re.compile(r'"name": "recall", "arguments": {"message": (?P<message>\d+)')
NEXT_PAGE = re.compile(r"call recall\(message=(?P<message>\d+), offset=(?P<offset>\d+)\)")


@dataclass(frozen=True)
class Scenario:
    """How the recorded conversations are varied."""

    title: str
    changing_text: bool = False
    large_result: bool = False
    reads_all: bool = False
    defers: bool = False

    def suits(self, data: Data) -> bool:
        """Whether the data has what this scenario varies."""
        if self.defers:
            return bool(data.catalogue)
        return data.has_calls or not self.large_result


SHARED_SCENARIOS = [
    Scenario("Plain"),
    Scenario("Text that changes with each message", changing_text=True),
    Scenario("One 200 KB result", large_result=True),
]
OWN_SCENARIOS = [  # These play agentrt's own tools.
    Scenario("One 200 KB result, all of it read", large_result=True, reads_all=True),
    Scenario("Plain, with the catalogue deferred", defers=True),
]


def result_text(request: Json) -> str:
    """The text of the tool result that ends the request, if one does."""
    last = as_blocks(request["messages"][-1]["content"])[-1]
    return "".join(block.get("text", "") for block in as_blocks(last.get("content", "")))


class Replay:
    """Plays the model, the tools and the user, as they were recorded."""

    def __init__(self, scenario: Scenario) -> None:
        self.host = Host(self._reply)
        self.pages_read = 0
        self._scenario = scenario
        self._replies: deque[Json] = deque()
        self._results: deque[str] = deque()
        self._call_ids = itertools.count()
        self._messages = 0

    async def play(self, target: str, recording: Recording, catalogue: list[Json]) -> None:
        own_names = {tool["name"] for tool in recording.tools}
        deferred = [tool for tool in catalogue if tool["name"] not in own_names] if self._scenario.defers else []
        setup = Setup(self.host.url, recording.system, recording.tools, deferred, self._run_tool, self._changing_text)
        ask = TARGETS[target](setup)
        for conversation in recording.conversations:
            history = None
            self._results.extend(self._results_of(conversation))
            for exchange in conversation:
                self._messages += 1
                self._replies.extend(self._call(call["name"], call["arguments"]) for call in exchange["calls"])
                self._replies.append({"type": "text", "text": exchange["answer"]})
                answer, history = await ask(exchange["prompt"], history)
                if answer != exchange["answer"]:
                    raise SystemExit(f"{target} answered {answer!r}, which is not what was recorded.")
            if self._results:
                raise SystemExit(f"{target} did not run every recorded call.")

    def _results_of(self, conversation: list[Json]) -> list[str]:
        results = [call["result"] for exchange in conversation for call in exchange["calls"]]
        if self._scenario.large_result and results:
            piece = results[0] or " "
            results[0] = piece * max(1, LARGE_CHARS // len(piece))
        return results

    def _reply(self, request: Json) -> Json:
        if self._scenario.reads_all:
            result = result_text(request)
            if page := PREVIEW.search(result) or NEXT_PAGE.search(result):
                self.pages_read += 1
                return self._call("recall", {name: int(number) for name, number in page.groupdict().items()})
        return self._replies.popleft()

    def _call(self, name: str, arguments: Json) -> Json:
        return {"type": "tool_use", "id": f"toolu_{next(self._call_ids)}", "name": name, "input": arguments}

    async def _run_tool(self, **_: object) -> str:
        return self._results.popleft()

    def _changing_text(self) -> str | None:
        if not self._scenario.changing_text:
            return None
        return (
            f"The customer has been waiting for {self._messages} minutes, and is on page /trips/{self._messages % 7}."
        )


async def bill(target: str, scenario: Scenario, data: Data) -> float:
    """The mean bill of a conversation, in fresh input tokens."""
    replay = Replay(scenario)
    for recording in data.recordings:
        await replay.play(target, recording, data.catalogue)
    if scenario.reads_all and not replay.pages_read:
        raise SystemExit("No large result was read. Has the wording of a preview changed?")
    return replay.host.bill / sum(len(recording.conversations) for recording in data.recordings)


def main(target: str, folder: str | None = None) -> None:
    data = load(Path(folder)) if folder else generate()
    scenarios = SHARED_SCENARIOS + (OWN_SCENARIOS if target == "agentrt" else [])
    possible = [scenario for scenario in scenarios if scenario.suits(data)]
    print(json.dumps({scenario.title: asyncio.run(bill(target, scenario, data)) for scenario in possible}))


if __name__ == "__main__":
    main(*sys.argv[1:])
