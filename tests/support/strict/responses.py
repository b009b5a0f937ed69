"""What the hosts of the Responses API refuse."""

import json

from tests.support.strict import gpt, shapes, signatures
from tests.support.strict.rules import Rules

RULES = Rules()
rule = RULES.add
OPENAI = ("openai", "azure")


def items(request):
    given = request.body.get("input") or []
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    return given


def items_of_type(request, kind):
    return [item for item in items(request) if item.get("type") == kind]


def functions(request):
    return [tool for tool in request.body.get("tools", ()) if tool["type"] == "function"]


def effort(request):
    return (request.body.get("reasoning") or {}).get("effort")


def text_format(request):
    return request.body.get("text", {}).get("format", {})


def thinks(request):
    return gpt.reasons(request, effort(request))


def signature(request):
    return signatures.sign(request.host, request.model)


_BASES = {"azure": ["/openai/v1", "/openai"], "openrouter": ["/api/v1"], "deepseek": ["", "/v1"]}


@rule("openai/lib/azure.py, pydantic_ai/providers/bedrock_mantle.py", status=404)
def path(request):
    bases = _BASES.get(request.host, ["/v1"])
    if request.host == "bedrock" and gpt.is_closed_model(request):
        bases = ["/openai/v1"]
    if request.route.removesuffix("/responses") not in bases:
        return f"Unknown request URL: POST {request.route}"
    return None


@rule("pydantic_ai/providers/bedrock_mantle.py", hosts=("bedrock",))
def bedrock_chat_only_models(request):
    if "gpt-oss-safeguard" in request.model:
        return f"The model '{request.model}' does not support the '/v1/responses' API"
    return None


@rule("openai/types/responses/response_create_params.py", hosts=gpt.HOSTS)
def fields(request):
    return shapes.responses_mismatch(request.body)


@rule(gpt.MODELS_SOURCE, hosts=gpt.HOSTS)
def effort_levels(request):
    return gpt.effort_objection(request, "reasoning.effort", effort(request))


@rule(gpt.MODELS_SOURCE, hosts=gpt.HOSTS)
def sampling(request):
    return gpt.sampling_objection(request, effort(request))


@rule(gpt.MODELS_SOURCE, hosts=OPENAI)
def encrypted_content_needs_reasoning(request):
    model = gpt.facts(request)
    if model is not None and not model.efforts and "reasoning.encrypted_content" in request.body.get("include", ()):
        return "Encrypted content is not supported with this model."
    return None


@rule("litellm/llms/openai/responses/transformation.py", hosts=OPENAI)
def least_cap(request):
    cap = request.body.get("max_output_tokens")
    if cap is not None and cap < 16:
        return (
            f"Invalid 'max_output_tokens': integer below minimum value. Expected a value >= 16, but got {cap} instead."
        )
    return None


@rule("pydantic_ai/providers/bedrock_mantle.py", hosts=("bedrock",))
def bedrock_open_models_choose_for_themselves(request):
    if not gpt.is_closed_model(request) and request.body.get("tool_choice", "auto") != "auto":
        return 'Invalid tool_choice. Supported options: ["auto"]'
    return None


@rule(gpt.NAME_SOURCE, hosts=gpt.HOSTS)
def tool_names(request):
    for named in [*functions(request), *items_of_type(request, "function_call")]:
        if problem := gpt.name_objection("name", named["name"]):
            return problem
    return None


@rule("openai/types/responses/response_format_text_json_schema_config_param.py", hosts=gpt.HOSTS)
def format_name(request):
    return gpt.name_objection("text.format.name", text_format(request).get("name", "none"))


@rule("decolua/9router#393, AnswerDotAI/fastllm#45", hosts=gpt.HOSTS)
def call_id_length(request):
    for call in items_of_type(request, "function_call"):
        if not 1 <= len(call["call_id"]) <= 64:
            return f"Invalid 'call_id': expected a string of length 1 to 64, but got {len(call['call_id'])}."
    return None


@rule("recording openai-responses-deepseek-28957d83")
def calls_and_results_pair_up(request):
    host_has_the_start = request.body.get("previous_response_id") or request.body.get("conversation")
    waiting = []
    for item in items(request):
        if item.get("type") == "function_call":
            waiting.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            if item["call_id"] in waiting:
                waiting.remove(item["call_id"])
            elif not host_has_the_start:
                return f"No tool call found for function call output with call_id {item['call_id']}."
    if waiting:
        return f"No tool output found for function call {waiting[0]}."
    return None


@rule("recording openai-responses-deepseek-28957d83, pydantic_ai/providers/deepseek.py", hosts=("deepseek",))
def deepseek_calls_stand_together(request):
    waiting = []
    for item in items(request):
        if item.get("type") == "function_call":
            waiting.append(item["call_id"])
        elif item.get("type") == "function_call_output":
            waiting.remove(item["call_id"])
        elif waiting:
            return f"No tool output found for tool call {waiting[0]}."
    return None


@rule("pydantic_ai/models/openai/_settings.py", hosts=OPENAI)
def reasoning_needs_its_follower(request):
    end = {"role": "user"}
    for item, following in zip(items(request), [*items(request)[1:], end], strict=False):
        from_the_model = following.get("role") not in ("user", "system", "developer")
        if item.get("type") == "reasoning" and not from_the_model:
            return f"Item '{item['id']}' of type 'reasoning' was provided without its required following item."
    return None


@rule("can1357/oh-my-pi#41", hosts=OPENAI, status=404)
def unstored_reasoning_needs_its_content(request):
    for item in items_of_type(request, "reasoning"):
        if request.body.get("store") is False and not item.get("encrypted_content"):
            return f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
    return None


@rule("litellm/llms/github_copilot/responses/transformation.py, litellm/llms/bedrock/common_utils.py", hosts=gpt.HOSTS)
def reasoning_from_another_host(request):
    for item in items_of_type(request, "reasoning"):
        if signatures.is_foreign(item.get("encrypted_content"), request.host):
            return f"The encrypted content for item {item['id']} could not be verified."
    return None


@rule(gpt.SCHEMA_SOURCE, hosts=gpt.HOSTS)
def tool_schemas(request):
    if not gpt.is_closed_model(request):
        return None
    return next(filter(None, map(gpt.tool_schema_objection, functions(request))), None)


@rule(gpt.MODELS_SOURCE, hosts=gpt.HOSTS)
def strict_schemas(request):
    return gpt.strict_objection(functions(request), text_format(request))


@rule("recording openai-responses-openai-6a174976", hosts=OPENAI)
def json_mode_needs_the_word(request):
    if text_format(request).get("type") == "json_object" and "json" not in json.dumps(items(request)).lower():
        return (
            "Response input messages must contain the word 'json' in some form to use 'text.format' of type "
            "'json_object'."
        )
    return None


def tool_types(request):
    return [tool["type"] for tool in request.body.get("tools", ())]


@rule("openai/codex#3559", hosts=OPENAI)
def search_needs_more_than_minimal_effort(request):
    if effort(request) == "minimal" and "web_search" in tool_types(request):
        return "The following tools cannot be used with reasoning.effort 'minimal': web_search."
    return None


@rule("the error as public repositories quote it", hosts=OPENAI)
def search_beside_json_mode(request):
    if text_format(request).get("type") == "json_object" and "web_search" in tool_types(request):
        return "Web Search cannot be used with JSON mode."
    return None


@rule("can1357/oh-my-pi#3226, rikkahub/rikkahub#1198", hosts=OPENAI, status=404)
def unstored_image_needs_its_result(request):
    for item in items_of_type(request, "image_generation_call"):
        if request.body.get("store") is False and not item.get("result"):
            return f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
    return None
