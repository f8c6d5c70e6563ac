"""What is installed."""

import platform
from importlib.machinery import ExtensionFileLoader
from importlib.metadata import version
from importlib.util import find_spec


def describe() -> str:
    core = find_spec("meshbroker.node")
    build = "compiled" if core and isinstance(core.loader, ExtensionFileLoader) else "plain Python"
    return f"meshbroker {version('meshbroker')} ({build}) on Python {platform.python_version()}"
