"""One message, as one client was given it."""

from meshbroker.broker.base.clock import NEVER


class Delivery:
    def __init__(self, client, at, flagged, tag, sent, header, counted):
        self.client = client
        self.at = at
        self.flagged = flagged
        self.tag = tag
        self.sent = sent
        self.header = header
        self.counted = counted  # whether duplicates were being counted when it came
        self.place = client.place
        self.tally = sent.tallies[client.place]
        self.reply_to = None if header.deaths else header.reply_to
        self.released_at = NEVER  # when the client said what is to become of it
        self.acked = False

    @property
    def kept(self):
        return self.released_at == NEVER and self.client.connected
