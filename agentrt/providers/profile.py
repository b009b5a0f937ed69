"""`Profile`: the facts about one model on one host. Encoders and decoders read these, and never a model's name."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias, get_args

from attrs import frozen

from agentrt.core.fields import Check, Checked, flag, integer, number, one_of, setting, text
from agentrt.core.prices import USUAL_SEARCH_PRICE

Dialect: TypeAlias = Literal["chat", "responses", "anthropic", "gemini"]
"""A wire format: Chat Completions, Responses, Anthropic's Messages, or Gemini's."""
Thinks: TypeAlias = Literal["never", "on_request", "by_default", "always"]
"""When a model reasons."""
ReasoningField: TypeAlias = Literal["effort", "openrouter", "thinking", "template"]
"""`reasoning_effort` alone, OpenRouter's `reasoning`, `thinking.type`, or the template's `enable_thinking`."""
ThinkingOff: TypeAlias = Literal["disabled", "between_tools", "omitted"]
"""The `thinking.type` that turns thinking off, or `omitted` if no field is sent."""
StaleThinking: TypeAlias = Literal["accepted", "dropped", "refused"]
"""What a host does with thinking whose prompt has since changed."""
ThinkTags: TypeAlias = Literal["never", "paired", "lone"]
"""Which tags in a reply's text mark reasoning."""
Availability: TypeAlias = Literal["always", "without_reasoning", "never"]
"""Whether a feature can be used, which may depend on whether the model reasons."""
CapField: TypeAlias = Literal["max_tokens", "max_completion_tokens"]
"""The two names that Chat Completions has for the cap on output tokens."""
Formats: TypeAlias = Literal["with_tools", "alone", "never"]
"""When a host takes a response schema."""
SchemaRules: TypeAlias = Literal["any", "openai", "anthropic", "gemini", "plain"]
"""The keys of `schemas.RULES`."""
ForcedCalls: TypeAlias = Literal["honoured", "unreliable", "refused"]
"""What a host does when it is told that the model must call a tool."""
PdfForm: TypeAlias = Literal["file", "file_or_url", "document_url", "never"]
"""The content parts in which a Chat Completions host may take a PDF."""
Documents: TypeAlias = Literal["as_text", "text_files", "office"]
"""How a model takes a `Document`."""
HostedForm: TypeAlias = Literal["usual", "openrouter", "groq", "xai"]
"""How hosted tools are declared: as the dialect's own vendor does it, or in one host's way."""

_WEB_OPTIONS = ("allowed_domains", "blocked_domains", "max_uses")
_HOSTED_OPTIONS = {
    "web_search": (*_WEB_OPTIONS, "user_location"),
    "web_fetch": _WEB_OPTIONS,
    "code_execution": (),
    "file_search": ("max_results",),
    "image_generation": ("aspect_ratio",),
}


def with_options(*kinds: str, but: str = "") -> tuple[str, ...]:
    """For `Profile.hosted_tools`: these kinds of tool, each with every option but the one that is named."""
    options = [f"{kind}.{option}" for kind in kinds for option in _HOSTED_OPTIONS[kind] if option != but]
    return (*kinds, *options)


LEVELS = ("minimal", "low", "default", "medium", "high", "xhigh", "max")
"""Every effort level that some host has, lowest first. `default` is Groq's word for "on"."""


def _choice(kind: Any, default: str) -> Any:
    return setting(one_of(*get_args(kind)), default)


def _list_of(check: Check) -> Check:
    def check_each(value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple):
            raise ValueError("a list")
        return tuple(map(check, value))

    return check_each


@frozen(kw_only=True, cache_hash=True, repr=False)
class Profile(Checked):
    """What a model accepts on its host. The defaults suit a server that nothing is known about.

    A model has its own as `model.profile`. To correct a fact, name it when you build the model:

    ```python
    from agentrt import providers

    model = providers.model("vllm:my-model", profile={"efforts": ["low", "high"], "think_tags": "paired"})
    assert model.profile.efforts == ("low", "high")
    ```

    Each field is a keyword, and a key that `profile=` takes. A fact that is given there is never adapted after a
    refusal. An invalid value raises `ConfigError`. The fields, by subject:

    - The host: `dialect`, `context_window`, `cuts_long_prompts`.
    - Reasoning: `thinks`, `efforts`, `top_effort_without_thinking`, `reasoning_field`, `thinking_budget`,
      `thinking_off`, `summarises_reasoning`, `encrypts_reasoning`, `takes_reasoning_back`, `needs_reasoning`,
      `needs_signatures`, `stale_thinking`, `think_tags`.
    - Caps and sampling: `max_tokens_field`, `most_output_tokens`, `temperature`.
    - Tools and schemas: `chat_tools`, `forced_calls`, `disables_tools`, `formats`, `reads_schema`, `schema_rules`,
      `strict_tools`, `strict_formats`.
    - Hosted tools: `hosted_tools`, `hosted_form`, `hosted_with_functions`, `most_domains`,
      `reports_hosted_calls`, `code_tool_version`, `sees_made_images`, `has_own_tools`.
    - The form of a request: `pdf`, `images`, `short_ids`, `user_after_tool`, `calls_last`, `stream`,
      `asks_for_usage`, `keeps_alive`, `vertex_version`.
    - The prompt cache: `cache_marks`, `hour_marks`, `takes_cache_key`, `cache_retention`.
    - Other media: `audio`, `video`, `documents`, `file_ids`.
    - Money: `search_price`, `priority_price`, `flex_price`.
    """

    dialect: Dialect = _choice(Dialect, "chat")
    """The API that `"host:model"` speaks."""
    context_window: int | None = setting(integer(1), None)
    """In tokens. If it is known, a history that the host finds too long is compacted."""
    cuts_long_prompts: bool = setting(flag, False)
    """The server drops part of a prompt that is too long, and answers as if it had not. Ollama does."""

    # Reasoning
    thinks: Thinks = _choice(Thinks, "on_request")
    """When the model reasons. One that does so `always` cannot be told not to."""
    efforts: tuple[str, ...] = setting(_list_of(one_of(*LEVELS)), ("low", "medium", "high", "xhigh", "max"))
    """The effort levels that it has. Empty if it takes no such field."""
    top_effort_without_thinking: str = setting(one_of(*LEVELS), "max")
    """On Claude, the highest effort that goes with thinking turned off."""
    reasoning_field: ReasoningField = _choice(ReasoningField, "effort")
    """How Chat Completions is told to reason."""
    thinking_budget: bool = setting(flag, False)
    """On Claude and Gemini, thinking is set by a number of tokens, not by a level."""
    thinking_off: ThinkingOff = _choice(ThinkingOff, "disabled")
    """How thinking is turned off: by this `thinking.type` on Claude, or by no field at all."""
    summarises_reasoning: bool = setting(flag, True)
    """It can be asked for a readable form of its reasoning."""
    encrypts_reasoning: bool = setting(flag, True)
    """In Responses, it can be asked to include `reasoning.encrypted_content`."""
    takes_reasoning_back: bool = setting(flag, True)
    """Its earlier reasoning and signatures are sent back to it."""
    needs_reasoning: bool = setting(flag, False)
    """A message with calls must have `reasoning_content`, if only an empty one."""
    needs_signatures: bool = setting(flag, False)
    """In Chat Completions, a message with calls must have `reasoning_details`, if only Gemini's stand-in."""
    stale_thinking: StaleThinking = _choice(StaleThinking, "accepted")
    """What becomes of Claude's thinking once the prompt before it has changed. It is `dropped` only on request."""
    think_tags: ThinkTags = _choice(ThinkTags, "paired")
    """Whether tags in its text mark reasoning. With `lone`, a closing tag with no opening one does too."""

    # Caps and sampling
    max_tokens_field: CapField = _choice(CapField, "max_tokens")
    """The name of the cap in Chat Completions."""
    most_output_tokens: int | None = setting(integer(1), None)
    """The highest cap that it accepts. A higher one is lowered to this."""
    temperature: Availability = _choice(Availability, "always")
    """When it takes a temperature other than 1."""

    # Tools and schemas
    chat_tools: Availability = setting(one_of("always", "without_reasoning"), "always")
    """When it takes tools in Chat Completions."""
    forced_calls: ForcedCalls = _choice(ForcedCalls, "unreliable")
    """What it does with `tool_choice="required"`. If that is `refused`, such a request is not sent."""
    disables_tools: bool = setting(flag, False)
    """It honours "no tools" with the tools still listed, which keeps the prompt cache."""
    formats: Formats = _choice(Formats, "alone")
    """When it takes a response schema natively: also `with_tools`, only `alone` without them, or `never`."""
    reads_schema: bool = setting(flag, False)
    """The model is shown a native schema. Otherwise it goes in the system prompt too."""
    schema_rules: SchemaRules = _choice(SchemaRules, "any")
    """Whose limits on keywords and property names hold. `plain` keeps to what every host takes."""
    strict_tools: bool = setting(flag, False)
    """It can hold a call's arguments to the tool's schema."""
    strict_formats: bool = setting(flag, True)
    """It can hold an answer to its schema."""

    # Hosted tools
    hosted_tools: tuple[str, ...] = setting(_list_of(one_of(*with_options(*_HOSTED_OPTIONS))), ())
    """The kinds that it has, such as `web_search`, and their options, such as `web_search.max_uses`."""
    hosted_form: HostedForm = _choice(HostedForm, "usual")
    """How they are declared."""
    hosted_with_functions: bool = setting(flag, True)
    """It takes them beside functions or a response schema. If not, a schema goes in the system prompt."""
    has_own_tools: bool = setting(flag, False)
    """Its host runs tools that no request lists, as a search model's does."""
    most_domains: int | None = setting(integer(1), None)
    """The longest list of allowed or blocked domains."""
    reports_hosted_calls: bool = setting(flag, False)
    """On Gemini, it takes `includeServerSideToolInvocations`."""
    code_tool_version: str = setting(text, "20260120")
    """On Claude, the date in the type of the code execution tool."""
    sees_made_images: bool = setting(flag, False)
    """It is sent the images that another model made. If not, it is told that there were some."""

    # The form of a request
    pdf: PdfForm = _choice(PdfForm, "file")
    """How Chat Completions takes a PDF. With `file` it takes the bytes only, and no URL."""
    images: bool = setting(flag, True)
    """Whether it takes images. If not, a prompt with one raises `ModelError`, and nothing is sent."""
    cache_marks: bool = setting(flag, False)
    """It takes Anthropic's `cache_control`."""
    hour_marks: bool = setting(flag, True)
    """Its cache marks take a `ttl` of an hour."""
    takes_cache_key: bool = setting(flag, False)
    """It takes OpenAI's `prompt_cache_key`."""
    cache_retention: bool = setting(flag, False)
    """It takes OpenAI's `prompt_cache_retention`."""
    short_ids: bool = setting(flag, False)
    """Call ids are exactly nine letters and digits."""
    user_after_tool: bool = setting(flag, True)
    """A user's message may come straight after a tool's result."""
    calls_last: bool = setting(flag, False)
    """In Responses, nothing may stand between a turn's calls."""
    stream: bool | None = setting(flag, None)
    """Whether it must stream, or must not. `None` if it can do either."""
    asks_for_usage: bool = setting(flag, True)
    """In Chat Completions, it takes `stream_options`."""
    keeps_alive: bool = setting(flag, True)
    """A connection can be used again after a reply."""
    vertex_version: str | None = setting(text, None)
    """For Claude on Vertex AI: the version that the body names. The model's name then goes in the URL."""

    # Other media
    audio: bool = setting(flag, False)
    """Whether it takes `Audio`."""
    video: bool = setting(flag, False)
    """Whether it takes `Video`."""
    documents: Documents = _choice(Documents, "as_text")
    """A text document goes `as_text` in the message, or as one of its `text_files`. `office` adds Office files."""
    file_ids: str | None = setting(text, None)
    """The host whose file ids it takes, if it takes any."""

    # Money
    search_price: float = setting(number(0), USUAL_SEARCH_PRICE)
    """US dollars for a thousand web searches, for where the model's prices do not say."""
    priority_price: float = setting(number(0), 1)
    """The priority tier's price as a multiple of the list price, for where the price list has no such tier."""
    flex_price: float = setting(number(0), 1)
    """The flex tier's price as a multiple of the list price, for where the price list has no such tier."""
