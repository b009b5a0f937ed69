"""What is compared. Each target has a venv of the same name and a driver in `drivers/`."""

TARGETS = {  # name: the packages to install, whose versions are reported
    "agentrt": ["agentrt", "httpx-aiohttp"],
    "agno": ["agno", "openai"],
    "floor": ["httpx-aiohttp", "orjson"],
    "langchain": ["langchain", "langchain-openai", "openai"],
    "openai_agents": ["openai-agents", "openai"],
    "pydantic_ai": ["pydantic-ai-slim[openai]", "openai"],
    "strands": ["strands-agents[openai]", "openai"],
}
DEFAULT_TARGETS = ["agentrt", "agno", "floor"]
LOCKED = {"agentrt", "floor"}  # Both follow the project's lock file, so that they run on the same transport.
