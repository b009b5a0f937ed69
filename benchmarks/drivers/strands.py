from openai import AsyncOpenAI
from strands import Agent, tool
from strands.models.openai import OpenAIModel

from script import PROMPT, SYSTEM, OnDelta
from tools import TOOLS


class Driver:
    """One shared client. By default Strands opens a new one for every request, which costs more."""

    def __init__(self, base_url: str, model: str) -> None:
        client = AsyncOpenAI(base_url=base_url, api_key="mock")
        self.plain = OpenAIModel(client=client, model_id=model, stream=False)
        self.streaming = OpenAIModel(client=client, model_id=model)
        self.tools = [tool(function) for function in TOOLS]

    def agent(self, model: OpenAIModel) -> Agent:
        """A Strands agent holds its conversation, so each run needs its own."""
        return Agent(model=model, system_prompt=SYSTEM, tools=list(self.tools), callback_handler=None)

    async def run(self) -> str:
        return str(await self.agent(self.plain).invoke_async(PROMPT)).removesuffix("\n")

    async def stream(self, on_delta: OnDelta) -> None:
        async for event in self.agent(self.streaming).stream_async(PROMPT):
            if event.get("data") and on_delta(event["data"]):
                break
