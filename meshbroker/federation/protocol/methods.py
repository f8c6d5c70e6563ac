"""The link protocol: extra methods on channel 0, once both ends advertise the link capability.

The borrower dials the home and attaches to a *session*, which outlives a cut. The home numbers a
session's loans, and the borrower its *orders* (claims, settlements and replies), so that on resuming
each can tell the other how far it got. Wants last for one connection. When either end has restarted
the session is new, and the borrower's first orders reclaim the loans that it still has.

A later addition is a *feature*: a key in the `features` of Attach, used only if AttachOk repeats it.
"""

from enum import IntEnum

from meshbroker.amqp091.peers import LINK_CLASS
from meshbroker.wire.amqp091.methods import Bit, Blob, Fields, Long, LongLong, Method, Octet, Text

PRIORITY_BIAS = 1 << 31  # AMQP's integers have no sign
MAX_OPEN_REPLIES = 200_000


class Status(IntEnum):
    """Of a wanted queue or exchange at the home."""

    UNANSWERED = -1  # never sent
    SERVING = 0
    MISSING = 1
    NOT_LENT = 2
    OTHER_TYPE = 3
    NOT_FEDERATED = 4  # the home has users, and does not federate it
    RESTRICTED = 5  # by a policy's lend_to
    BUFFER_TAKEN = 6  # the buffer for a node of this name belongs to another user
    TOPIC_REFUSED = 7  # some of the bindings, by a topic permission

    @classmethod
    def _missing_(cls, value: object) -> "Status":
        return cls.NOT_LENT  # for a reason that a later version has added


REMEDIES = {
    Status.NOT_FEDERATED: "it needs federated = true there too, in its own entry or in a policy",
    Status.RESTRICTED: "lend_to there bars this node or one behind it, "
    "or the link's user lacks nodes = [...]",
    Status.BUFFER_TAKEN: "its buffer for a node of this name belongs to another user; "
    "rename this node, or have an administrator there delete that queue",
    Status.TOPIC_REFUSED: "a topic permission of the link's user there refuses some of its binding keys",
}


# From either end


class Piece(Method, number=(LINK_CLASS, 70), name="link.piece"):
    """More of a large body. It follows its loan, and goes before its reply. The borrower's are orders."""

    stream: LongLong  # the loan's want, or what the reply names
    size_bytes: LongLong  # of the whole body
    data: Blob


class Received(Method, number=(LINK_CLASS, 71), name="link.received"):
    size_bytes: LongLong  # of all the records and pieces on this connection, as they travelled
    streams: Octet  # how many large bodies may go on, the oldest first
    clock_ms: LongLong  # only its changes mean anything


class Compressed(Method, number=(LINK_CLASS, 72), name="link.compressed"):
    """Stands for a Lend, a Piece or a Reply, with the feature "zstd"."""

    runs: Blob  # each a section's number, and how many of its bytes come next
    sections: Blob  # each a size, and a zstd frame or else its plain bytes; then any padding


# From the borrower


class Attach(Method, number=(LINK_CLASS, 10), name="link.attach"):
    node: Text
    vhost: Text  # the borrower's own
    store_id: Text
    boots: LongLong  # with `attempt`, this tells a late attach from the newest
    attempt: LongLong
    memory: Text  # a secret, the same for as long as the borrower remembers all that it was lent
    session: Text  # the one to resume, if any
    last_loan: LongLong
    features: Fields


class Reclaim(Method, number=(LINK_CLASS, 13), name="link.reclaim"):
    """Loans from an earlier session, with the terms that they came on."""

    queue: Text
    lane: LongLong
    via: Blob
    origin: Text
    holder: Text
    sole: Bit
    path_sum: Long  # of the places beyond the borrower that they were for
    claims: Blob  # each a number for the loan, its identity, and its outcome if it has one
    notes: Blob  # for each of them


class Reclaimed(Method, number=(LINK_CLASS, 14), name="link.reclaimed"):
    more: Bit  # claims may follow for loans that were relayed, and then another of these


class Detach(Method, number=(LINK_CLASS, 12), name="link.detach"):
    """The last word on a connection: loans after `last_loan` were ignored."""

    last_loan: LongLong
    final: Bit  # the session ends too
    paused: Bit = False  # by an operator


class Want(Method, number=(LINK_CLASS, 20), name="link.want"):
    want: Long
    queue: Text  # empty for the link's buffer of copies
    origin: Text  # whose consumers it is for
    holder: Text  # which of them, if it is for a sole one
    path: Fields  # the places that it has passed, the origin first, and whether each is vouched for
    biased_priority: Long  # the lowest on that path
    overflow: Bit
    sole: Bit  # for an exclusive or single active consumer
    brief: Bit  # not worth a line in the log
    pooled: Bit = False  # for several consumers, so it is lent nothing from a queue with groups
    selector: Blob = b""


class Unwant(Method, number=(LINK_CLASS, 21), name="link.unwant"):
    want: Long
    last_loan: LongLong  # its later loans are ignored


class Rewind(Method, number=(LINK_CLASS, 27), name="link.rewind"):
    """Its loans after `last_loan` are ignored until RewindOk, so that they overtake none that went back."""

    want: Long
    last_loan: LongLong


class Credit(Method, number=(LINK_CLASS, 22), name="link.credit"):
    """Lend while the want's totals are below both limits. A limit may go down."""

    want: Long
    count_limit: LongLong
    byte_limit: LongLong


class ConsumerCount(Method, number=(LINK_CLASS, 26), name="link.consumer-count"):
    """How many consumers the origin has. Only operators care."""

    want: Long
    consumers: Long


class Settle(Method, number=(LINK_CLASS, 30), name="link.settle"):
    runs: Blob  # each a first loan, a count and an outcome


class Annotate(Method, number=(LINK_CLASS, 33), name="link.annotate"):
    """It comes before the loan is settled."""

    loan: LongLong
    notes: Blob


class Reply(Method, number=(LINK_CLASS, 31), name="link.reply"):
    """A message for a queue that a loan named in reply-to. With `more`, it goes on in the next of these."""

    reply: LongLong
    oldest_open: LongLong  # the borrower has the answers to all before this one
    path: Fields
    more: Bit
    record: Blob
    stream: LongLong = 0  # if its body is large


class Ping(Method, number=(LINK_CLASS, 40), name="link.ping"): ...


class Export(Method, number=(LINK_CLASS, 50), name="link.export"):
    """Starts the list of all the borrower's interests; Sync ends it. No hops: it federates no exchange."""

    max_hops: Octet
    token: Text  # lets it drop the buffer later without a login


class Bind(Method, number=(LINK_CLASS, 51), name="link.bind"):
    interest: Blob
    hops: Octet  # how far away the binding is; 0 withdraws it


class Sync(Method, number=(LINK_CLASS, 52), name="link.sync"): ...


class Ask(Method, number=(LINK_CLASS, 60), name="link.ask"):
    """What would a Want like this be lent? Nothing is lent for it."""

    question: LongLong
    question_id: Text  # the same along every path
    queues: Fields  # its keys are their names
    origin: Text
    path: Fields
    biased_priority: Long
    overflow: Bit


class Enquire(Method, number=(LINK_CLASS, 63), name="link.enquire"):
    """An operator's request, for the home or for a node behind it."""

    enquiry: LongLong
    route: Blob  # the upstreams that it goes through after the home, with spaces between
    queue: Text
    path: Fields
    observes: Bit
    borrows: Bit
    request: Blob


class Bequest(Method, number=(LINK_CLASS, 80), name="link.bequest"):
    """From a retiring node to its heir. With `more`, the data goes on in the next of these."""

    request: LongLong
    kind: Octet
    body_bytes: LongLong  # of the whole, for a part of a large body
    more: Bit
    data: Blob


# From the home


class AttachOk(Method, number=(LINK_CLASS, 11), name="link.attach-ok"):
    session: Text
    orders: LongLong  # how many it has applied
    grace_ms: LongLong
    features: Fields


class WantStatus(Method, number=(LINK_CLASS, 23), name="link.status"):
    want: Long
    status: Octet
    backlog: LongLong  # how many messages the home would lend, given credit
    single_active: Bit  # the queue is for one consumer at a time
    grouped: Bit = False  # each consumer needs a want of its own, and a requeue needs a rewind


class Lend(Method, number=(LINK_CLASS, 24), name="link.lend"):
    """The next loans, as message records. With `more`, the records go on in the next of these.

    One with a large body is the last, and its want is lent no more until that has been sent or rewound.
    """

    want: Long
    more: Bit
    dead_letters: Bit  # whether a reject is dead-lettered upstream
    ordered: Bit  # whether no other node's consumers had them first
    lane: LongLong
    ack_timeout_ms: LongLong  # 0 for none
    grace_ms: LongLong  # the shortest on their way
    via: Blob  # the hops from this node to their home
    records: Blob


class Recall(Method, number=(LINK_CLASS, 25), name="link.recall"):
    want: Long


class RewindOk(Method, number=(LINK_CLASS, 28), name="link.rewind-ok"):
    want: Long


class Revoke(Method, number=(LINK_CLASS, 29), name="link.revoke"):
    """With a reason, the channels that hold these loans are closed. With none, the loans are void already."""

    runs: Blob
    reason: Text


class ReplyOk(Method, number=(LINK_CLASS, 32), name="link.reply-ok"):
    reply: LongLong
    result: Octet


class Pong(Method, number=(LINK_CLASS, 41), name="link.pong"):
    orders: LongLong


class Kept(Method, number=(LINK_CLASS, 42), name="link.kept"):
    """Follows a Pong, once that many orders are committed, and have reached the upstreams concerned."""

    orders: LongLong


class SyncOk(Method, number=(LINK_CLASS, 53), name="link.sync-ok"):
    """Every Bind before the Sync is in force, and committed."""


class Tell(Method, number=(LINK_CLASS, 61), name="link.tell"):
    """The home's answer to an Ask, or that of a node behind it."""

    question: LongLong
    place: Text
    alarm: Text
    reports: Blob


class AskOk(Method, number=(LINK_CLASS, 62), name="link.ask-ok"):
    question: LongLong


class EnquireOk(Method, number=(LINK_CLASS, 64), name="link.enquire-ok"):
    """With `more`, the answer goes on in the next of these."""

    enquiry: LongLong
    outcome: Octet
    more: Bit
    answer: Blob


class BequestOk(Method, number=(LINK_CLASS, 81), name="link.bequest-ok"):
    request: LongLong
    through: LongLong  # for a parcel, the last transfer id that is committed
    obstacles: Blob  # one on each line


class ExchangeStatus(Method, number=(LINK_CLASS, 54), name="link.exchange-status"):
    exchange: Text
    status: Octet


class Heir(Method, number=(LINK_CLASS, 55), name="link.heir"):
    """A twin of this queue lives on the home's side, so the shares of one that is away may come back."""

    twin: Text
