"""The tables. Each prints itself, and returns False if agentrt gave a wrong answer or ran out of time."""

import json
import platform
from contextlib import ExitStack
from importlib.metadata import distributions
from itertools import pairwise
from statistics import median
from typing import NamedTuple

import databases
import venvs
from report import figure, header, row
from sampling import Sample, Subject, interleaved, mock_server, sample
from targets import DURABLE_TARGETS, OTHER_DIALECTS, OUR_STORES, PACKAGES, USUAL_DIALECT
from workloads import FAULTS, WORKLOADS


class Options(NamedTuple):
    targets: list[str]
    repeat: int


def middle(samples: list[Sample], key: str) -> float:
    return median(s[key] for s in samples)


def problems(samples: list[Sample]) -> list[str]:
    wrong = [f"{s['failures']} failed: {s['errors'][0]}" for s in samples if s["failures"]]
    return wrong[:1] + [f"capped at {s['progress']}" for s in samples if s["capped"]]


def cpu_cells(name: str, samples: list[Sample], baseline: list[Sample] | None) -> tuple[str, str]:
    """Microseconds of CPU a unit of the workload, and the ratio of that to the baseline's."""
    cpu = middle(samples, "cpu")
    bound = ">" if samples[-1]["capped"] else ""
    ratio = f"{bound}{cpu / middle(baseline, 'cpu'):.2f}x" if baseline and not problems(baseline) else "-"
    return bound + figure(cpu / WORKLOADS[name].units * 1e6), ratio


def by_dialect(targets: list[str]) -> dict[Subject, str]:
    """The subjects and the dialect of each. agentrt, if it is a target, leads the targets of every dialect."""
    subjects: dict[Subject, str] = {}
    for dialect in dict.fromkeys([USUAL_DIALECT, *OTHER_DIALECTS.values()]):
        speakers = [target for target in targets if OTHER_DIALECTS.get(target, USUAL_DIALECT) == dialect]
        if speakers and "agentrt" in targets:
            subjects[agentrt_on(dialect)] = dialect
        subjects |= {Subject(target): dialect for target in speakers}
    return subjects


def agentrt_on(dialect: str) -> Subject:
    return Subject("agentrt") if dialect == USUAL_DIALECT else Subject("agentrt", dialect)


def workload(name: str, options: Options) -> bool:
    work = WORKLOADS[name]
    subjects = by_dialect(options.targets)
    results = interleaved(list(subjects), name, options.repeat)
    unit = "run" if work.cold else "delta" if work.stream else "turn"
    keys = ("cpu", "process_wall" if work.cold else "wall", "rss_mb", "connections")
    columns = (f"CPU µs/{unit}", "CPU / agentrt", "min-max", "CPU s", "wall s", "peak MB", "connections", "failures")
    header(f"{name}: {work.title}", "dialect", "target", *columns)
    for subject, samples in results.items():
        costs = [s["cpu"] / work.units * 1e6 for s in samples]
        row(
            subjects[subject],
            subject.target,
            *cpu_cells(name, samples, results.get(agentrt_on(subjects[subject]))),
            f"{figure(min(costs))}-{figure(max(costs))} (n={len(samples)})",
            *(figure(middle(samples, key)) for key in keys),
            "; ".join(problems(samples)) or "none",
        )
    return not any(problems(samples) for subject, samples in results.items() if subject.target == "agentrt")


def in_process(script: str, options: Options) -> bool:
    """A script that runs in agentrt's venv, is given the mock server's port, and prints its own table."""
    venvs.prepare("agentrt")
    with mock_server() as port:
        return venvs.run("agentrt", script, str(port)).returncode == 0


def dialects(options: Options) -> bool:
    """agentrt alone, whatever the targets: the same replies through each provider class."""
    subjects = {name: agentrt_on(name) for name in ("OpenAIChat", "OpenAIResponses", "Anthropic", "Gemini")}
    results = {name: interleaved(list(subjects.values()), name, options.repeat) for name in ("W1", "W3")}
    columns = ("W1: CPU µs/turn", "/ OpenAIChat", "W3: CPU µs/delta", "/ OpenAIChat", "failures")
    header("Dialects", "provider", *columns)
    for provider, subject in subjects.items():
        cells: list[str] = []
        notes: list[str] = []
        for name, samples in results.items():
            cells += cpu_cells(name, samples[subject], samples[subjects["OpenAIChat"]])
            notes += problems(samples[subject])
        row(provider, *cells, "; ".join(notes) or "none")
    return not any(problems(samples) for result in results.values() for samples in result.values())


def beside(samples: list[Sample], baseline: list[Sample], key: str, scale: float = 1) -> tuple[str, str]:
    """The median of `key`, and its ratio to the baseline's. A capped sample gives a lower bound."""
    value, bound = middle(samples, key), ">" if samples[-1]["capped"] else ""
    ratio = "-" if problems(baseline) else f"{bound}{value / middle(baseline, key):.2f}x"
    return bound + figure(value * scale), ratio


def on_databases(names: list[str], repeat: int) -> tuple[list[dict[Subject, list[Sample]]], str]:
    """For each workload, the samples of agentrt and LangGraph on each database. Then a note for under the table."""
    notes = ["CPU is the client's: it includes SQLite, but not the PostgreSQL server."]
    with ExitStack() as stack:
        makers = {"SQLite": stack.enter_context(databases.sqlite())}
        try:
            makers["PostgreSQL"] = stack.enter_context(databases.postgres())
        except databases.NoPostgres as reason:
            notes.append(f"PostgreSQL is left out: {reason}.")
        subjects = [Subject(target, database, new) for database, new in makers.items() for target in DURABLE_TARGETS]
        results = [interleaved(subjects, name, repeat) for name in names]
    return results, " ".join([f"\nAn fsync took {figure(databases.fsync_seconds() * 1e6)} µs.", *notes])


def chat(options: Options) -> bool:
    """agentrt beside LangGraph, whatever the targets. Each exchange has one tool call and a streamed answer."""
    [results], note = on_databases(["W6"], options.repeat)
    columns = ("CPU ms/message", "CPU / agentrt", "min-max", "wall ms", "wall / agentrt", "peak MB", "failures")
    header(f"W6: {WORKLOADS['W6'].title}, every commit synced", "database", "target", *columns)
    for subject, samples in results.items():
        baseline = results[subject._replace(target=OUR_STORES)]
        costs = [s["cpu"] * 1e3 for s in samples]
        row(
            subject.driver,
            "agentrt" if subject.target == OUR_STORES else subject.target,
            *beside(samples, baseline, "cpu", scale=1e3),
            f"{figure(min(costs))}-{figure(max(costs))} (n={len(samples)})",
            *beside(samples, baseline, "wall", scale=1e3),
            figure(middle(samples, "rss_mb")),
            "; ".join(problems(samples)) or "none",
        )
    print(note)
    return not any(problems(samples) for subject, samples in results.items() if subject.target == OUR_STORES)


def durable(options: Options) -> bool:
    """agentrt beside LangGraph, whatever the targets. Each run is a new stored conversation."""
    (w1, w4), note = on_databases(["W1", "W4"], options.repeat)
    columns = ("W1: CPU µs/turn", "/ agentrt", "W4: wall s", "/ agentrt", "W4: CPU s", "/ agentrt", "failures")
    header("Durable runs, every commit synced", "database", "target", *columns)
    for subject in w1:
        baseline = subject._replace(target=OUR_STORES)
        failures = [f"{name}: {text}" for name, w in (("W1", w1), ("W4", w4)) for text in problems(w[subject])]
        row(
            subject.driver,
            "agentrt" if subject.target == OUR_STORES else subject.target,
            *cpu_cells("W1", w1[subject], w1[baseline]),
            *beside(w4[subject], w4[baseline], "wall"),
            *beside(w4[subject], w4[baseline], "cpu"),
            "; ".join(failures) or "none",
        )
    print(note)
    return not any(problems(w[subject]) for w in (w1, w4) for subject in w if subject.target == OUR_STORES)


def sizes(options: Options) -> bool:
    sites = {target: venvs.site_packages(target) for target in options.targets}
    header("Install size", "target", "packages", "MB", "MB with .pyc")
    for target, site in sites.items():
        files = {path: path.stat().st_size / 1e6 for path in site.rglob("*") if path.is_file()}
        plain = sum(size for path, size in files.items() if path.suffix != ".pyc")
        row(target, len(list(site.glob("*.dist-info"))), figure(plain), figure(sum(files.values())))
    return True


def faults(options: Options) -> bool:
    """What each framework does, for the reader to judge. The floor handles no faults, and only one dialect has them."""
    targets = [target for target in options.targets if target != "floor" and target not in OTHER_DIALECTS]
    results = {(target, name): sample(Subject(target), name) for target in targets for name in FAULTS}
    header("Faults", "target", "fault", "outcome", "request gaps, s", "told the model", "left 1 s later", "printed")
    for (target, name), result in results.items():
        gaps = [round(b - a, 1) for a, b in pairwise(result["request_times"])]
        messages = json.loads(result["last_faulty_request"] or "{}").get("messages", [])
        told = [str(message["content"])[:160] for message in messages if message["role"] == "tool"]
        row(target, name, result["outcome"], gaps, told, result["left"], result["printed"][:200])
    return True


def versions() -> None:
    """Of Python, and of every target that has run."""
    header("Versions", "target", "versions")
    row("Python", f"{platform.python_implementation()} {platform.python_version()} on {platform.machine()}")
    for target in venvs.prepared:
        path = [str(venvs.site_packages(target))]
        names = [package.partition("[")[0] for package in PACKAGES[target]]
        row(target, ", ".join(f"{name} {d.version}" for name in names for d in distributions(name=name, path=path)))
