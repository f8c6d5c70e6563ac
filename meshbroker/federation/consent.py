"""Whether a home lets one of its queues or exchanges cross a link."""

from typing import Final

from meshbroker.auth.access import Access
from meshbroker.broker.base.restriction import allows, restriction_of
from meshbroker.broker.base.topic import Patterns
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.config.remotes import UpstreamSettings
from meshbroker.config.settings import Settings
from meshbroker.federation.protocol.methods import Status
from meshbroker.federation.protocol.places import node_at
from meshbroker.wire.values.tables import Table

HOW_TO_FEDERATE_QUEUE: Final = "set federated = true in its [[queues]] entry or in a policy"
HOW_TO_FEDERATE: Final = "set federated = true in its [[exchanges]] entry or in a policy"


class Selection:
    """The names that one upstream's patterns pick."""

    def __init__(self, settings: UpstreamSettings) -> None:
        self.excluded = Patterns(settings.exclude)
        self._picked = {"queue": Patterns(settings.queues), "exchange": Patterns(settings.exchanges)}

    def picks(self, kind: str, name: str) -> bool:
        return self._picked[kind].matches(name) and not self.excluded.matches(name)


class Consent:
    def __init__(self, settings: Settings, vhost: str) -> None:
        self._vhost = vhost
        self.configure(settings)

    def configure(self, settings: Settings) -> None:
        self._open = settings.is_open
        logins = [user for user in settings.users if "link" in user.tags]
        self._taken = {user.name for user in logins if not user.nodes}
        self._taken_by_pattern = restriction_of(each for user in logins for each in user.nodes if each != "*")
        self._upstreams = {
            each.name: Selection(each) for each in settings.upstreams if each.vhost == self._vhost
        }

    def believed(self, name: str, vouched_name: str) -> str:
        """A neighbour's word for its name counts, unless that name has a login of its own."""
        taken = name in self._taken or allows(self._taken_by_pattern, name)
        return vouched_name or ("" if taken else name)

    def for_queue(self, queue: Queue, neighbour: str | None, reached: list[str]) -> Status:
        """`neighbour` is the borrower's name, or None for RabbitMQ's plugin, which gives none.

        `reached` names each node that the messages would pass, with "" for one that no login vouches for.
        """
        return self._judge("queue", queue.name, queue.federated, queue.lend_to, neighbour, reached)

    def for_exchange(self, exchange: Exchange, neighbour: str | None, reached: list[str]) -> Status:
        if exchange.spec.internal or not exchange.name:
            return Status.NOT_LENT
        return self._judge(
            "exchange", exchange.name, exchange.federated, exchange.lend_to, neighbour, reached
        )

    def _judge(
        self, kind: str, name: str, said: bool | None, lend_to: str, neighbour: str | None, reached: list[str]
    ) -> Status:
        if said is False:
            return Status.NOT_LENT
        if not (said or self._open) and not any(
            neighbour in (None, upstream) and selection.picks(kind, name)
            for upstream, selection in self._upstreams.items()
        ):
            return Status.NOT_FEDERATED
        return Status.SERVING if all(allows(lend_to, node) for node in reached) else Status.RESTRICTED


def refusal(status: Status, queue: Queue, access: Access | None, neighbour: str, path: Table) -> str:
    """Why the queue is not lent, and what would change that. With no `access`, to RabbitMQ's plugin."""
    if queue.federated is False:
        return "it is never federated"
    if status == Status.NOT_FEDERATED:
        return (
            f"this node does not federate it; {HOW_TO_FEDERATE_QUEUE}, "
            f"or add it to the queues of this node's upstream {neighbour}".rstrip()
        )
    if status != Status.RESTRICTED:
        return "the link's user may not read it"
    for place, vouched in path.items():
        if not allows(queue.lend_to, node_at(place)):
            return f"a policy's lend_to does not allow {node_at(place)}"
        if not vouched and node_at(place) == neighbour and access and not access.vouches_for(neighbour):
            return f'a policy has lend_to, so user {access.user!r} needs nodes = ["{neighbour}"]'
    return "a policy's lend_to keeps it from a push route, RabbitMQ, and a node that no login vouches for"
