"""Moves bytes between a fake socket and its endpoint, as the runtime's pump does for a real one."""

LINGER_S = 1.0


class Pump:
    def __init__(self, host, endpoint, socket, may_stall, network):
        self.endpoint = endpoint
        self.socket = socket
        socket.owner = self
        self._host = host
        self._may_stall = may_stall
        self._network = network
        self._unsent = False
        self._unread = b""
        self._ended = False
        self._lingering = False

    def attend(self):
        endpoint = self.endpoint
        host = self._host
        if endpoint.outbox.starved:  # what was delivered behind a large body has waited for the disk with it
            self._network.delayed_until = max(self._network.delayed_until, self._network.timeline.now)
        if not self._unsent and (data := endpoint.outbox.take()):
            if self._may_stall and len(data) > 20 and host.random.random() < 0.05:
                cut = host.random.randrange(9, len(data) - 9)
                self.socket.send(data[:cut])
                self._unsent = True
                host.turn_after(host.random.uniform(0, 0.2), self._send_rest, data[cut:])
            else:
                self.socket.send(data)
                endpoint.written()
        if endpoint.finished and not self._unsent and not endpoint.outbox.streaming:
            self.socket.shut()
        if endpoint.finished and not self._lingering:
            self._lingering = True
            host.turn_after(LINGER_S, self._lose)
        if self._unread and endpoint.reading:
            host.turn_after(0, self._read)

    def received(self, data):
        self._unread += data
        self._host.turn(self._read)

    def ended(self):
        self._ended = True
        self._host.turn(self._read)

    def _read(self):
        if self.endpoint.finished:
            self._unread = b""
        if self._unread and self.endpoint.reading:
            data, self._unread = self._unread, b""
            self.endpoint.receive(data)
            if self._ended:
                self._host.turn_after(0, self._lose)
        elif self._ended and not self._unread:
            self._lose()

    def _send_rest(self, data):
        if self.socket.open:
            self._unsent = False
            self.socket.send(data)
            self.endpoint.written()
            self.endpoint.ask_attention()

    def _lose(self):
        if self.socket.open:
            self.socket.close()
            del self._host.pumps[self.endpoint]
            self.endpoint.lost("closed by the other end")
