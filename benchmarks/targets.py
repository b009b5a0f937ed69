"""What is compared. Each target has a venv of the same name and a driver in `drivers/`."""

TARGETS = {  # name: the packages to install, whose versions are reported
    "agentrt": ["agentrt", "aiohttp"],
    "agno": ["agno", "openai"],
    "autoagents": ["autoagents-py"],
    "floor": ["aiohttp", "orjson"],
    "langchain": ["langchain", "langchain-openai", "openai"],
    "openai_agents": ["openai-agents", "openai"],
    "pydantic_ai": ["pydantic-ai-slim[openai]", "openai"],
    "strands": ["strands-agents[openai]", "openai"],
}
DEFAULT_TARGETS = ["agentrt", "agno", "autoagents", "floor"]
USUAL_DIALECT = "OpenAIChat"
OTHER_DIALECTS = {"autoagents": "OpenAIResponses"}  # Such a target is compared with agentrt on that dialect.
OUR_STORES = "agentrt_stores"
DURABLE_TARGETS = {  # Only for W6 and the durable table. Their drivers have a class for each database.
    OUR_STORES: ["agentrt[postgres]", "asyncpg"],
    "langgraph": [
        *("langgraph", "langgraph-checkpoint-sqlite", "langgraph-checkpoint-postgres", "psycopg[binary,pool]"),
        *("langchain", "langchain-openai", "openai"),
    ],
}
BILL_TARGETS = {"pydantic_ai_bill": ["pydantic-ai-slim[anthropic]", "pydantic-ai-harness"]}  # Only for bill.py.
PACKAGES = TARGETS | DURABLE_TARGETS | BILL_TARGETS
LOCKED = {"agentrt", OUR_STORES, "floor"}  # They follow the project's lock file, so they share a transport.
