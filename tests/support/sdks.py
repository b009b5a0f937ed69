"""Request bodies checked against the official SDKs' own types, and against the rules that types cannot state."""

import json
import re
from functools import cache

import jsonschema
import pydantic
import pydantic.json_schema

from agentrt.providers import Gemini, OpenAIChat, OpenAIResponses


@cache
def _validator(dialect, streamed):
    # As JSON Schema, since Pydantic checks an `Iterable` field only lazily and ignores unknown keys.
    if dialect is OpenAIChat:
        from openai.types.chat import completion_create_params as module

        stem = "CompletionCreateParams"
    elif dialect is OpenAIResponses:
        from openai.types.responses import response_create_params as module

        stem = "ResponseCreateParams"
    else:
        from anthropic.types import message_create_params as module

        stem = "MessageCreateParams"
    kind = getattr(module, stem + ("Streaming" if streamed else "NonStreaming"))
    schema = pydantic.TypeAdapter(list[kind], config={"arbitrary_types_allowed": True}).json_schema(
        schema_generator=_Lenient
    )
    for definition in schema["$defs"].values():
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    return jsonschema.Draft202012Validator(schema)


class _Lenient(pydantic.json_schema.GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema, error_info):
        return {"not": {}}  # File objects, which JSON never holds.


def assert_accepted(dialect, body):
    body = json.loads(json.dumps(body))
    if dialect is Gemini:
        return _assert_gemini(body)
    for message in body.get("messages", ()):
        message.pop("reasoning_details", None)  # Other hosts' extension, sent back only to them.
    _validator(dialect, bool(body.get("stream"))).validate([body])
    calls, results = _calls_and_results(dialect, body)
    assert [call_id for call_id, _ in calls] == results and len(set(results)) == len(results)
    assert all(re.fullmatch(r"[A-Za-z0-9_-]{1,64}", name) for _, name in calls)
    return [call_id for call_id, _ in calls]


def _calls_and_results(dialect, body):
    if dialect is OpenAIChat:
        calls = [(c["id"], c["function"]["name"]) for m in body["messages"] for c in m.get("tool_calls", ())]
        roles = "".join(m["role"][0].upper() if m.get("tool_calls") else m["role"][0] for m in body["messages"])
        assert re.fullmatch(r"s?(u|a|At+)+", roles) and roles[-1] != "a"
        return calls, [m["tool_call_id"] for m in body["messages"] if m["role"] == "tool"]
    if dialect is OpenAIResponses:
        calls = [(item["call_id"], item["name"]) for item in body["input"] if item.get("type") == "function_call"]
        return calls, [item["call_id"] for item in body["input"] if item.get("type") == "function_call_output"]
    assert re.fullmatch("(ua)*u", "".join(message["role"][0] for message in body["messages"]))
    for message in body["messages"]:
        kinds = [block["type"] == "tool_result" for block in message["content"]]
        assert kinds == sorted(kinds, reverse=True)
    blocks = [block for message in body["messages"] for block in message["content"]]
    assert all(block["text"].strip() for block in blocks if block["type"] == "text")
    calls = [(block["id"], block["name"]) for block in blocks if block["type"] == "tool_use"]
    return calls, [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]


def _assert_gemini(body):
    from google.genai import types

    kinds = {
        "contents": list[types.Content],
        "systemInstruction": types.Content,
        "tools": list[types.Tool],
        "toolConfig": types.ToolConfig,
        "generationConfig": types.GenerateContentConfig,
    }
    for key, value in body.items():
        pydantic.TypeAdapter(kinds[key]).validate_json(json.dumps(value))
    contents = body["contents"]
    assert re.fullmatch("(um)*u", "".join(content["role"][0] for content in contents))
    for said, answered in zip(contents[1::2], contents[2::2], strict=True):
        calls = [part["functionCall"]["name"] for part in said["parts"] if "functionCall" in part]
        assert calls == [part["functionResponse"]["name"] for part in answered["parts"] if "functionResponse" in part]
    return []
