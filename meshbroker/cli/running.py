"""Starting a node."""

from pathlib import Path


def run_node(file: Path | None) -> int:
    """Imports late, so that other commands and a mistake in the file do not wait for the runtime."""
    from meshbroker.config.load import defaults, load

    settings = defaults() if file is None else load(file)

    from meshbroker.runtime import serve

    return serve.run(settings)
