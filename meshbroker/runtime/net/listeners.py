"""Listening sockets."""

import errno
import socket
from collections.abc import Callable

import trio

from meshbroker.config.addresses import Address
from meshbroker.config.errors import ConfigError
from meshbroker.config.os_errors import in_words
from meshbroker.config.settings import Settings
from meshbroker.log import log

_BACKLOG = 4096
_OUT_OF_RESOURCES = {errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.ENOBUFS}


def listen(settings: Settings, key: str, address: Address) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        sock = socket.create_server((address.host, address.port), family=family, backlog=_BACKLOG)
    except OSError as error:
        mend = "choose another address"
        if error.errno == errno.EADDRINUSE:
            mend = "stop what is listening there, or choose another port"
        source = settings.source or "the default settings"
        raise ConfigError(f"{source}: {key} is {address}: {in_words(error)}; {mend}") from error
    sock.setblocking(False)
    return sock


async def accept_forever(listener: socket.socket, accept: Callable[[socket.socket, Address], None]) -> None:
    while True:
        await trio.lowlevel.wait_readable(listener)
        try:
            sock, peer = listener.accept()
        except OSError as error:
            if error.errno in _OUT_OF_RESOURCES:
                log.error("cannot accept a connection: %s", in_words(error))
                await trio.sleep(1)
        else:
            accept(sock, Address(peer[0], peer[1]))
