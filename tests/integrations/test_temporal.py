"""Runs driven by Temporal, on its real server."""

import asyncio
import subprocess
import sys
from contextlib import ExitStack, asynccontextmanager
from datetime import timedelta
from pathlib import Path
from uuid import uuid4

import pytest
from temporalio.client import (
    Client,
    WorkflowExecutionStatus,
    WorkflowFailureError,
    WorkflowHistory,
    WorkflowUpdateFailedError,
)
from temporalio.runtime import Runtime
from temporalio.worker import Replayer

from agentrt import Answer, Approve, ConfigError, Conversation, Deny, Image, StopCause, events, tool
from agentrt.entries import ApprovalDecision
from agentrt.integrations.asgi import SSEResponse
from agentrt.integrations.temporal import AgentWorkflow, Decision, Job, TemporalRun, agent_activities
from agentrt.stores import PostgresStore, SQLiteStore, Worker, WrongUser
from agentrt.testing import Reply, ScriptedModel
from tests.integrations.serving import Exchange
from tests.integrations.temporal_fleet import CANARY, agent, refund, temporal_server, worker, worker_process

pytestmark = pytest.mark.real_time


@pytest.fixture(scope="module")
def temporal(tmp_path_factory):
    with temporal_server(tmp_path_factory.mktemp("temporal")) as address:
        yield address


@pytest.fixture(scope="module")
def client(temporal):
    """A client cannot be closed, so the tests share one that is connected before their sockets are counted."""
    return asyncio.run(Client.connect(temporal))


@pytest.fixture(scope="module")
def dsn(postgres):
    return postgres.new_database()


@pytest.fixture
def app(client, temporal, dsn, tmp_path):
    return App(client, temporal, dsn, tmp_path)


async def followed(run, after=0):
    return [event async for event in run.follow(after)]


def endings(seen):
    return [event.stop_cause for event in seen if isinstance(event, events.RunCompleted)]


class App:
    """One conversation, with a task queue of its own."""

    def __init__(self, client, address, dsn, folder):
        self.client, self.address, self.dsn, self.folder, self.queue = client, address, dsn, folder, uuid4().hex

    @asynccontextmanager
    async def open(self, *, processes=None, user=None, **keywords):
        """With one worker in this process, or that many worker processes."""
        async with asyncio.timeout(60), PostgresStore(self.dsn) as self.store:
            self.conversation = self.store.conversation(tenant="acme", user=user)
            self.run = TemporalRun(self.client, self.conversation)
            if processes is None:
                async with self.worker(**keywords):
                    yield
                return
            with ExitStack() as stack:
                started = (worker_process(self.address, self.dsn, self.queue, self.folder) for _ in range(processes))
                self.processes = {child.pid: child for child in map(stack.enter_context, started)}
                yield

    def worker(self, store=None, **keywords):
        return worker(self.client, store or self.store, self.queue, self.folder, **keywords)

    async def ask(self, turns, **options):
        await self.conversation.append(f"{CANARY} {turns}")
        await self.run.start(self.queue, **options)

    def ledger(self):
        path = self.folder / "ledger"
        return [line.split() for line in path.read_text().splitlines()] if path.exists() else []

    def ran(self):
        return [what for what, _ in self.ledger()]

    async def holder(self):
        while "hold" not in self.ran():
            await asyncio.sleep(0.02)
        return int(dict(self.ledger())["hold"])

    async def pending(self):
        while (await self.conversation.info()).state != "waiting":
            await asyncio.sleep(0.01)
        return [call.id for call in await self.conversation.pending()]

    async def text(self):
        return (await self.conversation.messages())[-1].text

    async def history(self):
        history = await self.run.handle.fetch_history()
        return b"".join(event.SerializeToString() for event in history.events).decode(errors="replace")

    async def stored_decisions(self):
        statement = "SELECT data FROM agentrt_decisions WHERE conversation = :key"
        return await self.store._database.read(statement, {"key": self.conversation._key})

    async def failure(self):
        with pytest.raises(WorkflowFailureError) as raised:
            await self.run.result()
        return raised.value.cause.cause

    async def assert_cancelled(self):
        assert (await self.run.handle.describe()).status is WorkflowExecutionStatus.CANCELED
        assert (await self.conversation.info()).state == "idle"
        assert (await self.conversation.transcript()).run.end.cause is StopCause.CANCELLED


async def test_another_worker_finishes_a_killed_workers_run_and_no_tool_runs_twice(app):
    async with app.open(processes=2):
        await app.ask("charge refund hold charge", heartbeat_timeout_s=3, task_timeout=timedelta(seconds=6))
        before = await followed(await app.run.started())
        [call_id] = await app.pending()
        await app.run.answer({call_id: Approve(by="ada")})  # The retried activity carries this used answer.
        following = asyncio.create_task(followed(await app.run.started(), before[-1].seq))
        app.processes.pop(await app.holder()).kill()
        outcome = await app.run.result()

        assert (outcome.stop_cause, outcome.whole) == (StopCause.COMPLETED, True)
        assert app.ran() == ["charge", "refund", "hold", "charge"]
        assert [int(app.ledger()[-1][1])] == list(app.processes)
        _, first, refunded, held, last = (await app.text()).split(" | ")
        assert (first, refunded, last) == (f"charged {CANARY}", f"refunded {CANARY}", f"charged {CANARY}")
        assert "unknown" in held
        seen = before + await following
        assert [event.seq for event in seen] == list(range(1, len(seen) + 1))
        assert endings(seen) == [StopCause.AWAITING_APPROVAL, StopCause.COMPLETED]
        history = await app.history()
        assert outcome.run_id in history and CANARY not in history
        await Replayer(workflows=[AgentWorkflow]).replay_workflow(await app.run.handle.fetch_history())


async def test_cancelling_ends_a_dead_workers_run_without_going_on(app):
    async with app.open(processes=2):
        await app.ask("hold charge", heartbeat_timeout_s=3, task_timeout=timedelta(seconds=6))
        app.processes[await app.holder()].kill()
        await app.run.cancel()
        await app.assert_cancelled()
        assert app.ran() == ["hold"]
        run = app.store.run((await app.conversation.info()).run_id, tenant="acme")
        assert endings(await followed(run)) == [StopCause.CANCELLED]


async def test_cancelling_stops_the_tool_and_starting_again_goes_on(app):
    async with app.open():
        await app.run.cancel()  # There is no workflow yet.
        await app.ask("hold charge")
        await app.holder()
        await app.run.cancel()
        await app.assert_cancelled()
        assert app.ran() == ["hold", "released"]

        await app.run.start(app.queue)
        assert (await app.run.result()).whole
        await app.run.cancel()
        assert app.ran() == ["hold", "released", "charge"]


async def test_a_second_start_does_not_undo_a_cancellation_through_the_store(app):
    async with app.open():
        await app.ask("hold charge")
        await app.holder()
        await app.run.start(app.queue)
        assert await app.store.run((await app.conversation.info()).run_id, tenant="acme").cancel()
        outcome = await app.run.result()
        assert (outcome.stop_cause, outcome.whole, app.ran()) == (StopCause.CANCELLED, False, ["hold", "released"])


async def test_cancelling_a_waiting_workflow_runs_nothing(app):
    async with app.open():
        await app.ask("refund")
        [call_id] = await app.pending()
        await app.run.cancel()
        assert (await app.run.handle.describe()).status is WorkflowExecutionStatus.CANCELED
        with pytest.raises(ConfigError, match="no open workflow"):
            await app.run.answer({call_id: Approve()})
        assert (await app.pending(), app.ran()) == ([call_id], [])


async def test_a_worker_that_shuts_down_hands_its_run_on(app):
    async with app.open(processes=0):
        async with app.worker():
            await app.ask("hold charge")
            await app.holder()
            following = asyncio.create_task(followed(await app.run.started()))
        async with app.worker():
            assert (await app.run.result()).whole
        assert endings(await following) == [StopCause.COMPLETED]
        assert app.ran() == ["hold", "released", "charge"]


async def test_a_run_that_is_cancelled_between_two_workers_stays_cancelled(app):
    async with app.open(processes=0):
        async with app.worker():
            await app.ask("hold charge")
            await app.holder()
            run = await app.run.started()
        assert await run.cancel()
        async with app.worker():
            assert (await app.run.result()).stop_cause is StopCause.CANCELLED
        assert app.ran() == ["hold", "released"]


async def test_terminating_the_workflow_ends_its_run(app):
    async with app.open():
        await app.ask("hold charge")
        await app.holder()
        run = await app.run.started()
        await app.run.handle.terminate()
        assert endings(await followed(run)) == [StopCause.CANCELLED]


async def test_each_kind_of_answer_is_taken_once(app):
    async with app.open():
        await app.ask("refund+refund+refund")
        first, second, third = await app.pending()
        for wrong in ({}, {first: Approve(), "other": Approve()}, {first: True}, [first], {1: Approve()}):
            with pytest.raises(ConfigError):
                await app.run.answer(wrong)
        with pytest.raises(WorkflowUpdateFailedError):
            await app.run.handle.execute_update("answer", [{"id": first, "kind": "maybe"}])
        assert await app.run.handle.query(AgentWorkflow.pending) == [first, second, third]

        twice = await asyncio.gather(*(app.run.answer({first: Approve()}) for _ in "12"), return_exceptions=True)
        assert {type(outcome) for outcome in twice} == {type(None), ConfigError}
        await app.run.answer({second: Deny(reason="too much"), third: Answer({"by": "hand"})})
        assert (await app.run.result()).whole
        _, approved, denied, answered = (await app.text()).split(" | ")
        assert (app.ran(), approved) == (["refund"], f"refunded {CANARY}")
        assert "too much" in denied and "hand" in answered
        history = await app.history()
        assert await app.stored_decisions() == []
        assert "too much" not in history
        assert CANARY not in history


async def test_an_answer_that_waits_for_a_run_that_ends_is_refused(app):
    async with app.open():
        await app.ask("hold")
        await app.holder()
        answering = asyncio.create_task(app.run.answer({"other": Approve()}))
        while "other" not in await app.history():
            await asyncio.sleep(0.02)
        await app.store.run((await app.conversation.info()).run_id, tenant="acme").cancel()
        with pytest.raises(ConfigError, match="not pending"):
            await answering


async def test_a_message_waits_behind_a_pending_call(app):
    async with app.open():
        await app.ask("refund")
        [call_id] = await app.pending()
        await app.ask("charge")
        await app.run.answer({call_id: Deny()})
        assert (await app.run.result()).whole
        assert app.ran() == ["charge"]


async def test_an_answer_given_directly_stays_out_of_the_history(app):
    async with app.open():
        await app.ask("refund")
        [call_id] = await app.pending()
        while not await app.run.handle.query(AgentWorkflow.pending):
            await asyncio.sleep(0.02)
        result = await agent().resume(app.conversation, approvals={call_id: Answer(CANARY)}, deps=app.folder)
        await app.run.start(app.queue)
        outcome = await app.run.result()
        assert (outcome.run_id, outcome.whole) == (result.run_id, True)
        assert CANARY not in await app.history()


async def test_a_prompt_that_comes_as_the_workflow_ends_is_answered(app):
    async with app.open():
        for count in range(1, 4):
            await app.ask("charge")
            while len(await app.conversation.messages()) < 2 * count or (await app.conversation.info()).state != "idle":
                await asyncio.sleep(0)
        await app.run.result()
        assert app.ran() == ["charge"] * 3


@pytest.mark.parametrize("tools", [[tool(refund, description="In dollars.")], []], ids=["changed", "gone"])
async def test_a_refused_approval_leaves_the_workflow_waiting_for_a_denial(app, tools):
    errors = []
    async with app.open(processes=0):
        async with app.worker():
            await app.ask("refund")
            while not (pending := await app.run.handle.query(AgentWorkflow.pending)):
                await asyncio.sleep(0.02)
        async with app.worker(tools=tools, on_error=errors.append):
            await app.run.answer({pending[0]: Approve()})
            await app.run.answer({pending[0]: Deny()})
            assert (await app.run.result()).whole
        assert app.ran() == []
        [error] = errors
        assert "can only be denied" in str(error)


async def test_a_run_whose_store_closes_is_finished_by_another_worker(app):
    async with app.open(processes=0):
        errors = []
        closing = await PostgresStore(app.dsn, drain_s=0).__aenter__()
        async with app.worker(closing, on_error=errors.append):
            await app.ask("hold charge")
            await app.holder()
            await closing.__aexit__(None, None, None)
            while not errors:
                await asyncio.sleep(0.02)
        async with app.worker():
            assert (await app.run.result()).stop_cause is StopCause.COMPLETED
        assert app.ran() == ["hold", "released", "charge"]


async def test_starting_a_finished_run_again_gives_its_outcome_and_appends_nothing(app):
    async with app.open():
        await app.ask("charge")
        outcome = await app.run.result()
        entries = len(await app.conversation.transcript())
        await app.run.start(app.queue)
        assert await app.run.result() == outcome
        assert len(await app.conversation.transcript()) == entries


async def test_a_cut_answer_is_not_whole(app):
    async with app.open():
        await app.ask("cut")
        outcome = await app.run.result()
        assert (outcome.stop_cause, outcome.whole) == (StopCause.TRUNCATED, False)


@pytest.mark.parametrize(("turn", "attempts"), [("fail", 1), ("outage", 2)])
async def test_only_a_passing_error_is_retried_and_its_text_stays_on_the_worker(app, caplog, turn, attempts):
    errors = []

    def on_error(error):
        errors.append(str(error))
        raise error

    async with app.open(on_error=on_error):
        await app.ask(turn, max_attempts=2)
        assert (await app.failure()).type == "ModelError"
        assert errors == [CANARY] * attempts
        assert CANARY not in await app.history() + caplog.text


async def test_bad_input_is_refused(app):
    async with app.open():
        with pytest.raises(ConfigError, match="from a store"):
            TemporalRun(app.client, Conversation())
        with pytest.raises(ConfigError, match="nothing to answer"):
            await app.run.start(app.queue)
        for name, value in [("heartbeat_timeout_s", 0), ("heartbeat_timeout_s", "9"), ("max_attempts", 0)]:
            with pytest.raises(ConfigError, match=name):
                await app.run.start(app.queue, **{name: value})
        with pytest.raises(ConfigError, match="function of the conversation"):
            agent_activities(agent(), app.store, options={"deps": 1})
        for job in (Job("missing"), "not a job"):
            with pytest.raises(WorkflowFailureError):
                await app.client.execute_workflow("agentrt.run", job, id=uuid4().hex, task_queue=app.queue)


async def test_tenants_never_share_a_workflow(app):
    names = [(None, "a/b"), ("a", "b"), ("a", "b/c"), ("a/b", "c"), ("a", "x" * 256), ("b", "x" * 256)]
    store = PostgresStore(app.dsn)
    ids = {TemporalRun(app.client, store.conversation(name, tenant=tenant)).handle.id for tenant, name in names}
    assert len(ids) == len(names) and max(map(len, ids)) <= 255


def test_the_sdk_is_loaded_on_demand_and_its_absence_names_the_extra():
    code = """import sys, agentrt, agentrt.integrations
assert "temporalio" not in sys.modules
sys.modules["temporalio"] = None
import agentrt.integrations.temporal"""
    errors = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert errors.endswith("install the extra agentrt[temporal]\n")


async def test_a_timeout_round_each_method_that_waits_for_a_worker_is_a_timeout_error(app):
    async with app.open(processes=0):
        await app.ask("refund")
        for wait in (lambda: app.run.answer({"call": Approve()}), app.run.started, app.run.result, app.run.cancel):
            with pytest.raises(TimeoutError):
                async with asyncio.timeout(0.3):
                    await wait()


@pytest.mark.parametrize("kind", ["postgres", "sqlite"])
async def test_a_large_answer_with_an_image_reaches_the_transcript_and_not_the_history(app, kind):
    result = (CANARY + "\n\x00\u2028" + "x" * 5_000_000, Image(b"\x89PNG\r\n\x1a\n" + bytes(100_000)))
    store = PostgresStore(app.dsn) if kind == "postgres" else SQLiteStore(app.folder / "db")
    async with app.open(processes=0), store, app.worker(store):
        app.store = store
        app.conversation = store.conversation(tenant="acme")
        app.run = TemporalRun(app.client, app.conversation)
        await app.ask("refund+refund")
        first, second = await app.pending()
        await app.run.answer({first: Answer(result, by=CANARY)})
        await app.run.answer({second: Deny(CANARY, by=CANARY)})
        assert (await app.run.result()).whole
        answer, denial = (entry for entry in await app.conversation.transcript() if isinstance(entry, ApprovalDecision))
        assert (answer.text, answer.by) == (result, CANARY)
        assert (denial.text, denial.by) == (CANARY, CANARY)
        history = await app.history()
        assert CANARY not in history
        assert len(history) < 20_000
        assert await app.stored_decisions() == []


async def test_of_two_answers_to_one_call_the_accepted_one_holds(app):
    async with app.open():
        await app.ask("refund")
        [call_id] = await app.pending()
        answers = (app.run.answer({call_id: Answer(f"answer {number}")}) for number in range(4))
        outcomes = await asyncio.gather(*answers, return_exceptions=True)
        await app.run.result()
        assert outcomes.count(None) == 1
        assert (await app.text()).endswith(f"answer {outcomes.index(None)}")
        assert await app.stored_decisions() == []


async def test_an_answer_that_timed_out_is_deleted_with_its_conversation(app):
    async with app.open(processes=0):
        await app.ask("refund")
        answering = asyncio.create_task(app.run.answer({"call": Deny(CANARY)}))
        while not await app.stored_decisions():
            await asyncio.sleep(0.02)
        answering.cancel()
        await asyncio.wait([answering])
        assert answering.cancelled()
        await app.conversation.delete()
        with pytest.raises(ConfigError, match="not in the store"):
            await app.run.answer({"call": Deny(CANARY)})
        assert await app.stored_decisions() == []


async def test_a_decision_sent_to_the_workflow_itself_is_taken(app):
    async with app.open():
        await app.ask("refund+refund")
        first, second = await app.pending()
        without_ticket = {"id": first, "kind": "answer", "by": None, "reason": None, "result": "by hand"}
        await app.run.handle.execute_update("answer", [without_ticket])
        await app.run.handle.execute_update(AgentWorkflow.answer, [Decision.of(second, Approve())])
        assert (await app.run.result()).whole
        assert (await app.text()).endswith(f"by hand | refunded {CANARY}")


@pytest.fixture
def runtime():
    """Temporal's runtime keeps its sockets, so it starts before the test's own are counted."""
    return Runtime.default()


def test_an_open_workflow_of_the_first_release_replays(runtime):
    """It has a denial and an answer in its history, and waits for a third decision."""
    recorded = Path(__file__).with_name("temporal_history.json").read_text()
    asyncio.run(Replayer(workflows=[AgentWorkflow]).replay_workflow(WorkflowHistory.from_json("old", recorded)))


async def test_a_users_run_is_served_to_that_user_alone(app):
    users = []

    def options(conversation):
        users.append(conversation.user)
        return {"deps": app.folder / "ledger", "capture": {"tool_io": True}}

    async with app.open(user="secret-ann", options=options):
        await app.ask("refund")
        run = app.store.run((await app.run.started()).id, tenant="acme", user="secret-ann")
        first = await Exchange()(SSEResponse(run, show=["approvals"]))
        [asked] = (event for event in first.events if event["type"] == "ApprovalRequested")
        assert asked["arguments"] == {"memo": CANARY}
        approvals = {asked["approval_id"]: Approve(by="secret-ann")}

        for user in ("bob", None):
            other = TemporalRun(app.client, app.store.conversation(app.conversation.id, tenant="acme", user=user))
            for use in (
                other.start(app.queue),
                other.answer(approvals),
                other.started(),
                other.result(),
                other.cancel(),
            ):
                with pytest.raises(WrongUser):
                    await use
            assert (await Exchange()(SSEResponse(app.store.run(run.id, tenant="acme", user=user)))).status == 404

        await app.run.answer(approvals)
        rest = await Exchange(first.lines("id: ")[-1])(SSEResponse(await app.run.started()))
        assert rest.events[-1]["stop_cause"] == "completed"
        assert users == ["secret-ann"] * 2
        assert "secret-ann" not in first.body + rest.body + await app.history()


async def test_started_gives_the_run_of_the_newest_prompt(app):
    async with app.open():
        with pytest.raises(ConfigError, match="no workflow"):
            await app.run.started()
        for _ in range(3):
            await app.ask("charge")
            run = await app.run.started()
            assert run.id == (await app.run.result()).run_id
        await app.ask("fail")
        await app.failure()
        with pytest.raises(WorkflowFailureError):
            await app.run.started()


@pytest.mark.parametrize("has_mail", [False, True])
async def test_the_stores_worker_leaves_an_interrupted_run_to_temporal(app, postgres, has_mail):
    app.dsn = postgres.new_database()
    served = []

    def options(info):
        served.append(info.id)
        return {"deps": app.folder / "other"}

    async with app.open(processes=0):
        async with app.worker():
            await app.ask("hold charge")
            await app.holder()
        if has_mail:
            mail = await app.conversation.send("Hi")
        async with Worker(app.store, agent(), options=options):
            for _ in range(2):  # The worker has looked for work of both kinds by the time it has answered these.
                await followed(await app.store.conversation("other").send("Hi"))
            assert served == ["other", "other"]
            assert (await app.conversation.info()).state == "interrupted"
        async with app.worker():
            assert (await app.run.result()).whole
        assert app.ran() == ["hold", "released", "charge"]
        if has_mail:
            async with Worker(app.store, agent(), options=options):
                assert endings(await followed(mail)) == [StopCause.COMPLETED]


async def test_an_activity_hedges_a_stalled_model(app):
    stalled = ScriptedModel(lambda _: Reply(delay_s=600))
    policy = {"fallback": {"models": [agent().model], "hedge_after_s": 0.01}}

    def options(conversation):
        return {"deps": app.folder / "ledger", "model": stalled, "policy": policy}

    async with app.open(options=options):
        await app.ask("charge")
        assert (await app.run.result()).stop_cause is StopCause.COMPLETED
        assert app.ran() == ["charge"]
