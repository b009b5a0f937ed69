"""Each rule of the strict hosts can fire. A case is an accepted request with one thing changed."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from tests.support import strict
from tests.support.strict import anthropic, schemas
from tests.support.strict.signatures import sign

VERTEX = "/v1/projects/p/locations/global/publishers"
USER = {"role": "user", "content": "Hi"}
TEXT = {"type": "string"}


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def many(count, schema):
    return closed(**{f"field_{number}": schema for number in range(count)})


PLAIN = closed(city=TEXT)
OPEN = {"type": "object", "properties": {"city": TEXT}}
EITHER = {**OPEN, "anyOf": [{"required": ["city"]}]}
NODE = {"$ref": "#/$defs/Node"}
RECURSIVE = {**closed(root=NODE), "$defs": {"Node": closed(children={"type": "array", "items": NODE})}}
MARKED = {"type": "text", "text": "Hi", "cache_control": {"type": "ephemeral"}}


def at(path, request):
    return replace(request, path=path)


# Chat Completions


def chat(spec, *messages, **fields):
    host, _, model = spec.partition(":")
    base = {"azure": "/openai/v1", "groq": "/openai/v1", "openrouter": "/api/v1"}.get(host, "/v1")
    body = {"model": model, "messages": [USER, *messages], **fields}
    return strict.Request(host, model, f"{base}/chat/completions", {}, body)


def chat_tools(schema=PLAIN, name="find", **fields):
    return [{"type": "function", "function": {"name": name, "parameters": schema, **fields}}]


def chat_step(call_id="abcdefghi", **fields):
    call = {"id": call_id, "type": "function", "function": {"name": "find", "arguments": "{}"}}
    return [
        {"role": "assistant", "tool_calls": [call], **fields},
        {"role": "tool", "tool_call_id": call_id, "content": "Found."},
    ]


def user_says(*parts):
    return {"role": "user", "content": list(parts)}


FORMAT = {"type": "json_schema", "json_schema": {"name": "city", "schema": PLAIN}}
DEPLOYMENT = "/openai/deployments/prod/chat/completions"
CHAT = {
    "path": at("/v1/chat/completions", chat("groq:llama")),
    "openai_fields": chat("openai:gpt-4o", thinking=True),
    "stream_options_need_a_stream": chat("openai:gpt-4o", stream_options={"include_usage": True}),
    "gpt_effort": chat("openai:gpt-6.1-sol", reasoning_effort="max"),
    "gpt_sampling": chat("openai:gpt-5.5", temperature=0.2),
    "gpt_cap_field": chat("openai:o3", max_tokens=100),
    "gpt_cap_size": chat("openai:gpt-4o", max_completion_tokens=32_000),
    "gpt_tools_while_reasoning": chat("azure:gpt-5.6-sol", tools=chat_tools()),
    "tool_names": chat("openai:gpt-4o", tools=chat_tools(name="files.read")),
    "call_id_length": chat("openai:gpt-4o", *chat_step("a" * 41)),
    "calls_and_results_pair_up": chat("together:any", chat_step()[0], USER),
    "gpt_tool_schemas": chat("openrouter:openai/gpt-5.5", tools=chat_tools(EITHER)),
    "gpt_strict_schemas": chat("openai:gpt-4o", tools=chat_tools(OPEN, strict=True)),
    "json_mode_needs_the_word": chat("groq:llama", response_format={"type": "json_object"}),
    "azure_needs_a_version": at(DEPLOYMENT, chat("azure:prod")),
    "azure_version_knows_effort": at(
        f"{DEPLOYMENT}?api-version=2024-10-21", chat("azure:prod", reasoning_effort="low")
    ),
    "audio_needs_an_audio_model": chat(
        "openai:gpt-4o", user_says({"type": "input_audio", "input_audio": {"data": "", "format": "wav"}})
    ),
    "audio_models_take_no_images": chat("openai:gpt-audio", user_says({"type": "image_url", "image_url": {"url": ""}})),
    "no_files": chat("azure:gpt-4o", user_says({"type": "file", "file": {"file_data": "data:"}})),
    "azure_mistral_cap_field": chat("azure:mistral-medium", max_completion_tokens=100),
    "mistral_fields": chat("mistral:mistral-small-latest", stream_options={"include_usage": True}),
    "mistral_effort": chat("mistral:mistral-large-latest", reasoning_effort="none"),
    "mistral_text_only_models": chat("mistral:codestral-latest", user_says({"type": "image_url"})),
    "mistral_call_ids": chat("mistral:voxtral-small-latest", *chat_step("call_1")),
    "mistral_user_after_tool": chat("vllm:mistralai/Mistral-Small", *chat_step(), USER),
    "groq_fields": chat("groq:openai/gpt-oss-120b", *chat_step(reasoning_content="Hm.")),
    "groq_effort": chat("groq:openai/gpt-oss-120b", reasoning_effort="none"),
    "groq_format_beside_tools": chat("groq:openai/gpt-oss-120b", tools=chat_tools(), response_format=FORMAT),
    "groq_models_with_schemas": chat("groq:llama", response_format=FORMAT),
    "cerebras_message_fields": chat("cerebras:gpt-oss-120b", *chat_step(reasoning_content="Hm.")),
    "cerebras_effort": chat("cerebras:kimi-k3", reasoning_effort="medium"),
    "xai_effort": chat("xai:grok-4.7", reasoning_effort="none"),
    "deepseek_reasoning_goes_back": chat("deepseek:deepseek-v4-flash", *chat_step()),
    "deepseek_forced_call": chat("deepseek:deepseek-v4-flash", tools=chat_tools(), tool_choice="required"),
    "deepseek_has_no_schemas": chat("deepseek:deepseek-chat", response_format=FORMAT),
    "openrouter_mandatory_reasoning": chat("openrouter:google/gemini-3.8-flash", reasoning={"enabled": False}),
    "openrouter_cache_marks": chat("openrouter:~anthropic/claude-sonnet-latest", user_says(*[MARKED] * 5)),
    "openrouter_claude_schemas": chat("openrouter:anthropic/claude-sonnet-5.5", tools=chat_tools(EITHER)),
    "openrouter_claude_forced_call": chat("openrouter:anthropic/claude-sonnet-5.5", tool_choice="required"),
    "openrouter_gemini_signatures": chat("openrouter:google/gemini-3.8-flash", *chat_step("tool_find_1")),
}


# Responses


def responses(spec, *items, **fields):
    host, _, model = spec.partition(":")
    base = "/openai/v1" if host == "azure" else "/v1"
    return strict.Request(host, model, f"{base}/responses", {}, {"model": model, "input": [USER, *items], **fields})


def flat_tools(schema=PLAIN, name="find", is_strict=False):
    return [{"type": "function", "name": name, "parameters": schema, "strict": is_strict}]


def responses_step(call_id="call_1"):
    return [
        {"type": "function_call", "call_id": call_id, "name": "find", "arguments": "{}"},
        {"type": "function_call_output", "call_id": call_id, "output": "Found."},
    ]


def reasoning(**fields):
    return {"type": "reasoning", "id": "rs_1", "summary": [], **fields}


GPT = "openai:gpt-6.1-sol"
CALL, OUTPUT = responses_step()
RESPONSES = {
    "path": responses("bedrock:openai.gpt-5.6-sol"),
    "bedrock_chat_only_models": responses("bedrock:openai.gpt-oss-safeguard-20b"),
    "fields": responses(GPT, max_tokens=100),
    "effort_levels": responses(GPT, reasoning={"effort": "none"}),
    "sampling": responses(GPT, temperature=0.2),
    "encrypted_content_needs_reasoning": responses("openai:gpt-4.1", include=["reasoning.encrypted_content"]),
    "least_cap": responses(GPT, max_output_tokens=15),
    "bedrock_open_models_choose_for_themselves": responses("bedrock:openai.gpt-oss-120b", tool_choice="required"),
    "tool_names": responses(GPT, tools=flat_tools(name="a" * 65)),
    "format_name": responses(GPT, text={"format": {"type": "json_schema", "name": "list[City]", "schema": PLAIN}}),
    "call_id_length": responses(GPT, *responses_step("a" * 65)),
    "calls_and_results_pair_up": responses(GPT, OUTPUT),
    "deepseek_calls_stand_together": responses("deepseek:v4", CALL, {"role": "assistant", "content": "So."}, OUTPUT),
    "reasoning_needs_its_follower": responses(GPT, reasoning(), USER),
    "unstored_reasoning_needs_its_content": responses(GPT, reasoning(), CALL, OUTPUT, store=False),
    "reasoning_from_another_host": responses(GPT, reasoning(encrypted_content=sign("azure", "m")), CALL, OUTPUT),
    "tool_schemas": responses(GPT, tools=flat_tools(closed(paths={"type": "array"}))),
    "strict_schemas": responses(GPT, tools=flat_tools(OPEN, is_strict=True)),
    "json_mode_needs_the_word": responses(GPT, text={"format": {"type": "json_object"}}),
}


# Anthropic


def claude(model, *messages, **fields):
    body = {"model": f"claude-{model}", "max_tokens": 4000, "messages": [USER, *messages], **fields}
    return strict.Request("anthropic", body["model"], "/v1/messages", {"anthropic-version": "2023-06-01"}, body)


def with_binding_beta(request):
    return replace(request, headers={**request.headers, "anthropic-beta": anthropic.BINDING_BETA})


def claude_tool(schema=PLAIN, name="find", **fields):
    return {"name": name, "input_schema": schema, **fields}


def claude_step(call_id="toolu_1"):
    return [
        {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "find", "input": {}}]},
        user_says({"type": "tool_result", "tool_use_id": call_id, "content": "Found."}),
    ]


def thought(signature):
    blocks = [{"type": "thinking", "thinking": "", "signature": signature}, {"type": "text", "text": "Hello."}]
    return {"role": "assistant", "content": blocks}


def output(schema):
    return {"format": {"type": "json_schema", "schema": schema}}


BUDGET = {"type": "enabled", "budget_tokens": 2000}
DROP = {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}}
BOUND = thought(anthropic.signature(claude("sonnet-5-6", system="It is Monday.")))
ANTHROPIC = {
    "path": replace(claude("sonnet-5"), host="bedrock"),
    "version_header": replace(claude("sonnet-5"), headers={}),
    "vertex_body": replace(claude("sonnet-5"), host="vertex", path=f"{VERTEX}/anthropic/models/m:rawPredict"),
    "fields": claude("sonnet-5-6", thinking=DROP),
    "cap_size": claude("haiku-4-5", max_tokens=64_001),
    "thinking_modes": claude("sonnet-5-5", thinking={"type": "disabled"}),
    "thinking_budget": claude("haiku-4-5", thinking=BUDGET, max_tokens=2000),
    "effort_levels": claude("sonnet-4-6", output_config={"effort": "xhigh"}),
    "top_efforts_need_thinking": claude("opus-5", thinking={"type": "disabled"}, output_config={"effort": "max"}),
    "sampling": claude("opus-4-7", temperature=0.2),
    "temperature_while_thinking": claude("haiku-4-5", thinking=BUDGET, temperature=0.2),
    "forced_call": claude("opus-5-5", tool_choice={"type": "any"}),
    "forced_call_while_thinking": claude("haiku-4-5", thinking=BUDGET, tool_choice={"type": "any"}),
    "cache_marks": claude("sonnet-5", user_says(*[MARKED] * 3), system=[MARKED] * 2),
    "tool_names": claude("sonnet-5", tools=[claude_tool(name="files.read")]),
    "schema_roots": claude("sonnet-5", tools=[claude_tool(EITHER)]),
    "property_names": claude("sonnet-5", tools=[claude_tool(closed(**{"$top": TEXT}))]),
    "models_with_strict_schemas": claude("sonnet-4-0", output_config=output(PLAIN)),
    "strict_keywords": claude("sonnet-5", output_config=output(closed(age={"type": "integer", "minimum": 0}))),
    "strict_recursion": claude("sonnet-5-6", output_config=output(RECURSIVE)),
    "strict_tool_count": claude("sonnet-5", tools=[claude_tool(name=f"t{n}", strict=True) for n in range(21)]),
    "strict_optional_count": claude("sonnet-5", output_config=output({**many(25, TEXT), "required": []})),
    "strict_union_count": claude("sonnet-5", output_config=output(many(17, {"type": ["string", "null"]}))),
    "blank_content": claude("sonnet-5", user_says({"type": "text", "text": " "})),
    "prefill": claude("sonnet-4-6", {"role": "assistant", "content": "Well,"}),
    "call_ids": claude("sonnet-5", *claude_step("functions.find:0")),
    "calls_and_results_pair_up": claude("sonnet-5", claude_step()[0], USER, claude_step()[1]),
    "tool_loop_opens_with_thinking": claude("haiku-4-5", *claude_step(), thinking=BUDGET),
    "binding_control": with_binding_beta(claude("sonnet-4-6", thinking={**DROP, **BUDGET})),
    "thinking_is_claudes_own": claude("sonnet-5", thought(sign("google", "gemini")), USER),
    "thinking_is_bound_to_its_prefix": claude("sonnet-5-6", BOUND, USER, system="It is Tuesday."),
}


# Gemini


def said(role, *parts):
    return {"role": role, "parts": list(parts)}


HELLO = {"text": "Hi"}


def gemini(model, *contents, **fields):
    body = {"contents": [said("user", HELLO), *contents], **fields}
    return strict.Request("google", f"gemini-{model}", f"/v1beta/models/gemini-{model}:generateContent", {}, body)


def thinking(model, **fields):
    return gemini(model, generationConfig={"thinkingConfig": fields})


def declarations(schema=PLAIN, name="find"):
    return [{"functionDeclarations": [{"name": name, "parametersJsonSchema": schema}]}]


def gemini_call(signature="c2ln"):
    return said("model", {"functionCall": {"name": "find", "args": {}}, "thoughtSignature": signature})


def gemini_result(**fields):
    return {"functionResponse": {"name": "find", "response": {"output": "Found."}, **fields}}


RESULT = said("user", gemini_result())
IMAGE = {"inlineData": {"mimeType": "image/png", "data": "AAAA"}}
AS_JSON = {"responseMimeType": "application/json"}
TITLED_REFERENCE = closed(parent={"$ref": "#", "title": "Parent"})
GEMINI = {
    "path": replace(gemini("3.8-flash"), host="vertex"),
    "fields": gemini("3.8-flash", generationConfig={"maxTokens": 100}),
    "models_that_think": thinking("2.0-flash", includeThoughts=True),
    "thinking_levels": thinking("3.8-flash", thinkingLevel="XHIGH"),
    "level_or_budget": thinking("3.8-flash", thinkingLevel="LOW", thinkingBudget=-1),
    "zero_budget": thinking("2.5-flash", thinkingBudget=0),
    "budget_range": thinking("2.5-flash-lite", thinkingBudget=128),
    "tool_names": gemini("3.8-flash", tools=declarations(name="3d")),
    "tool_schemas": gemini("3.8-flash", tools=declarations(closed(root=NODE))),
    "schema_needs_a_media_type": gemini("3.8-flash", generationConfig={"responseJsonSchema": PLAIN}),
    "references_stand_alone": gemini("3.8-flash", generationConfig={**AS_JSON, "responseJsonSchema": TITLED_REFERENCE}),
    "json_beside_tools": gemini("2.5-pro", tools=declarations(), generationConfig=AS_JSON),
    "empty_content": gemini("3.8-flash", said("user")),
    "files_have_a_type": gemini("3.8-flash", said("user", {"fileData": {"fileUri": "https://example.com/photo"}})),
    "media_inside_a_result": gemini("2.5-pro", gemini_call(), said("user", gemini_result(parts=[IMAGE]))),
    "calls_follow_the_user": gemini("3.8-flash", contents=[gemini_call(), RESULT]),
    "calls_and_results_pair_up": gemini("3.8-flash", gemini_call(), said("user", HELLO)),
    "ends_with_the_model": gemini("3.8-flash", said("model", HELLO)),
    "nothing_follows_a_result": gemini("3.8-flash", gemini_call(), said("user", gemini_result(), IMAGE)),
    "calls_are_signed": gemini("3.8-flash", gemini_call(None), RESULT),
    "signatures_are_this_hosts": gemini("3.8-flash", gemini_call(sign("vertex", "gemini")), RESULT),
}

# Hosted tools

SEARCH = [{"type": "web_search"}]
FETCH = {"type": "web_fetch_20250910", "name": "web_fetch", "citations": {"enabled": True}}
OPEN_CALL = {"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}
RESPONSES |= {
    "search_needs_more_than_minimal_effort": responses("openai:gpt-5", tools=SEARCH, reasoning={"effort": "minimal"}),
    "search_beside_json_mode": responses(
        GPT, {"role": "user", "content": "In JSON."}, tools=SEARCH, text={"format": {"type": "json_object"}}
    ),
    "unstored_image_needs_its_result": responses(GPT, {"type": "image_generation_call", "id": "ig_1"}, store=False),
}
ANTHROPIC |= {
    "hosted_tools_on_clouds": replace(
        claude("sonnet-5-6", tools=[FETCH]), host="bedrock", path="/anthropic/v1/messages"
    ),
    "citations_beside_a_format": claude("sonnet-5-6", tools=[FETCH], output_config=output(PLAIN)),
    "hosted_calls_have_results": claude("sonnet-5-6", {"role": "assistant", "content": [OPEN_CALL]}, USER),
}
GEMINI |= {
    "hosted_tools_beside_functions": gemini("3.8-flash", tools=[*declarations(), {"googleSearch": {}}]),
    "who_reports_hosted_calls": gemini("2.5-pro", toolConfig={"includeServerSideToolInvocations": True}),
    "only_vertex_excludes_domains": gemini("3.8-flash", tools=[{"googleSearch": {"excludeDomains": ["a.org"]}}]),
}

CASES = {"chat": CHAT, "responses": RESPONSES, "anthropic": ANTHROPIC, "gemini": GEMINI}


@pytest.mark.parametrize(
    ("dialect", "rule"), [(name, rule.name) for name, module in strict.DIALECTS.items() for rule in module.RULES]
)
def test_each_rule_can_fire(dialect, rule):
    request = CASES[dialect][rule]
    assert strict.dialect_of(request) == dialect
    assert strict.refusal(request).rule == rule


@pytest.mark.parametrize(
    "accepted",
    [
        claude("sonnet-5-6", BOUND, USER, system="It is Monday."),
        claude("sonnet-5-6", BOUND, USER, system=[{**MARKED, "text": "It is Monday."}]),
        with_binding_beta(claude("sonnet-5-6", BOUND, USER, system="It is Tuesday.", thinking=DROP)),
        claude("sonnet-5-6", output_config=output(many(17, {"type": ["string", "null"]}))),
        gemini("3.8-flash", gemini_call(), RESULT, said("user", HELLO)),
        gemini("3.8-flash", gemini_call(), said("user", HELLO, gemini_result())),
        gemini("3.8-flash", gemini_call("skip_thought_signature_validator"), RESULT),
        chat("azure:gpt-5.6-sol", tools=chat_tools(), reasoning_effort="none"),
        responses(GPT, tools=flat_tools(RECURSIVE, is_strict=True)),
    ],
)
def test_the_ways_round_a_rule_are_accepted(accepted):
    assert strict.refusal(accepted) is None


def nested(depth):
    return closed(inner=nested(depth - 1)) if depth else TEXT


@pytest.mark.parametrize(
    ("check", "schema", "words"),
    [
        (schemas.openai_strict, closed(a={"oneOf": [TEXT]}), "'oneOf' is not permitted"),
        (schemas.openai_strict, closed(a={}), "must have a 'type'"),
        (schemas.openai_strict, closed(a={"$ref": "#", "description": "A."}), "cannot have keywords"),
        (schemas.openai_strict, closed(a=TEXT, b={"$ref": "#/properties/a"}), "top level"),
        (schemas.openai_strict, closed(a={**TEXT, "format": "uri"}), "not a valid format"),
        (schemas.openai_strict, closed(a={**TEXT, "pattern": "(?!x)"}), "lookaround"),
        (schemas.openai_strict, {**PLAIN, "required": []}, "every key"),
        (schemas.openai_strict, nested(11), "nesting"),
        (schemas.openai_strict, many(5001, TEXT), "5001 parameters"),
        (schemas.claude_strict, closed(a={}), "must have a type"),
        (schemas.claude_strict, closed(a={"type": "array", "items": TEXT, "minItems": 2}), "minItems"),
        (schemas.claude_strict, closed(a={**TEXT, "format": "path"}), "format 'path'"),
        (schemas.claude_strict, closed(a={**TEXT, "pattern": "(?!x)"}), "Lookahead"),
        (schemas.claude_strict, OPEN, "additionalProperties"),
    ],
)
def test_each_demand_of_strict_mode_can_fire(check, schema, words):
    assert words in check(schema)


def test_the_rules_know_nothing_of_agentrt():
    code = "import sys, tests.support.strict; assert 'agentrt' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], cwd=Path(__file__).parents[2], check=True)
