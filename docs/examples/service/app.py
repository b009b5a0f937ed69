"""The routes. Runs are detached, so a reload or a dropped tab leaves them going, and only Stop ends one."""

import asyncio
import logging
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Depends, FastAPI, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from agentrt import Agent, AgentError, Approve, ConversationBusy, Deny, PayloadCapture
from agentrt.integrations.asgi import SSEResponse, status_of
from agentrt.stores import SQLiteStore

TENANT = "demo"
RESUME_EVERY_S = 2
# Capture puts the arguments of tools in the run's events; `show=` below lets the page see them.
CAPTURE = PayloadCapture(tool_io=True)

api = APIRouter(prefix="/api")


@dataclass(frozen=True)
class User:
    name: str
    tenant: str


async def signed_in() -> User:
    """YOUR SIGN-IN GOES HERE. Take the user and the tenant from your own cookie or token, never from a request's body.

    Whoever has a tenant can read, answer and stop all of its conversations. For private ones, make each user a tenant.
    """
    return User("visitor", TENANT)


SignedIn = Annotated[User, Depends(signed_in)]


@api.get("/conversations/{name}")
async def read(name: str, request: Request, user: SignedIn):
    conversation = request.state.store.conversation(name, tenant=user.tenant)
    while True:  # A run may start or end between two reads.
        info = await conversation.info()
        messages, pending = await conversation.messages(), await conversation.pending()
        after = await conversation.info()
        if info is after or (info and after and (info.run_id, info.state) == (after.run_id, after.state)):
            break
    return {
        "state": info.state if info else "idle",
        "run_id": info.run_id if info else None,
        "messages": [{"role": m.role, "text": m.text, "incomplete": m.incomplete} for m in messages],
        "pending": [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in pending],
    }


@api.post("/conversations/{name}/messages")
async def ask(name: str, text: Annotated[str, Body(embed=True, max_length=4000)], request: Request, user: SignedIn):
    conversation = request.state.store.conversation(name, tenant=user.tenant)
    run = await request.state.agent.stream(text, conversation=conversation, capture=CAPTURE).detach()
    return {"run_id": run.id}


@api.post("/conversations/{name}/approvals")
async def answer(
    name: str, approval_id: Annotated[str, Body()], approved: Annotated[bool, Body()], request: Request, user: SignedIn
):
    conversation = request.state.store.conversation(name, tenant=user.tenant)
    approvals = {approval_id: Approve(by=user.name) if approved else Deny(reason="The user said no.", by=user.name)}
    run = await request.state.agent.stream_resume(conversation, approvals=approvals, capture=CAPTURE).detach()
    return {"run_id": run.id}


@api.get("/runs/{run_id}/events")
async def follow(run_id: str, request: Request, user: SignedIn) -> SSEResponse:
    return SSEResponse(request.state.store.run(run_id, tenant=user.tenant), show=["arguments"])


@api.post("/runs/{run_id}/cancel")
async def cancel(run_id: str, request: Request, user: SignedIn):
    return {"cancelled": await request.state.store.run(run_id, tenant=user.tenant).cancel()}


async def refuse(request: Request, error: Exception) -> JSONResponse:
    """Only the class: an error's text is not for clients."""
    return JSONResponse({"error": type(error).__name__}, status_of(error))


async def resume_interrupted(agent: Agent, store: SQLiteStore) -> None:
    """Take over the runs of a process that died. Every replica may do this, since only one gets each run."""
    while True:
        interrupted = []
        with logged():
            interrupted = await store.conversations(tenant=TENANT, state="interrupted")  # For each of your tenants.
        for info in interrupted:
            with logged(), suppress(ConversationBusy):
                await agent.stream_resume(store.conversation(info.id, tenant=info.tenant), capture=CAPTURE).detach()
        await asyncio.sleep(RESUME_EVERY_S)


@contextmanager
def logged():
    try:
        yield
    except AgentError:
        logging.getLogger(__name__).exception("Could not resume; trying again later.")


def create_app(agent: Agent, database: Path) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI):
        async with agent, SQLiteStore(database) as store, asyncio.TaskGroup() as tasks:
            resuming = tasks.create_task(resume_interrupted(agent, store))
            yield {"agent": agent, "store": store}
            resuming.cancel()

    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={AgentError: refuse})
    # With no sign-in, this keeps out a site that points its own name at the loopback address.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app
