"""Dropping the buffer at an upstream that has left the configuration.

The node remembers where the upstream was, and a token that is good for nothing else. It keeps no password.
"""

from pathlib import Path
from typing import Any, Final

from meshbroker.amqp091.client.connection import ClientConnection
from meshbroker.amqp091.peers import DROPPED, FAREWELL, NOT_YET
from meshbroker.broker.context import Context
from meshbroker.broker.storage.definitions import key_of
from meshbroker.config.addresses import TlsFiles, Url
from meshbroker.dialing.dialer import FIRST_REDIAL_S, Dialer
from meshbroker.dialing.dials import Dialled, Dials, Ending
from meshbroker.log import log
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table, encode_table

UPSTREAM_KIND: Final = "upstream"
_TRY_FOR_S: Final = 3600.0  # in each boot


def remember(context: Context, vhost: str, name: str, token: str, urls: tuple[Url, ...]) -> None:
    places: list[object] = []
    for url in urls:
        files = url.tls_files
        paths = [str(path or "") for path in (files.ca, files.certificate, files.key)]
        places.append([url.host, url.port, url.tls, *paths])
    value = encode_table({"token": token, "places": places})
    context.journal.define(key_of(UPSTREAM_KIND, vhost, name), value)


def urls_of(fields: dict[str, Any]) -> tuple[Url, ...]:
    urls: list[Url] = []
    for place in fields["places"]:
        paths = [Path(path) if path else None for path in place[3:]]
        urls.append(Url(host=place[0], port=place[1], tls=place[2], tls_files=TlsFiles(*paths)))
    return tuple(urls)


class Farewell(Dialer):
    def __init__(self, dials: Dials, vhost: str, name: str, token: str, urls: tuple[Url, ...]) -> None:
        super().__init__(dials, f"the removed link to {name}", urls)
        self.token = token
        self.follows: Dialled | None = None  # the link's last connection, which may yet make the buffer
        self._vhost = vhost
        self._name = name
        self._give_up_at = self.clock.now + _TRY_FOR_S
        self._foreign = False

    def greeted(self, server: Table) -> str | None:
        self._foreign = "boot_id" not in server  # a node may go by another product's name
        return "it is another node" if self._foreign or server.get("cluster_name") != self._name else None

    def credentials(self, url: Url) -> tuple[str, bytes]:
        return FAREWELL, to_bytes(self.token)

    def speak(self, endpoint: Dialled, patience_s: float) -> None:
        ClientConnection(self.context, endpoint, self, patience_s, None)

    def is_news(self, ending: Ending) -> bool:
        return ending.reply_text != NOT_YET.reply_text

    def disconnected(self, ending: Ending) -> None:
        if self.stopped:
            return
        done = ending.reply_text == DROPPED.reply_text
        if done:
            log.info("%s has dropped this node's buffer", self._name)
        elif self._foreign:
            log.warning("%s is no meshbroker node; delete its 'meshbroker: ...' queues by hand", self._name)
        if done or self._foreign:
            self.context.journal.define(key_of(UPSTREAM_KIND, self._vhost, self._name), None)
        if done or self._foreign or self.clock.now > self._give_up_at:
            self.stopped = True

    def _dial(self) -> None:
        if self.follows is None or self.follows.finished:
            self.follows = None
            super()._dial()
        else:
            self._redial.after(FIRST_REDIAL_S)
