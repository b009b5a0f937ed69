"""The models that the tests send through the strict hosts. Between them they match every row of the profile table.

A name that ends in "via chat" or "via responses" speaks that dialect in place of the one that agentrt would choose.
"""

_BY_HOST = {
    "openai": """
        gpt-6.3-astra gpt-6.2-sol gpt-6.1-sol gpt-6.1-terra gpt-6-luna gpt-5.6-sol gpt-5.5 gpt-5.5-pro gpt-5.4
        gpt-5.3-chat-latest gpt-5.2 gpt-5.1 gpt-5.1-codex gpt-5-mini gpt-5-pro o3 gpt-4.1 gpt-4o gpt-3.5-turbo
    """,
    "anthropic": """
        claude-sonnet-5-6 claude-opus-5-6 claude-sonnet-5-5 claude-opus-5-5 claude-haiku-5-5 claude-fable-5-2
        claude-fable-5 claude-opus-5 claude-sonnet-5 claude-opus-4-8 claude-sonnet-4-6 claude-opus-4-5
        claude-haiku-4-5 claude-sonnet-4-0 claude-3-5-haiku-latest claude-3-haiku-20240307
    """,
    "google": """
        gemini-helium gemini-4-neon gemini-4-argon gemini-3.8-flash gemini-3.5-flash-lite gemini-3.1-pro-preview
        gemini-3-pro-preview gemini-3-flash-preview gemini-flash-latest gemini-2.5-pro gemini-2.5-flash
        gemini-2.5-flash-lite gemini-2.0-flash gemma-4-31b-it gemma-3-27b-it gemini-2.5-flash-image
    """,
    "azure": "gpt-6.1-sol gpt-5.6-sol gpt-4o prod mistral-medium-2505",
    "bedrock": """
        anthropic.claude-opus-5-5 anthropic.claude-haiku-4-5 openai.gpt-5.6-luna openai.gpt-oss-120b
        openai.gpt-oss-safeguard-20b qwen.qwen3-32b
    """,
    "vertex": "gemini-3.8-flash gemini-2.5-flash claude-sonnet-5-6 claude-sonnet-4-5@20250929",
    "openrouter": """
        anthropic/claude-sonnet-5.5 anthropic/claude-haiku-4.5 ~anthropic/claude-sonnet-latest openai/gpt-6.1-sol
        openai/o3 google/gemini-3.8-flash x-ai/grok-4.7 mistralai/mistral-large-4-0 z-ai/glm-5.3
        moonshotai/kimi-k2-thinking google/gemini-2.5-flash
    """,
    "groq": "openai/gpt-oss-120b qwen/qwen3.8-27b qwen/qwen3-32b minimaxai/minimax-m2.7 llama-3.3-70b-versatile",
    "mistral": """
        mistral-large-latest mistral-medium-latest mistral-small-2506 magistral-medium-latest codestral-latest
        zai-glm-5-3 deepseek-v4-1-flash-1017
    """,
    "deepseek": "deepseek-v4-flash deepseek-reasoner deepseek-chat",
    "cerebras": "gpt-oss-120b kimi-k3 qwen-3.8-27b zai-glm-4.7 llama-3.3-70b",
    "xai": "grok-4.7 grok-4.3 grok-4.20 grok-3-mini",
    "together": "moonshotai/Kimi-K2.6",
    "huggingface": "deepseek-ai/DeepSeek-R1",
    "ollama": "qwen3 gpt-oss:20b",
    "llamacpp": "granite-4.0-350m",
    "vllm": "Qwen/Qwen3-32B mistralai/Mistral-Small-3.2-24B-Instruct-2506",
    "lmstudio": "gemma-4-31b",
}

MODELS = [
    *(f"{host}:{name}" for host, names in _BY_HOST.items() for name in names.split()),
    "openai:gpt-4o-audio-preview",
    "openai:gpt-5.5 via chat",
    "openai:gpt-4o via chat",
    "google:gemini-2.5-pro via chat",
    "deepseek:deepseek-v4-flash via responses",
]
SEARCHERS = [
    "openai:gpt-4o-search-preview",
    "groq:groq/compound",
    "xai:grok-4.3 via responses",
    "openrouter:openai/gpt-6.1-sol via responses",
]
"""Further models that are asked only to search. Some take no functions."""
