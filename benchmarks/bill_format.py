"""Checks a folder of conversations, before any venv is prepared to replay them."""

import json
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

from bill_data import Json


def record(**properties: Json) -> Json:
    """An object that has all of these properties."""
    return {"type": "object", "properties": properties, "required": list(properties)}


def list_of(item: Json) -> Json:
    return {"type": "array", "items": item}


TEXT = {"type": "string"}
TOOLS = list_of(record(name=TEXT, description=TEXT, parameters=record()))
CALL = record(name=TEXT, arguments=record(), result=TEXT)
EXCHANGE = record(prompt=TEXT, calls=list_of(CALL), answer=TEXT)
RECORDING = record(system=TEXT, tools=TOOLS, conversations=list_of(list_of(EXCHANGE)))
CATALOGUE = record(tools=TOOLS)


def check(folder: Path) -> None:
    """Exit with the file, the place and the cause, unless every JSON file is a recording or a catalogue."""
    if not folder.is_dir():
        raise SystemExit(f"{folder} is not a folder.")
    for path in sorted(folder.glob("*.json")):
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise SystemExit(f"{path} is not JSON: {error}") from None
        if problem := problem_in(content):
            raise SystemExit(f"{path}: {problem}. docs/benchmarks.md has the format.")


def problem_in(content: Json) -> str | None:
    is_recording = isinstance(content, dict) and "conversations" in content
    validator = Draft202012Validator(RECORDING if is_recording else CATALOGUE)
    if error := best_match(validator.iter_errors(content)):
        cause = f"it must be of type {error.validator_value}" if error.validator == "type" else error.message
        return f"at {error.json_path}, {cause}"
    exchanges = [exchange for conversation in content.get("conversations", []) for exchange in conversation]
    called = {call["name"] for exchange in exchanges for call in exchange["calls"]}
    if unlisted := called - {tool["name"] for tool in content["tools"]}:
        return f"{min(unlisted)} is called, but is not in tools"
    return None
