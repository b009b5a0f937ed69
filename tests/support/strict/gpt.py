"""OpenAI's models, and the checks that Chat Completions and Responses share."""

import re
from typing import NamedTuple

from tests.support.strict import schemas
from tests.support.strict.rules import by_prefix

HOSTS = ("openai", "azure", "bedrock")
MODELS_SOURCE = "pydantic_ai/profiles/openai.py"
CAPS_SOURCE = "litellm/model_prices_and_context_window_backup.json"
SCHEMA_SOURCE = "nspady/google-calendar-mcp#39, sigoden/aichat#1049"
NAME_SOURCE = "openai/types/shared_params/function_definition.py"


class Gpt(NamedTuple):
    efforts: tuple[str, ...]
    default_effort: str = "medium"
    most_output: int = 128_000


_BASIC = ("low", "medium", "high")
_ALWAYS_ON = Gpt((*_BASIC, "xhigh", "max"))
_ON_BY_DEFAULT = Gpt(("none", *_BASIC, "xhigh", "max"))
_OFF_BY_DEFAULT = Gpt(("none", *_BASIC, "xhigh"), "none")
_PRO = Gpt(("medium", "high", "xhigh"))
_CHAT_VARIANT = Gpt(("medium",))
_O_SERIES = Gpt(_BASIC, most_output=100_000)

_MODELS = {
    "gpt-6": _ALWAYS_ON,
    "gpt-6-sol": _ON_BY_DEFAULT,
    "gpt-6-luna": _ON_BY_DEFAULT,
    "gpt-6.1-terra": _ON_BY_DEFAULT,
    "gpt-5.6": _ON_BY_DEFAULT,
    "gpt-5.5": Gpt(("none", *_BASIC, "xhigh")),
    "gpt-5.5-pro": _PRO,
    "gpt-5.4": _OFF_BY_DEFAULT,
    "gpt-5.4-pro": _PRO,
    "gpt-5.3": _OFF_BY_DEFAULT,
    "gpt-5.3-chat": _CHAT_VARIANT,
    "gpt-5.2": _OFF_BY_DEFAULT,
    "gpt-5.2-pro": _PRO,
    "gpt-5.2-chat": _CHAT_VARIANT,
    "gpt-5.1": Gpt(("none", *_BASIC), "none"),
    "gpt-5.1-chat": _CHAT_VARIANT,
    "gpt-5.1-codex": Gpt((*_BASIC, "xhigh")),
    "gpt-5": Gpt(("minimal", *_BASIC)),
    "gpt-5-pro": Gpt(("high",), "high"),
    "gpt-5-chat": Gpt((), "none", 16_384),
    "gpt-4.1": Gpt((), "none", 32_768),
    "gpt-4o": Gpt((), "none", 16_384),
    "gpt-3.5": Gpt((), "none", 4096),
    "gpt-oss": Gpt(_BASIC),
    "o1": _O_SERIES,
    "o3": _O_SERIES,
    "o4": _O_SERIES,
}


def name(request):
    """Bedrock puts the vendor before a model's name."""
    return request.model.removeprefix("openai.")


def facts(request):
    """`None` for a name that says nothing, such as an Azure deployment called `prod`."""
    return by_prefix(_MODELS, name(request))


def is_closed_model(request):
    """OpenAI's own servers run it, wherever it is sold. Bedrock runs the open models with other software."""
    return request.host != "bedrock" or re.match(r"gpt-\d", name(request)) is not None


def reasons(request, effort):
    model = facts(request)
    return model is not None and (effort or model.default_effort) != "none"


def effort_objection(request, field, effort, *, never=()):
    model = facts(request)
    if model is None or effort is None:
        return None
    if not model.efforts:
        return f"Unsupported parameter: '{field}' is not supported with this model."
    allowed = [each for each in model.efforts if each not in never]
    if effort in allowed:
        return None
    return (
        f"Unsupported value: '{effort}' is not supported with the '{request.model}' model. "
        f"Supported values are: {', '.join(map(repr, allowed))}."
    )


def sampling_objection(request, effort):
    if not is_closed_model(request) or not reasons(request, effort):
        return None
    for field in ("temperature", "top_p"):
        if request.body.get(field) not in (None, 1):
            return f"Unsupported parameter: '{field}' is not supported with this model."
    return None


def name_objection(field, value):
    if re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", value):
        return None
    return f"Invalid '{field}': string does not match pattern. Expected 1 to 64 of a-z, A-Z, 0-9, _ and -."


def tool_schema_objection(function):
    schema = function.get("parameters")
    if not schema:
        return None
    if problem := schemas.openai_root(schema) or schemas.openai_arrays(schema):
        return f"Invalid schema for function '{function['name']}': {problem}"
    return None


def strict_objection(functions, output):
    """`output` is the object that holds the format's `name`, `schema` and `strict`."""
    for function in functions:
        if function.get("strict") and (problem := schemas.openai_strict(function["parameters"])):
            return f"Invalid schema for function '{function['name']}': {problem}"
    if output.get("strict") and (problem := schemas.openai_strict(output["schema"])):
        return f"Invalid schema for response_format '{output['name']}': {problem}"
    return None
