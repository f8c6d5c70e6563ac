"""The link protocol: extra methods on channel 0, once both ends advertise the link capability.

The borrower dials the home. It opens a *subscription* for each queue that it wants, and gives it credit.
The home numbers the loans of a connection from 1, across its subscriptions.
"""

from meshbroker.broker.peers import LINK_CLASS
from meshbroker.wire.methods import Bit, Blob, Long, LongLong, Method, Octet, Text

PRIORITY_BIAS = 1 << 31  # AMQP's integers have no sign

# A subscription's status at the home.
SERVING = 0
MISSING = 1
NOT_LENT = 2


# From the borrower


class Attach(Method, number=(LINK_CLASS, 10), name="link.attach"):
    node: Text


class Want(Method, number=(LINK_CLASS, 20), name="link.want"):
    subscription: Long
    queue: Text
    biased_priority: Long
    overflow: Bit
    sole: Bit  # for an exclusive or single active consumer


class Unwant(Method, number=(LINK_CLASS, 21), name="link.unwant"):
    subscription: Long


class Credit(Method, number=(LINK_CLASS, 22), name="link.credit"):
    """Lend while the subscription's totals are below both limits. A limit may go down."""

    subscription: Long
    count_limit: LongLong
    byte_limit: LongLong


class Settle(Method, number=(LINK_CLASS, 30), name="link.settle"):
    runs: Blob  # each a first loan, a count and an outcome


class Detach(Method, number=(LINK_CLASS, 12), name="link.detach"):
    """The borrower's last word. It ignores any loan after `last_loan`."""

    last_loan: LongLong


class Ping(Method, number=(LINK_CLASS, 40), name="link.ping"):
    pass


# From the home


class AttachOk(Method, number=(LINK_CLASS, 11), name="link.attach-ok"):
    pass


class Status(Method, number=(LINK_CLASS, 23), name="link.status"):
    subscription: Long
    status: Octet
    backlog: LongLong  # how many messages the home would lend, given credit


class Lend(Method, number=(LINK_CLASS, 24), name="link.lend"):
    """The next loans, as message records. With `more`, the records go on in the next of these."""

    subscription: Long
    more: Bit
    dead_letters: Bit  # whether the home has a dead-letter exchange for them
    records: Blob


class Recall(Method, number=(LINK_CLASS, 25), name="link.recall"):
    subscription: Long


class Pong(Method, number=(LINK_CLASS, 41), name="link.pong"):
    pass
