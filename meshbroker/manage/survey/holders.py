"""One place's answer to who has a queue's unacked messages."""

from meshbroker.broker.base.message import Entry
from meshbroker.broker.queues.consumers import Consumer
from meshbroker.federation.lend.enquiries import Asker
from meshbroker.federation.lend.loans import holder_of
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.survey.steps import NEXT_TURN, Row, Steps
from meshbroker.node import Node
from meshbroker.operations.clients import Client, ClientConsumer

IDENTITY = ("consumer_tag", "user", "peer", "connection_name", "protocol", "prefetch")
_LOOKS_PER_TURN = 20_000
_MOST_HOLDERS = 200  # those that have held a message for longest


class _Held:
    def __init__(self) -> None:
        self.messages = self.borrowed = 0
        self.since = float("inf")

    def add(self, entry: Entry) -> None:
        self.messages += 1
        self.borrowed += entry.borrowed
        self.since = min(self.since, entry.handed_at)


def holders(node: Node, asker: Asker, request: Fields) -> Steps:
    """The request says whose names it may have: everyone's, or at this node those of one `user`."""
    queue = asker.vhost.queues.get(asker.enquiry.queue)
    if queue is None or not asker.counts(queue.name):
        return {"exists": False, "holders": [], "loans": []}
    everyone = request.flag("identities") and asker.borrows(queue.name)
    own = request.name("user", "") if asker.local else ""
    consumers: dict[tuple[Consumer, Client], _Held] = {}
    loans: dict[tuple[str, bool], _Held] = {}
    looks = 0
    for client in [each for each in node.clients.all.values() if each.vhost is asker.vhost]:
        for entry in [entry for channel in client.open_channels() for entry in channel.unacked()]:
            if isinstance(entry.holder, Consumer) and entry.holder.queue is queue:
                consumers.setdefault((entry.holder, client), _Held()).add(entry)
            if not (looks := looks + 1) % _LOOKS_PER_TURN:
                yield NEXT_TURN
    for session in list(node.agent.vhosts[asker.vhost.name].home.sessions.values()):
        for number in list(session.loans.open):
            if (loan := session.loans.open.get(number)) is not None and holder_of(loan).queue is queue:
                loans.setdefault((holder_of(loan).node, session.endpoint is not None), _Held()).add(loan)
            if not (looks := looks + 1) % _LOOKS_PER_TURN:
                yield NEXT_TURN

    now = node.clock.now
    ranked = sorted(consumers.items(), key=lambda each: each[1].since)[:_MOST_HOLDERS]
    rows = [
        {
            "kind": "consumer" if isinstance(consumer, ClientConsumer) else "get",
            "messages": held.messages,
            "borrowed": held.borrowed,
            "oldest_s": round(now - held.since, 3),
            **(_identity(consumer, client) if everyone or client.access.user == own else {}),
        }
        for (consumer, client), held in ranked
    ]
    # What is left over is exact only if the queue stood still.
    shown = [held for _, held in ranked] + list(loans.values())
    left = queue.unacked - sum(held.messages for held in shown)
    borrowed = queue.borrowed - sum(held.borrowed for held in shown)
    if left > 0 and (looks < _LOOKS_PER_TURN or len(consumers) > len(ranked)):
        rows.append({"kind": "other", "messages": left, "borrowed": max(borrowed, 0), "oldest_s": None})
    return {
        "exists": True,
        "holders": [dict.fromkeys(IDENTITY) | row for row in rows],
        "loans": [
            {
                "region": region,
                "messages": held.messages - held.borrowed,
                "oldest_s": round(now - held.since, 3),
                "connected": connected,
            }
            for (region, connected), held in loans.items()
            if held.messages > held.borrowed  # what it only relays is in its home's answer
        ][:_MOST_HOLDERS],
    }


def _identity(consumer: Consumer, client: Client) -> Row:
    name = client.properties.get("connection_name")
    return {
        "user": client.access.user,
        "peer": client.endpoint.address,
        "connection_name": name[:255] if isinstance(name, str) else None,
        "protocol": client.details().get("protocol"),
        "consumer_tag": consumer.tag[:255] if isinstance(consumer, ClientConsumer) else None,
        "prefetch": consumer.prefetch if isinstance(consumer, ClientConsumer) else None,
    }
