"""The hosts behind `"host:model"`. A row is data."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from attrs import evolve, field, frozen


@frozen(kw_only=True)
class Quirks:
    """The defaults suit a server that nothing is known about."""

    max_tokens_field: str = "max_completion_tokens"
    asks_for_usage: bool = True
    """It takes `stream_options`."""
    reasoning: Literal["effort", "openrouter", "thinking", "template"] = "effort"
    formats: Literal["with_tools", "alone", "never"] = "alone"
    """When it takes a response schema natively."""
    reads_schema: bool = False
    """The model is shown a native schema. Otherwise it goes in the system prompt too."""
    forces_tools: bool = False
    """It can be made to call a tool."""
    disables_tools: bool = False
    """It honours "no tools" with the tools still listed, which keeps the prompt cache."""
    pdf: Literal["file", "file_or_url", "document_url", "never"] = "file"
    cache_marks_for: str | None = None
    """In Chat Completions, models whose names start with this take Anthropic's cache marks."""
    short_ids: bool = False
    """Call ids are exactly nine letters and digits."""
    user_after_tool: bool = True
    key_header: str | None = None
    keeps_alive: bool = True
    thinking_effort: str = "medium"
    """The effort that stands for `thinking=True`."""
    needs_reasoning: bool = False
    """A message with calls must have `reasoning_content`, if only an empty one."""
    calls_last: bool = False
    """In Responses, nothing may stand between a turn's calls."""


@frozen
class Host:
    dialect: Literal["chat", "responses", "anthropic", "gemini"]
    url: str | None
    key_variables: tuple[str, ...]
    quirks: Quirks
    url_variable: str | None = None
    url_suffix: str = ""
    """Added to the variable's value. `{model}` stands for the model's name."""
    local: bool = False
    """It needs no key."""
    api_version: tuple[str, str] | None = None
    """The variable that sets `?api-version=`, and its default."""
    other_paths: Mapping[str, str] = field(factory=dict)
    """Where on the same server its other dialects are, if not in the same place."""
    other_servers: tuple[str, ...] = ()


_VENDOR = Quirks(formats="with_tools", reads_schema=True, disables_tools=True)
_OPEN_MODELS = Quirks(max_tokens_field="max_tokens", pdf="never")
_TEMPLATE = evolve(_OPEN_MODELS, reasoning="template")

HOSTS: dict[str, Host] = {
    "openai": Host("responses", "https://api.openai.com/v1", ("OPENAI_API_KEY",), _VENDOR, "OPENAI_BASE_URL"),
    "anthropic": Host(
        "anthropic", "https://api.anthropic.com/v1", ("ANTHROPIC_API_KEY",), _VENDOR, "ANTHROPIC_BASE_URL", "/v1"
    ),
    "google": Host(
        "gemini",
        "https://generativelanguage.googleapis.com/v1beta",
        ("GOOGLE_API_KEY", "GEMINI_API_KEY"),
        Quirks(reads_schema=True, disables_tools=True, forces_tools=True),
        "GOOGLE_GEMINI_BASE_URL",
        "/v1beta",
        other_paths={"chat": "/v1beta/openai"},
    ),
    "azure": Host(
        "chat",
        None,
        ("AZURE_OPENAI_API_KEY",),
        evolve(_VENDOR, key_header="api-key"),
        "AZURE_OPENAI_ENDPOINT",
        "/openai/deployments/{model}",
        api_version=("OPENAI_API_VERSION", "2024-10-21"),
        other_paths={"responses": "/openai/v1"},
    ),
    "openrouter": Host(
        "chat",
        "https://openrouter.ai/api/v1",
        ("OPENROUTER_API_KEY",),
        Quirks(max_tokens_field="max_tokens", reasoning="openrouter", pdf="file_or_url", cache_marks_for="anthropic/"),
    ),
    "groq": Host(
        "chat",
        "https://api.groq.com/openai/v1",
        ("GROQ_API_KEY",),
        Quirks(formats="never", pdf="never"),
        "GROQ_BASE_URL",
        "/openai/v1",
    ),
    "mistral": Host(
        "chat",
        "https://api.mistral.ai/v1",
        ("MISTRAL_API_KEY",),
        evolve(
            _OPEN_MODELS,
            asks_for_usage=False,
            pdf="document_url",
            short_ids=True,
            user_after_tool=False,
            thinking_effort="high",
        ),
    ),
    "deepseek": Host(
        "chat",
        "https://api.deepseek.com",
        ("DEEPSEEK_API_KEY",),
        evolve(_OPEN_MODELS, reasoning="thinking", formats="never", needs_reasoning=True, calls_last=True),
        other_paths={"anthropic": "/anthropic/v1"},
    ),
    "cerebras": Host(
        "chat", "https://api.cerebras.ai/v1", ("CEREBRAS_API_KEY",), Quirks(pdf="never"), "CEREBRAS_BASE_URL", "/v1"
    ),
    "xai": Host("chat", "https://api.x.ai/v1", ("XAI_API_KEY",), Quirks(pdf="never")),
    "together": Host(
        "chat", "https://api.together.xyz/v1", ("TOGETHER_API_KEY",), _OPEN_MODELS, other_servers=("api.together.ai",)
    ),
    "huggingface": Host("chat", "https://router.huggingface.co/v1", ("HF_TOKEN",), _OPEN_MODELS),
    "ollama": Host("chat", "http://127.0.0.1:11434/v1", ("OLLAMA_API_KEY",), _OPEN_MODELS, "OLLAMA_HOST", "/v1", True),
    "llamacpp": Host(
        "chat",
        "http://127.0.0.1:8080/v1",
        ("LLAMA_API_KEY",),
        evolve(_TEMPLATE, keeps_alive=False),
        "LLAMACPP_BASE_URL",
        "/v1",
        True,
    ),
    "vllm": Host("chat", "http://127.0.0.1:8000/v1", ("VLLM_API_KEY",), _TEMPLATE, "VLLM_BASE_URL", "/v1", True),
    "lmstudio": Host(
        "chat", "http://127.0.0.1:1234/v1", ("LM_API_TOKEN",), _OPEN_MODELS, "LMSTUDIO_BASE_URL", "/v1", True
    ),
}
