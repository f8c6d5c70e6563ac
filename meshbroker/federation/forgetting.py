"""Nodes that an operator has given up for dead. One that links again is a neighbour like any other."""

from typing import NamedTuple

from meshbroker.broker.context import Context
from meshbroker.dialing.marks import FORGOTTEN_NODE, Marks
from meshbroker.federation.vhost import VhostFederation
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code


class DroppedBuffer(NamedTuple):
    vhost: str
    name: str
    messages: int
    has_shares: bool  # whether some may be twins' shares, which are kept


class Forgetting(NamedTuple):
    buffers: list[DroppedBuffer]
    loans: int  # they keep their grace, as a consumer beyond the dead node may still be at work
    ticket: int


class Forgotten:
    def __init__(self, context: Context, vhosts: dict[str, VhostFederation]) -> None:
        self._journal = context.journal
        self._vhosts = vhosts
        self._marks = Marks(context, FORGOTTEN_NODE)

    def has(self, node: str) -> bool:
        return ("", node) in self._marks.keys

    def knows(self, node: str) -> bool:
        """Whether anything here names it."""
        return self.has(node) or any(
            node in each.links.by_name
            or node in each.home.absences.current()
            or any(session.borrower == node for session in each.home.sessions.values())
            or any(buffer.borrower == node for buffer in each.exchanges.buffers.by_name.values())
            for each in self._vhosts.values()
        )

    def add(self, node: str) -> Forgetting:
        homes = [each.home for each in self._vhosts.values()]
        sessions = [each for home in homes for each in home.sessions.values() if each.borrower == node]
        links = [each.links.by_name[node] for each in self._vhosts.values() if node in each.links.by_name]
        if any(each.endpoint is not None and not each.endpoint.silent for each in sessions) or any(
            link.up and not link.silent for link in links
        ):
            raise AmqpError(
                Code.PRECONDITION_FAILED, f"{node} is alive and linked to this node; stop it first"
            )
        # If it was only frozen, it must link anew, which undoes this.
        for session in sessions:
            if session.endpoint is not None:
                session.cut_off()
        for link in links:
            if link.up and link.endpoint is not None:
                link.endpoint.lost("it was forgotten while silent")
        self._marks.put(("", node), True)
        buffers = self._drop_buffers(node)
        return Forgetting(buffers, sum([len(each.loans) for each in sessions]), self._journal.ticket)

    def restore(self) -> None:
        """A store that was restored from a backup may have their buffers again."""
        for _, node in sorted(self._marks.keys):
            self._drop_buffers(node)

    def linked(self, node: str) -> None:
        if self.has(node):
            log.info("%s was forgotten, and is back", node)
            self._marks.put(("", node), False)

    def _drop_buffers(self, node: str) -> list[DroppedBuffer]:
        dropped: list[DroppedBuffer] = []
        for vhost, federation in self._vhosts.items():
            buffers = federation.exchanges.buffers
            for buffer in [each for each in buffers.by_name.values() if each.borrower == node]:
                count = 0 if buffer.queue is None else buffer.queue.ready + buffer.queue.unacked
                dropped.append(DroppedBuffer(vhost, buffer.name, count, buffer.twinned and count > 0))
                buffers.drop(buffer)
        return dropped
