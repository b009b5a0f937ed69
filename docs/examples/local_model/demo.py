"""An agent whose first tool's result feeds its second: `python -m local_model.demo [host:name]`.

With no argument it runs on the local model. With one it uses that model, and downloads nothing.
"""

import argparse
import asyncio
import os
import re
import signal
import sys
from typing import Any

from agentrt import Agent, AgentConfig, AgentError, PayloadCapture, RunResult, StopCause, ToolError
from agentrt.events import AttemptDiscarded, TextDelta, ToolCompleted, ToolStarted
from agentrt.providers import OpenAIChat

from . import Unavailable, serve

# A model this small is sensitive to wording: with "user id" it passes the name as the id and skips the look-up.
SYSTEM = "You are a helpful assistant. Use the tools to answer."
PROMPT = "Find Alice Smith's account and tell me its balance."

ACCOUNTS = {"alice smith": "AC-4821", "bob jones": "AC-1937"}
BALANCES = {"AC-4821": "317.42 USD", "AC-1937": "58.10 USD"}


async def find_account(name: str) -> str:
    """Find a customer's account number from their name."""
    if account_number := ACCOUNTS.get(name.strip().lower()):
        return account_number
    raise ToolError(f"No customer is named {name!r}.")


async def get_balance(account_number: str) -> str:
    """Get the balance of an account number."""
    if balance := BALANCES.get(account_number):
        return balance
    raise ToolError(f"There is no account {account_number!r}. Call find_account to get the number.")


TOOLS = [find_account, get_balance]


def printable(text: str) -> str:
    """Drop what a terminal would act on: control characters other than newline and tab, and bidi overrides."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", "", text)


def one_line(text: str) -> str:
    return " ".join(printable(text).split())


class Screen:
    """Streamed text, with whole lines in between."""

    def __init__(self) -> None:
        self._mid_line = False

    def write(self, text: str) -> None:
        if text := printable(text):
            print(text, end="", flush=True)
            self._mid_line = not text.endswith("\n")

    def end_line(self) -> None:
        if self._mid_line:
            self.write("\n")

    def line(self, text: str) -> None:
        self.end_line()
        self.write(one_line(text) + "\n")


async def run_task(model: str | OpenAIChat) -> RunResult[Any]:
    agent = Agent(model, tools=TOOLS, config=AgentConfig(system_prompt=SYSTEM, max_turns=6))
    screen = Screen()
    screen.line(f"> {PROMPT}")
    try:
        async with agent, agent.stream(PROMPT, capture=PayloadCapture(tool_io=True)) as run:
            async for event in run:
                match event:
                    case TextDelta(text=text):
                        screen.write(text)
                    case ToolStarted(name=name, arguments=arguments):
                        screen.line(f"[call] {name} {arguments}")
                    case ToolCompleted(name=name, result=result):
                        screen.line(f"[result] {name}: {result}")
                    case AttemptDiscarded():
                        screen.line("[discarded] Ignore that unfinished reply.")
            return await run.result()
    finally:
        screen.end_line()


def run_locally() -> RunResult[Any]:
    with serve() as server:
        # A proxy cannot reach this machine's loopback address.
        bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        if bypass != "*":
            os.environ["no_proxy"] = f"{bypass},127.0.0.1" if bypass else "127.0.0.1"
        model = OpenAIChat(server.name, base_url=server.base_url, host="llamacpp", temperature=0)
        return asyncio.run(run_task(model))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m local_model.demo", description=__doc__)
    parser.add_argument("model", nargs="?", metavar="host:name", help="for example openai:gpt-6.1-sol")
    model = parser.parse_args().model
    try:
        result = asyncio.run(run_task(model)) if model else run_locally()
    except Unavailable as error:
        sys.exit(one_line(f"{error} (Check the network, or use a hosted model: make demo MODEL=host:name)"))
    except AgentError as error:
        sys.exit(one_line(f"{type(error).__name__}: {error}"))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    usage = result.usage
    print(f"\nAnswer: {printable(result.text)}")
    print(f"Stop cause: {result.stop_cause.name}")
    print(f"Usage: {usage.input_tokens} input tokens ({usage.cached_tokens} cached), {usage.output_tokens} output")
    if result.stop_cause is not StopCause.COMPLETED:
        sys.exit(f"The run did not complete: it stopped with {result.stop_cause.name}.")


if __name__ == "__main__":
    main()
