"""The entry point."""

import io
import sys
from pathlib import Path

from meshbroker.cli.running import run_node
from meshbroker.cli.terminal.failures import report
from meshbroker.config.errors import ConfigError


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a name may be beyond the locale's letters
    try:
        sys.exit(_dispatch(sys.argv[1:]))
    except ConfigError as error:
        report(str(error))
        sys.exit(1)
    except KeyboardInterrupt:
        sys.exit(130)


def _dispatch(arguments: list[str]) -> int:
    # A node would carry the parser's libraries for as long as it runs, so `run` goes around them.
    match arguments:
        case ["run"]:
            return run_node(None)
        case ["run", file] if not file.startswith("-"):
            return run_node(Path(file))
    from meshbroker.cli.commands.tree import execute

    return execute(arguments)
