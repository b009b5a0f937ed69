"""A strict host on a loopback port, and replies as that host would write them."""

import json
import os
import re
from dataclasses import dataclass
from unittest import mock

from agentrt import providers
from tests.support import dialects, strict
from tests.support.server import Seen, Server, as_json, call_delta, delta, sse, wire_call
from tests.support.strict import chat, signatures

CLASSES = {
    "chat": providers.OpenAIChat,
    "responses": providers.OpenAIResponses,
    "anthropic": providers.Anthropic,
    "gemini": providers.Gemini,
}
_BASE_PATHS = {
    "azure": "",
    "bedrock": "",
    "deepseek": "",
    "google": "/v1beta",
    "groq": "/openai/v1",
    "openrouter": "/api/v1",
    "vertex": "",
}
"""The clouds are given a bare server, so the path that they check is all agentrt's own work."""
_ACCOUNTS = {"AWS_REGION": "us-east-1", "GOOGLE_CLOUD_PROJECT": "demo"}
_REASONING_FIELDS = {"deepseek": "reasoning_content", "vllm": "reasoning_content", "llamacpp": "reasoning_content"}


def split(spec):
    """The host, the model's name, and the dialect if the spec names one."""
    name, _, dialect = spec.partition(" via ")
    host, _, name = name.partition(":")
    return host, name, dialect or None


class StrictServer(Server):
    """Refuses what the real host refuses. Any other request gets what `answer(asked)` returns.

    A test fails on leaving the `async with` block if anything was refused, even if the run went on to succeed.
    """

    def __init__(self, spec, answer):
        super().__init__(self._judge)
        self.spec = spec
        self.answer = answer
        self.host, self.name, self.dialect = split(spec)
        self.refusals = []
        self.attempts = 0

    def model(self, **options):
        base_path = _BASE_PATHS.get(self.host, "/v1")
        if (self.host, self.dialect) == ("google", "chat"):
            base_path += "/openai"
        options |= {"base_url": f"http://127.0.0.1:{self.port}{base_path}", "api_key": "key"}
        with mock.patch.dict(os.environ, _ACCOUNTS):
            if self.dialect is None:
                return providers.model(self.spec, **options)
            return CLASSES[self.dialect](self.name, host=self.host, **options)

    async def __aexit__(self, *exception):
        await super().__aexit__(*exception)
        assert not self.refusals, f"{self.spec} refused a request: {self.refusals[0]}"

    def _judge(self, seen):
        if seen.path == "/api/ps":  # Where Ollama tells its window.
            return as_json({"models": [{"name": self.name, "model": self.name, "context_length": 131_072}]})
        self.attempts += 1
        request = strict.Request(self.host, self.name, seen.path, seen.headers, seen.json)
        refusal = strict.refusal(request)
        if refusal is None:
            return self.answer(Asked(request, seen))
        self.refusals.append(refusal)
        return as_json(_error_body(request, refusal), refusal.status)


def _error_body(request, refusal):
    error = {"type": "invalid_request_error", "message": refusal.message}
    if strict.dialect_of(request) == "gemini":
        return {"error": {"code": refusal.status, "message": refusal.message, "status": "INVALID_ARGUMENT"}}
    if strict.dialect_of(request) == "anthropic":
        return {"type": "error", "error": error}
    if request.host in ("mistral", "cerebras"):
        return error
    return {"error": error}


def _without_cache_mark(fields):
    return {name: value for name, value in fields.items() if name != "cache_control"}


@dataclass(frozen=True)
class Asked:
    """A request that the host has accepted, read the same way in every dialect."""

    request: strict.Request
    seen: Seen

    @property
    def dialect(self):
        return strict.dialect_of(self.request)

    @property
    def rules(self):
        return strict.DIALECTS[self.dialect]

    @property
    def tools(self):
        """The schema of each tool that the model may call now, by its name on the wire."""
        choice = self.request.body.get("tool_choice")
        if choice in ("none", {"type": "none"}):
            return {}
        if self.dialect == "anthropic":
            return {tool["name"]: tool["input_schema"] for tool in self.rules.own_tools(self.request)}
        if self.dialect == "gemini" and self.rules.calling_mode(self.request) == "NONE":
            return {}
        field = "parametersJsonSchema" if self.dialect == "gemini" else "parameters"
        return {function["name"]: function[field] for function in self.rules.functions(self.request)}

    @property
    def output_schema(self):
        """The schema that the host is to hold the answer to, if there is one."""
        if self.dialect == "chat":
            return self.rules.response_format(self.request).get("json_schema", {}).get("schema")
        if self.dialect == "responses":
            return self.rules.text_format(self.request).get("schema")
        if self.dialect == "anthropic":
            return self.rules.output_config(self.request).get("format", {}).get("schema")
        return self.rules.config(self.request).get("responseJsonSchema")

    @property
    def may_search(self):
        """Whether the host is asked to search the web."""
        return any(
            "googleSearch" in tool or "web_search" in tool.get("type", "")
            for tool in self.request.body.get("tools", [])
        )

    @property
    def prompt(self):
        """What a host caches, in its order: the tools, the system prompt, and each part of each message."""
        body = json.loads(self.seen.body, object_hook=_without_cache_mark)
        prompt = [body.get("tools"), body.get("system") or body.get("instructions") or body.get("systemInstruction")]
        for message in body.get("messages") or body.get("input") or body["contents"]:
            field = "parts" if "parts" in message else "content"
            parts = message.pop(field, None)
            if isinstance(parts, str):  # A cache mark turns it into this form, which a host reads in the same way.
                parts = [{"type": "text", "text": parts}]
            prompt += [message, *(parts or ())]
        return prompt

    def call_id(self, name, number):
        """An id in this host's style. Some styles are illegal on other hosts, and some repeat."""
        if self.request.host == "mistral" or chat.is_mistral(self.request):
            return f"call{number:05}"
        if self.request.host == "bedrock" and self.dialect == "responses":
            return "call_0"
        if self.request.host == "openrouter" and "gemini" in self.request.model:
            return f"tool_{name}_{number:020}"
        if "kimi" in self.request.model.lower():
            return f"functions.{name}:{number}"
        if self.request.host == "vllm":
            return f"chatcmpl-tool-{number:032}"
        return f"call_{number:024}"

    def reply(self, text="", calls=(), *, cut=False, searched=False):
        """`calls` are (id, name, arguments). The reply has signed reasoning if the model would think."""
        tokens = (len(self.seen.body) // 4, 5)
        has_content = bool(text.strip() or calls)
        if self.dialect == "chat":
            return self._chat_reply(text, calls, cut, tokens, searched)
        signature = None
        if has_content and self.rules.thinks(self.request):
            signature = self.rules.signature(self.request)
        write = dialects.reply(
            CLASSES[self.dialect], text, calls, signature=signature, cut=cut, tokens=tokens, searched=searched
        )
        return write(self.seen)

    def _chat_reasoning(self):
        """Each host has its own place for reasoning, and refuses the others' when it comes back."""
        host = self.request.host
        if host in ("openai", "azure", "google") or (host == "deepseek" and not chat.deepseek_thinks(self.request)):
            return {}
        if host == "mistral":
            if chat.effort(self.request) in (None, "none") and not re.search("large|glm", self.request.model):
                return {}
            return {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]}
        if host == "openrouter":
            details = [{"type": "reasoning.encrypted", "data": signatures.sign(host, self.request.model)}]
            return {"reasoning": "Hm.", "reasoning_details": details}
        return {_REASONING_FIELDS.get(host, "reasoning"): "Hm."}

    def _chat_reply(self, text, calls, cut, tokens, searched):
        finish = "tool_calls" if calls else "stop"
        if cut:
            finish = "length"
        usage = {"prompt_tokens": tokens[0], "completion_tokens": tokens[1]}
        reasoning = self._chat_reasoning()
        cited = {"annotations": dialects.chat_annotations(text)} if searched else {}
        if self.request.body.get("stream"):
            events = [delta(role="assistant", **reasoning), *map(delta, dialects.halves(text))]
            for index, (call_id, name, arguments) in enumerate(calls):
                events.append(call_delta("", name, index=index, id=call_id))
                events += [call_delta(piece, index=index) for piece in dialects.halves(json.dumps(arguments))]
            return sse(*events, {**delta(finish=finish, **cited), "usage": usage}, "[DONE]")
        message = {"content": text, **reasoning, **cited}
        if "content" in reasoning:
            message["content"] = [*reasoning["content"], {"type": "text", "text": text}]
        message["tool_calls"] = [wire_call(name, json.dumps(arguments), call_id) for call_id, name, arguments in calls]
        return as_json({"choices": [{"message": message, "finish_reason": finish}], "usage": usage})
