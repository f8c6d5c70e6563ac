"""Clients of a rig that keep track of what they have been given."""

from pika.spec import Basic

from tests.support.requests import consume, publish
from tests.support.rig import encode


class Worker:
    def __init__(self, rig, name="q", prefetch=0, selector=None):
        self.unsettled = {}  # delivery tags, by number
        self._new = []
        self._rig = rig
        arguments = {} if selector is None else {"x-selector": selector}
        self.wire = rig.open(
            encode(1, Basic.Qos(prefetch_count=prefetch)), consume(name, arguments=arguments)
        )

    def news(self):
        """The numbers of the messages that have come since the last call."""
        self._read()
        new, self._new = self._new, []
        return new

    def ack(self, *numbers):
        self._read()
        self.wire.ask(*(encode(1, Basic.Ack(self.unsettled.pop(each))) for each in numbers))

    def requeue(self, number):
        self._read()
        self.wire.ask(encode(1, Basic.Reject(self.unsettled.pop(number), requeue=True)))

    def drain(self):
        done = []
        while new := self.news():
            done += new
            self.ack(*new)
        return done

    def leave(self):
        self._rig.disconnect(self.wire)

    def _read(self):
        for method, _, body in self.wire.answers()[1]:
            if isinstance(method, Basic.Deliver):
                self._new.append(int(body))
                self.unsettled[int(body)] = method.delivery_tag
        self.wire.output.clear()


def numbered(number, name="q", size=0, properties=None, **headers):
    body = str(number).encode().ljust(size)
    return publish(name, body, **{"delivery_mode": 2, "headers": headers, **(properties or {})})
