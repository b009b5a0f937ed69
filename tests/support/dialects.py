"""One reply, written in each dialect, whole or streamed."""

import json

from agentrt.providers import Anthropic, Gemini, OpenAIChat, OpenAIResponses
from tests.support.server import as_json, call_delta, delta, sse, wire_call

DIALECTS = [OpenAIChat, OpenAIResponses, Anthropic, Gemini]
PNG, PDF_BYTES = b"\x89PNG\r\n\x1a\n....", b"%PDF-1.7 ...."
SOURCE = {"url": "https://example.com/a", "title": "A"}


def reply(dialect, text="", calls=(), *, signature=None, cut=False, streamed=None, tokens=(10, 5), searched=False):
    """A server's reply, which streams if the request asks. `calls` are (id, name, arguments).

    With `searched`, the host has searched the web first, and the text cites what it found.
    """
    write = {OpenAIChat: _chat, OpenAIResponses: _responses, Anthropic: _anthropic, Gemini: _gemini}[dialect]

    def answer(request):
        body, events = write(text, calls, signature, cut, tokens, searched)
        asked = "alt=sse" in request.path or request.json.get("stream")
        return sse(*events) if (asked if streamed is None else streamed) else as_json(body)

    return answer


def halves(text):
    return [piece for piece in (text[: len(text) // 2], text[len(text) // 2 :]) if piece]


def chat_annotations(text):
    return [{"type": "url_citation", "url_citation": {**SOURCE, "start_index": 0, "end_index": len(text)}}]


def _chat(text, calls, signature, cut, tokens, searched):
    finish = "length" if cut else "tool_calls" if calls else "stop"
    usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
    extra = (
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.encrypted", "data": signature}]}
        if signature
        else {}
    )
    if searched:
        extra["annotations"] = chat_annotations(text)
    wire = [wire_call(name, json.dumps(arguments), call_id) for call_id, name, arguments in calls]
    body = {
        "choices": [{"message": {"content": text, "tool_calls": wire, **extra}, "finish_reason": finish}],
        "usage": usage,
    }
    events = [delta(role="assistant", **extra), *map(delta, halves(text))]
    for index, (call_id, name, arguments) in enumerate(calls):
        events.append(call_delta("", name, index=index, id=call_id))
        events += [call_delta(piece, index=index) for piece in halves(json.dumps(arguments))]
    return body, [*events, {**delta(finish=finish), "usage": usage}, "[DONE]"]


def _responses(text, calls, signature, cut, tokens, searched):
    items = []  # Each with its delta event and that event's pieces.
    if signature:
        item = {"type": "reasoning", "id": "rs_1", "summary": [{"type": "summary_text", "text": "Hm."}]}
        items.append(({**item, "encrypted_content": signature}, "reasoning_summary_text", ["Hm."]))
    if searched:
        action = {"type": "search", "query": "q"}
        items.append(({"type": "web_search_call", "id": "ws_1", "status": "completed", "action": action}, "", []))
    if text:
        item = {"type": "message", "id": "msg_1", "role": "assistant", "status": "completed"}
        item["phase"] = "commentary" if calls else "final_answer"
        part = {"type": "output_text", "text": text}
        if searched:
            part["annotations"] = [{"type": "url_citation", **SOURCE, "start_index": 0, "end_index": len(text)}]
        items.append(({**item, "content": [part]}, "output_text", halves(text)))
    for call_id, name, arguments in calls:
        item = {"type": "function_call", "id": f"fc_{len(items)}", "call_id": call_id, "name": name}
        items.append(
            ({**item, "arguments": json.dumps(arguments)}, "function_call_arguments", halves(json.dumps(arguments)))
        )
    body = {
        "status": "incomplete" if cut else "completed",
        "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
        "output": [item for item, _, _ in items],
        "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]},
    }
    events = []
    for index, (item, kind, pieces) in enumerate(items):
        early = {**item, "content": [], "arguments": "", "encrypted_content": "PARTIAL"}
        events.append({"type": "response.output_item.added", "output_index": index, "item": early})
        events += [{"type": f"response.{kind}.delta", "output_index": index, "delta": piece} for piece in pieces]
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
    return body, [*events, {"type": f"response.{body['status']}", "response": body}]


def anthropic_stream(blocks, stop, tokens=(10, 5)):
    """`blocks` are (start, deltas)."""
    events = [{"type": "message_start", "message": {"usage": {"input_tokens": tokens[0], "output_tokens": 1}}}]
    for index, (start, deltas) in enumerate(blocks):
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": piece} for piece in deltas]
        events.append({"type": "content_block_stop", "index": index})
    end = {"type": "message_delta", "delta": {"stop_reason": stop}, "usage": {"output_tokens": tokens[1]}}
    return [*events, end, {"type": "message_stop"}]


def _anthropic(text, calls, signature, cut, tokens, searched):
    content, blocks = [], []
    if signature:
        content.append({"type": "thinking", "thinking": "Hm.", "signature": signature})
        deltas = [{"type": "thinking_delta", "thinking": "Hm."}, {"type": "signature_delta", "signature": signature}]
        blocks.append(({"type": "thinking", "thinking": ""}, deltas))
    if searched:
        call_id = f"srvtoolu_{tokens[0]}"
        found = [{"type": "web_search_result", **SOURCE, "encrypted_content": "ZW5j"}]
        content.append({"type": "server_tool_use", "id": call_id, "name": "web_search", "input": {"query": "q"}})
        content.append({"type": "web_search_tool_result", "tool_use_id": call_id, "content": found})
        blocks.append(({**content[-2], "input": {}}, [{"type": "input_json_delta", "partial_json": '{"query": "q"}'}]))
        blocks.append((content[-1], []))
    if text:
        content.append({"type": "text", "text": text})
        deltas = [{"type": "text_delta", "text": piece} for piece in halves(text)]
        if searched:
            citation = {"type": "web_search_result_location", **SOURCE, "encrypted_index": "ZW5j", "cited_text": "A"}
            content[-1]["citations"] = [citation]
            deltas.insert(0, {"type": "citations_delta", "citation": citation})
        blocks.append(({"type": "text", "text": ""}, deltas))
    for call_id, name, arguments in calls:
        content.append({"type": "tool_use", "id": call_id, "name": name, "input": arguments})
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in halves(json.dumps(arguments))]
        blocks.append(({**content[-1], "input": {}}, deltas))
    stop = "max_tokens" if cut else "tool_use" if calls else "end_turn"
    body = {"content": content, "stop_reason": stop, "usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]}}
    return body, anthropic_stream(blocks, stop, tokens)


def gemini_chunk(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **candidate}]}


def _gemini(text, calls, signature, cut, tokens, searched):
    parts = [{"text": piece} for piece in halves(text)]
    parts += [{"functionCall": {"name": name, "args": arguments}} for _, name, arguments in calls]
    if signature:
        parts[-len(calls) or -1]["thoughtSignature"] = signature
        parts.insert(0, {"text": "Hm.", "thought": True})
    end = {"finishReason": "MAX_TOKENS" if cut else "STOP"}
    if searched:
        end["groundingMetadata"] = {
            "webSearchQueries": ["q"],
            "groundingChunks": [{"web": {"uri": SOURCE["url"], "title": SOURCE["title"]}}],
            "groundingSupports": [{"segment": {"endIndex": len(text.encode())}, "groundingChunkIndices": [0]}],
        }
    usage = {"usageMetadata": {"promptTokenCount": tokens[0], "candidatesTokenCount": tokens[1]}}
    body = gemini_chunk(*parts, **end) | usage
    return body, [*map(gemini_chunk, parts), gemini_chunk(**end) | usage]
