from agents import Agent, OpenAIChatCompletionsModel, Runner, function_tool, set_tracing_disabled
from openai import AsyncOpenAI

from script import MAX_TURNS, PROMPT, SYSTEM, OnDelta
from tools import TOOLS


class Driver:
    def __init__(self, base_url: str, model: str) -> None:
        set_tracing_disabled(True)
        self.agent = Agent(
            name="bench",
            instructions=SYSTEM,
            model=OpenAIChatCompletionsModel(model, AsyncOpenAI(base_url=base_url, api_key="mock")),
            tools=[function_tool(tool) for tool in TOOLS],
        )

    async def run(self) -> str:
        return str((await Runner.run(self.agent, PROMPT, max_turns=MAX_TURNS)).final_output)

    async def stream(self, on_delta: OnDelta) -> None:
        async for event in Runner.run_streamed(self.agent, PROMPT, max_turns=MAX_TURNS).stream_events():
            is_delta = event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
            if is_delta and on_delta(event.data.delta):
                break
