"""The queues and topics that an address finds, or that an attach makes."""

from functools import partial

from meshbroker.amqp10.addresses import TEMPORARY_TOPIC, TEMPORARY_TOPIC_PREFIX, Address
from meshbroker.amqp10.server.link import Link
from meshbroker.broker.queues.options import QueueSpec
from meshbroker.broker.queues.queue import Queue
from meshbroker.operations import topology
from meshbroker.operations.actor import Actor
from meshbroker.wire.amqp10.performatives import Terminus
from meshbroker.wire.values.tables import Table


def create_if_missing(actor: Actor, address: Address) -> bool:
    """Returns whether it did. A queue with the name of a reply route would swallow the replies."""
    vhost, name = actor.vhost, address.key
    allowed = address.creates and vhost.context.settings.amqp.create_queues
    if not allowed or name in vhost.queues or vhost.queue_mesh.has_reply_route(name):
        return False
    topology.declare_queue(actor, QueueSpec(name, True, False, 0, {}))
    return True


def temporary_queue(link: Link, arguments: Table) -> Queue:
    """It goes with the link. Only its connection can take from it."""
    actor = link.session.actor
    spec = QueueSpec("", False, False, actor.connection, arguments)
    topology.declare_queue(actor, spec)
    queue = actor.vhost.queue(spec.name)
    link.at_release(partial(actor.vhost.delete_queue, queue))
    return queue


def dynamic_node(link: Link, terminus: Terminus) -> str:
    """Returns its address: a bare name, so that a 0-9-1 client can reply to it."""
    if TEMPORARY_TOPIC not in terminus.capabilities:
        return temporary_queue(link, {}).name
    vhost, topics = link.session.vhost, link.session.connection.registry.temporary_topics
    name = TEMPORARY_TOPIC_PREFIX + vhost.context.token()
    topics.add((vhost.name, name))
    link.at_release(partial(topics.discard, (vhost.name, name)))
    return name
