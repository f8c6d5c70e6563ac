"""Replaces a buffer at another kind of broker, with no gap, no repeat and no copy left behind.

    bindings -> switch -> the buffer, while that is bound to the switch
                   `----> otherwise, as its alternate exchange, the interim buffer

So one bind or unbind turns the whole flow. The old buffer is unbound, emptied and deleted. The new one is
bound, and the interim one emptied and deleted. Every step can be repeated after a cut or a crash.
"""

from collections.abc import Callable
from typing import Final

from meshbroker.amqp091.client.channel import Channel
from meshbroker.broker.base.clock import NEVER, Timer
from meshbroker.dialing.dials import RETRY_S
from meshbroker.dialing.standoff import LINGER_S
from meshbroker.federation.upstreams.foreign.declaration import Declaration, declare_fanout
from meshbroker.federation.upstreams.foreign.feeds import CopyFeed
from meshbroker.federation.upstreams.foreign.loans import FeedSource
from meshbroker.wire.amqp091 import methods as m

_EMPTY_COUNTS: Final = 3  # in a row, as copies may be on their way in or out
_IN_TRANSIT_S: Final = 0.5  # for a copy that has been routed to a queue to count there


class Detour:
    """`emptied` is called each second while the buffer that is to go is surely empty."""

    def __init__(
        self, source: FeedSource, buffer: Declaration, feed: CopyFeed, emptied: Callable[[], None]
    ) -> None:
        self.switch = f"{buffer.name} (switch)"
        self.interim = Declaration(f"{buffer.name} (interim)", buffer.limit_bytes)
        self.interim_feed = CopyFeed(source, self.interim.name, feed.exchange)
        self._buffer = buffer
        self._feed = feed
        self._emptied = emptied
        self._clock = source.channels.clock
        self._settled_at = source.link.since + LINGER_S
        self._timer = Timer(self._clock, self._check)

    @property
    def feeds(self) -> list[CopyFeed]:
        """That of the older copies first."""
        return [self._feed, self.interim_feed] if self._buffer.misfit else [self.interim_feed, self._feed]

    def declare(self, channel: Channel) -> None:
        name = self.interim.name
        declare_fanout(channel, name, {})
        channel.call(m.QueueBind(queue=name, exchange=name, routing_key="", arguments={}))
        declare_fanout(channel, self.switch, {"alternate-exchange": name})

    def lead_to_buffer(self, channel: Channel) -> None:
        channel.call(m.QueueBind(queue=self._buffer.name, exchange=self.switch, routing_key="", arguments={}))

    def lead_around_buffer(self, channel: Channel) -> None:
        channel.call(
            m.QueueUnbind(queue=self._buffer.name, exchange=self.switch, routing_key="", arguments={})
        )

    def watch(self) -> None:
        """The flow is as it should be, from now."""
        for feed in self.feeds:
            feed.empty_counts = 0
            feed.fed_until = self._clock.now + _IN_TRANSIT_S
        self._timer.after(0)

    def turn(self) -> None:
        """The flow is about to change, so the older buffer is not empty for good."""
        self._timer.cancel()
        for feed in self.feeds:
            feed.fed_until = NEVER
            feed.set_caught_up(False)

    def pause(self) -> None:
        self._timer.cancel()
        for feed in self.feeds:
            feed.fed_until = 0.0

    def close(self) -> None:
        self.pause()
        self.interim_feed.close()

    def delete(self, channel: Channel) -> None:
        self.close()
        channel.call(m.ExchangeDelete(exchange=self.switch))
        channel.call(m.ExchangeDelete(exchange=self.interim.name))
        channel.call(m.QueueDelete(queue=self.interim.name))

    def _check(self) -> None:
        self._timer.after(RETRY_S)
        if self.feeds[0].empty_counts >= _EMPTY_COUNTS and self._clock.now >= self._settled_at:
            self._emptied()
        else:
            for feed in self.feeds:
                feed.look()
