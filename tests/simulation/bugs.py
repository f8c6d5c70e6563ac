"""Bugs to plant, each a change to one line of the sources."""

from dataclasses import dataclass


@dataclass
class Bug:
    path: str
    right: str
    wrong: str
    complaint: str  # a pattern
    focus: str


BUGS = {
    "confirming before the commit": Bug(
        "amqp091/server/confirms.py",
        "elif result & NEEDS_COMMIT and self.ticket != journal.ticket:",
        "elif False:",
        "lost from",
        "replies",
    ),
    "forgetting acks on resume": Bug(
        "federation/upstreams/node/orders.py",
        "for order in self.unapplied:",
        "for order in [protocol.Settle(runs=b'') if hasattr(o, 'runs') else o for o in self.unapplied]:",
        "are not settled|loans out to|messages of .* wait at",
        "limits",
    ),
    "confirming a reply before its commit": Bug(
        "federation/lend/reply_inbox.py",
        "if result & NEEDS_COMMIT:",
        "if False:",
        "lost from replies",
        "replies",
    ),
    "delivering a copy before its commit": Bug(
        "broker/queues/queue.py",
        "entry.ticket = journal.ticket",
        "pass",
        "twice unflagged from audit",
        "copies",
    ),
    "dropping what expires": Bug(
        "broker/queues/dispatch.py",
        "if self._queue.dead_letters is None:\n",
        "if self._queue.dead_letters is None or reason == EXPIRED:\n",
        "lost from",
        "limits",
    ),
    "expiring early": Bug(
        "broker/queues/expiry.py",
        "elif head.expires_at <= now:",
        "elif True:",
        "as expired without cause",
        "limits",
    ),
    "routing a delayed message early": Bug(
        "broker/delays/schedule.py",
        "(due_us) > clock.now:",
        "(due_us) > clock.now + 0.1:",
        "early by",
        "delays",
    ),
    "breaking ties of due time the wrong way": Bug(
        "broker/delays/parts.py", "part.serial < serial", "part.serial > serial", "out of due order", "delays"
    ),
    "confirming a delayed message before its commit": Bug(
        "broker/delays/exchange.py", "NEEDS_COMMIT if self.stored else 0", "0", "forgotten", "delays"
    ),
    "repeating a delayed message unflagged": Bug(
        "broker/delays/parts.py", " or entry.redelivered", "", "twice unflagged at", "delays"
    ),
    "never expiring": Bug(
        "broker/queues/queue.py", "if ttl_s != NEVER:", "if False:", "after its time to live", "limits"
    ),
    "not setting the timer again for the next to expire": Bug(
        "broker/queues/expiry.py",
        "self.timer.by(self._next_at)",
        "pass",
        "though they have expired",
        "expiry",
    ),
    "not storing a step of the clock": Bug(
        "broker/storage/boot.py",
        "if stepped or stale",
        "if stale",
        "after its time to live|lost from jobs",
        "clocks",
    ),
    "acking a pulled message that a full buffer refuses": Bug(
        "broker/routing/publisher.py",
        "if not obstacle and destination.would_lose(message):",
        "if not obstacle and 'amq.link.' not in destination.name and destination.would_lose(message):",
        "lost from audit.*/outbox",
        "routes",
    ),
    "hanging up on what a route has under way": Bug(
        "routes/route.py",
        "if not self.busy:\n            super()",
        "if True:\n            super()",
        "(duplicated in|twice unflagged from) inbox",
        "orderly",
    ),
    "stopping without confirming what is stored": Bug(
        "amqp091/server/connection.py",
        "if self._owed_confirms:",
        "if False:",
        "(duplicated in|twice unflagged from) inbox",
        "orderly",
    ),
    "ignoring a length limit": Bug(
        "broker/queues/length_limit.py",
        "return self._drops_head and self._exceeded(0, 0)",
        "return False",
        "longer than its limit",
        "limits",
    ),
    "keeping a refused message": Bug(
        "broker/queues/queue.py",
        "return REFUSED",
        "return self.backlog.append(message, False, 0) and REFUSED",
        "though refused",
        "limits",
    ),
    "dead-lettering a message and keeping it": Bug(
        "broker/queues/dispatch.py",
        "self._discard(entry, DELIVERY_LIMIT)\n                return",
        "self._queue.dead_letters and entry.message and self._queue.dead_letters.pass_on(entry.message)",
        "not gone from|more often than its limit",
        "limits",
    ),
    "not counting a borrower's requeues": Bug(  # 2 is a requeue
        "federation/lend/loans.py",
        "self.remove(number, outcome).settle(outcome)\n        elif",
        "self.remove(number, outcome).settle(INTERRUPT if outcome == 2 else outcome)\n        elif",
        "more often than its limit",
        "limits",
    ),
    "giving up one delivery early": Bug(
        "broker/queues/dispatch.py",
        "entry.returns > limit:",
        "entry.returns >= limit:",
        "as delivery_limit without cause",
        "limits",
    ),
    "dead-lettering at the borrower though the home would": Bug(
        "federation/supply.py", "not loan.terms.dead_letters and", "", "not its home", "rejects"
    ),
    "dead-lettering a reject and requeuing it": Bug(
        "federation/borrow/source.py",
        "self.source.settle(self.number, ACK)",
        "self.source.settle(self.number, INTERRUPT)",
        "duplicated in jobs",
        "rejects",
    ),
    "settling a reject before its dead letter is committed": Bug(
        "broker/queues/dead_letters.py",
        "journal.when_committed(journal.ticket, committed)",
        "committed()",
        "lost from jobs",
        "rejects",
    ),
    "answering tx.commit before the commit": Bug(
        "operations/transaction.py",
        "0 if journal.settled and not loans else journal.ticket",
        "0",
        "lost from receipts",
        "transactions",
    ),
    "requeuing what a transaction acked": Bug(
        "operations/transaction.py",
        "if not entry.borrowed:",
        "if not entry.borrowed and (outcome := 2):",  # a requeue
        "after a transaction had settled it",
        "transactions",
    ),
    "settling a transaction's loans before its commit": Bug(
        "operations/transaction.py",
        "journal.when_committed(journal.ticket, send_home)",
        "send_home()",
        "lost from jobs",
        "transactions",
    ),
    "losing part of a transaction": Bug(
        "broker/transactions.py",
        "flags in self._take_small():",
        "flags in self._take_small()[:2]:",
        "is torn",
        "transactions",
    ),
    "not resuming a large transaction": Bug(
        "broker/transactions.py",
        'self._vhost.journal.define(self._key, b"")',
        "pass",
        "is torn|lost from",
        "transactions",
    ),
    "not storing a large body": Bug(
        "broker/storage/page.py", "message.body.save()", "pass", "damage", "copies"
    ),
    "keeping publishes after a rollback": Bug(
        "operations/transaction.py",
        "self._staged.discard()\n        self._clear()",
        "staged = self._staged; self._clear(); self._staged = staged",
        "never committed",
        "transactions",
    ),
    "keeping a removed link's buffer": Bug(
        "federation/agent.py",
        "elif link.token:",
        "elif False:",
        "wait in amq.link|not those of a fresh start",
        "reloads",
    ),
    "borrowing through the links from before a reload": Bug(
        "federation/vhost.py", " or not queue.supply.is_for(links):", ":", "has a consumer", "reloads"
    ),
    "leaving a dead twin's share in its buffer": Bug(
        "federation/exchanges/handover.py",
        "return open_ways[0] if open_ways else None",
        "return None",
        "no living worker of twin",
        "twins",
    ),
    "losing a twin's share with its buffer": Bug(
        "federation/exchanges/buffers.py",
        "buffer.twinned and queue.backlog.live()",
        "False",
        "no living worker of twin",
        "twins",
    ),
    "not flagging a share that may have reached the dead": Bug(
        "federation/exchanges/handover.py", " or entry.redelivered", "", "twice unflagged from twin", "twins"
    ),
    "holding nothing back after a restart": Bug(
        "broker/queues/loan_book.py",
        "self.queue.backlog.lanes, bound)",
        "self.queue.backlog.lanes, 0)",
        "while .* holds it",
        "holds",
    ),
    "forgetting what a relay passed on when its queue is deleted": Bug(
        "broker/queues/loan_book.py", "if not uses & PASSED_ON:", "if True:", "while .* holds it", "relays"
    ),
    "forgetting an ack before its home has committed it": Bug(
        "federation/upstreams/node/claims.py",
        "[*self.open.values(), *self._settling]",
        "[*self.open.values()]",
        "after .* acked it",
        "holds",
    ),
    "giving back only the loan that has waited too long": Bug(
        "federation/borrow/audience.py",
        "self.clock.now:\n            want.rewind()",
        "self.clock.now:\n            want.release().settle(GIVE_BACK); self.review()",
        "out of order|flagged without cause in jobs",
        "order",
    ),
    "not telling a sole consumer that its loans are void": Bug(
        "federation/upstreams/node/lease.py", "self._lapsed()", "pass", "work at once", "sole"
    ),
    "hiding the home's ack timeout": Bug(
        "federation/upstreams/node/session.py",
        "lend.ack_timeout_ms / 1000 or NEVER",
        "NEVER",
        "past the ack timeout",
        "timeouts",
    ),
    "not telling a borrower of a recall": Bug(
        "federation/lend/loans.py",
        "self._send(protocol.Revoke(runs=payload, reason=shortened(reason)))",
        "pass",
        "though it was recalled",
        "recalls",
    ),
    "committing a transaction before its reply has arrived": Bug(
        "operations/transaction.py",
        "return not self._open_replies",
        "return True",
        "lost from replies",
        "transacted-replies",
    ),
    "counting the correction of a slow boot as time that has passed": Bug(
        "broker/storage/boot.py",
        'last.get("set_back_ms", 0)',
        "0",
        "lost from|expired without cause",
        "slow-boots",
    ),
    "forgetting the way home in a restart": Bug(
        "federation/replies/routes.py",
        "in sorted(vhost.restored(kind),",
        "in sorted([],",
        "no way home",
        "late-replies",
    ),
    "lending what the home does not federate": Bug(
        "federation/consent.py", "return Status.NOT_FEDERATED", "pass", "not federated", "borders"
    ),
    "letting a restricted message go where nobody vouches for the name": Bug(
        "broker/base/restriction.py",
        'node != "" and',
        'node == "" or',
        "against lend_to",
        "borders",
    ),
    "giving a busy group to another consumer": Bug(
        "broker/queues/sorter.py",
        "if group is not None and group.out:",
        "if False:",
        "have one group at once",
        "tasks",
    ),
    "letting a get take from a busy group": Bug(
        "broker/queues/sorter.py",
        "group.holder is not getter:",
        "False:",
        "fetcher .* have one group at once",
        "tasks",
    ),
    "passing a message of the same group that backs off": Bug(
        "broker/queues/sorter.py",
        "(group.backing_off or group.waits_before(entry))",
        "group.waits_before(entry)",
        "out of group order",
        "groups",
    ),
    "letting what is borrowed ahead overtake a requeue of its group": Bug(
        "federation/borrow/source.py",
        "want.overtaking = True",
        "pass",
        "out of group order",
        "groups",
    ),
    "always backing off by the first delay": Bug(
        "broker/queues/dispatch.py",
        "min(returns, len(delays_ms)) - 1",
        "0",
        "early from requeue",
        "back-off",
    ),
    "forgetting a back-off in a restart": Bug(
        "broker/storage/page.py",
        "self.waits.get(slot, 0.0)",
        "0.0",
        "early from requeue",
        "back-off",
    ),
    "not setting the timer again for the next that backs off": Bug(
        "broker/queues/back_off.py",
        "self.timer.by(due_at)",
        "pass",
        "left waiting|wait in tasks",
        "back-off",
    ),
    "dropping what should back off": Bug(
        "broker/queues/dispatch.py",
        "self.sorts().back_off.add(entry, key)",
        "entry.page.remove(entry)",
        "forgotten: task",
        "back-off",
    ),
    "taking every selector to match": Bug(
        "broker/queues/kinds.py", " if selector.matches(fields)", "", "does not match", "tasks"
    ),
    "not showing a new selector what was passed over": Bug(
        "broker/queues/sorter.py",
        "self.unsorted += self.kinds.values()\n        self.kinds = KindYards()",
        "pass",
        "left waiting",
        "tasks",
    ),
    "not backing off after a requeue that a restart interrupts": Bug(
        "federation/lend/reclaiming.py",
        "if outcome == REQUEUE:",
        "if False:",
        "early from requeue",
        "back-off",
    ),
    "not asking again for the page that a get waits for": Bug(
        "broker/queues/sorter.py", "self._queue.context.journal.fetch(page)", "pass", "left waiting", "tasks"
    ),
    "spilling early": Bug(
        "broker/queues/spill.py", "after_ms / 1000", "after_ms / 2000", "lent .* early", "spill"
    ),
    "never spilling": Bug(
        "broker/queues/spill.py", "after_ms / 1000", "after_ms * 1000", "left waiting", "tasks"
    ),
    "accepting a transfer before its commit": Bug(
        "amqp10/server/publishing.py",
        "publisher.ticket if result & NEEDS_COMMIT else 0",
        "0",
        "lost from",
        "amqp10-replies",
    ),
    "answering a discharge before its commit": Bug(
        "amqp10/server/coordinator.py",
        "transaction.commit(partial(self.answer, p.ACCEPTED))",
        "transaction.commit(lambda _: self.answer(p.ACCEPTED, 0))",
        "lost from receipts",
        "amqp10-transactions",
    ),
    "dropping what a client settled in a transaction that it rolls back": Bug(
        "amqp10/server/deliveries.py",
        "NO_OUTCOME if taker.default_outcome == RELEASE else REQUEUE",
        "ACK",
        "lost from",
        "amqp10-transactions",
    ),
    "repeating a message with no delivery-count": Bug(
        "amqp10/messages/sections.py",
        "typed.uint(delivery_count) if delivery_count else NULL",
        "NULL",
        "no delivery-count, and no release",
        "amqp10",
    ),
    "taking a failed delivery for a released one": Bug(
        "amqp10/server/deliveries.py",
        "REQUEUE if state.flag(0) else RELEASE",
        "RELEASE",
        "no delivery-count, and no release",
        "amqp10-limits",
    ),
    "converting a message that comes again": Bug(
        "amqp10/messages/sections.py",
        "self._as_it_came(message) if message.envelope else",
        "self._as_it_came(message) if message.envelope and first else",
        "bare message has changed",
        "amqp10",
    ),
    "sending past a session's window": Bug(
        "amqp10/windows.py",
        "return self._remote_window > 0 and self.unfinished is None",
        "return self.unfinished is None",
        "more than its session's window",
        "amqp10",
    ),
    "ending a drain without asking the upstreams": Bug(
        "amqp10/server/consuming.py",
        "elif queue.supply is None:",
        "elif True:",
        "messages of .* wait at",
        "amqp10-gets",
    ),
    "moving a message without its flag": Bug(
        "broker/queues/moving.py",
        "message.redelivered = entry.redelivered or original.redelivered",
        "pass",
        "twice unflagged after a move",
        "moves",
    ),
    "feeding the consumers of a drained node": Bug(
        "broker/queues/queue.py",
        "self.consumers.drained = drained",
        "pass",
        "fed by a drained node",
        "upgrades",
    ),
    "ignoring group-id": Bug(
        "amqp10/messages/heading.py",
        "envelope.HAS_GROUP if group else 0",
        "0",
        "have one group at once",
        "amqp10-groups",
    ),
    "delivering a scheduled message at once": Bug(
        "amqp10/messages/heading.py", "self.flags |= envelope.SCHEDULED", "pass", "early by", "amqp10-delays"
    ),
}
