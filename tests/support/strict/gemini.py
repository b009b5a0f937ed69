"""What the Gemini API and Vertex refuse."""

import re
from datetime import date
from typing import NamedTuple

from pydantic.alias_generators import to_camel

from tests.support.strict import schemas, shapes, signatures
from tests.support.strict.rules import Rules, by_prefix, first_repeat

RULES = Rules()
rule = RULES.add

MODELS_SOURCE = "pydantic_ai/profiles/google.py"
TYPES_SOURCE = "google/genai/types.py"

_THREE_LEVELS = ("LOW", "MEDIUM", "HIGH")
_LEVELS = {
    "gemini-1": (),
    "gemini-2": (),
    "gemini-3-pro-preview": ("LOW", "HIGH"),
    "gemini-3.1-pro": _THREE_LEVELS,
    "gemini-3.7-flash": _THREE_LEVELS,
    "gemini-3.8-flash": _THREE_LEVELS,
    "gemini-4": _THREE_LEVELS,
    "gemini-4-hydrogen": (*_THREE_LEVELS, "XHIGH"),
    "gemini-4-neon": (*_THREE_LEVELS, "XHIGH"),
    "gemini-helium": ("MINIMAL", *_THREE_LEVELS, "XHIGH"),
    "gemma": (),
    "gemma-4": ("MINIMAL", "HIGH"),
}
_USUAL_LEVELS = ("MINIMAL", *_THREE_LEVELS)


class Budgets(NamedTuple):
    least: int
    most: int


_BUDGETS = {
    "gemini-2.5-pro": Budgets(128, 32_768),
    "gemini-2.5-flash": Budgets(1, 24_576),
    "gemini-2.5-flash-lite": Budgets(512, 24_576),
}
_NO_ZERO_BUDGET = {
    "google": ("gemini-2.5-pro", "gemini-3-pro", "gemini-3.1-pro", "gemini-3.5-flash-lite"),
    "vertex": ("gemini-2.5-pro",),
}


def in_camel_case(fields):
    """The host reads a field's name in either spelling."""
    return {to_camel(name) if "_" in name else name: value for name, value in fields.items()}


def contents(request):
    return request.body["contents"]


def parts(content):
    return [in_camel_case(part) for part in content["parts"]]


def all_parts(request):
    return [part for content in contents(request) for part in parts(content)]


def values(content, kind):
    return [part[kind] for part in parts(content) if kind in part]


def config(request):
    return in_camel_case(request.body.get("generationConfig", {}))


def thinking(request):
    return in_camel_case(config(request).get("thinkingConfig", {}))


def functions(request):
    tools = [in_camel_case(tool) for tool in request.body.get("tools", ())]
    return [in_camel_case(function) for tool in tools for function in tool.get("functionDeclarations", ())]


def calling_mode(request):
    tool_config = in_camel_case(request.body.get("toolConfig", {}))
    return tool_config.get("functionCallingConfig", {}).get("mode", "AUTO")


def is_before_gemini_3(request):
    return request.model.startswith(("gemini-1", "gemini-2", "gemma"))


def can_think(request):
    return not request.model.startswith(("gemini-1", "gemini-2.0", "gemini-2.5-flash-image", "gemma-3"))


def thinks(request):
    """Whether the reply is signed. From Gemini 3 it is, however little the model is told to think."""
    if not is_before_gemini_3(request):
        return True
    return can_think(request) and thinking(request).get("thinkingBudget") != 0


def signature(request):
    return signatures.sign(request.host, request.model)


# Paths and fields

_BASES = {"google": "/v1(beta)?", "vertex": "/v1(beta1)?/projects/[^/]+/locations/[^/]+/publishers/google"}


@rule("google/genai/_api_client.py, google/genai/models.py", status=404)
def path(request):
    if not re.fullmatch(_BASES[request.host] + "/models/[^/]+:(generateContent|streamGenerateContent)", request.route):
        return f"The requested URL {request.route} was not found on this server."
    return None


@rule(TYPES_SOURCE + ", recording gemini-google-4edbbff8")
def fields(request):
    if problem := shapes.gemini_mismatch(request.body):
        return f"Invalid JSON payload received. {problem}"
    return None


# Settings


@rule(MODELS_SOURCE)
def models_that_think(request):
    if not can_think(request) and any(thinking(request).values()):
        return "Thinking is not enabled for this model"
    return None


@rule(MODELS_SOURCE)
def thinking_levels(request):
    level = thinking(request).get("thinkingLevel")
    if level is not None and level.upper() not in by_prefix(_LEVELS, request.model, _USUAL_LEVELS):
        return f"Thinking level {level} is not supported for this model."
    return None


@rule("litellm/llms/vertex_ai/gemini/vertex_and_google_ai_studio_gemini.py")
def level_or_budget(request):
    if {"thinkingLevel", "thinkingBudget"} <= thinking(request).keys():
        return "You can only set only one of thinking budget and thinking level."
    return None


@rule("pydantic_ai/models/google.py")
def zero_budget(request):
    if thinking(request).get("thinkingBudget") != 0:
        return None
    if request.model.startswith(_NO_ZERO_BUDGET[request.host]):
        return "Budget 0 is invalid. This model only works in thinking mode."
    # The Gemini API serves this name with Gemini 3.5 Flash-Lite.
    if request.host == "google" and request.model == "gemini-2.5-flash" and request.day >= date(2026, 12, 1):
        return "Request contains an invalid argument."
    return None


@rule(MODELS_SOURCE + ", lobehub/lobehub#8122, su-kaka/gcli2api#108")
def budget_range(request):
    budget = thinking(request).get("thinkingBudget")
    if budget is not None and request.model.startswith("gemma-4"):
        return "Thinking budget is not supported for this model."
    allowed = by_prefix(_BUDGETS, request.model)
    if allowed is None or budget in (None, 0, -1) or allowed.least <= budget <= allowed.most:
        return None
    return f"thinking_budget is out of range; supported values are integers from {allowed.least} to {allowed.most}."


# Tools and schemas


@rule(TYPES_SOURCE)
def tool_names(request):
    for function in functions(request):
        if not re.fullmatch(r"[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}", function["name"]):
            return "Invalid function name. Must start with a letter or an underscore."
    if repeat := first_repeat(function["name"] for function in functions(request)):
        return f"Duplicate function declaration found: {repeat}"
    return None


@rule(TYPES_SOURCE + ", google-gemini/gemini-cli#13326")
def tool_schemas(request):
    for function in functions(request):
        schema = function.get("parametersJsonSchema")
        if schema is None:
            continue
        if schema.get("type") != "object":
            return f"{function['name']}: parametersJsonSchema must describe an object"
        if problem := schemas.dangling_reference(schema):
            return f"{function['name']}: {problem}"
    return None


@rule(TYPES_SOURCE)
def schema_needs_a_media_type(request):
    if "responseJsonSchema" in config(request) and config(request).get("responseMimeType") != "application/json":
        return "A response schema with a response mime type other than 'application/json' is unsupported"
    return None


@rule(TYPES_SOURCE + ", anomalyco/opencode#12295")
def references_stand_alone(request):
    for _, node in schemas.walk(config(request).get("responseJsonSchema")):
        others = {keyword for keyword in node if not keyword.startswith("$")}
        if "$ref" in node and others - {"description", "default"}:
            return f"$ref '{node['$ref']}' was set alongside unsupported fields."
    return None


@rule(MODELS_SOURCE + ", vercel/ai#16540")
def json_beside_tools(request):
    if not functions(request) or config(request).get("responseMimeType") != "application/json":
        return None
    if calling_mode(request) == "ANY":
        return "Forced function calling (ANY mode) with a response mime type: 'application/json' is unsupported"
    if is_before_gemini_3(request):
        return "Function calling with a response mime type: 'application/json' is unsupported"
    return None


# Contents


@rule("vercel/ai#3775, aaif-goose/goose#1458")
def empty_content(request):
    if not all(content.get("parts") for content in contents(request)):
        return "contents.parts must not be empty."
    return None


@rule(TYPES_SOURCE)
def files_have_a_type(request):
    for part in all_parts(request):
        file = in_camel_case(part.get("fileData") or part.get("inlineData") or {})
        if file and not file.get("mimeType") and "youtu" not in file.get("fileUri", ""):
            return "Unable to submit request because it must have a mimeType parameter."
    return None


@rule("google-gemini/gemini-cli#19436")
def media_inside_a_result(request):
    for part in all_parts(request):
        if is_before_gemini_3(request) and part.get("functionResponse", {}).get("parts"):
            return "Unable to submit request because `function_response.parts` is not supported for this model."
    return None


def turns(request):
    """The contents, with neighbours from the model joined. Recordings show that neighbours may share a role."""
    joined = []
    for content in contents(request):
        role = content.get("role", "user")
        if joined and joined[-1]["role"] == role == "model":
            joined[-1]["parts"] += parts(content)
        else:
            joined.append({"role": role, "parts": parts(content)})
    return joined


@rule("google-gemini/gemini-cli#26486")
def calls_follow_the_user(request):
    if contents(request) and values(turns(request)[0], "functionCall"):
        return (
            "Please ensure that function call turn comes immediately after a user turn or after a function response "
            "turn."
        )
    return None


@rule("google-gemini/gemini-cli#4217")
def calls_and_results_pair_up(request):
    waiting = []
    for turn in [*turns(request), {"parts": []}]:
        answered = [response["name"] for response in values(turn, "functionResponse")]
        if sorted(answered) != sorted(waiting):
            return (
                "Please ensure that the number of function response parts is equal to the number of function call "
                "parts of the function call turn."
            )
        waiting = [call["name"] for call in values(turn, "functionCall")]
    return None


@rule("anomalyco/opencode#47034")
def ends_with_the_model(request):
    if contents(request) and contents(request)[-1].get("role") == "model" and not is_before_gemini_3(request):
        return "Requests ending with a model turn are not supported."
    return None


@rule("google/oss-rebuild#1559, MoonshotAI/kimi-code#3274, agentgateway/agentgateway#2811")
def nothing_follows_a_result(request):
    """Text before the results is accepted, and so is a content of its own after them."""
    if not contents(request) or is_before_gemini_3(request):
        return None
    is_result = ["functionResponse" in part for part in parts(contents(request)[-1])]
    if is_result != sorted(is_result):
        return "Requests ending with a model turn are not supported."
    return None


@rule("massgen/MassGen#624, pydantic_ai/models/google.py")
def calls_are_signed(request):
    """Only the first call of each step since the last prompt is checked."""
    if is_before_gemini_3(request):
        return None
    for turn in reversed(turns(request)):
        if turn["role"] == "user" and not values(turn, "functionResponse"):
            break
        calls = [part for part in turn["parts"] if "functionCall" in part]
        if calls and not calls[0].get("thoughtSignature"):
            return "Function call is missing a thought_signature in functionCall parts."
    return None


@rule("litellm/llms/vertex_ai/gemini/rejected_thought_signature_retry.py")
def signatures_are_this_hosts(request):
    if any(signatures.is_foreign(part.get("thoughtSignature"), request.host) for part in all_parts(request)):
        return "Corrupted thought signature."
    return None


# Hosted tools


def hosted_tools(request):
    tools = {name: options for tool in request.body.get("tools", ()) for name, options in in_camel_case(tool).items()}
    return {
        name: tools[name] for name in ("googleSearch", "urlContext", "codeExecution", "fileSearch") if name in tools
    }


def reports_hosted_calls(request):
    return in_camel_case(request.body.get("toolConfig", {})).get("includeServerSideToolInvocations")


@rule(MODELS_SOURCE + ", pydantic_ai/models/google.py")
def hosted_tools_beside_functions(request):
    if not (hosted_tools(request) and functions(request)):
        return None
    if is_before_gemini_3(request):
        return "Built-in tools and function calling cannot be combined in the same request."
    if request.host == "google" and not reports_hosted_calls(request):
        return "Enable tool_config.include_server_side_tool_invocations to use built-in tools with function calling."
    return None


@rule("pydantic_ai/models/google.py")
def who_reports_hosted_calls(request):
    if reports_hosted_calls(request) and (request.host == "vertex" or is_before_gemini_3(request)):
        return "include_server_side_tool_invocations is not supported."
    return None


@rule(TYPES_SOURCE, hosts=("google",))
def only_vertex_excludes_domains(request):
    if "excludeDomains" in in_camel_case(hosted_tools(request).get("googleSearch") or {}):
        return "exclude_domains is not supported in the Gemini API."
    return None
