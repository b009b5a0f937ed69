"""The table of profiles. Every row that matches a model applies, from top to bottom, so a later row wins.

A family's first row has the facts of its newest model, and older models follow as exceptions. So a name that is
newer than this table gets the newest facts.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from agentrt.providers.profile import Dialect, Profile, with_options


class Row:
    """Facts, and the models that they hold for. An empty `models`, `hosts` or `in_dialect` matches any.

    In `models`, `gpt-5` matches `gpt-5-mini` but not the later version `gpt-5.6`, while `gpt-5*` matches both.
    `*-image` matches a name that has `-image` anywhere.
    Among `hosts`, `None` stands for a server that was given only by its URL.
    """

    def __init__(
        self,
        source: str,
        *,
        models: str = "",
        hosts: tuple[str | None, ...] = (),
        in_dialect: Dialect | None = None,
        **facts: Any,
    ) -> None:
        self.source = source
        """Where the facts were read."""
        self.models = models.replace(".", "-").split()
        """Patterns of names, with `-` for every separator."""
        self.hosts = hosts
        """The names of the hosts that it holds on."""
        self.in_dialect = in_dialect
        """The one dialect that it holds in, or `None` for all."""
        self.facts = facts
        """Values for fields of `Profile`."""

    def matches(self, host: str | None, names: tuple[str, ...], dialect: str | None) -> bool:
        """Whether the facts hold for this model. `names` are as `spellings` gives them."""
        if self.hosts and host not in self.hosts:
            return False
        if self.in_dialect not in (None, dialect):
            return False
        return not self.models or any(_is_named(name, pattern) for name in names for pattern in self.models)


def _is_named(name: str, pattern: str) -> bool:
    if pattern.startswith("*"):
        return pattern[1:] in name
    if not name.startswith(pattern.rstrip("*")):
        return False
    if pattern.endswith("*") or name == pattern:
        return True
    separator = name[len(pattern)]
    following = name[len(pattern) + 1 :].partition("-")[0]
    is_minor_version = following.isdigit() and len(following) <= 2
    return separator == "-" and not is_minor_version


def spellings(name: str) -> tuple[str, ...]:
    """A model's name with and without what gateways put before it, and with `-` for every separator."""
    full = name.lower().removeprefix("~")
    vendor = r"^(ft:|([a-z-]+\.)?(anthropic|openai|deepseek|qwen|mistral|moonshotai|minimax|zai)\.)"
    bare = re.sub(vendor, "", full.rpartition("/")[2])
    return tuple({re.sub(r"[.:@_ ]", "-", spelling) for spelling in (full, bare)})


def profile_for(host: str | None, name: str, dialect: Dialect | None, own: Mapping[str, Any]) -> Profile:
    """The facts for this model with the user's `own` on top. With no `dialect`, the table chooses that too."""
    if dialect is None:
        dialect = Profile(**{**_facts(host, name, None), **own}).dialect
    return Profile(**{**_facts(host, name, dialect), **own, "dialect": dialect})


def _facts(host: str | None, name: str, dialect: Dialect | None) -> dict[str, Any]:
    facts: dict[str, Any] = {}
    names = spellings(name)
    for row in ROWS:
        if row.matches(host, names, dialect):
            facts |= row.facts
    return facts


# Sources
_OPENAI = "pydantic-ai-slim 2.85 profiles/openai.py; sizes from litellm 1.116"
_CLAUDE = "pydantic-ai-slim 2.85 profiles/anthropic.py; windows from genai-prices 0.4.2"
_GEMINI = "pydantic-ai-slim 2.85 profiles/google.py; sizes and tiers from litellm 1.116"
_GROK = "pydantic-ai-slim 2.85 profiles/grok.py"
_GROQ = "pydantic-ai-slim 2.85 profiles/groq.py; groq 1.7"
_MISTRAL = "pydantic-ai-slim 2.85 providers/mistral.py; mistralai 3.14"
_CEREBRAS = "pydantic-ai-slim 2.85 providers/cerebras.py"
_MANTLE = "pydantic-ai-slim 2.85 providers/bedrock_mantle.py; anthropic 2.25"
_AZURE = "pydantic-ai-slim 2.85 providers/azure.py"
_OPENROUTER = "pydantic-ai-slim 2.85 providers/openrouter.py"
_SIGNATURES = "the OpenRouter providers of Roo Code and Cline"
_PRICES = "genai-prices 0.4.2"
_RECORDED = "requests and replies recorded by the contributors to Pydantic AI"
_LIVE = "llama-server 9222 and Ollama 0.24"
_GROQ_TOOLS = "groq 1.7; pydantic-ai-slim 2.85 models/groq.py"
_GROK_TOOLS = "litellm 1.116 llms/xai/responses; pydantic-ai-slim 2.85 profiles/grok.py"
_OPENROUTER_TOOLS = "OpenRouter's SDK reference, WebSearchServerToolConfig and WebFetchServerToolConfig"
_GEMINI_TOOLS = "google-genai 3.12; pydantic-ai-slim 2.85 models/google.py"

# Effort levels
_TO_HIGH = ("low", "medium", "high")
_TO_XHIGH = (*_TO_HIGH, "xhigh")
_TO_MAX = (*_TO_XHIGH, "max")

# Families and their hosts. A self-hosted server may give any name to any model, so it is not among these.
_GPT = "gpt-3* gpt-4* gpt-5* gpt-6* gpt-7* gpt-8* gpt-9* chatgpt-* o1 o3 o4"
_GPT_HOSTS = ("openai", "azure", "bedrock", "openrouter", None)
_CLAUDE_HOSTS = ("anthropic", "bedrock", "vertex", "openrouter", None)
_GEMINI_HOSTS = ("google", "vertex", "openrouter", None)
_SELF_HOSTED = ("ollama", "llamacpp", "vllm", "lmstudio")
_VENDOR: dict[str, Any] = {"formats": "with_tools", "reads_schema": True, "disables_tools": True, "think_tags": "never"}


def _gpt(models: str, **facts: Any) -> Row:
    return Row(_OPENAI, models=models, hosts=_GPT_HOSTS, **facts)


def _claude(models: str, **facts: Any) -> Row:
    return Row(_CLAUDE, models=models, hosts=_CLAUDE_HOSTS, **facts)


def _gemini(models: str, **facts: Any) -> Row:
    return Row(_GEMINI, models=models, hosts=_GEMINI_HOSTS, **facts)


_GPT_5_6 = "gpt-5.5 gpt-5.6 gpt-6-sol gpt-6-luna gpt-6.1-terra"
_GPT_AUDIO = "gpt-audio* gpt-4o-audio* gpt-4o-mini-audio*"
_GPT_5_1 = "gpt-5.1 gpt-5.2 gpt-5.3 gpt-5.4"
_WITHOUT_RETENTION = "gpt-4.1-mini gpt-4.1-nano gpt-5-mini gpt-5-nano gpt-5-pro gpt-5-chat"
_GPT_4 = "gpt-3* gpt-4* chatgpt-* gpt-5-chat"
_CLAUDE_4_7 = "claude-opus-4-7 claude-opus-4-8"
_CLAUDE_4_6 = "claude-opus-4-6 claude-sonnet-4-6"
_CLAUDE_4_5 = "claude-opus-4-5 claude-sonnet-4-5 claude-haiku-4-5"
_CLAUDE_4 = "claude-3* claude-4* claude-opus-4 claude-opus-4-0 claude-opus-4-1 claude-sonnet-4 claude-sonnet-4-0"
_MISTRAL_FAMILY = "mistral* ministral* magistral* codestral* devstral*"
_ALWAYS_THINK_ON_OPENROUTER = """
    claude-sonnet-5-5 gpt-5.2-codex gpt-6.1-terra-pro gpt-astra-latest gpt-sol-latest grok-latest
    glm-5.3 glm-latest glm-flash-latest minimax-m2* minimax-m3.1 kimi-k2-thinking kimi-k2.7-code deepseek-r1*
    qwen3.8-max qwen3-235b-a22b-thinking qwen3-next-80b-a3b-thinking muse-* step-3* step-5* sonar-reasoning-pro
"""
_GEMINI_2 = "gemini-1* gemini-2*"
_GEMINI_IMAGE = "*-image *nano-banana"
_SEARCH_MODELS = "*-search-preview *-search-api"
_GOOGLE = ("google", "vertex", None)

# Hosted tools
_WEB = ("web_search", "web_fetch")
_OPENAI_TOOLS = with_options(*_WEB, "code_execution", "file_search", "image_generation", but="blocked_domains")
_CLAUDE_TOOLS = with_options(*_WEB, "code_execution")
_GOOGLE_TOOLS = (*_WEB, *with_options("code_execution", "file_search"))
_VERTEX_TOOLS = (*_WEB, "web_search.blocked_domains", "code_execution")
_IMAGES = with_options("image_generation")
_DOMAIN_SEARCH = (*_WEB, "code_execution", "web_search.allowed_domains", "web_search.blocked_domains")
_XAI_TOOLS = (*_DOMAIN_SEARCH, "web_fetch.allowed_domains", "web_fetch.blocked_domains")
_CHAT_SEARCH = ("web_search", "web_search.user_location")


def _on_gemini(models: str, hosts: tuple[str | None, ...] = _GOOGLE, **facts: Any) -> Row:
    return Row(_GEMINI_TOOLS, models=models, hosts=hosts, in_dialect="gemini", **facts)


ROWS = (
    # Dialects, on any server
    Row("anthropic 2.25", in_dialect="anthropic", schema_rules="anthropic", cache_marks=True, thinking_budget=True),
    Row("google-genai 3.12", in_dialect="gemini", schema_rules="gemini", efforts=_TO_XHIGH),
    # Hosts, whatever the model
    Row("openai 3.77", hosts=("openai", "azure"), max_tokens_field="max_completion_tokens", **_VENDOR),
    Row("openai 3.77", hosts=("openai", "azure"), schema_rules="openai", priority_price=2, flex_price=0.5),
    # `OPENAI_BASE_URL` may name any server. The rows for GPT below hold for OpenAI's own models.
    Row("openai 3.77", hosts=("openai",), dialect="responses", max_tokens_field="max_tokens", think_tags="paired"),
    Row(_AZURE, hosts=("azure",), pdf="never", think_tags="paired"),
    Row("anthropic 2.25", hosts=("anthropic",), dialect="anthropic", **_VENDOR),
    Row(_GEMINI, hosts=("google", "vertex"), dialect="gemini", priority_price=1.8, flex_price=0.5),
    Row(_GEMINI, hosts=("google", "vertex"), reads_schema=True, disables_tools=True, forced_calls="honoured"),
    Row(_GEMINI, hosts=("google", "vertex"), in_dialect="gemini", think_tags="never"),
    Row(_RECORDED, hosts=("openrouter",), reasoning_field="openrouter", pdf="file_or_url"),
    Row(_RECORDED, hosts=("groq", "cerebras", "xai"), max_tokens_field="max_completion_tokens", pdf="never"),
    Row(_RECORDED, hosts=("together", "huggingface", "deepseek", "bedrock", *_SELF_HOSTED), pdf="never"),
    Row(_RECORDED, hosts=("together", "huggingface", "bedrock", "cerebras"), efforts=_TO_HIGH),
    Row(_GROQ, hosts=("groq",), formats="never", efforts=_TO_HIGH),
    Row(_MISTRAL, hosts=("mistral",), asks_for_usage=False, pdf="document_url", efforts=("high",)),
    Row(_MISTRAL, hosts=("mistral",), short_ids=True, user_after_tool=False),
    Row(_RECORDED, hosts=("deepseek",), reasoning_field="thinking", formats="never", efforts=("low", "high", "max")),
    Row(_RECORDED, hosts=("deepseek",), thinks="by_default", needs_reasoning=True, calls_last=True),
    Row(_LIVE, hosts=_SELF_HOSTED, think_tags="lone"),
    Row(_LIVE, hosts=("ollama",), cuts_long_prompts=True, efforts=_TO_HIGH),
    Row(_LIVE, hosts=("llamacpp", "vllm"), reasoning_field="template"),
    Row(_LIVE, hosts=("llamacpp",), keeps_alive=False),
    # GPT
    _gpt(_GPT, thinks="always", efforts=_TO_MAX, temperature="without_reasoning", chat_tools="without_reasoning"),
    _gpt(_GPT, context_window=922_000, most_output_tokens=128_000, max_tokens_field="max_completion_tokens"),
    _gpt(_GPT, schema_rules="openai", strict_tools=True, **_VENDOR),
    _gpt(_GPT_5_6, thinks="by_default"),
    _gpt("gpt-5.5", efforts=_TO_XHIGH),
    _gpt(_GPT_5_1, thinks="on_request", efforts=_TO_XHIGH, context_window=272_000),
    _gpt("gpt-5.1", efforts=_TO_HIGH),
    _gpt("gpt-5", efforts=("minimal", *_TO_HIGH), context_window=272_000),
    _gpt("gpt-5-codex gpt-5.1-codex", thinks="always", efforts=_TO_HIGH),
    _gpt("gpt-5.2-pro gpt-5.4-pro gpt-5.5-pro", thinks="always", efforts=("medium", "high", "xhigh")),
    _gpt("gpt-5-pro", efforts=("high",)),
    _gpt("gpt-5.1-chat gpt-5.2-chat gpt-5.3-chat", thinks="always", efforts=("medium",), context_window=128_000),
    _gpt("o1 o3 o4", efforts=_TO_HIGH, context_window=200_000, most_output_tokens=100_000),
    _gpt(_GPT_4, thinks="never", context_window=None, most_output_tokens=None),
    _gpt("gpt-4o", context_window=128_000, most_output_tokens=16_384),
    _gpt("gpt-4.1", context_window=1_000_000, most_output_tokens=32_768),
    _gpt("gpt-3* gpt-4 gpt-4o-2024-05-13", formats="never", strict_tools=False),
    _gpt("gpt-5 gpt-5.1 gpt-5.2 gpt-5.3 gpt-5.5 o1 o3 o4", chat_tools="always"),
    Row(_OPENAI, models=_GPT, hosts=("azure", "bedrock"), dialect="responses"),
    Row("openai 3.77", models=_GPT, hosts=("openai",), takes_cache_key=True),
    Row("openai 3.77", models=_GPT, hosts=("azure",), in_dialect="responses", takes_cache_key=True),
    Row("openai 3.77", models=f"gpt-4.1 gpt-5 {_GPT_5_1}", hosts=("openai",), cache_retention=True),
    Row("openai 3.77", models=_WITHOUT_RETENTION, hosts=("openai",), cache_retention=False),
    # Claude
    _claude("claude-*", thinks="always", efforts=_TO_MAX, thinking_budget=False, stale_thinking="dropped"),
    _claude("claude-*", temperature="never", forced_calls="refused", most_output_tokens=128_000),
    _claude("claude-*", context_window=1_000_000, schema_rules="anthropic", strict_tools=True, **_VENDOR),
    _claude("claude-sonnet-5-5", thinking_off="between_tools"),
    _claude("claude-sonnet-5-5 claude-haiku-5-5 claude-opus-5", top_effort_without_thinking="high"),
    _claude("claude-sonnet-5-5 claude-haiku-5-5 claude-opus-5 claude-sonnet-5", thinks="by_default"),
    _claude("claude-haiku-5-5", forced_calls="unreliable"),
    _claude("claude-fable-5 claude-mythos-5 claude-opus-5 claude-sonnet-5", stale_thinking="accepted"),
    _claude("claude-fable-5 claude-mythos-5 claude-opus-5 claude-sonnet-5", forced_calls="unreliable"),
    _claude(f"{_CLAUDE_4_7} {_CLAUDE_4_6} {_CLAUDE_4_5} {_CLAUDE_4}", thinks="on_request"),
    _claude(f"{_CLAUDE_4_7} {_CLAUDE_4_6} {_CLAUDE_4_5} {_CLAUDE_4}", stale_thinking="accepted"),
    _claude(f"{_CLAUDE_4_7} {_CLAUDE_4_6} {_CLAUDE_4_5} {_CLAUDE_4}", forced_calls="unreliable"),
    _claude(f"{_CLAUDE_4_6} {_CLAUDE_4_5} {_CLAUDE_4}", temperature="without_reasoning"),
    _claude(_CLAUDE_4_6, efforts=(*_TO_HIGH, "max")),
    _claude(f"{_CLAUDE_4_5} {_CLAUDE_4}", thinking_budget=True, efforts=(), context_window=200_000),
    _claude(_CLAUDE_4_5, most_output_tokens=64_000),
    _claude("claude-opus-4-5", efforts=_TO_HIGH),
    _claude(_CLAUDE_4, most_output_tokens=32_000, formats="never", strict_tools=False),
    _claude("claude-sonnet-4 claude-sonnet-4-0 claude-3-7*", most_output_tokens=64_000),
    _claude("claude-3-5*", most_output_tokens=8192, thinks="never"),
    _claude("claude-3-haiku claude-3-opus", most_output_tokens=4096, thinks="never"),
    Row(_MANTLE, models="claude-*", hosts=("bedrock", "vertex"), dialect="anthropic", priority_price=1, flex_price=1),
    Row("anthropic 2.25", hosts=("vertex",), in_dialect="anthropic", vertex_version="vertex-2023-10-16"),
    Row(_RECORDED, models="anthropic/*", hosts=("openrouter",), cache_marks=True),
    # Gemini
    _gemini("gemini-*", thinks="always", efforts=_TO_XHIGH, context_window=1_048_576),
    _gemini("gemini-*", schema_rules="gemini", strict_tools=True, formats="with_tools", think_tags="never"),
    _gemini("gemini-3*", efforts=("minimal", *_TO_HIGH), most_output_tokens=65_536),
    _gemini("gemini-3.1-pro gemini-3.7* gemini-3.8* gemini-3.9* gemini-4-argon gemini-4-carbon", efforts=_TO_HIGH),
    _gemini("gemini-flash* gemini-pro*", efforts=_TO_HIGH, most_output_tokens=65_536),
    _gemini("gemini-3-pro", efforts=("low", "high")),
    _gemini("gemini-helium", efforts=("minimal", *_TO_XHIGH)),
    _gemini(_GEMINI_2, thinks="never", formats="alone", strict_tools=False),
    _gemini("gemini-2.5*", thinks="always", thinking_budget=True, efforts=("minimal", *_TO_XHIGH)),
    _gemini("gemini-2.5*", most_output_tokens=65_536),
    _gemini(
        "gemini-2.5-flash-lite gemini-3.1-flash-lite gemini-3.5-flash-lite", thinks="on_request", thinking_off="omitted"
    ),
    _gemini("gemini-2.5-flash-image", thinks="never"),
    Row(_PRICES, models="gemini-*", hosts=("google", "vertex"), search_price=14),
    Row(_PRICES, models=_GEMINI_2, hosts=("google", "vertex"), search_price=35),
    _gemini("gemma-2* gemma-3*", thinks="never"),
    _gemini("gemma-4*", thinks="always", efforts=("minimal", "high")),
    Row(_SIGNATURES, models="gemini-*", hosts=("openrouter",), needs_signatures=True),
    Row(_SIGNATURES, models=_GEMINI_2, hosts=("openrouter",), needs_signatures=False),
    Row(_RECORDED, hosts=("google", "vertex"), in_dialect="chat", think_tags="paired", strict_tools=False),
    # Grok
    Row(_GROK, models="grok-*", hosts=("xai", "openrouter"), thinks="always", efforts=_TO_HIGH, think_tags="never"),
    Row(_GROK, models="grok-4.3 grok-latest grok-4 grok-4.1 grok-3", hosts=("xai", "openrouter"), thinks="by_default"),
    Row(_GROK, models="grok-3-mini", hosts=("xai", "openrouter"), efforts=("low", "high")),
    Row(_GROK, models="grok-4.20 grok-build-0* grok-code* grok-2*", hosts=("xai",), thinks="always", efforts=()),
    # Mistral
    Row(_MISTRAL, hosts=("mistral",), takes_cache_key=True),
    Row(_MISTRAL, models="mistral-large*", hosts=("mistral", "openrouter"), thinks="always", efforts=_TO_HIGH),
    Row(_MISTRAL, models="zai-glm-* glm-*", hosts=("mistral",), thinks="always", efforts=("low", "high")),
    Row(_MISTRAL, models="deepseek-*", hosts=("mistral",), efforts=("low", "high", "xhigh")),
    Row(
        _MISTRAL, models="codestral* ministral* devstral* pixtral* voxtral* open-*", hosts=("mistral",), thinks="never"
    ),
    Row(_MISTRAL, models="mistral-large-2* mistral-medium-25* mistral-small-25*", hosts=("mistral",), thinks="never"),
    Row(_MISTRAL, models="codestral* mistral-code* voxtral* zai-glm-5* glm-5*", hosts=("mistral",), images=False),
    Row(_MISTRAL, models=_MISTRAL_FAMILY, hosts=("azure", "vllm"), short_ids=True, user_after_tool=False),
    Row(_AZURE, models=_MISTRAL_FAMILY, hosts=("azure",), max_tokens_field="max_tokens"),
    # Open models
    Row(_GROQ, models="gpt-oss*", thinks="always", efforts=_TO_HIGH, think_tags="paired"),
    Row(_GROQ, models="gpt-oss* qwen3.6* qwen3.8*", hosts=("groq",), formats="alone"),
    Row(_GROQ, models="qwen3*", hosts=("groq",), thinks="by_default", efforts=("default",)),
    Row(_GROQ, models="minimax-m2* muse-spark*", hosts=("groq",), thinks="always", efforts=()),
    Row(_GROQ, models="llama* compound*", hosts=("groq", "cerebras"), thinks="never"),
    Row(_CEREBRAS, models="kimi-k3* zai-glm-5.3", hosts=("cerebras",), thinks="always", efforts=("low", "high", "max")),
    Row(_CEREBRAS, models="qwen-3.8* zai-glm-4*", hosts=("cerebras",), thinks="by_default"),
    Row("their chat templates", models="deepseek-r1* qwq* qwen3* qwen-3* glm-* minimax-m* kimi-k*", think_tags="lone"),
    Row(_OPENROUTER, models=_ALWAYS_THINK_ON_OPENROUTER, hosts=("openrouter",), thinks="always"),
    # Media. A server that is known only by its URL is taken for a gateway to the vendor of the model that it names.
    Row(_RECORDED, hosts=("openai",), file_ids="openai"),
    Row(_RECORDED, models=_GPT, hosts=("openai", None), file_ids="openai", documents="office"),
    Row("openai 3.77", hosts=("azure",), file_ids="azure"),
    Row(_RECORDED, models=_GPT_AUDIO, hosts=_GPT_HOSTS, dialect="chat"),
    Row(_RECORDED, models=_GPT_AUDIO, hosts=_GPT_HOSTS, in_dialect="chat", audio=True, images=False),
    Row(_RECORDED, models="claude-*", hosts=_CLAUDE_HOSTS, in_dialect="anthropic", documents="text_files"),
    Row(_RECORDED, models="claude-*", hosts=("anthropic", None), in_dialect="anthropic", file_ids="anthropic"),
    Row(_RECORDED, hosts=("google", None), in_dialect="gemini", file_ids="google"),
    Row(_RECORDED, models="gemini-*", in_dialect="gemini", audio=True, video=True, documents="text_files"),
    Row(_RECORDED, models="gemini-*", hosts=_GEMINI_HOSTS, in_dialect="chat", audio=True),
    Row(_RECORDED, models="gemini-*", hosts=("openrouter",), in_dialect="chat", video=True),
    # Hosted tools. Bedrock has none.
    Row("openai 3.77", hosts=("openai", "azure"), in_dialect="responses", hosted_tools=_OPENAI_TOOLS),
    Row("openai 3.77", models=_GPT, hosts=(None,), in_dialect="responses", hosted_tools=_OPENAI_TOOLS),
    _gpt("gpt-3* gpt-4", hosted_tools=()),
    Row(_OPENAI, models=_SEARCH_MODELS, hosts=("openai", "azure", None), dialect="chat", hosted_with_functions=False),
    Row(_OPENAI, models=_SEARCH_MODELS, hosts=("openai", "azure", None), in_dialect="chat", hosted_tools=_CHAT_SEARCH),
    Row("anthropic 2.25", hosts=("anthropic",), in_dialect="anthropic", hosted_tools=_CLAUDE_TOOLS),
    Row("anthropic 2.25", models="claude-*", hosts=(None,), in_dialect="anthropic", hosted_tools=_CLAUDE_TOOLS),
    Row(_CLAUDE, hosts=("vertex",), in_dialect="anthropic", hosted_tools=with_options("web_search")),
    _claude(_CLAUDE_4, code_tool_version="20250825"),
    _on_gemini("gemini-*", ("google", None), hosted_tools=_GOOGLE_TOOLS, reports_hosted_calls=True),
    _on_gemini("gemini-*", ("vertex",), hosted_tools=_VERTEX_TOOLS),
    _on_gemini(_GEMINI_2, hosted_with_functions=False, reports_hosted_calls=False),
    _on_gemini(_GEMINI_IMAGE, hosted_tools=("web_search", *_IMAGES)),
    _on_gemini(_GEMINI_IMAGE, hosted_with_functions=False, reports_hosted_calls=False),
    _on_gemini("gemini-2.5-flash-image", hosted_tools=_IMAGES),
    Row(_OPENROUTER_TOOLS, hosts=("openrouter",), in_dialect="chat", hosted_tools=with_options(*_WEB)),
    Row(_OPENROUTER_TOOLS, hosts=("openrouter",), in_dialect="responses", hosted_tools=with_options(*_WEB)),
    Row(_OPENROUTER_TOOLS, hosts=("openrouter",), hosted_form="openrouter"),
    Row(_GROQ_TOOLS, models="compound*", hosts=("groq",), in_dialect="chat", hosted_tools=_DOMAIN_SEARCH),
    Row(_GROQ_TOOLS, models="compound*", hosts=("groq",), hosted_form="groq", hosted_with_functions=False),
    Row(_GROQ_TOOLS, models="compound*", hosts=("groq", None), has_own_tools=True),
    Row(_OPENAI, models=_SEARCH_MODELS, has_own_tools=True),
    Row("OpenRouter's docs", models="sonar* *-online", hosts=("openrouter", None), has_own_tools=True),
    Row(_GROK_TOOLS, hosts=("xai",), in_dialect="responses", hosted_tools=_XAI_TOOLS),
    Row(_GROK_TOOLS, hosts=("xai",), hosted_form="xai", most_domains=5),
    Row(_GROK_TOOLS, models="grok-2* grok-3*", hosts=("xai",), hosted_tools=()),
    Row("litellm 1.116", models=f"{_GPT} claude-* gemini-*", sees_made_images=True),
    Row("litellm 1.116", models=f"gpt-3* gpt-4 o1-mini o3-mini *-audio {_SEARCH_MODELS}", sees_made_images=False),
    # Gateways translate or drop what their model lacks, and none is known to pass strict tools on.
    Row(_RECORDED, hosts=("openrouter", None), temperature="always", chat_tools="always", strict_tools=False),
    Row(_RECORDED, hosts=("openrouter", None), in_dialect="chat", max_tokens_field="max_tokens", disables_tools=False),
    Row(_RECORDED, hosts=("openrouter", None), in_dialect="chat", formats="alone", reads_schema=False),
)
"""The table itself. For each fact, the last row that matches wins."""
