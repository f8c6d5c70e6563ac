"""A worker that uses transactions, and the check that each is whole or leaves nothing."""

from dataclasses import dataclass

from meshbroker.wire.amqp091 import methods as m
from tests.simulation.delivery import Delivery
from tests.simulation.ledger import CONFIRMED
from tests.simulation.plan import EVENTS, JOBS, KEYS, RECEIPTS
from tests.simulation.roles import Worker
from tests.simulation.timeline import Violation


@dataclass
class Transaction:
    region: str
    delivery: Delivery
    verdict: m.Method
    receipts: list  # nobody reads them until the mesh has healed, so they show what the store kept
    others: list
    asked_to_commit: bool = False


class Clerk(Worker):
    """Settles each delivery in a transaction that also publishes. It rolls some back."""

    mode = m.TxSelect()
    auto_ack_rate = 0
    _open = None

    def begin(self):
        self._replies = self.random.random() < self.world.plan.clerk_reply_rate
        super().begin()

    def work(self, delivery):
        if self._open is not None:
            self.later(0.1, self.work, delivery)
            return
        random, plan = self.random, self.world.plan
        verdict = self.verdict(delivery, multiple=False)
        receipts = [self.publish("", RECEIPTS, persistent=True) for _ in range(random.randint(1, 3))]
        addresses = [("", JOBS)] + [(EVENTS, random.choice(KEYS))] * plan.has_exchange
        others = [self.publish(*address) for address in addresses if random.random() < 0.15]
        if self._replies and delivery.reply_to:
            others.append(self.publish("", delivery.reply_to, request=delivery))
            self.blocked = True  # its commit waits for the reply to arrive
        self.unconfirmed.clear()
        self.send(verdict)
        self._open = Transaction(self.region, delivery, verdict, receipts, others)
        self.world.transactions.append(self._open)
        self.later(random.choice([0, 0, 0.3]), self._conclude)

    def _conclude(self):
        transaction = self._open
        transaction.asked_to_commit = self.random.random() < 0.8
        method = m.TxCommit() if transaction.asked_to_commit else m.TxRollback()
        self.world.timeline.trace(self.name, method.NAME, transaction.verdict.NAME, transaction.delivery.tag)
        self.send(method)
        if transaction.asked_to_commit:
            transaction.delivery.released_at = self.world.timeline.now
            transaction.delivery.tally.rejects += _rejects(transaction.verdict)
            self.world.ledger.on_risk(self.region)
        elif not self.protocol.keeps_what_is_rolled_back:
            self.settled(m.BasicNack(tag=transaction.delivery.tag, requeue=True))

    def on_method(self, method):
        super().on_method(method)
        if isinstance(method, m.TxRollbackOk):
            transaction, self._open = self._open, None
            if self.protocol.keeps_what_is_rolled_back:
                self.on_delivery(transaction.delivery)
        elif isinstance(method, m.TxCommitOk):
            transaction, self._open = self._open, None
            self.settled(transaction.verdict)
            for sent in transaction.receipts + transaction.others:
                self.world.ledger.answered(sent, CONFIRMED)
            delivery = transaction.delivery
            if delivery.place == JOBS and delivery.sent.origin == self.region:
                delivery.tally.gone_from = None if _requeues(transaction.verdict) else self.region
            self.world.ledger.on_promise(self.region)


def _requeues(verdict):
    return isinstance(verdict, m.BasicNack) and verdict.requeue


def _rejects(verdict):
    return isinstance(verdict, m.BasicNack) and not verdict.requeue


def _arrived(sent):
    return any(tally.deliveries for tally in sent.tallies.values()) or bool(sent.reasons)


def audit(transactions, ledger):
    """Where a commit had no answer, the receipts tell the ledger whether its delivery was settled."""
    for each in transactions:
        if not each.asked_to_commit:
            for sent in filter(_arrived, each.receipts + each.others):
                raise Violation(f"delivered though never committed: {sent}")
            continue
        kept = [_arrived(sent) for sent in each.receipts]
        if any(kept) and not all(kept):
            raise Violation(f"a transaction is torn: that of {each.receipts[0]}")
        if (any(kept) or each.receipts[0].excused) and not _requeues(each.verdict):
            ledger.finished(each.delivery, each.region, _rejects(each.verdict))
