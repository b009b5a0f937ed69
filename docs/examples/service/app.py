"""The routes. A message goes to the conversation's inbox, a worker answers it, and every tab watches the result."""

import logging
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Depends, FastAPI, HTTPException, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse
from fastapi.staticfiles import StaticFiles

from agentrt import Agent, AgentError, Approve, Deny
from agentrt.integrations.asgi import ShutdownMiddleware, status_of
from agentrt.integrations.page import (
    ConversationImageResponse,
    ConversationListResponse,
    ConversationResponse,
    ConversationStream,
)
from agentrt.stores import ConversationInfo, SQLiteStore, StoredConversation, Worker

LONGEST_MESSAGE = 4000
# These tools' arguments and results are the user's own business. Check that of yours before you show them.
SHOW = ["arguments", "results"]

api = APIRouter(prefix="/api")


async def signed_in() -> str:
    """YOUR SIGN-IN GOES HERE. Take the user from your own cookie or token, never from a request's body."""
    return "visitor"


User = Annotated[str, Depends(signed_in)]


async def own_conversation(name: str, request: Request, user: User) -> StoredConversation:
    """Any use of another user's conversation is a 404."""
    return request.state.store.conversation(name, user=user)


Chat = Annotated[StoredConversation, Depends(own_conversation)]
Field = Body(embed=True)


@api.get("/conversations")
async def recent(request: Request, user: User) -> ConversationListResponse:
    infos = await request.state.store.conversations(user=user)
    return ConversationListResponse(info for info in infos if info.title)  # The rest have had no run yet.


@api.get("/conversations/{name}")
async def read(chat: Chat, before: str | None = None) -> ConversationResponse:
    return ConversationResponse(chat, before=before, show=SHOW)


@api.get("/conversations/{name}/stream")
async def watch(chat: Chat) -> ConversationStream:
    return ConversationStream(chat, show=SHOW)


@api.get("/conversations/{name}/images/{item_id}/{index}")
async def image(chat: Chat, item_id: str, index: int) -> ConversationImageResponse:
    return ConversationImageResponse(chat, item_id, index)


@api.post("/conversations/{name}/messages")
async def send(chat: Chat, text: Annotated[str, Field], key: Annotated[str, Field]):
    """The page makes the key, so a message that it sends again after a lost response is stored once."""
    if not text.strip():
        raise HTTPException(400, "The message is blank.")
    if len(text) > LONGEST_MESSAGE:
        raise HTTPException(400, f"The message has {len(text):,} characters, and the limit is {LONGEST_MESSAGE:,}.")
    run = await chat.send(text, key=key)
    return {"id": run.id}


@api.post("/conversations/{name}/withdraw")
async def withdraw(chat: Chat, message_id: Annotated[str, Field]):
    if not await chat.withdraw(message_id):
        raise HTTPException(409, "The message has already left the queue.")


@api.post("/conversations/{name}/approvals")
async def decide(
    chat: Chat, approval_id: Annotated[str, Field], approved: Annotated[bool, Field], request: Request, user: User
):
    decision = Approve(by=user) if approved else Deny(reason="The user said no.", by=user)
    await request.state.agent.stream_resume(chat, approvals={approval_id: decision}).detach()


@api.post("/conversations/{name}/retry")
async def retry(chat: Chat, run_id: Annotated[str, Field], request: Request):
    info = await chat.info()
    if info is None or info.run_id != run_id:
        raise HTTPException(409, "The conversation has moved on.")
    await request.state.agent.stream_resume(chat).detach()


@api.post("/stop")
async def stop(run_id: Annotated[str, Field], request: Request, user: User):
    """It names the run, so a Stop that comes late cannot end the answer to the next message."""
    return {"stopped": await request.state.store.run(run_id, user=user).cancel()}


async def refuse(request: Request, error: Exception) -> JSONResponse:
    """Only the class: an error's text is not for clients."""
    return JSONResponse({"error": type(error).__name__, "message": None}, status_of(error))


def report(error: Exception, info: ConversationInfo) -> None:
    logging.getLogger(__name__).error("A run failed in conversation %r: %s", info.id, error)


def create_app(agent: Agent, database: Path, **store_options) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI):
        # A run that needs more than `drain_s` at a shutdown is resumed by the next worker.
        store = SQLiteStore(database, drain_s=1, **store_options)
        async with agent, store, Worker(store, agent, on_error=report):
            yield {"agent": agent, "store": store}

    app = FastAPI(lifespan=lifespan, openapi_url=None, exception_handlers={AgentError: refuse})
    app.add_middleware(ShutdownMiddleware)
    # With no sign-in, this keeps out a site that points its own name at the loopback address.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    app.include_router(api)
    app.mount("/", StaticFiles(directory=Path(__file__).parent / "page", html=True))
    return app
