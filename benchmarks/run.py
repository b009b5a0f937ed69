"""Measure agentrt beside its peers and print Markdown tables. Linux only.

Exits non-zero if agentrt gave a wrong answer or ran out of time, or if any target crashed.
"""

import argparse
import resource
import sys
from collections.abc import Callable, Iterable
from functools import partial

import tables
from targets import DEFAULT_TARGETS, TARGETS
from venvs import BenchError
from workloads import WORKLOADS

# A table prints itself and says whether agentrt answered correctly.
TABLES: dict[str, Callable[[tables.Options], bool]] = {
    **{name: partial(tables.workload, name) for name, work in WORKLOADS.items() if not work.history},
    "W6": tables.chat,
    "sizes": tables.sizes,
    "dialects": tables.dialects,
    "durable": tables.durable,
    "overhead": partial(tables.in_process, "overhead.py"),
    "faults": tables.faults,
}
DEFAULT_TABLES = ["W1", "W2", "W3", "W3c", "W4", "W5", "W6"]


def parse_arguments() -> tuple[list[str], tables.Options]:
    def among(names: Iterable[str], default: list[str]) -> str:
        return f"any of {' '.join(names)} (default: {' '.join(default)})"

    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", nargs="*", metavar="TABLE", default=DEFAULT_TABLES, help=among(TABLES, DEFAULT_TABLES))
    add("--only", nargs="+", metavar="TARGET", choices=TARGETS, help=among(TARGETS, DEFAULT_TARGETS))
    add("--repeat", type=int, default=3, help="samples behind each median (default: 3)")
    args = parser.parse_args()
    if unknown := [name for name in args.tables if name not in TABLES]:
        parser.error(f"no table named {unknown[0]!r}: choose from {' '.join(TABLES)}")
    if args.repeat < 1:
        parser.error("--repeat must be at least 1")
    return args.tables, tables.Options(args.only or DEFAULT_TARGETS, args.repeat)


def allow_many_sockets() -> None:
    """The usual soft limit of 1,024 is too low for the concurrent workloads. Child processes inherit this."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 8192)), hard))


def main() -> None:
    names, options = parse_arguments()
    if sys.platform != "linux":
        sys.exit("The benchmark reads memory and sockets from /proc, so it needs Linux.")
    allow_many_sockets()
    try:
        failed = [name for name in names if not TABLES[name](options)]
    except BenchError as error:
        sys.exit(str(error))
    tables.versions()
    if failed:
        sys.exit(f"agentrt failed on {' '.join(failed)}")


if __name__ == "__main__":
    main()
