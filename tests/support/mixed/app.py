"""The application of a case. It keeps nothing in memory that it needs after a crash, so `play` may be called again."""

import asyncio
import random
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

from agentrt import (
    Agent,
    Approve,
    Audio,
    ConfigError,
    Conversation,
    ConversationBusy,
    Deny,
    Document,
    Image,
    ModelError,
    Refuse,
    StopCause,
    ToolContext,
    Toolset,
    UserMessage,
    events,
    tool,
)
from agentrt.stores import Worker
from agentrt.testing import EventRecorder
from agentrt.tools import Skills, WebSearch, defer
from tests.support.dialects import PNG
from tests.support.mixed.case import EDITED_CENTS, FORBIDDEN, SECRET, model_on
from tests.support.mixed.host import answer_to

SKILLS = Skills(Path(__file__).parent / "skills")
LOG = "ok\n" * 2000 + "disk 7 failed\n" + "ok\n" * 2000
REFUSAL = "I cannot help with that."
DECISIONS = {
    "approve": Approve(),
    "edit": Approve(arguments={"tag": "edit", "cents": EDITED_CENTS}),
    "deny": Deny(),
}
_POLL_S = 0.02


@dataclass
class Answer:
    text: str


# Tools. Each gets the `App` as its `deps`.


async def book(ctx: ToolContext, number: int, amount: Decimal, text: str) -> str:
    ctx.deps.effect(f"book {number} {amount} {text!a}", ctx)
    return f"booked {number + 1}"


@tool(idempotent=True)
async def stamp(ctx: ToolContext, tag: str) -> str:
    ctx.deps.effect(f"stamp {tag}", ctx)
    return f"stamped {tag}"


async def for_clerks(ctx: ToolContext) -> str:
    ctx.deps.effect("for_clerks", ctx)
    return "the clerk's result"


async def ship(ctx: ToolContext, number: int) -> str:
    """Send a parcel."""
    ctx.deps.effect(f"ship {number}", ctx)
    return "on its way"


async def destroy(ctx: ToolContext) -> None:
    """The model never finds this one."""
    ctx.deps.effect("destroy", ctx)


@tool(idempotent=True)
async def photograph() -> list:
    return ["the parcel's photograph", Image(PNG), Audio(b"RIFF....WAVE")]


@tool(idempotent=True, max_result_chars=1500)
async def read_log() -> str:
    return LOG


@tool(needs_approval=True)
async def pay(ctx: ToolContext, tag: str, cents: int) -> str:
    ctx.deps.effect(f"pay {tag} {cents}", ctx)
    return f"paid {cents}"


async def wire(ctx: ToolContext, amount: int) -> None:
    ctx.deps.effect("wire", ctx)


async def search(query: str) -> str:
    """Search the web."""
    return "nothing"


def wire_of_this_release(ctx):
    return [tool(wire, description=f"Wire so many {ctx.deps.currency}.", needs_approval=True)]


def screen(message, ctx):
    ctx.deps.step()
    if FORBIDDEN in message.text:
        raise Refuse(REFUSAL)
    return message.map_text(lambda text: text.replace(SECRET, "[e-mail]"))


def page_note(ctx):
    prompts = [message for message in ctx.transcript.messages if isinstance(message, UserMessage)]
    return f"The user is on page {number_of(prompts[-1]) // 2}."


def number_of(prompt):
    return int(prompt.text.split("-")[1])


class App:
    """`name` is that of the user, the conversation and the job. Tools write their effects in the file `effects`."""

    def __init__(self, case, ports, store, name, effects, *, leave_chance=0, step=lambda: None):
        self.case = case
        self.store = store
        self.name = name
        self.effects = Path(effects)
        self.leave_chance = leave_chance
        self.step = step
        self.rng = random.Random(case.seed)
        self.currency = "cents"
        self.subscriber = EventRecorder()
        self.conversations = []
        self.agent = self._first_agent(ports)

    def effect(self, line, ctx):
        with self.effects.open("a") as file:
            file.write(f"{line}\t{ctx.idempotency_key}\n")
        self.step()

    def _first_agent(self, ports):
        features = self.case.features
        first, spare, other = map(self._model, self.case.models, ports)
        policy = {"retry": {"max_attempts": 3, "initial_backoff_s": 0.001}}
        if "fallback" in features:
            policy["fallback"] = {"models": [spare]}
        if "hedge" in features:
            policy["fallback"] = {"models": [spare], "hedge_after_s": 0.05}
        config = {}
        if "compaction" in features:
            config = {"compact_at_tokens": self.rng.choice([500, 1200]), "compact_keep_recent": self.rng.choice([1, 2])}
        tools = self._tools()
        if "handoff" in features:
            second = Agent(other, name="second", instructions="You are the second.", tools=tools, policy=policy)
            tools = [*tools, second.as_handoff(description="Does the rest.")]
        return Agent(
            first,
            name="first",
            instructions="You are the first.",
            tools=tools,
            config=config,
            policy=policy,
            output_type=Answer if "partial output" in features else str,
            input_validator=screen if "validator" in features else None,
            context_note=page_note if "context note" in features else None,
            subscribers=[self.subscriber],
        )

    def _model(self, spec, port):
        return model_on(spec, port, stream=self.rng.choice([None, None, False]))

    def _tools(self):
        by_feature = {
            "toolset": Toolset(lambda ctx: [for_clerks]),
            "deferred": defer([ship, destroy]),
            "skills": SKILLS,
            "memory": self.store.memory(),
            "media": photograph,
            "large result": read_log,
            "approval": pay,
            "changed tool": Toolset(wire_of_this_release),
            "hosted": WebSearch(fallback=search),
        }
        return [book, stamp, *(each for feature, each in by_feature.items() if feature in self.case.features)]

    def prompt(self, message):
        text = f"JOB-{message}-0 Please."
        if "validator" in self.case.features:
            text += f" {FORBIDDEN}" if message == self.case.refused else f" I am {SECRET}"
        if "media" in self.case.features and message % 2:
            return [text, Image(PNG), Document.from_bytes(b"item,count\r\nlamp,2\r\n", name="orders.csv")]
        return text

    async def play(self):
        """Take every message to its end, from wherever an earlier process left it."""
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(self.agent)
            if self.case.way == "map":
                await self._map()
                return
            self.conversations = [Conversation() if self.case.way == "in memory" else self._stored()]
            if self.case.way == "inbox":
                await stack.enter_async_context(Worker(self.store, self.agent, options=lambda info: self._keywords()))
                await self._through_the_inbox()
            else:
                await self._one_by_one()

    def _stored(self):
        return self.store.conversation(self.name, user=self.name)

    def _keywords(self):
        return {"deps": self, "partial_output": "partial output" in self.case.features}

    async def _one_by_one(self):
        entries = await self.conversations[0].transcript()
        begun = sum(isinstance(entry, UserMessage) for entry in entries)
        if begun:
            await self._finish(self.conversations[0], begun - 1)
        for message in self.case.messages[begun:]:
            if self.case.way == "in memory":
                self.conversations = [Conversation.from_json(self.conversations[0].to_json())]
            [conversation] = self.conversations
            handle = self.agent.stream(self.prompt(message), conversation=conversation, **self._keywords())
            if not await self._read(handle, message):
                await self._finish(conversation, message)

    async def _map(self):
        job = self.agent.map(
            self.case.messages, prompt=self.prompt, store=self.store, job=self.name, user=self.name, deps=self
        )
        async with job:
            outcomes = [outcome async for outcome in job]
        assert sorted(outcome.key for outcome in outcomes) == list(self.case.messages)
        for outcome in outcomes:
            self.conversations.append(outcome.result.conversation)
            if outcome.error is None:
                self._check(outcome.result, outcome.key)
            elif outcome.key != self.case.refused:
                await self._finish(outcome.result.conversation, outcome.key)

    async def _through_the_inbox(self):
        [conversation] = self.conversations
        for message in self.case.messages:
            await conversation.send(self.prompt(message), key=str(message))
        while True:
            is_empty = not await conversation.queued()  # Before the state, so that a message between the two is seen.
            state = (await conversation.info()).state
            if state in ("live", "interrupted"):
                pass
            elif approvals := await self._decisions(conversation):
                with suppress(ConversationBusy):
                    await self.agent.stream_resume(conversation, approvals=approvals, **self._keywords()).detach()
            elif is_empty:
                return
            await asyncio.sleep(_POLL_S)

    async def _finish(self, conversation, message):
        """Resume the message's run, with any decisions that it waits for, until it has ended."""
        while True:
            try:
                approvals = await self._decisions(conversation)
                handle = self.agent.stream_resume(conversation, approvals=approvals or None, **self._keywords())
                if await self._read(handle, message):
                    return
            except ConversationBusy:  # A dead process still has the lease.
                await asyncio.sleep(_POLL_S)
            except ConfigError as error:
                assert message == self.case.refused, error
                assert "nothing to resume" in str(error)
                return

    async def _decisions(self, conversation):
        decisions = {}
        for call in await conversation.pending():
            if call.name == "wire":
                await self._approve_in_a_later_release(conversation, call)
            decisions[call.id] = DECISIONS[call.arguments.get("tag", "deny")]
        return decisions

    async def _approve_in_a_later_release(self, conversation, call):
        self.currency = "dollars"
        try:
            with suppress(ConfigError):
                await self.agent.resume(conversation, approvals={call.id: Approve()}, deps=self)
                raise AssertionError("a call was approved for a tool that the model was not shown")
        finally:
            self.currency = "cents"

    async def _read(self, handle, message):
        """Whether the run has ended for good. It has not if the reader left, the hosts failed, or a call waits."""
        seen = EventRecorder()
        leave_at = self.rng.randrange(1, 40) if self.rng.random() < self.leave_chance else None
        try:
            async with handle as run:
                async for event in run:
                    seen(event)
                    if len(seen.events) == leave_at:
                        return False
                result = await run.result()
        except ModelError as error:
            assert error.status != 400, error
            return False
        if result.stop_cause is StopCause.AWAITING_APPROVAL:
            return False
        self._check(result, message)
        if seen.events and result.stop_cause is StopCause.COMPLETED:
            self._check_reader(seen, message)
        return True

    def _check(self, result, message):
        """Guarantees 1 and 7: the answer is whole, or there is none."""
        if message == self.case.refused:
            assert (result.stop_cause, result.text) == (StopCause.REFUSED, REFUSAL)
        elif result.stop_cause is StopCause.COMPLETED:
            assert result.output in (answer_to(message), Answer(answer_to(message)))
        else:
            assert result.stop_cause is StopCause.TRUNCATED
            assert not result.has_output

    def _check_reader(self, seen, message):
        """Guarantee 2: the reader is left with the answer, and with nothing of an attempt that failed."""
        if not seen.of(events.ModelCompleted):  # The answer came before this resumption.
            return
        if "partial output" in self.case.features:
            assert seen.of(events.PartialOutput)[-1].value == {"text": answer_to(message)}
        else:
            *working, last = seen.text.split(" Working.")
            assert last == answer_to(message)
            assert len(set(working)) == len(working)
            assert all(each.count("STEP") == 1 for each in working)
