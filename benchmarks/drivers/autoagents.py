"""AutoAgents, whose core is in Rust. Its OpenAI backend speaks the Responses dialect.

Its sockets are not Python's, so the worker's loopback guard does not see them. It is given only the mock's address,
and the wheel's list of crates has no telemetry: that is a separate crate, `autoagents-telemetry`.
"""

from autoagents_py import AgentBuilder, AgentHandle, LLMBuilder, ReActAgent, SlidingWindowMemory, tool

from script import MAX_TURNS, PROMPT, SYSTEM, OnDelta
from tools import TOOLS

WINDOW = 2 * MAX_TURNS + 1  # The default of 20 messages would drop the history that the others send.


class Driver:
    def __init__(self, base_url: str, model: str) -> None:
        self.llm = LLMBuilder("openai").base_url(base_url).api_key("mock").model(model).build()
        self.spec = ReActAgent("bench", SYSTEM).tools([tool()(function) for function in TOOLS]).max_turns(MAX_TURNS)

    async def new_conversation(self) -> AgentHandle:
        """A handle owns its history, so each conversation needs its own."""
        return await AgentBuilder(self.spec).llm(self.llm).memory(SlidingWindowMemory(WINDOW)).build()

    async def run(self) -> str:
        handle = await self.new_conversation()
        return str((await handle.run(PROMPT))["response"])

    async def stream(self, on_delta: OnDelta) -> None:
        handle = await self.new_conversation()
        async for chunk in handle.run_stream(PROMPT):
            if not chunk["done"] and chunk["response"] and on_delta(chunk["response"]):
                break
