"""The conversations that the bill benchmark replays: those of a folder, or a small generated set."""

import json
import random
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

Json = dict[str, Any]

WORDS = "order parcel refund address customer delivery invoice payment return item store week price size".split()  # noqa: SIM905


@dataclass
class Recording:
    """One agent's conversations. Each is a list of exchanges, with a `prompt`, `calls` and an `answer`."""

    system: str
    tools: list[Json]
    conversations: list[list[Json]]


@dataclass
class Data:
    """What is replayed. `catalogue` has the tools to defer beside each agent's own."""

    recordings: list[Recording] = field(default_factory=list)
    catalogue: list[Json] = field(default_factory=list)

    @property
    def has_calls(self) -> bool:
        """Whether any conversation calls a tool."""
        conversations = [each for recording in self.recordings for each in recording.conversations]
        return any(exchange["calls"] for conversation in conversations for exchange in conversation)


def load(folder: Path) -> Data:
    """Read a folder's JSON files. One with `conversations` is a recording, and one with only tools is a catalogue."""
    data = Data()
    for path in sorted(folder.glob("*.json")):
        content = json.loads(path.read_bytes())
        if "conversations" in content:
            data.recordings.append(Recording(content["system"], content["tools"], content["conversations"]))
        else:
            data.catalogue += content["tools"]
    if not any(recording.conversations for recording in data.recordings):
        raise SystemExit(f"No JSON file in {folder} has conversations.")
    return data


def generate() -> Data:
    """Twenty conversations of a shop's support agent, in nonsense words but of usual sizes."""
    chance = random.Random(0)

    def text(words: int) -> str:
        return " ".join(chance.choices(WORDS, k=words))

    def tool(name: str) -> Json:
        parameters = {"type": "object", "properties": {"id": {"type": "string", "description": text(10)}}}
        return {"name": name, "description": text(40), "parameters": parameters}

    def call() -> Json:
        name = chance.choice(tools)["name"]
        return {"name": name, "arguments": {"id": text(1)}, "result": text(chance.randint(20, 200))}

    def exchange() -> Json:
        return {"prompt": text(20), "calls": [call() for _ in range(chance.randint(0, 2))], "answer": text(50)}

    tools = [tool(f"get_{word}") for word in WORDS]
    conversations = [[exchange() for _ in range(chance.randint(3, 10))] for _ in range(20)]
    catalogue = [tool(f"{verb}_{word}") for verb in WORDS for word in WORDS]
    return Data([Recording(text(900), tools, conversations)], catalogue)
