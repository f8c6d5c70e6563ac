"""A consumer asks to be told when no home has more for it.

A question goes to every home, and its answers come back behind all that those had lent or said by then.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.queues.consumers import LocalConsumer
from meshbroker.broker.queues.queue import Queue
from meshbroker.federation.borrow.audience import Audience
from meshbroker.federation.borrow.want import GET_WAIT_S
from meshbroker.federation.protocol.questions import Question

_LONGEST_S: Final = 30.0  # Qpid JMS gives up after 60

Ask = Callable[[list[Queue], Question], None]


class Drain:
    def __init__(
        self,
        consumer: LocalConsumer,
        ask: Ask,
        review: Callable[[], None],
        wanted: Callable[[], bool],
        callback: Callable[[], None],
    ) -> None:
        vhost = consumer.queue.vhost
        self.consumer = consumer
        self._clock = vhost.clock
        self._began_at = vhost.clock.now
        self._answered = False
        self._review = review
        self._wanted = wanted
        self._callback = callback
        self._timer = Timer(vhost.clock, review)
        ask([consumer.queue], Question(vhost.new_identity(), vhost.origin, lambda _: None, self._done))

    def goes_on(self, audience: Audience) -> bool:
        until = audience.worth_waiting_until()
        if not self._answered or any(want.backlog for want in audience.wants):
            until = max(until, self._began_at + GET_WAIT_S)
        until = min(until, self._began_at + _LONGEST_S)
        if until > self._clock.now and self._wanted():
            self._timer.by(until)
            return True
        self.finish()
        return False

    def finish(self) -> None:
        self._timer.cancel()
        self._callback()

    def _done(self) -> None:
        self._answered = True
        self._review()
