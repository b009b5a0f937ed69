"""What a worker does with one conversation: it starts or resumes one run, or ends one that must not go on."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Protocol, runtime_checkable

from attrs import frozen

from agentrt._util import log
from agentrt._util.awaiting import awaited
from agentrt.core.errors import AgentError, ConfigError, ConversationBusy, ProcessDied, StoreError
from agentrt.core.fields import checked, instance
from agentrt.core.messages import Prompt
from agentrt.history.conversation import Conversation
from agentrt.history.writer import DetachedRun, LiveRun
from agentrt.stores.claims import Claims, Work
from agentrt.stores.conversation import StoredConversation
from agentrt.stores.ending import end_run, fail_to_start
from agentrt.stores.inbox import Inbox, QueuedMessage
from agentrt.stores.keeper import Keeper
from agentrt.stores.owners import ANY_USER
from agentrt.stores.rows import ConversationInfo
from agentrt.stores.writer import StoredWriter, stored_state

_LONGEST_PREPARATION_S = 60
_LONGEST_REPORT_S = 5


class Handle(Protocol):
    """What a worker needs of a `RunHandle`."""

    async def detach(self) -> DetachedRun:
        """Start the run, and leave it to its store."""

    async def result(self) -> object:
        """Raise the error that ended the run, if one did."""


@runtime_checkable
class Runner(Protocol):
    """What a worker needs of an `Agent`."""

    def stream(self, prompt: Prompt, *, conversation: Conversation) -> Handle:
        """A new run."""

    def stream_resume(self, conversation: Conversation) -> Handle:
        """The conversation's last run."""


AgentFor = Callable[[ConversationInfo], Runner | Awaitable[Runner]]
"""A sync or async function that gives the agent for a conversation."""
OptionsFor = Callable[[ConversationInfo], Mapping[str, Any] | Awaitable[Mapping[str, Any]]]
"""A sync or async function that gives the keywords of a conversation's run, such as `deps`."""
OnError = Callable[[Exception, ConversationInfo], object]
"""A sync or async function that is told of an error, and in which conversation it was."""


@frozen
class Orders:
    """What the application gave its `Worker`."""

    agent: Runner | AgentFor
    """The agent, or what chooses one."""
    options: OptionsFor | None
    """What gives each run's keywords."""
    on_error: OnError | None
    """Who is told of errors, since nobody awaits these runs."""
    max_tries: int
    """How often a run is tried before it is marked failed."""


class _Claimed(StoredConversation):
    """The handle that a worker gives to an agent. It opens only if the conversation still needs what was claimed.

    The writer's first commit fails if anyone has written since it was opened, so the check cannot go stale.
    """

    def __init__(self, keeper: Keeper, info: ConversationInfo, message: QueuedMessage | None) -> None:
        super().__init__(keeper, info.id, info.tenant, ANY_USER)
        self._info = info
        self._message = message
        self.writer: StoredWriter | None = None
        """The claimed run's writer, once it has been opened."""

    async def _open(self, *args: Any, **keywords: Any) -> StoredWriter:
        writer = await super()._open(*args, **keywords)
        if self.writer is not None:  # The application has kept the handle, and uses it as any other.
            return writer
        if self.user != self._info.user or not await self._is_as_claimed(writer):
            raise self._busy()
        if self._message is not None:
            writer.start_with(self._message)
        self.writer = writer
        self._asked_user = self.user
        return writer

    async def _is_as_claimed(self, writer: StoredWriter) -> bool:
        state = stored_state(writer.transcript)
        if self._message is None:
            return state == "running" and writer.transcript.run.start.run_id == self._info.run_id
        if state == "running" or (state == "waiting" and self._message.when_busy != "interrupt"):
            return False
        return await self._inbox.claim(self._message)


class Job:
    """One try at one conversation."""

    def __init__(self, keeper: Keeper, claims: Claims, orders: Orders, work: Work) -> None:
        self.work = work
        self.has_started = False
        """Whether its run has started, so that the job will end by itself once that has."""
        self._keeper = keeper
        self._claims = claims
        self._orders = orders
        self._conversation: _Claimed | None = None

    @property
    def live(self) -> LiveRun | None:
        """Its run, while that is under way. Before that the job can be cancelled, and nothing is lost."""
        if self._conversation is None or self._conversation.writer is None:
            return None
        return self._conversation.writer.live

    async def do(self) -> None:
        """Claim the conversation, and see its run to the end. Raises only `StoreError`."""
        leases = self._keeper.leases
        await leases.allow_renewal(self.work.lease_until)
        info = await self._claims.claim(self.work)
        if info is None:
            return
        leases.claims.add(self.work.key)
        try:
            handle = await self._begin(info)
        except (ConversationBusy, asyncio.CancelledError):
            with suppress(StoreError):
                await self._claims.give_back(self.work)
            if _is_cancelled():
                raise
            await asyncio.sleep(self._keeper.poll_s)
            return
        except StoreError as error:  # If the conversation is damaged, it waits for an operator.
            await self._report(error, info)
            await self._put_off()
            raise
        finally:
            leases.claims.discard(self.work.key)
        if handle is not None:
            await self._see_through(handle, info)

    async def _begin(self, info: ConversationInfo) -> Handle | None:
        """The run that was started or resumed, if one was."""
        message = None
        if info.state != "interrupted":
            message = await Inbox(self._keeper.database, self.work.key).next()
            if message is None:  # It was withdrawn, or it steered a run.
                await self._claims.reschedule(self.work)
                await self._claims.give_back(self.work)
                return None
        elif await self._claims.take_stop(self.work):
            await end_run(await _Claimed(self._keeper, info, None)._open())
            return None
        if self.work.tries >= self._orders.max_tries:
            died = ProcessDied(f"the run was tried {self.work.tries} times, and each time its process died")
            await self._report(died, info)
            await self._give_up(info, message, died)
            return None
        try:
            return await self._start(info, message)
        except (Exception, asyncio.CancelledError) as error:
            has_lost_a_race = isinstance(error, ConversationBusy) and self._conversation is not None
            if has_lost_a_race or _is_cancelled():
                raise
            await self._after_failure(info, message, error)
            return None

    async def _start(self, info: ConversationInfo, message: QueuedMessage | None) -> Handle:
        orders = self._orders
        async with asyncio.timeout(_LONGEST_PREPARATION_S):
            agent = orders.agent if isinstance(orders.agent, Runner) else await awaited(orders.agent(info))
            options = {} if orders.options is None else await awaited(orders.options(info))
        runner: Runner = checked("what the worker's agent function gives", instance(Runner, "an Agent"), agent)
        options = checked("what options gives", instance(Mapping, "a mapping of keywords"), options, payload=True)
        if taken := options.keys() & {"prompt", "conversation", "approvals"}:
            raise ConfigError(f"options cannot give {min(taken)}=, since the worker chooses what to run")
        self._conversation = _Claimed(self._keeper, info, message)
        if message is None:
            handle = runner.stream_resume(self._conversation, **options)
        else:
            handle = runner.stream(message.message.content, conversation=self._conversation, **options)
        await handle.detach()
        self.has_started = True
        return handle

    async def _after_failure(self, info: ConversationInfo, message: QueuedMessage | None, error: BaseException) -> None:
        """The run could not be started. Another process, or a later moment, may do better."""
        log.warn("worker_could_not_start", error, conversation_id=info.id)
        failure = error if isinstance(error, Exception) else AgentError("something that was awaited was cancelled")
        await self._report(failure, info)
        if self._keeper.closing:
            raise asyncio.CancelledError
        if self.work.failures + 1 >= self._orders.max_tries:
            await self._give_up(info, message, failure)
        else:
            await self._put_off()

    async def _put_off(self) -> None:
        self._keeper.leases.claims.discard(self.work.key)
        await self._claims.put_off(self.work)

    async def _give_up(self, info: ConversationInfo, message: QueuedMessage | None, error: Exception) -> None:
        """Record a failed run, so that its followers are told and the conversation's later messages get their turn."""
        log.warn("worker_gave_up", error, conversation_id=info.id)
        writer = await _Claimed(self._keeper, info, message)._open()
        if message is None:
            await end_run(writer, type(error).__name__)
        else:
            await fail_to_start(writer, info.tenant, message.message, type(error).__name__)

    async def _see_through(self, handle: Handle, info: ConversationInfo) -> None:
        with suppress(StoreError):  # The run meets that failure itself, and must keep its place until it has.
            await self._claims.reschedule(self.work)
        if self.live is not None:
            await self.live.ended()
        try:
            await handle.result()
        except Exception as error:
            await self._report(error, info)

    async def _report(self, error: Exception, info: ConversationInfo) -> None:
        if self._orders.on_error is None:
            return
        try:
            async with asyncio.timeout(_LONGEST_REPORT_S):
                await awaited(self._orders.on_error(error, info))
        except Exception as failure:
            log.warn("on_error_failed", failure, conversation_id=info.id)


def _is_cancelled() -> bool:
    """Whether this task was cancelled, as opposed to something that the application's function awaited."""
    task = asyncio.current_task()
    return task is not None and task.cancelling() > 0
