"""Compiles the synchronous core with mypyc, where it can. All else is in pyproject.toml."""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from setuptools import Distribution, Extension, setup
from setuptools.errors import CCompilerError, ExecError, PlatformError

CORE_PACKAGES = (
    "wire",
    "broker",
    "auth",
    "operations",
    "dialing",
    "amqp091",
    "amqp10",
    "federation",
    "routes",
)
CORE_FILES = (
    "greeting.py",
    "node.py",
    *(f"bench/{name}.py" for name in ("bodies", "client", "tallies", "amqp091", "amqp10")),
)
# methods.py declares dataclasses that read their own annotations, which mypyc would erase.
LEFT_PLAIN = ("__init__.py", "methods.py")
# The core is one very large C file. These spread it over every processor, and skip slow checks for warnings.
QUICK_FLAGS = ["-flto=auto", "-Wno-all"]


def core_sources() -> list[str]:
    root = Path("meshbroker")
    singles = [root / name for name in CORE_FILES]
    paths = [*singles, *(path for name in CORE_PACKAGES for path in (root / name).rglob("*.py"))]
    return sorted(path.as_posix() for path in paths if path.name not in LEFT_PLAIN)


def build_error(scratch: Path, flags: list[str]) -> Exception | None:
    """Build an empty extension, so that what a compiler lacks is told apart from a fault in our code."""
    source = scratch / "probe.c"
    source.write_text("#include <Python.h>\nPyMODINIT_FUNC PyInit_probe(void) { return NULL; }\n")
    probe = Extension("probe", [str(source)], extra_compile_args=flags, extra_link_args=flags)
    command = Distribution({"ext_modules": [probe]}).get_command_obj("build_ext")
    command.force = True
    command.build_lib = command.build_temp = str(scratch / "probe")
    command.ensure_finalized()
    try:
        command.run()
    except (CCompilerError, ExecError, PlatformError, OSError) as error:
        return error
    return None


def extensions(scratch: Path) -> list[Extension]:
    if os.environ.get("MESHBROKER_COMPILE") == "0":
        return []
    if error := build_error(scratch, []):
        print(f"meshbroker: cannot build C extensions ({error}); using plain Python", file=sys.stderr)
        return []
    flags = [] if build_error(scratch, QUICK_FLAGS) else QUICK_FLAGS
    from mypyc.build import mypycify

    # No config file: a stricter check in a newer mypy should fail our lint, not a user's install.
    options = ["--config-file=", f"--cache-dir={scratch / 'mypy'}"]
    # A higher level, or debugging information, would only make the install slower.
    compiled = mypycify(
        options + core_sources(),
        opt_level="2",
        debug_level="0",
        group_name="meshbroker._core",
        target_dir=str(scratch / "c"),
    )
    for extension in compiled:
        if extension.name.endswith("__mypyc"):  # the others only import it
            extension.extra_compile_args = [*extension.extra_compile_args, *flags]
            extension.extra_link_args = [*extension.extra_link_args, *flags]
    return compiled


if "bdist_wheel" in sys.argv:
    # A fresh folder each time, or what an earlier build compiled would end up in this wheel too.
    os.makedirs("build", exist_ok=True)
    with TemporaryDirectory(dir="build") as folder:
        scratch = Path(os.path.relpath(folder))
        setup(ext_modules=extensions(scratch), options={"build": {"build_base": str(scratch)}})
else:
    # Metadata, a source archive or an editable install. In that last, compiled modules would hide edits.
    setup()
