"""Request bodies checked against the official SDKs' own types, and against the rules that types cannot state.

This is for tests with a made-up model. For the rules of a real host and model, see `tests.support.strict`.
"""

import itertools
import json
import re

from agentrt.providers import Gemini, OpenAIChat, OpenAIResponses
from tests.support.strict import gemini, shapes
from tests.support.strict.rules import Request


def _mismatch(dialect, body):
    if dialect is OpenAIChat:
        return shapes.chat_mismatch(body)
    if dialect is OpenAIResponses:
        return shapes.responses_mismatch(body)
    return shapes.anthropic_mismatch(body, beta="block_binding" in body.get("thinking", {}))


def assert_accepted(dialect, body):
    body = json.loads(json.dumps(body))
    if dialect is Gemini:
        return _assert_gemini(body)
    for message in body.get("messages", ()):
        message.pop("reasoning_details", None)  # Other hosts' extension, sent back only to them.
    mismatch = _mismatch(dialect, body)
    assert mismatch is None, mismatch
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
    mismatch = shapes.gemini_mismatch(body)
    assert mismatch is None, mismatch
    roles = "".join(content["role"][0] for content in body["contents"])
    assert re.fullmatch("(u+m)*u+", roles)  # What follows a function's result is a content of its own.
    assert gemini.calls_and_results_pair_up(Request("google", "", "", {}, body)) is None
    for said, answered in itertools.pairwise(body["contents"]):
        calls = [call["name"] for call in gemini.values(said, "functionCall")]
        assert calls == [result["name"] for result in gemini.values(answered, "functionResponse")]
    return []
