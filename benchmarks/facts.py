"""How many planted facts survive a compaction, and how many the model can give back. Usage: facts.py [HOST:MODEL]

The default is the local model of `make demo`, which installs what it needs.
"""

import argparse
import asyncio
import random
import sys
from collections import Counter, defaultdict
from typing import NamedTuple

from agentrt import Agent, AgentConfig, Conversation, IncompleteRun
from agentrt.events import HistoryCompacted, ModelCompleted, ToolCompleted
from agentrt.middleware import Compaction
from agentrt.providers import Model
from agentrt.testing import EventRecorder, ScriptedModel, call
from agentrt.tools import recall

from models import chosen_model

WINDOW = 4096  # A summary gets an eighth of it.
KINDS = ("id", "amount", "instruction")
CUSTOMERS = ("Alder", "Birch", "Cedar", "Hazel", "Juniper", "Larch", "Maple", "Rowan")
FILLER = (
    "The parcel left the warehouse on time.",
    "The customer prefers to be contacted by email.",
    "The delivery address was checked and is unchanged.",
    "No complaint is open on this account.",
    "The packaging was reported to be intact.",
    "The account is billed at the end of each month.",
)
SYSTEM = "You audit invoices. Answer in one sentence. If a detail is no longer shown and a tool can find it, use it."


class Fact(NamedTuple):
    kind: str
    value: str
    question: str


async def plant(seed: int, invoices: int) -> tuple[str, list[Fact]]:
    """A saved conversation and its facts. None is in the first or newest prompt or the last turn, which are kept."""
    rng = random.Random(seed)
    records, facts = {}, []
    for name in rng.sample(CUSTOMERS, invoices):
        number, amount = f"INV-{rng.randrange(10_000, 100_000)}", f"{rng.uniform(100, 999):.2f}"
        before, after = (" ".join(rng.sample(FILLER, 3)) for _ in range(2))
        records[name] = f"{before} The invoice id of {name} is {number} and the amount due is ${amount}. {after}"
        facts.append(Fact("id", number, f"What is the invoice id of {name}?"))
        facts.append(Fact("amount", amount, f"What is the amount due from {name}?"))
    label = f"AUDIT-{rng.randrange(1000, 10_000)}"
    facts.append(Fact("instruction", label, "Which label did I tell you to put on the report?"))

    async def account(customer: str) -> str:
        """Look up a customer's account."""
        return records[customer]

    first, *rest = (call("account", customer=name) for name in records)
    agent = Agent(ScriptedModel([first, "I have begun.", *rest, "I have read them all.", "Not yet."]), tools=[account])
    conversation = Conversation()
    for prompt in (
        "Audit the open invoices, and then write a report.",
        f"Put the label {label} on the report. Carry on.",
        "Is the report written?",
    ):
        await agent.run(prompt, conversation=conversation)
    return conversation.to_json(), facts


def meter(tally: Counter[str], events: EventRecorder, *purposes: str) -> None:
    validating = False  # From the check onwards. These transcripts are summarised in one piece.
    for event in events.of(ModelCompleted):
        if event.purpose in purposes:
            tally.update(calls=1, input=event.usage.input_tokens, output=event.usage.output_tokens)
            if validating := validating or event.purpose == "summary_check":
                tally.update(check_input=event.usage.input_tokens, check_output=event.usage.output_tokens)


def score(tally: Counter[str], fact: Fact, text: str) -> None:
    tally[f"{fact.kind} planted"] += 1
    tally[fact.kind] += fact.value in text


async def compact(model: Model, saved: str, facts: list[Fact], tally: Counter[str], *, validate: bool) -> str | None:
    """`model` summarises and a script takes the turn, which shows its prompt. `None` if no summary was installed."""
    script, events = ScriptedModel(["Ready."], context_window=WINDOW), EventRecorder()
    conversation = Conversation.from_json(saved)
    await Agent(
        script,
        config=AgentConfig(compact_at_tokens=1, compact_keep_recent=1, compact_validate=validate),
        stack=lambda layers: [Compaction(model=model), *layers[1:]],
        observers=[events],
    ).run("I have some questions first.", conversation=conversation)
    meter(tally, events, "summary", "summary_check")
    if not (compactions := events.of(HistoryCompacted)):
        tally["failed"] += 1  # The prompt still holds every fact, so it is not scored.
        return None
    tally["rewritten"] += compactions[0].regenerated
    for fact in facts:
        score(tally, fact, "\n".join(message.text for message in script.requests[-1].messages))
    return conversation.to_json()


async def ask(model: Model, saved: str, fact: Fact, tally: Counter[str], *, with_recall: bool) -> None:
    events = EventRecorder()
    config = AgentConfig(system_prompt=SYSTEM, max_turns=3, max_tokens=WINDOW // 8)
    agent = Agent(model, tools=[recall] if with_recall else [], config=config, clock=None, observers=[events])
    result = await agent.run(fact.question, conversation=Conversation.from_json(saved))
    try:
        answer = result.output
    except IncompleteRun:  # A cut or blank answer is a miss.
        answer = ""
    score(tally, fact, answer)
    meter(tally, events, "turn")
    tally["recalls"] += len(events.of(ToolCompleted))


async def measure(model: Model, seeds: int, invoices: int) -> None:
    rows: defaultdict[str, Counter[str]] = defaultdict(Counter)
    off, on = rows["In the prompt, validation off"], rows["In the prompt, validation on"]
    try:
        for seed in range(seeds):
            print(f"Transcript {seed + 1} of {seeds}", file=sys.stderr)
            saved, facts = await plant(seed, invoices)
            await compact(model, saved, facts, off, validate=False)
            if (compacted := await compact(model, saved, facts, on, validate=True)) is not None:
                for fact in facts:
                    await ask(model, compacted, fact, rows["Answered, without `recall`"], with_recall=False)
                    await ask(model, compacted, fact, rows["Answered, with `recall`"], with_recall=True)
    finally:
        await model.aclose()

    print(f"{model.name}: {seeds} transcripts of {2 * invoices + 1} facts. Questions follow the validated summary.\n")
    print(
        "| Facts | Ids | Amounts | Instructions | Model calls | Input tokens | Output tokens |\n|---" + "|--:" * 6 + "|"
    )
    for name, tally in rows.items():
        found = [f"{tally[kind]}/{tally[f'{kind} planted']}" for kind in KINDS]
        print("|", " | ".join([name, *found, *(f"{tally[key]:,}" for key in ("calls", "input", "output"))]), "|")
    total = sum(rows.values(), Counter[str]())
    print(
        f"\nValidation took {on['check_input']:,} input and {on['check_output']:,} output tokens.",
        f"Summaries rewritten: {on['rewritten']}. Calls to `recall`: {total['recalls']}.",
        f"Failed compactions, not scored: {off['failed']} with validation off, {on['failed']} with it on.",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", nargs="?", metavar="HOST:MODEL")
    parser.add_argument("--seeds", type=int, default=3, help="how many transcripts")
    parser.add_argument("--invoices", type=int, default=3, choices=range(1, len(CUSTOMERS) + 1), help="in each")
    args = parser.parse_args()
    with chosen_model(args.model) as model:
        asyncio.run(measure(model, args.seeds, args.invoices))


if __name__ == "__main__":
    main()
