"""One virtual host's links, and what may leave by any of them."""

from collections.abc import Callable

from meshbroker.broker.base.clock import Countdown
from meshbroker.broker.base.message import Message
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import UNROUTABLE
from meshbroker.broker.vhost import VirtualHost
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.protocol.enquiries import UNREACHABLE, Enquiry
from meshbroker.federation.protocol.places import MOST_HOPS, place_of
from meshbroker.federation.protocol.questions import Question
from meshbroker.federation.replies.routes import ReplyWays
from meshbroker.wire.values.tables import Table


class Links:
    def __init__(self, vhost: VirtualHost) -> None:
        self.here = place_of(vhost.context.name, vhost.name)
        self.replies = ReplyWays(vhost)
        self.by_name: dict[str, Link] = {}  # the highest priority first
        self.leaving: list[Link] = []  # no longer in the settings, but with loans to settle

    @property
    def all(self) -> list[Link]:
        return [*self.by_name.values(), *self.leaving]

    def send_reply(self, reply: Message, path: Table, done: Callable[[int], None]) -> None:
        """Try each way in turn, except back to a node on the path."""
        named = {link.name: link for link in reversed(self.all)}
        links = [named[name] for name in self.replies.upstreams_for(reply) if name in named]
        ways = [link for link in links if link.place not in path]
        self._try(reply, path | {self.here: True}, ways if len(path) < MOST_HOPS else [], done)

    def ask(self, queues: list[Queue], question: Question) -> None:
        """Put the question to each link that would borrow for any of at most MOST_NAMES queues."""
        answers = Countdown(question.done)
        for link in self.by_name.values():
            source = link.source
            if source is None or link.silent or link.place in question.path:
                continue
            part = Question(question.id, question.origin, question.heard, answers.arrive)
            part.names = [queue.name for queue in queues if link.federates(queue)]
            part.path = question.path
            part.priority = min(question.priority, link.settings.priority)
            if part.names and len(question.path) < link.settings.max_hops:
                answers.expect()
                source.ask(part)
        answers.arrive()

    def enquire(self, enquiry: Enquiry) -> None:
        """Send it to the first upstream on its route."""
        link = self.by_name.get(enquiry.route[0])
        if link is None or link.source is None or link.silent or link.place in enquiry.path:
            enquiry.fail(UNREACHABLE, f"{self.here} has no link to {enquiry.route[0]} that is up")
        else:
            link.source.enquire(enquiry)

    def _try(self, reply: Message, path: Table, ways: list[Link], done: Callable[[int], None]) -> None:
        if not ways:
            done(UNROUTABLE)
            return

        def answered(result: int) -> None:
            # After a refusal it may have arrived all the same, and another way leads to another caller.
            if result == UNROUTABLE:
                self._try(reply, path, ways[1:], done)
            else:
                done(result)

        ways[0].reply(reply, path, answered)
