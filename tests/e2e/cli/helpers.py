"""Commands in processes of their own, and on a terminal."""

import fcntl
import json
import os
import pty
import re
import select
import socketserver
import struct
import subprocess
import sys
import termios
import threading
from contextlib import contextmanager, suppress

from tests.support.mesh import Mesh
from tests.support.ports import HOST
from tests.support.waiting import wait_until

# Markup, a title change, an 8-bit colour code, a carriage return and a right-to-left override.
HOSTILE = "[red]x[/b]:smile:\x1b]0;t\x07\x9b31m\r\u202e"
HOSTILE_AS_TEXT = r"[red]x[/b]:smile:\x1b]0;t\x07\x9b31m\r\u202e"


class ServingMesh(Mesh):
    def node(self, name, **options):
        return super().node(name, **options).serve_http()


def config_file(node):
    return node.data_dir.parent / "node.toml"


def address(node):
    return ["--config", str(config_file(node))]


def http_url(node):
    return json.loads((node.data_dir / "http.json").read_text())["url"]


def command(node, *arguments):
    return [sys.executable, "-m", "meshbroker", *arguments, *address(node)]


class Terminal:
    def __init__(self, descriptor, process):
        self.descriptor = descriptor
        self.process = process
        self.received = b""

    @property
    def text(self):
        """All that was sent, less the colours and cursor moves."""
        return re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", self.received.decode(errors="replace"))

    def read(self):
        with suppress(OSError):
            while select.select([self.descriptor], [], [], 0)[0]:
                self.received += os.read(self.descriptor, 65536)
        return self.text

    def expect(self, pattern):
        wait_until(lambda: re.search(pattern, self.read()), f"the terminal to show {pattern!r}")

    def wait_exit(self):
        wait_until(lambda: self.read() is not None and self.process.poll() is not None, "the command to end")
        self.read()
        return self.process.returncode


@contextmanager
def on_terminal(arguments):
    ours, theirs = pty.openpty()
    fcntl.ioctl(ours, termios.TIOCSWINSZ, struct.pack("4H", 30, 140, 0, 0))
    environment = os.environ | {"TERM": "xterm", "COLUMNS": "140", "LINES": "30"}
    with subprocess.Popen(arguments, stdin=theirs, stdout=theirs, stderr=theirs, env=environment) as process:
        try:
            yield Terminal(ours, process)
        finally:
            process.kill()
            os.close(ours)
            os.close(theirs)


@contextmanager
def canned_server(answer):
    """Yields a server with its `url`, and the first line of each of its `requests`."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            server.requests.append(self.rfile.readline().strip())
            while self.rfile.readline().strip():
                pass
            self.wfile.write(answer)

    with socketserver.TCPServer((HOST, 0), Handler) as server:
        server.url, server.requests = f"http://{HOST}:{server.server_address[1]}", []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
