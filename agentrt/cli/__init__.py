"""The `agentrt` command. It needs the `cli` extra."""

import sys
from importlib.util import find_spec


def main() -> None:
    """Run the command in `sys.argv`, and exit with its code."""
    if not (find_spec("click") and find_spec("rich")):
        sys.exit("agentrt: the command line needs click and rich: install the extra agentrt[cli]")
    from agentrt.cli.commands import execute

    sys.exit(execute(sys.argv[1:]))
