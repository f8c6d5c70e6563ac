"""Two rigs, and a link between them that takes time."""

from collections import deque

TICK_S = 0.02


class Way:
    """One direction. Like a proxy, it buffers all that it is given."""

    def __init__(self, source, sink, bytes_per_s, ticks):
        self.carried_bytes = 0
        self._source, self._sink = source, sink
        self.bytes_per_s = bytes_per_s
        self._travelling = deque([b""] * ticks)

    def lengthen(self, seconds):
        self._travelling += [b""] * round(seconds / TICK_S)

    def tick(self):
        waiting, step_bytes = self._source.output, int(self.bytes_per_s * TICK_S)
        self._travelling.append(bytes(waiting[:step_bytes]))
        del waiting[:step_bytes]
        if data := self._travelling.popleft():
            self.carried_bytes += len(data)
            assert self._sink.send(data)


class Pair:
    def __init__(self, home, away, bytes_per_s, round_trip_s):
        self.home, self.away = home, away
        self._bytes_per_s, self._round_trip_s = bytes_per_s, round_trip_s
        self._dial(*away.node.take_dials())

    def cut_and_mend(self):
        self.home.disconnect(self._far)
        self._mend()

    def crash_home(self):
        self.home.restart()
        self._mend()

    def _mend(self):
        self.away.disconnect(self._near)
        while not (dials := self.away.node.take_dials()):
            self.away.wait(TICK_S)
            self.home.wait(TICK_S)
        self._dial(*dials)

    def _dial(self, dialled):
        home, away, bytes_per_s, round_trip_s = self.home, self.away, self._bytes_per_s, self._round_trip_s
        near, far = self._near, self._far = away.wire_to(dialled), home.connect()
        away.run(dialled.ask_attention)
        ticks = round(round_trip_s / 2 / TICK_S)
        self.up, self.down = Way(near, far, bytes_per_s, ticks), Way(far, near, bytes_per_s, ticks)
        self.run_for(10 * round_trip_s)

    def run_for(self, seconds):
        for _ in range(round(seconds / TICK_S)):
            self.up.tick()
            self.down.tick()
            self.home.wait(TICK_S)
            self.away.wait(TICK_S)

    def seconds_until(self, condition):
        """On the nodes' own clocks."""
        began = self.home.now
        while not condition():
            assert self.home.now < began + 60
            self.run_for(TICK_S)
        return self.home.now - began
