"""Messages that are sent to a stored conversation, and what a worker makes of them."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest

from agentrt import Agent, Approve, ConfigError, Conversation, FinishRun, Image, StopCause, ToolContext, tool
from agentrt.stores import EventsUnavailable, InboxFull, Worker, inbox
from agentrt.testing import Reply, ScriptedModel, call
from tests.stores.helpers import Gate, echo, echoing, ending, texts, until
from tests.support.databases import store_at

pytestmark = pytest.mark.real_time


async def test_messages_wait_for_a_worker_and_are_answered_in_order(address):
    async with store_at(address) as store:
        conversation = store.conversation("c", tenant="acme", user="ann")
        picture = Image(b"\x89PNG....", media_type="image/png")
        runs = [await conversation.send(prompt) for prompt in ("one \0 \ud800", ["two", picture], "three")]
        queued = await conversation.queued()
        assert [(message.id, message.text) for message in queued[1:]] == [(runs[1].id, "two"), (runs[2].id, "three")]
        assert queued[1].media == (picture,)
        assert await conversation.messages() == []
    async with store_at(address) as store, Worker(store, echoing()):
        last = await ending(store.run(runs[2].id, tenant="acme", user="ann"))
        assert (last.run_id, last.stop_cause) == (runs[2].id, StopCause.COMPLETED)
        conversation = store.conversation("c", tenant="acme", user="ann")
        assert (await texts(conversation))[1::2] == ["re: one \0 \ud800", "re: two", "re: three"]
        assert await conversation.queued() == []


async def test_one_key_is_one_message_however_and_whenever_it_is_sent(address):
    async with store_at(address) as store, store_at(address) as other:
        sent = await asyncio.gather(*(each.conversation("c").send("Hi", key="k") for each in [store, other] * 10))
        assert len({run.id for run in sent}) == 1
        async with Worker(store, echoing()):
            await ending(sent[0])
            assert (await store.conversation("c").send("Hi", key="k")).id == sent[0].id
            assert (await ending(await store.conversation("d").send("Ho", key="k"))).run_id != sent[0].id
        assert await texts(store.conversation("c")) == ["Hi", "re: Hi"]


async def test_a_later_message_can_be_withdrawn_until_it_is_due(address):
    async with store_at(address) as store, Worker(store, echoing()):
        conversation = store.conversation()
        soon = datetime.now(UTC) + timedelta(seconds=0.5)
        never = await conversation.send("never", at=soon + timedelta(days=1), key="k")
        later = await conversation.send("later", at=soon)
        await ending(await conversation.send("now"))
        assert (await ending(later)).time >= soon.timestamp()
        assert [(message.key, message.at) for message in await conversation.queued()] == [("k", soon + timedelta(1))]
        assert not await conversation.withdraw(later.id)
        assert not await store.conversation().withdraw(never.id)
        assert await conversation.withdraw(never.id)
        with pytest.raises(EventsUnavailable):
            await ending(never)
        again = await conversation.send("again", at=soon + timedelta(days=1), key="k")
        assert await again.cancel()
        assert await texts(conversation) == ["now", "re: now", "later", "re: later"]


async def test_a_message_is_either_withdrawn_or_answered(address):
    async def race(store, steps):
        conversation = store.conversation()
        run = await conversation.send("Hi")
        await asyncio.sleep(steps / 500)
        if await conversation.withdraw(run.id):
            await asyncio.sleep(0.3)
            assert await texts(conversation) == []
        else:
            await ending(run)
            assert await texts(conversation) == ["Hi", "re: Hi"]

    async with store_at(address) as store, Worker(store, echoing()):
        await asyncio.gather(*(race(store, steps) for steps in range(60)))


@pytest.mark.parametrize("when_busy", ["queue", "steer", "interrupt"])
async def test_only_a_message_that_interrupts_denies_a_pending_approval(address, when_busy):
    paid = []
    pay = tool(lambda: paid.append(1), name="pay", needs_approval=True)
    agent = Agent(ScriptedModel(lambda r: call("pay") if r.messages[-1].text == "Pay." else echo(r)), tools=[pay])
    async with store_at(address) as store, Worker(store, agent):
        conversation = store.conversation()
        assert (await ending(await conversation.send("Pay."))).stop_cause is StopCause.AWAITING_APPROVAL
        thanks = await conversation.send("Thanks!", when_busy=when_busy)
        if when_busy != "interrupt":
            await ending(await store.conversation().send("The worker has had its chance."))
            [pending] = await conversation.pending()
            await agent.stream_resume(conversation, approvals={pending.id: Approve()}).detach()
        await ending(thanks)
        assert paid == ([] if when_busy == "interrupt" else [1])
        assert (await texts(conversation))[-1] == "re: Thanks!"


async def test_a_message_steers_a_run_in_another_process_that_has_no_worker(address):
    gate = Gate()
    async with store_at(address) as store, store_at(address) as other:
        first = await gate.agent.stream("wait", conversation=store.conversation("c")).detach()
        await gate.entered.wait()
        await other.conversation("c").send("queued")
        steering = await other.conversation("c").send("steering", when_busy="steer")
        await until(lambda: any(writer.has_arrivals for writer in store._keeper.leases.writers.values()))
        gate.opened.set()
        assert (await ending(steering)).run_id == first.id
        assert await texts(other.conversation("c")) == ["wait", "steering", "re: steering"]
        assert [message.text for message in await other.conversation("c").queued()] == ["queued"]


@pytest.mark.parametrize("how", ["cancelled", "finished"])
async def test_a_steering_message_that_its_run_cannot_answer_gets_its_own(address, how):
    gate = Gate(then=FinishRun("done"))
    async with store_at(address) as store, Worker(store, gate.agent):
        conversation = store.conversation()
        first = await conversation.send("wait")
        await gate.entered.wait()
        late = await conversation.send("late", when_busy="steer")
        await until(lambda: any(writer.has_arrivals for writer in store._keeper.leases.writers.values()))
        if how == "cancelled":
            assert await first.cancel()
        gate.opened.set()
        assert (await ending(late)).run_id == late.id
        assert await texts(conversation) == ["wait", "late", "re: late"]


async def test_a_message_that_interrupts_is_answered_next_and_the_queue_stays(address):
    gate = Gate()
    async with store_at(address) as store, Worker(store, gate.agent):
        conversation = store.conversation()
        first = await conversation.send("wait")
        await gate.entered.wait()
        queued = await conversation.send("queued")
        await conversation.send("urgent", when_busy="interrupt")
        assert (await ending(first)).stop_cause is StopCause.CANCELLED
        await ending(queued)
        assert await texts(conversation) == ["wait", "urgent", "re: urgent", "queued", "re: queued"]


async def test_a_sub_agents_tool_sends_to_the_conversation_that_it_is_in(address):
    async def remind(ctx: ToolContext) -> str:
        await ctx.conversation.send(f"Reminder for {ctx.user}", key=ctx.idempotency_key)
        return "set"

    child = Agent(ScriptedModel([call("remind"), "Set."]), tools=[remind], name="child")
    lead = Agent(
        ScriptedModel([call("child", task="Remind."), "OK.", Reply("Now!")]), tools=[child.as_tool(description="d")]
    )
    async with store_at(address) as store, Worker(store, lead):
        conversation = store.conversation(user="ann")
        await conversation.send("Remind me.")
        await until(lambda: texts(conversation), ["Remind me.", "OK.", "Reminder for ann", "Now!"])


async def test_a_full_inbox_refuses_even_a_crowd_and_loses_nothing(address):
    async with store_at(address) as store, store_at(address) as other:
        await store.conversation("c").send("first", key="k")
        for _ in range(inbox.MOST_MESSAGES - 11):
            await store.conversation("c").send("more")
        sends = (each.conversation("c").send("last") for each in [store, other] * 15)
        outcomes = await asyncio.gather(*sends, return_exceptions=True)
        assert sum(isinstance(outcome, InboxFull) for outcome in outcomes) == 20
        queued = await store.conversation("c").queued()
        assert len(queued) == inbox.MOST_MESSAGES
        assert (await store.conversation("c").send("first", key="k")).id == queued[0].id


@pytest.mark.parametrize(
    ("keywords", "error"),
    [
        ({"prompt": "  "}, "empty"),
        ({"prompt": "x" * 17 * 2**20}, "too large.*16 MiB"),
        ({"at": datetime(2030, 1, 1)}, "no time zone"),
        ({"at": 5}, "datetime"),
        ({"when_busy": "wait"}, "queue"),
        ({"key": ""}, "key must have"),
        ({"key": 7}, "key"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_a_bad_message_is_refused_and_nothing_is_stored(tmp_path, keywords, error):
    async with store_at(str(tmp_path / "db")) as store:
        with pytest.raises(ConfigError, match=error):
            await store.conversation().send(**{"prompt": "Hi", **keywords})
        assert await store.conversations() == []


async def test_a_conversation_in_memory_has_no_inbox():
    with pytest.raises(ConfigError, match="from a store"):
        await Conversation().send("Hi")


async def test_a_steering_message_that_comes_during_a_retry_is_answered(address):
    async def again(request, ctx, call_next):
        if len(request.messages) == 1:
            await ctx.conversation.send("also", when_busy="steer")
            await until(lambda: any(writer.has_arrivals for writer in store._keeper.leases.writers.values()))
        return await call_next(request)

    async with store_at(address) as store:
        result = await echoing(middleware=[again]).run("one", conversation=store.conversation())
        assert await texts(result.conversation) == ["one", "re: one", "also", "re: also"]


async def test_the_queue_moves_on_when_an_appended_answer_has_closed_the_pending_calls(address):
    asking = Agent(ScriptedModel([call("pay")]), tools=[tool(lambda: "ok", name="pay", needs_approval=True)])
    async with store_at(address) as store, Worker(store, echoing()):
        conversation = (await asking.run("Pay.", conversation=store.conversation())).conversation
        await conversation.append("A person will look at it.", role="assistant")
        assert (await ending(await conversation.send("Thanks"))).stop_cause is StopCause.COMPLETED


async def test_a_message_that_could_not_start_can_be_withdrawn_and_the_next_does_not_wait(address):
    errors = []

    def options(info):
        return {} if errors else {"config": {"max_turnz": 1}}

    async with store_at(address, lease_s=800) as store:
        async with Worker(store, echoing(), options=options, on_error=lambda error, info: errors.append(error)):
            conversation = store.conversation()
            first = await conversation.send("one")
            await until(
                lambda: store._database.read("SELECT failures FROM agentrt_conversations WHERE failures = 0", {}), []
            )
            assert await first.cancel()
            await ending(await conversation.send("two"))
        assert await texts(conversation) == ["two", "re: two"]
