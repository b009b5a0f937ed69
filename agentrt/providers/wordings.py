"""How hosts word the errors that need an action of their own. Each is a regular expression, matched in any case.

They come from the vendors' SDKs, the error tables of pydantic-ai-slim 2.85 and litellm 1.116, and recorded traffic.
"""


def _any_of(*patterns: str) -> str:
    return "|".join(patterns)


SPENT_QUOTA = _any_of(
    # OpenAI
    r"insufficient_quota|billing_hard_limit|billing_not_active|credit_balance_exhausted",
    r"(spend|usage)_limit_(reached|exceeded)",
    # Anthropic
    r"credit balance is too low|reached your (specified )?(\w+ )?(API )?(usage|spend) limits?",
    # Gemini and Cerebras count some quotas by the day. A limit by the minute passes, so "quota" is not enough.
    r'"quotaId":"[^"]*PerDay|spend(ing)? cap|credits are depleted|enable billing|per day limit exceeded',
    # Z.ai
    r'"code":"?(1113|130[89]|131[013-9]|132[01])\b',
    # Moonshot, DeepSeek, OpenRouter, xAI, Hugging Face, Bedrock and LiteLLM
    r"exceeded_current_quota|insufficient.(balance|credits?|funds)|requires more credits|key limit exceeded",
    r"used all available credits|monthly (spending limit|included credits)|ServiceQuotaExceeded",
    r"budget has been exceeded|budget_exceeded|ExceededBudget|out of credits",
    r"free-models-per-day|too many tokens per day|account.{0,60}is suspended|余额不足",
)
"""The account has run out of credit or quota, so a retry will not help."""

OVERFLOW = _any_of(
    # OpenAI, and the many servers that copy it
    r"context_length_exceeded|maximum context (length|limit)",
    r"exceed(s|ed)? (the |your )?(model's )?(max(imum)? )?context",
    r"input tokens exceed|(content|input|text|output).{0,3}: string too long",
    # Anthropic and Bedrock
    r"(prompt|input) (is )?too long|request_too_large|too many input tokens|input tokens, limit is",
    # Gemini
    r"input token count.{0,80}exceeds|maximum number of tokens allowed|request payload size exceeds",
    # Groq, Cerebras, xAI, Moonshot, Z.ai, MiniMax, Alibaba and Cohere
    r"reduce the length of the (messages|prompt|input)|maximum prompt length|exceeded model token limit",
    r"prompt exceeds max length|context window exceeds limit|range of input length should be|too many tokens",
    # llama.cpp, LM Studio, vLLM and Text Generation Inference
    r"exceeds the available context size|exceed_context_size_error|context size has been exceeded",
    r"(greater|longer) than the (model's )?(maximum )?(context|model) length|context length of only",
    r"max_new_tokens.? must be <=|inputs.? must have less than|exceeds the maximum allowed (input )?length",
    r"(max_tokens|max_completion_tokens).? is too large.+input tokens|max_tokens must be at least 1, got -",
    # Vertex AI, Volcengine, GitHub and others
    r"input token count is \d+ but|input length \d+ exceeds|exceed max message tokens",
    r"prompt token count of \d+ exceeds|request body too large",
)
"""The prompt is too long for the model."""

THROTTLED = r"please wait|throttl|per minute|rate.limit"
"""An error that says this is about a rate, even if it speaks of too many tokens."""

_MEDIA = r"(images?|image_url|image_?data|pdfs?|documents?|files?|file_data|media.type|mime.?type)"
BAD_MEDIA = _any_of(
    rf"(invalid|unsupported|corrupt(ed)?|malformed)[ _]+(base64[ _]|input )?{_MEDIA}\b",
    rf"(could not|cannot|unable to|failed to) (process|decode|load|parse|read|download|fetch) (\w+ ){{0,3}}{_MEDIA}\b",
    rf"\b{_MEDIA}\b.{{0,60}}(exceeds?|too (large|big|small)|not (supported|enabled|valid)|no pages|only supported)",
    rf"(does not|doesn't) support (\w+ )?({_MEDIA}|vision|multimodal)\b|no endpoints found that support image",
    r"\.(image|document|pdf)\.source|image_parse_error|maximum of \d+ PDF pages|too many images",
    r"unknown variant .image_url|messages\[\d+\]\.content must be a string",
    r"(error|timeout) while downloading|cannot fetch content from|audio input is not supported|not a multimodal model",
)
"""The host cannot take an image or a file in the prompt."""

BANNED_CONTENT = _any_of(
    r"content.(filter|policy|management|moderation|exists risk)|prompt was flagged|usage polic(y|ies)",
    r"ResponsibleAIPolicyViolation",
    r"data_inspection_failed|inappropriate content|input was flagged|unsafe or sensitive content|considered high risk",
)
"""The host's moderation refused the prompt."""

SET_UP = r"schema|tools(\[|\.\d)|function.?declarations|response_format|api.?key"
"""An error that says this is about the request's tools or key, even if a tool's name has `image` or `file` in it."""

BAD_CALL = _any_of(
    r"tool_use_failed|output_parse_failed|malformed_function_call",  # Groq, and Gemini through a gateway
    r"error parsing tool call|failed to parse input at pos",  # Ollama and llama.cpp
    r"invalid sequence as part of ToolUse|failed to generate tool.call",  # Bedrock and Cerebras
)
"""The model wrote a call that the host could not parse."""
