"""What the hosts of Anthropic's Messages API refuse: Anthropic itself, Bedrock and Vertex."""

import re
from dataclasses import dataclass, replace

from tests.support.strict import schemas, shapes, signatures
from tests.support.strict.rules import Rules, by_prefix, first_repeat, parts_of

RULES = Rules()
rule = RULES.add

MODELS_SOURCE = "pydantic_ai/profiles/anthropic.py"
LIMITS_SOURCE = "pydantic_ai/models/_anthropic_schema_limits.py"
BINDING_SOURCE = "pydantic_ai/models/anthropic/_thinking_binding.py"
BINDING_BETA = "thinking-binding-controls-2026-08-01"
NEW_VERSION = "2026-10-21"


@dataclass(frozen=True)
class Claude:
    modes: tuple[str, ...] = ("enabled", "disabled")
    efforts: tuple[str, ...] = ()
    default_mode: str = "disabled"
    most_output: int = 64_000
    takes_sampling: bool = True
    takes_prefill: bool = True
    takes_schemas: bool = True
    can_be_forced: bool = True
    binds_thinking: bool = False
    top_efforts_need_thinking: bool = False


_V4_5 = Claude()
_V4_6 = Claude(
    modes=("adaptive", "enabled", "disabled"),
    efforts=("low", "medium", "high", "max"),
    most_output=128_000,
    takes_prefill=False,
)
_V4_7 = replace(_V4_6, modes=("adaptive", "disabled"), efforts=(*_V4_6.efforts, "xhigh"), takes_sampling=False)
_V5 = replace(_V4_7, default_mode="adaptive")
_ALWAYS_THINKS = replace(_V5, modes=("adaptive",))
_NEWEST = replace(_ALWAYS_THINKS, can_be_forced=False, binds_thinking=True)

_MODELS = {
    "claude-3": Claude(modes=("disabled",), most_output=8192, takes_schemas=False),
    "claude-3-7": Claude(takes_schemas=False),
    "claude-sonnet-4": Claude(takes_schemas=False),
    "claude-opus-4": Claude(most_output=32_000, takes_schemas=False),
    "claude-opus-4-1": Claude(most_output=32_000),
    "claude-haiku-4-5": _V4_5,
    "claude-sonnet-4-5": _V4_5,
    "claude-opus-4-5": Claude(efforts=("low", "medium", "high")),
    "claude-sonnet-4-6": _V4_6,
    "claude-opus-4-6": _V4_6,
    "claude-opus-4-7": _V4_7,
    "claude-opus-4-8": _V4_7,
    "claude-sonnet-5": _V5,
    "claude-opus-5": replace(_V5, top_efforts_need_thinking=True),
    "claude-haiku-5-5": replace(_V5, top_efforts_need_thinking=True, binds_thinking=True),
    "claude-sonnet-5-5": replace(_NEWEST, modes=("adaptive", "between_tools"), top_efforts_need_thinking=True),
    "claude-fable-5": _ALWAYS_THINKS,
    "claude-mythos-5": _ALWAYS_THINKS,
    "claude-mythos-5-1": replace(_ALWAYS_THINKS, can_be_forced=False),
    "claude-fable-5-1": _NEWEST,
    "claude-fable-5-2": _NEWEST,
    "claude-mythos-5-2": _NEWEST,
    "claude-opus-5-5": _NEWEST,
    "claude-opus-5-6": _NEWEST,
    "claude-sonnet-5-6": _NEWEST,
}


def name(request):
    """Bedrock puts the vendor, and sometimes a region, before a model's name."""
    return request.model.rpartition("anthropic.")[2]


def facts(request):
    return by_prefix(_MODELS, name(request), _NEWEST)


def messages(request):
    return request.body["messages"]


def blocks(request):
    return [block for message in messages(request) for block in parts_of(message["content"])]


def blocks_of_type(message, kind):
    return [block for block in parts_of(message["content"]) if block["type"] == kind]


def own_tools(request):
    """The tools that the application runs, as opposed to those that Anthropic runs."""
    return [tool for tool in request.body.get("tools", ()) if "input_schema" in tool]


def thinking(request):
    return request.body.get("thinking", {})


def mode(request):
    return thinking(request).get("type", facts(request).default_mode)


def thinks(request):
    return mode(request) != "disabled"


def output_config(request):
    return request.body.get("output_config", {})


def forces_a_call(request):
    return request.body.get("tool_choice", {}).get("type") in ("any", "tool")


def betas(request):
    in_header = request.headers.get("anthropic-beta", "").replace(",", " ").split()
    return [*in_header, *request.body.get("anthropic_beta", ())]


def has_model_in_path(request):
    return request.host == "vertex" or request.route.endswith("/invoke")


# Paths and fields

_PATHS = {
    "anthropic": "/v1/messages",
    "bedrock": "/anthropic/v1/messages|/model/[^/]+/invoke",
    "vertex": "/v1/projects/[^/]+/locations/[^/]+/publishers/anthropic/models/[^/]+:(rawPredict|streamRawPredict)",
}


@rule("anthropic/_cloud_clients", status=404)
def path(request):
    if not re.fullmatch(_PATHS.get(request.host, ".*/v1/messages"), request.route):
        return "Not found"
    return None


@rule("anthropic/_client.py")
def version_header(request):
    if not has_model_in_path(request) and "anthropic-version" not in request.headers:
        return "anthropic-version: header is required"
    return None


@rule("anthropic/_cloud_clients/vertex/_client.py, litellm/llms/vertex_ai/vertex_ai_partner_models", hosts=("vertex",))
def vertex_body(request):
    if "model" in request.body:
        return "model: Extra inputs are not permitted"
    if request.body.get("anthropic_version") not in ("vertex-2023-10-16", NEW_VERSION):
        return "anthropic_version: Field required"
    if request.route.endswith(":streamRawPredict") != bool(request.body.get("stream")):
        return "stream: must be true on streamRawPredict, and only there"
    return None


@rule("anthropic/types/message_create_params.py, anthropic/types/beta/message_create_params.py")
def fields(request):
    body = dict(request.body)
    for sampling in ("temperature", "top_p", "top_k"):  # The SDK has dropped these, but older versions take them.
        body.pop(sampling, None)
    if has_model_in_path(request):
        body["model"] = request.model
        body.pop("anthropic_version", None)
        body.pop("anthropic_beta", None)
    return shapes.anthropic_mismatch(body, beta=bool(betas(request)) or "beta=true" in request.path)


# Settings


@rule(MODELS_SOURCE + ", litellm/model_prices_and_context_window_backup.json")
def cap_size(request):
    cap = request.body["max_tokens"]
    if cap > facts(request).most_output:
        return (
            f"max_tokens: {cap} > {facts(request).most_output}, which is the maximum allowed number of output tokens "
            f"for {request.model}"
        )
    return None


@rule(MODELS_SOURCE)
def thinking_modes(request):
    if mode(request) in facts(request).modes:
        return None
    others = " or ".join(f'"thinking.type.{each}"' for each in facts(request).modes)
    return f'"thinking.type.{mode(request)}" is not supported for this model. Use {others}.'


@rule("anthropic/types/thinking_config_enabled_param.py")
def thinking_budget(request):
    if mode(request) != "enabled":
        return None
    if thinking(request)["budget_tokens"] < 1024:
        return "thinking.enabled.budget_tokens: Input should be greater than or equal to 1024"
    if thinking(request)["budget_tokens"] >= request.body["max_tokens"]:
        return "`max_tokens` must be greater than `thinking.budget_tokens`."
    return None


@rule(MODELS_SOURCE)
def effort_levels(request):
    effort = output_config(request).get("effort")
    if effort is None or effort in facts(request).efforts:
        return None
    if not facts(request).efforts:
        return "This model does not support the effort parameter."
    return (
        f"This model does not support effort level '{effort}'. Supported levels: {', '.join(facts(request).efforts)}."
    )


@rule(MODELS_SOURCE)
def top_efforts_need_thinking(request):
    effort = output_config(request).get("effort")
    if facts(request).top_efforts_need_thinking and effort in ("xhigh", "max") and mode(request) != "adaptive":
        return f"output_config.effort '{effort}' is not supported when thinking is disabled on this model."
    return None


@rule(MODELS_SOURCE + ", pydantic_ai/models/anthropic/__init__.py")
def sampling(request):
    new_version = NEW_VERSION in (request.headers.get("anthropic-version"), request.body.get("anthropic_version"))
    for field in ("temperature", "top_p", "top_k"):
        if field in request.body and (new_version or not facts(request).takes_sampling):
            return f"`{field}` is deprecated for this model."
    return None


@rule(MODELS_SOURCE)
def temperature_while_thinking(request):
    if thinks(request) and request.body.get("temperature", 1) != 1:
        return "`temperature` may only be set to 1 when thinking is enabled."
    return None


@rule(MODELS_SOURCE)
def forced_call(request):
    if forces_a_call(request) and not facts(request).can_be_forced:
        return "tool_choice: type 'tool' and 'any' are not supported for this model."
    return None


@rule(MODELS_SOURCE)
def forced_call_while_thinking(request):
    if forces_a_call(request) and mode(request) == "enabled":
        return "Thinking may not be enabled when tool_choice forces tool use."
    return None


@rule("pydantic_ai/models/anthropic/__init__.py")
def cache_marks(request):
    results = [block for block in blocks(request) if block["type"] == "tool_result"]
    places = [request.body, *request.body.get("tools", ()), *parts_of(request.body.get("system")), *blocks(request)]
    places += [part for result in results for part in parts_of(result.get("content"))]
    marks = sum(bool(place.get("cache_control")) for place in places)
    if marks > 4:
        return f"A maximum of 4 blocks with cache_control may be provided. Found {marks}."
    return None


# Tools and schemas


@rule("litellm/llms/anthropic/chat/transformation.py")
def tool_names(request):
    for index, tool in enumerate(own_tools(request)):
        if not re.fullmatch(r"[a-zA-Z0-9_-]{1,128}", tool["name"]):
            return f"tools.{index}.custom.name: String should match pattern '^[a-zA-Z0-9_-]{{1,128}}$'"
    if first_repeat(tool["name"] for tool in own_tools(request)):
        return "tools: Tool names must be unique."
    return None


@rule("anthropics/claude-code#40075")
def schema_roots(request):
    for index, tool in enumerate(own_tools(request)):
        if problem := schemas.claude_root(tool["input_schema"]):
            return f"tools.{index}.custom.input_schema: {problem}"
    return None


@rule("diegosouzapw/OmniRoute#13552")
def property_names(request):
    for index, tool in enumerate(own_tools(request)):
        if problem := schemas.claude_property_names(tool["input_schema"]):
            return f"tools.{index}.custom.input_schema.properties: {problem}"
    return None


def strict_schemas(request):
    """Every schema that the host compiles into a grammar, by its place in the body."""
    found = {}
    for index, tool in enumerate(own_tools(request)):
        if tool.get("strict"):
            found[f"tools.{index}.custom"] = tool["input_schema"]
    if output_config(request).get("format"):
        found["output_config.format.schema"] = output_config(request)["format"]["schema"]
    return found


@rule(MODELS_SOURCE)
def models_with_strict_schemas(request):
    if strict_schemas(request) and not facts(request).takes_schemas:
        return f"'{request.model}' does not support output format or strict tools."
    return None


@rule("anthropic/lib/_parse/_transform.py, ENTERPILOT/GoModel#963")
def strict_keywords(request):
    for place, schema in strict_schemas(request).items():
        if problem := schemas.claude_strict(schema):
            return f"{place}: {problem}"
    return None


@rule(LIMITS_SOURCE)
def strict_recursion(request):
    for place, schema in strict_schemas(request).items():
        if schemas.has_recursive_definition(schema):
            return f"{place}: Circular reference detected in schema definitions. Recursive schemas are not supported."
    return None


def has_raised_limits(request):
    return request.host == "anthropic" and request.model.startswith(("claude-opus-5-6", "claude-sonnet-5-6"))


def strict_properties(request):
    return [each for schema in strict_schemas(request).values() for each in schemas.inline_properties(schema)]


@rule(LIMITS_SOURCE)
def strict_tool_count(request):
    most = 256 if has_raised_limits(request) else 20
    count = sum(bool(tool.get("strict")) for tool in own_tools(request))
    if count > most:
        return f"Too many strict tools ({count}). The maximum number of strict tools supported is {most}."
    return None


@rule(LIMITS_SOURCE)
def strict_optional_count(request):
    count = sum(not required for _, required in strict_properties(request))
    if count > 24 and not has_raised_limits(request):
        return f"Schemas contains too many optional parameters ({count}) (limit: 24)."
    return None


@rule(LIMITS_SOURCE)
def strict_union_count(request):
    count = sum("anyOf" in node or isinstance(node.get("type"), list) for node, _ in strict_properties(request))
    if count > 16 and not has_raised_limits(request):
        return f"Schemas contains too many parameters with union types ({count}) (limit: 16)."
    return None


# Messages


@rule("continuedev/continue#9605, anthropics/claude-code#60009")
def blank_content(request):
    for index, message in enumerate(messages(request)[:-1]):
        if not message["content"] and message["role"] != "system":
            return f"messages.{index}: all messages must have non-empty content"
    for block in [*parts_of(request.body.get("system") or None), *blocks(request)]:
        if block["type"] == "text" and not block["text"].strip():
            return "messages: text content blocks must contain non-whitespace text"
    return None


@rule("anthropics/claude-code#52433, livekit/agents#7217")
def prefill(request):
    if not messages(request) or facts(request).takes_prefill:
        return None
    last = messages(request)[-1]
    goes_on_after_a_pause = blocks_of_type(last, "server_tool_use")
    if last["role"] == "assistant" and not goes_on_after_a_pause:
        return "This model does not support assistant message prefill. The conversation must end with a user message."
    return None


@rule("litellm/litellm_core_utils/prompt_templates/factory.py")
def call_ids(request):
    """An id may come again in a later message: recording anthropic-anthropic-439a74d3 does that."""
    for index, message in enumerate(messages(request)):
        ids = [block["id"] for block in blocks_of_type(message, "tool_use")]
        if not all(re.fullmatch(r"[a-zA-Z0-9_-]+", each) for each in ids):
            return f"messages.{index}: tool_use.id: String should match pattern '^[a-zA-Z0-9_-]+$'"
        if first_repeat(ids):
            return f"messages.{index}: `tool_use` ids must be unique"
    return None


def turns(request):
    """The messages as the host reads them: neighbours with the same role are one turn."""
    joined = []
    for message in messages(request):
        if not joined or joined[-1]["role"] != message["role"]:
            joined.append({"role": message["role"], "content": []})
        joined[-1]["content"] += parts_of(message["content"])
    return joined


@rule("recording anthropic-anthropic-01ea8545")
def calls_and_results_pair_up(request):
    waiting = []
    for index, turn in enumerate([*turns(request), {"content": []}]):
        answered = [block["tool_use_id"] for block in blocks_of_type(turn, "tool_result")]
        opening = [block.get("tool_use_id") for block in turn["content"][: len(answered)]]
        if missing := [each for each in waiting if each not in opening]:
            return (
                f"messages.{index - 1}: `tool_use` ids were found without `tool_result` blocks immediately after: "
                f"{', '.join(missing)}. Each `tool_use` block must have a corresponding `tool_result` block in the "
                "next message."
            )
        if sorted(answered) != sorted(waiting):
            return f"messages.{index}: unexpected `tool_use_id` found in `tool_result` blocks."
        waiting = [block["id"] for block in blocks_of_type(turn, "tool_use")]
    return None


# Thinking


@rule("pydantic/pydantic-ai#2075, deepset-ai/haystack-core-integrations#2146")
def tool_loop_opens_with_thinking(request):
    if mode(request) != "enabled":
        return None
    opening = None
    for turn in reversed(turns(request)):
        if turn["role"] == "assistant":
            opening = turn["content"][0]["type"]
        elif not blocks_of_type(turn, "tool_result"):
            break
    if opening in (None, "thinking", "redacted_thinking"):
        return None
    return (
        f"Expected `thinking` or `redacted_thinking`, but found `{opening}`. When `thinking` is enabled, a final "
        "`assistant` message must start with a thinking block."
    )


@rule(BINDING_SOURCE + ", pydantic_ai/models/anthropic/__init__.py")
def binding_control(request):
    if "block_binding" in thinking(request) and (BINDING_BETA not in betas(request) or mode(request) != "adaptive"):
        return f"thinking.{mode(request)}.block_binding: Extra inputs are not permitted"
    return None


def signature(request):
    """The signature of the thinking in the reply to this request."""
    return signatures.sign("claude", name(request), _prefix(request, len(messages(request))))


def _prefix(request, position):
    """What a thinking block at this position is bound to. Cache marks and other thinking blocks do not count."""
    earlier = [[message["role"], _essentials(message["content"])] for message in messages(request)[:position]]
    return [_essentials(request.body.get("system")), _essentials(request.body.get("tools")), earlier]


def _essentials(content):
    kept = [block for block in parts_of(content) if block.get("type") not in ("thinking", "redacted_thinking")]
    return [{key: value for key, value in block.items() if key != "cache_control"} for block in kept]


@rule("anthropic/types/thinking_block_param.py")
def thinking_is_claudes_own(request):
    for position, message in enumerate(messages(request)):
        for block in blocks_of_type(message, "thinking"):
            if not block["signature"] or signatures.is_foreign(block["signature"], "claude"):
                return f"messages.{position}.content.0: Invalid `signature` in `thinking` block"
    return None


@rule(MODELS_SOURCE + ", " + BINDING_SOURCE)
def thinking_is_bound_to_its_prefix(request):
    on_mismatch = (thinking(request).get("block_binding") or {}).get("prefix_mismatch_behavior")
    if not facts(request).binds_thinking or on_mismatch == "drop_block":
        return None
    for position, message in enumerate(messages(request)):
        for block in blocks_of_type(message, "thinking"):
            seal = signatures.read(block["signature"])
            if seal is None or seal.model != name(request):
                continue  # No source says that another model's block is refused.
            if seal.digest != signatures.digest(_prefix(request, position)):
                return (
                    f"messages.{position}.content.0: Invalid `signature` in `thinking` block. The block is bound to a "
                    "different conversation. Remove the block, or set "
                    '`thinking.block_binding.prefix_mismatch_behavior` to "drop_block".'
                )
    return None


# Hosted tools


def hosted_tools(request):
    return [tool for tool in request.body.get("tools", ()) if "input_schema" not in tool]


@rule("pydantic_ai/models/anthropic/__init__.py", hosts=("bedrock", "vertex"))
def hosted_tools_on_clouds(request):
    for tool in hosted_tools(request):
        is_basic_search = request.host == "vertex" and tool["type"] == "web_search_20250305"
        if tool["type"].startswith(("web_", "code_execution")) and not is_basic_search:
            return f"tools: Input tag '{tool['type']}' does not match any of the expected tags"
    return None


@rule("pydantic_ai/models/anthropic/_citations.py")
def citations_beside_a_format(request):
    cites = any((tool.get("citations") or {}).get("enabled") for tool in hosted_tools(request))
    if cites and output_config(request).get("format"):
        return "Citations cannot be enabled when output format is set."
    return None


@rule("recording anthropic-anthropic-01ea8545")
def hosted_calls_have_results(request):
    """A call may still be open if only results of the application's own tools follow it."""
    answered = {block.get("tool_use_id") for block in blocks(request)}
    for index, turn in enumerate(turns(request)):
        later = [block for each in turns(request)[index + 1 :] for block in each["content"]]
        for call in blocks_of_type(turn, "server_tool_use"):
            if call["id"] not in answered and any(block["type"] != "tool_result" for block in later):
                return f"messages.{index}: `tool_use` ids were found without `tool_result` blocks: {call['id']}."
    return None
