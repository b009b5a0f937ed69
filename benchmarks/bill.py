"""What conversations cost through each framework, on a host that bills by Anthropic's rules for the prompt cache.

The model's replies are recorded ones, so this measures cost and not quality.
"""

import argparse
import json
import subprocess
from pathlib import Path

import bill_format
import venvs
from bill_targets import TARGETS


def measure(target: str, folder: Path | None) -> dict[str, float]:
    """The target's bill in each scenario that it can play."""
    venv = "agentrt" if target == "agentrt" else "pydantic_ai_bill"
    arguments = [target, str(folder)] if folder else [target]
    done = venvs.run(venv, "bill_replay.py", *arguments, stdout=subprocess.PIPE)
    if done.returncode:
        raise SystemExit(done.returncode)
    return json.loads(done.stdout)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", help="JSON files of conversations (default: generated ones)")
    parser.add_argument("--targets", nargs="+", choices=TARGETS, default=list(TARGETS))
    options = parser.parse_args()
    if options.folder:
        bill_format.check(options.folder)

    bills = {target: measure(target, options.folder) for target in options.targets}
    scenarios = dict.fromkeys(title for by_scenario in bills.values() for title in by_scenario)
    print("| A conversation, in fresh input tokens |", " | ".join(bills), "|")
    print("|---|" + "--:|" * len(bills))
    for title in scenarios:
        cells = [f"{by_scenario[title]:,.0f}" if title in by_scenario else "" for by_scenario in bills.values()]
        print(f"| {title} |", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
