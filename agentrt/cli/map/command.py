"""The steps of `agentrt map`. Nothing is sent or written until the whole input has been checked."""

from __future__ import annotations

import asyncio
import os
import sys
from contextlib import AsyncExitStack, closing
from functools import partial
from operator import attrgetter
from typing import Any

from rich.console import Console

from agentrt import CapReached, ConfigError, ResponseFormat
from agentrt.cli import starting, streams
from agentrt.cli.map import identity, items, models, schema
from agentrt.cli.map.arguments import Arguments
from agentrt.cli.map.files import text_of
from agentrt.cli.map.ledger import Ledger
from agentrt.cli.map.output import Output
from agentrt.cli.map.progress import Progress
from agentrt.cli.map.template import Template
from agentrt.cli.status import Status
from agentrt.stores import SQLiteStore


def run_map(arguments: Arguments) -> Status:
    """Check the input, answer the items that have no answer yet, and give the exit code."""
    template = _template(arguments)
    form = None if arguments.schema is None else schema.response_format(arguments.schema)
    console = streams.console(sys.stderr)
    with closing(Ledger()) as ledger, streams.prints_to(partial(streams.note, console)):
        output = Output(arguments, ledger)
        tools = starting.local_tools(arguments.tools)
        ledger.add_items(items.read(arguments, template))
        if not ledger.total:
            matching = "" if arguments.glob is None else f" whose path inside it matches {arguments.glob!r}"
            raise ConfigError(f"{arguments.source} has no items{matching}")
        return asyncio.run(_answer(arguments, template, form, tools, ledger, output, console))


def _template(arguments: Arguments) -> Template:
    if arguments.prompt_file is not None:
        return Template(text_of(arguments.prompt_file))
    assert arguments.prompt is not None
    if os.path.isfile(arguments.prompt):  # Each document of a folder would be sent with the file's name as its prompt.
        raise ConfigError(f"--prompt {arguments.prompt}: that is a file; use --prompt-file")
    return Template(arguments.prompt)


async def _answer(
    arguments: Arguments,
    template: Template,
    form: ResponseFormat | None,
    tools: list[Any],
    ledger: Ledger,
    output: Output,
    console: Console,
) -> Status:
    starting.interrupt_on_termination()
    async with AsyncExitStack() as stack:
        agent = await starting.agent(arguments.file, arguments.model, tools, stack)
        await stack.enter_async_context(agent)
        if arguments.max_cost is not None:
            models.check_prices(agent)
        models.check_attachments(agent, ledger.one_of_each_media_type())
        form = form or agent.policy.default_response_format
        name = identity.job_name(template, agent, tools, form)
        store = SQLiteStore(output.store)
        job = agent.map(
            ledger.unanswered(),
            prompt=items.Item.prompt,
            key=attrgetter("key"),
            store=store,
            job=name,
            concurrency=arguments.concurrency,
            max_cost_usd=arguments.max_cost,
            redo_unanswered=arguments.redo_unanswered,
            policy={"default_response_format": form},
        )
        stack.enter_context(output.writing(name))
        await stack.enter_async_context(store)
        progress = Progress(console, ledger.total, *ledger.answered())
        stack.enter_context(progress.reporting(arguments.output))
        stack.enter_context(progress.showing())
        async with job:
            async for outcome in job:
                if not isinstance(outcome.error, CapReached):
                    output.add(outcome)
                progress.count(outcome)
    return Status.OK if progress.is_complete else Status.INCOMPLETE
