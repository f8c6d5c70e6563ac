"""What the standard leaves to each broker: how it names virtual hosts, queues and exchanges."""

from typing import Final
from urllib.parse import quote

from meshbroker.amqp10.addresses import QUEUE, TOPIC
from meshbroker.config.addresses import Url
from meshbroker.wire.amqp10.performatives import Terminus
from meshbroker.wire.values.scalars import to_bytes
from meshbroker.wire.values.tables import Table

_USUAL_VHOST: Final = "/"


class Dialect:
    """One route's. The hostname is sent before the server says what it is, so a wrong guess costs a dial."""

    def __init__(self) -> None:
        # As nodes and RabbitMQ do. These also count a queue when asked, and set first-acquirer.
        self.has_paths = True
        self._without_paths: set[str] = set()  # URLs

    def hostname(self, url: Url) -> str:
        if url.vhost == _USUAL_VHOST:
            return url.host
        return url.vhost if str(url) in self._without_paths else f"vhost:{url.vhost}"

    def learn(self, url: Url, server: Table) -> bool:
        """Returns whether the hostname that was sent is right for this server."""
        sent = self.hostname(url)
        self.has_paths = "boot_id" in server or server.get("product") == "RabbitMQ"
        if self.has_paths:
            self._without_paths.discard(str(url))
        else:
            self._without_paths.add(str(url))
        return self.hostname(url) == sent

    def terminus(self, kind: int, exchange: str, key: str) -> Terminus:
        """With no exchange, the key names a queue. A path creates nothing."""
        if not self.has_paths:
            terminus = Terminus(kind, exchange or key)
            terminus.capabilities = [TOPIC if exchange else QUEUE]  # or Artemis may take a queue for a topic
            return terminus
        segments = ["queues", key] if not exchange else ["exchanges", exchange, *([key] if key else [])]
        return Terminus(kind, "".join(["/" + quote(to_bytes(each), safe="") for each in segments]))
