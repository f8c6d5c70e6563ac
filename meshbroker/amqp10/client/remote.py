"""A route's reader and writer over AMQP 1.0."""

from meshbroker.amqp10.client.dialect import Dialect
from meshbroker.amqp10.client.reader import LinkReader
from meshbroker.amqp10.client.session import Sessions
from meshbroker.amqp10.client.writer import LinkWriter
from meshbroker.config.addresses import Url
from meshbroker.dialing.reader import Reader, Recipient
from meshbroker.dialing.remote import Remote
from meshbroker.dialing.standoff import Standoff
from meshbroker.dialing.writer import Author, Writer


class LinkRemote(Remote):
    def __init__(self, sessions: Sessions, dialect: Dialect, url: Url) -> None:
        super().__init__()
        self._sessions = sessions
        self._dialect = dialect
        self._url = url

    def reader(self, queue_name: str, tag: str, standoff: Standoff, recipient: Recipient) -> Reader:
        return LinkReader(self._sessions, self._dialect, queue_name, tag, standoff, recipient)

    def writer(self, exchange: str, key: str | None, author: Author) -> Writer:
        return LinkWriter(self._sessions, self._dialect, self._url, exchange, key, author, self.on_blocked)
