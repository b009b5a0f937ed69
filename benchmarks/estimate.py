"""How far the input estimates are from what providers reported. Usage: estimate.py FOLDER

FOLDER has a DIALECT.jsonl for each dialect. A line holds `request`, the JSON body, and `expect.input_tokens`.
Only requests made of text, client function tools and their results are counted.
"""

import argparse
import json
from collections.abc import Callable, Iterator
from pathlib import Path
from statistics import quantiles
from typing import Any, NamedTuple

from agentrt import Note, Request, Response, ResponseFormat, Tool, ToolCall, ToolResult, UserMessage
from agentrt.core.messages import Message
from agentrt.history.estimate import prompt_tokens, request_tokens
from agentrt.history.transcript import Transcript
from agentrt.testing import ScriptedModel

Json = dict[str, Any]
SERVER_SIDE = {
    *("previous_response_id", "conversation", "cachedContent", "container", "preset"),
    *("mcp_servers", "web_search_options", "search_settings"),
}


class Unsupported(Exception):
    """The prompt has media, a server tool or server-side state."""


class Sample(NamedTuple):
    actual: int
    generous: int
    plain: int


def parts(content: Any) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else content or []


def text(content: Any) -> str:
    if any(part.get("text") is None for part in parts(content)):
        raise Unsupported
    return "".join(part["text"] for part in parts(content))


def said(role: str, words: str, calls: list[ToolCall], reasoning: str = "") -> Message:
    if role in ("assistant", "model"):
        return Response(words, reasoning, calls)
    return UserMessage(words) if role == "user" else Note(words)


def chat(body: Json) -> Iterator[Message]:
    for message in body["messages"]:
        if message["role"] == "tool":
            yield ToolResult("", "", text(message["content"]))
        else:
            functions = [call["function"] for call in message.get("tool_calls") or []]
            calls = [ToolCall.parse("", function["name"], function["arguments"]) for function in functions]
            reasoning = message.get("reasoning_content") or message.get("reasoning") or ""
            yield said(message["role"], text(message.get("content")), calls, reasoning)


def responses(body: Json) -> Iterator[Message]:
    for item in [{"role": "user", "content": body["input"]}] if isinstance(body["input"], str) else body["input"]:
        match item.get("type", "message"):
            case "message":
                yield said(item["role"], text(item["content"]), [])
            case "reasoning":
                yield Response(reasoning=text(item.get("content") or item["summary"]))
            case "function_call":
                yield Response(tool_calls=[ToolCall.parse("", item["name"], item["arguments"])])
            case "function_call_output":
                yield ToolResult("", "", text(item["output"]))
            case _:
                raise Unsupported


def blocks(body: Json) -> Iterator[Message]:
    """Anthropic and Gemini, which put calls and results among a message's parts."""
    for message in body.get("messages") or body["contents"]:
        words, reasoning, calls = "", "", []
        for part in parts(message.get("content") or message.get("parts")):
            match part:
                case {"type": "tool_use"}:
                    calls.append(ToolCall("", part["name"], part["input"]))
                case {"functionCall": call} | {"function_call": call}:
                    calls.append(ToolCall("", call["name"], call.get("args", {})))
                case {"type": "tool_result"}:
                    yield ToolResult("", "", text(part["content"]))
                case {"functionResponse": result} | {"function_response": result} if not result.get("parts"):
                    yield ToolResult("", "", json.dumps(result["response"], ensure_ascii=False))
                case {"type": "thinking" | "redacted_thinking"}:
                    reasoning += part.get("thinking", "")
                case _:
                    words += text([part])
        if words or reasoning or calls:
            yield said(message["role"], words, calls, reasoning)


DIALECTS: dict[str, Callable[[Json], Iterator[Message]]] = {
    "openai-chat": chat,
    "openai-responses": responses,
    "anthropic": blocks,
    "gemini": blocks,
}


def joined(messages: Iterator[Message]) -> list[Message]:
    """The Responses dialect spreads one reply over several items."""
    result: list[Message] = []
    for message in messages:
        if isinstance(message, Response) and result and isinstance(last := result[-1], Response):
            calls = last.tool_calls + message.tool_calls
            result[-1] = Response(last.text + message.text, last.reasoning + message.reasoning, calls)
        else:
            result.append(message)
    return result


def tools(body: Json) -> Iterator[Tool]:
    for entry in body.get("tools") or []:
        for spec in entry.get("functionDeclarations") or [entry.get("function", entry)]:
            if "name" not in spec or spec.get("type", "function") != "function" or spec.get("defer_loading"):
                raise Unsupported
            keys = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")
            schema: Json = next((spec[key] for key in keys if spec.get(key)), {})
            yield Tool(spec["name"], spec.get("description") or "", {**schema, "type": "object"}, print)


def response_format(body: Json) -> ResponseFormat | None:
    match body:
        case (
            {"response_format": {"json_schema": {"schema": schema}}}
            | {"text": {"format": {"schema": schema}}}
            | {"output_config": {"format": {"schema": schema}}}
            | {"generationConfig": {"responseJsonSchema": schema}}
        ):
            return ResponseFormat.json_schema(schema)
    return None


def rebuild(dialect: str, body: Json) -> Request:
    if SERVER_SIDE & body.keys():
        raise Unsupported
    system = text(body.get("system") or body.get("instructions") or body.get("systemInstruction", {}).get("parts"))
    messages = joined(DIALECTS[dialect](body))
    while messages and isinstance(messages[0], Note):
        system += messages.pop(0).text
    return Request(ScriptedModel([]), system, messages, tuple(tools(body)), response_format=response_format(body))


def recorded(path: Path) -> Iterator[tuple[Json, Request]]:
    with path.open(encoding="utf-8") as lines:
        for record in map(json.loads, lines):
            if record["request"] and record["expect"].get("input_tokens") and "server_tool" not in record["tags"]:
                try:
                    yield record, rebuild(path.stem, record["request"])
                except Unsupported:
                    continue


def sample(record: Json, request: Request) -> Sample:
    generous = prompt_tokens(request, Transcript(), generous=True)
    return Sample(record["expect"]["input_tokens"], generous, request_tokens(request))


def spread(ratios: list[float]) -> str:
    cuts = quantiles(ratios, n=20, method="inclusive") if len(ratios) > 1 else ratios * 19
    return f"{cuts[9]:.2f} ({cuts[0]:.2f} to {cuts[18]:.2f})"


def report(groups: dict[str, list[Sample]]) -> None:
    print("Estimate / actual: the median, and the 5th to the 95th percentile.\n")
    print("| Dialect | Requests | For windows | For money | Too low for money | Worst shortfall, tokens |")
    print("|---" + "|--:" * 5 + "|")
    for name, samples in {**groups, "All": [s for group in groups.values() for s in group]}.items():
        if samples:
            short = [s.actual - s.generous for s in samples if s.generous < s.actual]
            plain, generous = [s.plain / s.actual for s in samples], [s.generous / s.actual for s in samples]
            print(
                f"| {name} | {len(samples)} | {spread(plain)} | {spread(generous)} "
                f"| {len(short)} ({len(short) / len(samples):.1%}) | {max(short, default=0):,} |"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder = parser.parse_args().folder
    paths = [path for dialect in DIALECTS if (path := folder / f"{dialect}.jsonl").is_file()]
    groups = {path.stem: [sample(*pair) for pair in recorded(path)] for path in paths}
    if not any(groups.values()):
        parser.error(f"{folder} has no usable request in {', '.join(f'{name}.jsonl' for name in DIALECTS)}")
    report(groups)


if __name__ == "__main__":
    main()
