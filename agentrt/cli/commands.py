"""Arguments in, an exit code out. An error is one line."""

from __future__ import annotations

import asyncio
import io
import logging
import math
import os
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from agentrt import AgentError, ConfigError
from agentrt.cli import check, run, show, starting, streams
from agentrt.cli.display import Display
from agentrt.cli.status import Status
from agentrt.cli.text import one_line

_LONGEST_ERROR = 1000
_PATH = click.Path(path_type=Path)


@click.group(context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="agentrt")
def agentrt() -> None:
    """Run an agent on one prompt or on many, look at stored conversations, or check a model."""


@agentrt.command("run")
@click.argument("words", nargs=-1, metavar="[FILE] PROMPT")
@click.option("--model", metavar="HOST:MODEL", help="The model, in place of the file's.")
@click.option("--tools", metavar="MODULE", multiple=True, help="A module or .py file of tools. May be repeated.")
@click.option("--store", metavar="DB", help="Keep the conversation in a SQLite file or at a PostgreSQL DSN.")
@click.option("--conversation", metavar="ID", help="The stored conversation to start or continue.")
@click.option("--tenant", metavar="NAME", help="Whose conversation it is.")
@click.option("--user", metavar="NAME", help="The conversation's user.")
@click.option("--resume", is_flag=True, help="In place of a prompt: go on with the conversation's last run.")
@click.option("--json", "as_json", is_flag=True, help="Print one event a line, in place of the answer.")
def run_command(words: tuple[str, ...], resume: bool, as_json: bool, **options: Any) -> Status:
    """Answer PROMPT with the agent in FILE, or with --model. A PROMPT of - is read from standard input.

    Exit codes: 0 a whole answer, 1 an error, 2 a mistake in the command or its files, 3 no whole answer,
    4 waiting for an approval, 130 interrupted.
    """
    if options["conversation"] is not None and options["store"] is None:
        raise click.UsageError("--conversation needs --store")
    if resume and options["conversation"] is None:
        raise click.UsageError("--resume needs --store and --conversation")
    file, prompt = _file_and_prompt(words, resume, options["model"])
    job = run.Job(file, prompt, **options)
    encoding = "utf-8" if as_json else sys.stdout.encoding
    with streams.reserved_stdout(encoding) as out:
        display = Display(out, as_json=as_json)
        with streams.prints_to(display.note):
            return asyncio.run(run.run(job, starting.local_tools(job.tools), display))


@agentrt.command("map", short_help="Run one prompt for each row of a file, or each document of a folder.")
@click.argument("paths", nargs=-1, metavar="[FILE] INPUT", type=_PATH)
@click.option("--prompt", "-p", metavar="TEMPLATE", help="The prompt, with a {field} for each column that it uses.")
@click.option("--prompt-file", metavar="PATH", type=_PATH, help="A file that holds the template.")
@click.option("--output", "-o", metavar="PATH", type=_PATH, required=True, help="The JSON Lines file to write.")
@click.option("--key", metavar="COLUMN", help="What names an item. By default its number, or a document's path.")
@click.option("--schema", metavar="PATH", type=_PATH, help="A file with the JSON Schema of an answer.")
@click.option("--model", metavar="HOST:MODEL", help="The model, in place of the file's.")
@click.option("--tools", metavar="MODULE", multiple=True, help="A module or .py file of tools. May be repeated.")
@click.option("--concurrency", metavar="N", type=click.IntRange(1), default=8, help="Items at once. By default 8.")
@click.option("--max-cost", metavar="USD", type=float, help="The most that the job may cost, across restarts.")
@click.option("--glob", metavar="PATTERN", help="Take only these files of a folder, such as '*.pdf'.")
@click.option("--encoding", metavar="NAME", help="The encoding of an input file that is not Unicode, such as cp1252.")
@click.option("--redo-unanswered", is_flag=True, help="Ask again where an answer was cut, refused or blank.")
@click.option("--replace", is_flag=True, help="Drop the output's answers to another template, model or input.")
def map_command(paths: tuple[Path, ...], prompt: str | None, **options: Any) -> Status:
    """Answer a prompt for each item of INPUT: a JSON Lines, CSV or TSV file, or a folder of documents.

    The agent is in FILE, or give --model. A document has the fields {name} and {text}. After an interruption, the same
    command goes on where it stopped.

    \b
    agentrt map --model ollama:qwen3 reviews.csv -p "Translate: {text}" -o out.jsonl

    Exit codes: 0 every item has an answer, 1 an error stopped the job, 2 a mistake in the command or its files,
    3 items failed or the cap left some, 130 interrupted.
    """
    from agentrt.cli.map.arguments import Arguments
    from agentrt.cli.map.command import run_map

    if not paths or paths[-1].suffix.lower() == ".toml":
        raise click.UsageError("the input is missing: agentrt map agent.toml INPUT")
    if len(paths) > 2:
        raise click.UsageError("too many arguments; give one input file or folder, and the template after --prompt")
    file = paths[0] if len(paths) == 2 else None
    if file is None and options["model"] is None:
        raise click.UsageError("give an agent file before the input, or --model HOST:MODEL")
    if (prompt is None) == (options["prompt_file"] is None):
        raise click.UsageError("give either --prompt or --prompt-file")
    if options["max_cost"] is not None and not 0 < options["max_cost"] < math.inf:
        raise click.UsageError("--max-cost must be a number of dollars above 0")
    if prompt is not None:
        prompt = _prompt_text(prompt)
    return run_map(Arguments(file=file, source=paths[-1], prompt=prompt, **options))


@agentrt.command("show", short_help="List stored conversations, or draw one as a timeline.")
@click.argument("db")
@click.argument("conversation", metavar="[ID]", required=False)
@click.option("--tenant", metavar="NAME", help="Only this tenant's conversations.")
@click.option("--full", is_flag=True, help="Do not shorten long texts.")
def show_command(db: str, conversation: str | None, tenant: str | None, full: bool) -> Status:
    """List the conversations in DB, a SQLite file or a PostgreSQL DSN, or draw one as a timeline."""
    drawing = asyncio.run(show.show(db, conversation, tenant, full=full))
    streams.console(sys.stdout).print(drawing, crop=False)
    return Status.OK


@agentrt.command("check", short_help="Try a model with a few cheap live requests.")
@click.argument("model", metavar="HOST:MODEL")
def check_command(model: str) -> Status:
    """Try tools, typed output, an image, thinking and caching on a live model, and show what worked and its cost.

    Exit codes: 0 nothing went wrong, 1 the host refused or failed a request, 2 a mistake in the command,
    3 the model answered wrongly, 130 interrupted.
    """

    def announce(name: str) -> None:
        if sys.stderr.isatty():
            print(f"checking: {name}", file=sys.stderr)

    report = asyncio.run(check.check(model, announce))
    streams.console(sys.stdout).print(report.drawing(), crop=False)
    return report.status


def _file_and_prompt(words: Sequence[str], resume: bool, model: str | None) -> tuple[Path | None, str | None]:
    files = list(words)
    prompt = None
    if files and not resume:
        prompt = files.pop()
    if len(files) > 1:
        if resume:
            raise click.UsageError("--resume takes no prompt")
        raise click.UsageError("too many arguments; put the prompt in quotes")
    if prompt is not None and not files and _is_agent_file(prompt):
        prompt = None
    if prompt is None and not resume:
        raise click.UsageError('the prompt is missing: agentrt run agent.toml "prompt"')
    if not files and model is None:
        raise click.UsageError("give an agent file before the prompt, or --model HOST:MODEL")
    if prompt is not None:
        prompt = _prompt_text(prompt)
    file = Path(files[0]) if files else None
    return file, prompt


def _is_agent_file(word: str) -> bool:
    return word.lower().endswith((".toml", ".json")) and os.path.isfile(word)


def _prompt_text(word: str) -> str:
    """The prompt as it was typed or, for `-`, from standard input."""
    raw = sys.stdin.buffer.read() if word == "-" else os.fsencode(word)
    try:
        prompt = raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        raise click.UsageError("the prompt is not UTF-8") from None
    if not prompt.strip():
        raise click.UsageError("the prompt is empty")
    return prompt


def execute(arguments: Sequence[str]) -> int:
    """Run the command and give its exit code. On Ctrl-C it ends the process itself."""
    logging.lastResort = logging.NullHandler()  # Libraries log tracebacks for failures that are reported here.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with agentrt.make_context("agentrt", list(arguments or ["--help"])) as context:
            return int(agentrt.invoke(context))
    except click.exceptions.Exit as stop:
        return stop.exit_code
    except click.ClickException as error:
        return _fail(error.format_message(), Status.MISTAKE)
    except (KeyboardInterrupt, asyncio.CancelledError):
        _fail("interrupted", Status.INTERRUPTED)
        with suppress(OSError):
            sys.stdout.flush()
        os._exit(Status.INTERRUPTED)  # All is closed. A normal exit would wait for any sync tool's thread.
    except BrokenPipeError:
        return Status.PIPE_CLOSED
    except OSError as error:
        return _fail(str(error), Status.ERROR)
    except ConfigError as error:
        return _fail(str(error), Status.MISTAKE)
    except AgentError as error:
        return _fail(str(error), Status.ERROR)
    except Exception as error:  # Such as one from a tool's approval rule. Its text may be the model's.
        if sys.flags.dev_mode:
            raise
        return _fail(f"{type(error).__name__}: {error} (PYTHONDEVMODE=1 shows the traceback)", Status.ERROR)


def _fail(message: str, status: Status) -> Status:
    print(f"agentrt: {one_line(message, _LONGEST_ERROR)}", file=sys.stderr)
    return status
