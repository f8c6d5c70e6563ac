"""Which kind of link an attach asks for."""

from meshbroker.amqp10.addresses import MANAGEMENT
from meshbroker.amqp10.server.browsing import Browsing
from meshbroker.amqp10.server.consuming import Consuming
from meshbroker.amqp10.server.coordinator import Coordinator
from meshbroker.amqp10.server.link import Link
from meshbroker.amqp10.server.management import Replies, Requests
from meshbroker.amqp10.server.publishing import Publishing
from meshbroker.amqp10.server.session import Session
from meshbroker.amqp10.server.sources import is_for_browsing
from meshbroker.amqp10.server.subscribing import Subscribing, is_for_topic
from meshbroker.wire.amqp10.performatives import Attach
from meshbroker.wire.values.descriptors import COORDINATOR


def link_for(session: Session, request: Attach) -> Link:
    source, target = request.source, request.target
    if not request.receiver:
        if target is not None and target.kind == COORDINATOR:
            return Coordinator(session, request)
        managing = target is not None and target.address == MANAGEMENT
        return Requests(session, request) if managing else Publishing(session, request)
    if source is None or is_for_topic(source):
        return Subscribing(session, request)
    if source.address == MANAGEMENT:
        return Replies(session, request)
    return Browsing(session, request) if is_for_browsing(source) else Consuming(session, request)
