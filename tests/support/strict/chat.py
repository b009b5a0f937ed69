"""What the hosts of Chat Completions refuse."""

import json
import re
from urllib.parse import parse_qs, urlsplit

from tests.support.strict import gpt, schemas, shapes
from tests.support.strict.rules import Rules, by_prefix, parts_of

RULES = Rules()
rule = RULES.add
OPENAI = ("openai", "azure")


def messages(request):
    return request.body["messages"]


def functions(request):
    return [tool["function"] for tool in request.body.get("tools") or () if tool["type"] == "function"]


def calls(request):
    return [call for message in messages(request) for call in message.get("tool_calls") or ()]


def parts(request):
    return [part for message in messages(request) for part in parts_of(message.get("content"))]


def effort(request):
    return request.body.get("reasoning_effort")


def response_format(request):
    return request.body.get("response_format") or {"type": "text"}


def forces_a_call(request):
    return request.body.get("tool_choice") not in (None, "auto", "none")


def since_the_last_prompt(request):
    roles = [message["role"] for message in messages(request)]
    last_prompt = max((index for index, role in enumerate(roles) if role == "user"), default=-1)
    return messages(request)[last_prompt + 1 :]


def unknown_field(request, top_level, by_role):
    """The path of the first field that is in neither list."""
    for name in request.body:
        if name not in top_level.split():
            return name
    for index, message in enumerate(messages(request)):
        for name in message:
            if name not in ("role", "content", *by_role.get(message["role"], "").split()):
                return f"messages.{index}.{message['role']}.{name}"
    return None


def unlisted_effort(request, table):
    """A model that is not in the table takes no effort at all."""
    allowed = by_prefix(table, request.model, "").split()
    if effort(request) is None or effort(request) in allowed:
        return None
    if not allowed:
        return "`reasoning_effort` is not supported with this model"
    return f"`reasoning_effort` must be one of {', '.join(f'`{each}`' for each in allowed)}"


# Paths

_PATHS = {
    "azure": r"/openai/(v1|deployments/[^/]+)",
    "groq": "/openai/v1",
    "openrouter": "/api/v1",
    "deepseek": "(/v1|/beta)?",
    "google": "/v1beta/openai",
    "bedrock": "(/openai)?/v1",
}


@rule("openai/lib/azure.py, pydantic_ai/providers/*.py", status=404)
def path(request):
    if not re.fullmatch(_PATHS.get(request.host, "/v1") + "/chat/completions", request.route):
        return f"Unknown request URL: POST {request.route}"
    return None


# OpenAI, and the same models on Azure


@rule("openai/types/chat/completion_create_params.py", hosts=OPENAI)
def openai_fields(request):
    if request.host == "azure" and gpt.facts(request) is None:
        return None  # Azure serves other vendors' models too, and those have fields of their own.
    return shapes.chat_mismatch(request.body)


@rule("openai/types/chat/completion_create_params.py", hosts=(*OPENAI, "deepseek", "vllm"))
def stream_options_need_a_stream(request):
    if request.body.get("stream_options") and not request.body.get("stream"):
        return "The 'stream_options' parameter is only allowed when 'stream' is enabled."
    return None


@rule(gpt.MODELS_SOURCE + ", recording openai-chat-openrouter-ea2bbcea", hosts=gpt.HOSTS)
def gpt_effort(request):
    return gpt.effort_objection(request, "reasoning_effort", effort(request), never=["max"])


@rule(gpt.MODELS_SOURCE, hosts=OPENAI)
def gpt_sampling(request):
    return gpt.sampling_objection(request, effort(request))


@rule("openai/types/chat/completion_create_params.py", hosts=OPENAI)
def gpt_cap_field(request):
    model = gpt.facts(request)
    if model is not None and model.efforts and "max_tokens" in request.body:
        return (
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."
        )
    return None


@rule(gpt.CAPS_SOURCE, hosts=OPENAI)
def gpt_cap_size(request):
    model = gpt.facts(request)
    cap = request.body.get("max_completion_tokens") or request.body.get("max_tokens") or 0
    if model is not None and cap > model.most_output:
        return f"max_tokens is too large: {cap}. This model supports at most {model.most_output} completion tokens."
    return None


@rule(gpt.MODELS_SOURCE, hosts=OPENAI)
def gpt_tools_while_reasoning(request):
    affected = request.model.startswith(("gpt-5.4", "gpt-5.6", "gpt-6"))
    if affected and functions(request) and gpt.reasons(request, effort(request)):
        return (
            f"Function tools with reasoning_effort are not supported for {request.model} in /v1/chat/completions. "
            "To use function tools, use /v1/responses or set reasoning_effort to 'none'."
        )
    return None


@rule(gpt.NAME_SOURCE + ", groq/types/shared_params/function_definition.py", hosts=(*OPENAI, "groq"))
def tool_names(request):
    for index, function in enumerate(functions(request)):
        if problem := gpt.name_objection(f"tools[{index}].function.name", function["name"]):
            return problem
    return None


@rule("Portkey-AI/gateway#1062, microsoft/autogen#6377", hosts=OPENAI)
def call_id_length(request):
    for call in calls(request):
        if len(call["id"]) > 40:
            return f"Invalid 'tool_calls.id': string too long. Expected maximum length 40, but got {len(call['id'])}."
    return None


@rule("aliasrobotics/cai#111, langgenius/dify#32222")
def calls_and_results_pair_up(request):
    waiting = []
    for message in [*messages(request), {"role": "end"}]:
        if message["role"] == "tool":
            if message["tool_call_id"] not in waiting:
                return "Messages with role 'tool' must be a response to a preceding message with 'tool_calls'."
            waiting.remove(message["tool_call_id"])
        elif waiting:
            return (
                "An assistant message with 'tool_calls' must be followed by tool messages responding to each "
                f"'tool_call_id'. The following tool_call_ids did not have response messages: {', '.join(waiting)}"
            )
        else:
            waiting = [call["id"] for call in message.get("tool_calls") or ()]
    return None


def is_served_by_openai(request):
    if request.host == "openrouter":
        return re.match(r"~?openai/(?!gpt-oss)", request.model) is not None
    return request.host == "openai" or gpt.facts(request) is not None


@rule(gpt.SCHEMA_SOURCE + ", cecli-dev/cecli#281", hosts=(*OPENAI, "openrouter"))
def gpt_tool_schemas(request):
    if not is_served_by_openai(request):
        return None
    return next(filter(None, map(gpt.tool_schema_objection, functions(request))), None)


@rule(gpt.MODELS_SOURCE, hosts=(*OPENAI, "openrouter"))
def gpt_strict_schemas(request):
    if not is_served_by_openai(request):
        return None
    return gpt.strict_objection(functions(request), response_format(request).get("json_schema", {}))


@rule("recording openai-responses-openai-6a174976, autogenhub/autogen#77", hosts=(*OPENAI, "groq"))
def json_mode_needs_the_word(request):
    if response_format(request)["type"] == "json_object" and "json" not in json.dumps(parts(request)).lower():
        return "'messages' must contain the word 'json' in some form, to use 'response_format' of type 'json_object'."
    return None


# Azure


@rule("openai/lib/azure.py", hosts=("azure",), status=404)
def azure_needs_a_version(request):
    if "/deployments/" in request.route and "api-version=" not in request.path:
        return "Resource not found"
    return None


@rule("run-llama/llama_index#17731, Azure-Samples/azure-search-openai-demo#2496", hosts=("azure",))
def azure_version_knows_effort(request):
    [version] = parse_qs(urlsplit(request.path).query).get("api-version", ["v1"])
    if effort(request) is not None and version < "2024-12-01":
        return "Unknown parameter: 'reasoning_effort'."
    return None


@rule("openai/openai-python#2454", hosts=("openai",))
def audio_needs_an_audio_model(request):
    if "audio" not in request.model and any(part["type"] == "input_audio" for part in parts(request)):
        return "Content blocks are expected to be either text or image_url type."
    return None


@rule("pollinations/pollinations#2588", hosts=OPENAI)
def audio_models_take_no_images(request):
    if "audio" in request.model and any(part["type"] == "image_url" for part in parts(request)):
        return "This model does not support image_url content."
    return None


@rule("pydantic_ai/providers/azure.py, groq/types/chat/chat_completion_content_part_param.py", hosts=("azure", "groq"))
def no_files(request):
    if any(part["type"] == "file" for part in parts(request)):
        return "Invalid Value: 'file'. This model does not support file content types."
    return None


@rule("pydantic_ai/providers/azure.py", hosts=("azure",), status=422)
def azure_mistral_cap_field(request):
    if is_mistral(request) and "max_completion_tokens" in request.body:
        return "max_completion_tokens: Extra inputs are not permitted"
    return None


# Mistral

_MISTRAL_FIELDS = """
    model messages temperature top_p max_tokens stream stop random_seed metadata response_format tools tool_choice
    presence_penalty frequency_penalty min_tokens repetition_penalty top_k logprobs top_logprobs prompt_logprobs
    top_prompt_logprobs n prediction parallel_tool_calls reasoning_effort prompt_mode guardrails prompt_cache_key
    service_tier watermarking safe_prompt
"""
_MISTRAL_EFFORTS = {
    "mistral-large-latest": "low medium high",
    "mistral-large-4": "low medium high",
    "mistral-medium": "none high",
    "mistral-small": "none high",
    "magistral": "none high",
    "zai-glm": "low high max",
    "deepseek-v4-1-flash": "none low high xhigh max",
}


def is_mistral(request):
    return re.search("mistral|ministral|magistral", request.model.lower()) is not None


@rule("mistralai/client/models/chatcompletionrequest.py", hosts=("mistral",), status=422)
def mistral_fields(request):
    by_role = {"assistant": "tool_calls prefix", "tool": "tool_call_id name"}
    if field := unknown_field(request, _MISTRAL_FIELDS, by_role):
        return f"{field}: Extra inputs are not permitted"
    return None


@rule("pydantic_ai/providers/mistral.py", hosts=("mistral",))
def mistral_effort(request):
    return unlisted_effort(request, _MISTRAL_EFFORTS)


@rule("pydantic_ai/providers/mistral.py", hosts=("mistral",))
def mistral_text_only_models(request):
    text_only = request.model.startswith(("codestral", "mistral-code", "voxtral", "zai-glm"))
    if text_only and any(part["type"] == "image_url" for part in parts(request)):
        return "Image input is not enabled for this model"
    return None


@rule("pydantic_ai/profiles/mistral.py", hosts=("mistral", "vllm"))
def mistral_call_ids(request):
    """Only some of Mistral's own models check this. Which ones is not published, so all are taken to."""
    if request.host == "vllm" and not is_mistral(request):
        return None
    for call in calls(request):
        if not re.fullmatch("[a-zA-Z0-9]{9}", call["id"]):
            return f"Tool call id was {call['id']} but must be a-z, A-Z, 0-9, with a length of 9."
    return None


@rule("pydantic_ai/profiles/mistral.py", hosts=("azure", "vllm"))
def mistral_user_after_tool(request):
    """Mistral's own API takes this order. Its chat template, which other servers run, does not."""
    roles = " ".join(message["role"] for message in messages(request))
    if is_mistral(request) and "tool user" in roles:
        return "Unexpected role 'user' after role 'tool'"
    return None


# Groq

_GROQ_FIELDS = """
    messages model citation_options compound_custom disable_tool_validation documents exclude_domains
    frequency_penalty function_call functions include_domains include_reasoning logit_bias logprobs
    max_completion_tokens max_tokens metadata n parallel_tool_calls presence_penalty reasoning_effort reasoning_format
    response_format search_settings seed service_tier stop store stream stream_options temperature tool_choice tools
    top_logprobs top_p user
"""  # The SDK lacks `stream_options`. It is allowed here because no source shows it being refused.
_GROQ_EFFORTS = {
    "openai/gpt-oss": "low medium high",
    "qwen/qwen3": "none default",
    "qwen/qwen3.8": "none default low medium high",
}
_ASSISTANT_WITH_REASONING = {"assistant": "tool_calls name reasoning", "tool": "tool_call_id name", "user": "name"}


@rule("groq/types/chat/completion_create_params.py, janhq/jan#8136, musistudio/llms#64", hosts=("groq",))
def groq_fields(request):
    if field := unknown_field(request, _GROQ_FIELDS, _ASSISTANT_WITH_REASONING):
        return f"property '{field}' is unsupported"
    return None


@rule("groq/types/chat/completion_create_params.py", hosts=("groq",))
def groq_effort(request):
    return unlisted_effort(request, _GROQ_EFFORTS)


@rule("vercel/ai#16540", hosts=("groq",))
def groq_format_beside_tools(request):
    if functions(request) and response_format(request)["type"] != "text":
        return "json mode cannot be combined with tool/function calling"
    return None


@rule("pydantic_ai/profiles/groq.py", hosts=("groq",))
def groq_models_with_schemas(request):
    takes_one = request.model.startswith(("openai/gpt-oss", "qwen/qwen3.6", "qwen/qwen3.8", "meta-models/muse-spark"))
    if response_format(request)["type"] == "json_schema" and not takes_one:
        return "This model does not support response format `json_schema`."
    return None


# Cerebras

_CEREBRAS_EFFORTS = {
    "gpt-oss": "low medium high",
    "kimi-k3": "low high max",
    "zai-glm-5.3": "low high max",
    "zai-glm": "none low medium high",
    "qwen-3.8": "none low medium high",
}


@rule("Kilo-Org/kilocode#10375, QwenLM/qwen-code#11045", hosts=("cerebras",))
def cerebras_message_fields(request):
    if field := unknown_field(request, " ".join(request.body), _ASSISTANT_WITH_REASONING):
        return f"{field}: property '{field}' is unsupported"
    return None


@rule("pydantic_ai/providers/cerebras.py", hosts=("cerebras",))
def cerebras_effort(request):
    if by_prefix(_CEREBRAS_EFFORTS, request.model) is None:
        return None
    return unlisted_effort(request, _CEREBRAS_EFFORTS)


# xAI

_XAI_EFFORTS = {
    "grok-4.7": "low medium high xhigh",
    "grok-4.6": "low medium high",
    "grok-4.5": "low medium high",
    "grok-build-latest": "low medium high",
    "grok-4.3": "none low medium high",
    "grok-latest": "none low medium high",
    "grok-4-": "none low medium high",  # Retired names, which Grok 4.3 now serves.
    "grok-3": "none low medium high",
    "grok-3-mini": "none low high",
}


@rule("pydantic_ai/profiles/grok.py", hosts=("xai",))
def xai_effort(request):
    return unlisted_effort(request, _XAI_EFFORTS)


# DeepSeek


def deepseek_thinks(request):
    switch = request.body.get("thinking", {}).get("type")
    if request.model == "deepseek-reasoner" or switch == "enabled":
        return True
    if switch == "disabled" or effort(request) == "none":
        return False
    return request.model != "deepseek-chat"


@rule("pydantic_ai/providers/deepseek.py", hosts=("deepseek",))
def deepseek_reasoning_goes_back(request):
    if not deepseek_thinks(request):
        return None
    for message in since_the_last_prompt(request):
        if message.get("tool_calls") and "reasoning_content" not in message:
            return "The `reasoning_content` in the thinking mode must be passed back to the API."
    return None


@rule("pydantic_ai/providers/deepseek.py", hosts=("deepseek",))
def deepseek_forced_call(request):
    if deepseek_thinks(request) and forces_a_call(request):
        return "Thinking mode does not support this tool_choice"
    return None


@rule("pydantic_ai/providers/deepseek.py", hosts=("deepseek",))
def deepseek_has_no_schemas(request):
    if response_format(request)["type"] == "json_schema":
        return "This response_format type is unavailable now"
    return None


# OpenRouter, which passes on what the model's vendor refuses

_MANDATORY_REASONING = re.compile(
    r"""
    anthropic/claude-(fable|mythos|opus-5[.-][56]|sonnet-5[.-][56]|(opus|sonnet)-latest)
    | google/gemini-(3\.[5-8]-flash|4-argon|flash-latest|[\d.]+-pro)
    | openai/(o\d|gpt-oss|gpt-5(-mini|-nano)?$|gpt-6-astra|gpt-6\.1-sol|gpt-6\.[23])
    | x-ai/grok-(4\.[5-7]|build|latest)
    | deepseek/deepseek-r1 | mistralai/mistral-large-4 | minimax/minimax-m2\.[57] | z-ai/glm-5\.3
    | moonshotai/kimi-k2(-thinking|\.7-code) | qwen/qwen3\.8-max
    """,
    re.VERBOSE,
)


def is_routed_to(request, prefix):
    return request.model.removeprefix("~").startswith(prefix)


@rule("pydantic_ai/providers/openrouter.py, elie222/rakazo#114", hosts=("openrouter",))
def openrouter_mandatory_reasoning(request):
    reasoning = request.body.get("reasoning", {})
    switched_off = reasoning.get("enabled") is False or "none" in (reasoning.get("effort"), effort(request))
    if switched_off and _MANDATORY_REASONING.match(request.model.removeprefix("~")):
        return "Reasoning is mandatory for this endpoint and cannot be disabled."
    return None


@rule("pydantic_ai/providers/openrouter.py", hosts=("openrouter",))
def openrouter_cache_marks(request):
    marks = sum("cache_control" in each for each in [*parts(request), *request.body.get("tools", ())])
    if is_routed_to(request, "anthropic/") and marks > 4:
        return f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
    return None


@rule("anthropics/claude-code#40075, diegosouzapw/OmniRoute#13552", hosts=("openrouter",))
def openrouter_claude_schemas(request):
    if not is_routed_to(request, "anthropic/"):
        return None
    for index, function in enumerate(functions(request)):
        schema = function.get("parameters", {})
        if problem := schemas.claude_root(schema) or schemas.claude_property_names(schema):
            return f"tools.{index}.custom.input_schema: {problem}"
    return None


@rule("pydantic_ai/profiles/anthropic.py", hosts=("openrouter",))
def openrouter_claude_forced_call(request):
    if forces_a_call(request) and re.search(r"claude-(fable-5[.-][12]|(opus|sonnet)-5[.-][56])", request.model):
        return "tool_choice: type 'tool' and 'any' are not supported for this model."
    return None


@rule("massgen/MassGen#624", hosts=("openrouter",))
def openrouter_gemini_signatures(request):
    """The source shows this only for Gemini's own calls, whose ids start with `tool_`."""
    if not is_routed_to(request, ("google/gemini-3", "google/gemini-4")):
        return None
    for message in since_the_last_prompt(request):
        own_calls = [call for call in message.get("tool_calls") or () if call["id"].startswith("tool_")]
        if own_calls and not message.get("reasoning_details"):
            return "Gemini models require OpenRouter reasoning details to be preserved in each request."
    return None
