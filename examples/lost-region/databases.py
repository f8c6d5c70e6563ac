"""A PostgreSQL primary and its synchronous replica, on this machine."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import psycopg

USER = "meshbroker"
REPLICA = "east"


def programs() -> Path | None:
    """Debian keeps them off the PATH."""
    found = [shutil.which("postgres"), *sorted(Path("/usr/lib/postgresql").glob("*/bin/postgres"))[-1:]]
    return next((Path(each).resolve().parent for each in found if each), None)


class Database:
    def __init__(self, folder: Path, port: int, password: str) -> None:
        self.folder = folder
        self.port = port
        self._password = password
        self._process: subprocess.Popen[bytes] | None = None
        self._log = folder.with_suffix(".log")
        self._as: dict[str, Any] = {"cwd": folder}
        folder.mkdir()
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            user = pwd.getpwnam("postgres")
            self._as |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
            os.chown(folder, user.pw_uid, user.pw_gid)

    def create(self) -> None:
        secret = self.folder / "password"
        secret.touch(mode=0o600)
        secret.write_text(self._password)
        os.chown(secret, self._as.get("user", -1), self._as.get("group", -1))
        self._run(
            "initdb",
            "-Ddata",
            f"-U{USER}",
            "--pwfile=password",
            "--auth=scram-sha-256",
            "--no-sync",
            "-EUTF8",
        )

    def copy(self, primary: "Database") -> None:
        source = f"host=127.0.0.1 port={primary.port} user={USER} application_name={REPLICA}"
        self._run("pg_basebackup", "-Ddata", "-d", source, "--write-recovery-conf", "-cfast", "--no-sync")

    def start(self, *settings: str) -> None:
        options = [f"-c{each}" for each in ("unix_socket_directories=", "shared_buffers=16MB", *settings)]
        self._process = self._spawn("postgres", "-Ddata", "-h127.0.0.1", f"-p{self.port}", *options)

    def kill(self) -> None:
        """With no checkpoint, and no last word to a replica."""
        if self._process is not None:
            self._process.send_signal(signal.SIGQUIT)
            self._process.wait()

    def ask(self, query: str) -> object:
        """The first value of the answer, or None if there is none yet."""
        address = f"postgresql://{USER}@127.0.0.1:{self.port}/postgres"
        try:
            with psycopg.connect(address, password=self._password, autocommit=True) as db:
                return (db.execute(query).fetchone() or [None])[0]
        except psycopg.OperationalError:
            return None

    def _run(self, program: str, *arguments: str) -> None:
        if status := self._spawn(program, *arguments).wait():
            raise subprocess.CalledProcessError(status, program)

    def _spawn(self, program: str, *arguments: str) -> subprocess.Popen[bytes]:
        environment = {"PGPASSWORD": self._password, "LC_ALL": "C"}
        with self._log.open("ab") as log:
            command = [f"{programs()}/{program}", *arguments]
            return subprocess.Popen(command, env=environment, stdout=log, stderr=log, **self._as)
