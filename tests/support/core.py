"""Prints the file of each module of the core, from wherever that is installed."""

import sys

import meshbroker.node
import meshbroker.operations.amendment
import meshbroker.operations.moving  # noqa: F401  (only the HTTP API calls these two)

# These only declare things, or reach a library.
PLAIN = ("config", "store", "log", "version", "zstd", "methods")

for name, module in sorted(sys.modules.items()):
    parts = name.split(".")
    if parts[0] == "meshbroker" and not hasattr(module, "__path__") and not {parts[1], parts[-1]} & {*PLAIN}:
        print(module.__file__)
