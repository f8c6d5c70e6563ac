"""Makes a node's syncs hang or fail."""

import shutil
import subprocess
import sys
from importlib.resources import files

import pytest

from tests.support.waiting import wait_until

LINUX_ONLY = pytest.mark.skipif(sys.platform != "linux", reason="provokes the fault in a way only Linux has")


def build_shim(folder, name="sync_shim"):
    if not shutil.which("cc"):
        pytest.skip("needs a C compiler, cc, to build the shim that makes a disk fail")
    library = folder / f"{name}.so"
    source = files("tests.support") / f"{name}.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, source, "-ldl"], check=True)
    return library


class Syncs:
    """They hang while the file `hold` exists, and fail while `fail` does."""

    def __init__(self, shim, folder):
        self.hold, self.fail, self._waiting = (folder / name for name in ("hold", "fail", "waiting"))
        self._shim = shim

    def control(self, node):
        """From its next start."""
        paths = {"LD_PRELOAD": self._shim, "SYNC_HOLD": self.hold, "SYNC_FAIL": self.fail}
        paths["SYNC_WAITING"] = self._waiting
        node.environment |= {name: str(path) for name, path in paths.items()}
        return node

    def wait_held(self):
        wait_until(self._waiting.exists, "a sync")
