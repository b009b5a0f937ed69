"""How often `search_tools` has the right tool in its first five, and how often a real model finds and calls it.

A catalogue is JSON: {"tools": [{"name", "description", "parameters"}], "queries": [{"query", "tool"}]}.
"""

import argparse
import asyncio
import itertools
import json
import random
import time
from pathlib import Path

from agentrt import Agent, AgentConfig, ModelError, Tool, ToolResult
from agentrt.testing import ScriptedModel, call
from agentrt.tools import defer

from models import chosen_model

ACTIONS = {"cancel": "Please cancel", "print": "I need a printed copy of", "archive": "Start archiving"}
THINGS = ["order", "invoice", "ticket", "booking", "contract", "shipment", "payment", "report", "policy", "lease"]
SYSTEM = (
    "You can do anything that the user asks. First call search_tools with the user's request as the query. "
    "Then call the tool that it finds. Never answer before you have called both."
)


def generated() -> dict:
    """A small and easy catalogue, which shows that the parts work."""
    tools, queries = [], []
    for (action, words), thing in itertools.product(ACTIONS.items(), THINGS):
        name = f"{action}_{thing}"
        parameters = {"type": "object", "properties": {"number": {"type": "integer"}}, "required": ["number"]}
        tools.append({"name": name, "description": f"{action.title()} one {thing}.", "parameters": parameters})
        queries.append({"query": f"{words} {thing} number {100 + len(queries)}.", "tool": name})
    return {"tools": tools, "queries": queries}


async def done(**_: object) -> str:
    return "Done."


async def first_five(tools: list[Tool], queries: list[dict]) -> None:
    agent = Agent(ScriptedModel(search_once), tools=[defer(tools)])
    hits = []
    for each in queries:
        result = await agent.run(each["query"])
        hits.append(each["tool"] in result.output.partition(": ")[2].split(", "))
    for label, part in (("all", hits), ("even", hits[::2]), ("odd", hits[1::2])):
        print(f"in the first five, {label} requests: {sum(part)} of {len(part)}, {sum(part) / max(len(part), 1):.1%}")


def search_once(request):
    """Search with the prompt, and answer with the result."""
    results = [message for message in request.messages if isinstance(message, ToolResult)]
    return results[0].text if results else call("search_tools", query=request.messages[0].text)


async def cpu(tools: list[Tool]) -> None:
    """The least CPU time of a one-turn run, over several rounds."""
    for label, added in (("none", []), (f"{len(tools)} tools", [defer(tools)])):
        agent = Agent(ScriptedModel(lambda request: "Hello."), tools=[Tool("own", "", {}, done), *added])
        rounds = []
        for _ in range(10):
            began = time.process_time()
            for _ in range(100):
                await agent.run("Hello")
            rounds.append((time.process_time() - began) / 100)
        print(f"CPU of a one-turn run, {label} deferred: {min(rounds) * 1e6:.0f} µs")


async def trials(model, tools: list[Tool], queries: list[dict]) -> None:
    config = AgentConfig(system_prompt=SYSTEM, max_turns=4, max_tokens=120)
    searched = called = 0
    async with Agent(model, tools=[defer(tools)], config=config) as agent:
        for each in queries:
            try:
                result = await agent.run(each["query"])
            except ModelError as error:
                print(f"  {each['tool']}: {error}", flush=True)
                continue
            messages = (await result.conversation.transcript()).messages
            outcomes = [(message.name, message.outcome) for message in messages if isinstance(message, ToolResult)]
            searched += ("search_tools", "ok") in outcomes
            called += (each["tool"], "ok") in outcomes
            print(f"  {each['tool']}: {outcomes}", flush=True)
    print(f"of {len(queries)} trials, the model searched in {searched}, and ran the right tool in {called}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("catalogue", nargs="?", type=Path, help="by default a small generated one")
    parser.add_argument("--trials", type=int, default=0, help="how many of the requests the local model gets")
    args = parser.parse_args()
    data = json.loads(args.catalogue.read_text()) if args.catalogue else generated()
    tools = [Tool(each["name"], each["description"], each["parameters"], done) for each in data["tools"]]
    asyncio.run(first_five(tools, data["queries"]))
    asyncio.run(cpu(tools))
    if args.trials:
        chosen = random.Random(0).sample(data["queries"], min(args.trials, len(data["queries"])))
        with chosen_model(None) as model:
            asyncio.run(trials(model, tools, chosen))


if __name__ == "__main__":
    main()
