"""When each link was away, as the network shows it. Only an absence can excuse taking a loan back."""

from collections import defaultdict
from itertools import pairwise

from meshbroker.broker.base.clock import NEVER

_RESUMING_S = 0.75  # from the home's welcome until the borrower's answer has surely reached it


class Absences:
    def __init__(self, world):
        self._world = world
        self._connections = defaultdict(list)  # the dialling ends, by borrower and home
        self._lapsed = False

    def watch(self, link, socket):
        self._connections[link].append(socket)

    def ways(self, region, home):
        """Each chain of links that a loan may have come by. With no `home`, from anywhere."""
        links = [link for link, ends in self._connections.items() if any(map(_attached_at, ends))]
        ways, unfinished = [], [[region]]
        while unfinished:
            path = unfinished.pop()
            if len(path) > 1 and home in (None, path[-1]):
                ways.append(list(pairwise(path)))
            if path[-1] != home:
                unfinished += [[*path, to] for at, to in links if at == path[-1] and to not in path]
        return ways

    def links_between(self, region, home):
        return {link for way in self.ways(region, home) for link in way}

    def longest_s(self, links, since):
        """Of the absences that had not ended by then."""
        gaps = [gap for link in links for gap in self._gaps(link)]
        return max((end - start for start, end in gaps if end >= since), default=0)

    def outlasted_grace(self, links, since):
        """A home counts only while it runs, and afresh after each start."""
        return any(
            min(end, boot.exited_at) - max(start, boot.began_at) > self._world.plan.grace_s
            for link in links
            for start, end in self._gaps(link)
            for boot in self._world.hosts[link[1]].boots
            if end >= since
        )

    def any_lapsed(self):
        self._lapsed = self._lapsed or self.outlasted_grace(list(self._connections), 0)
        return self._lapsed

    def _gaps(self, link):
        now = self._world.timeline.now
        sockets = [each for each in self._connections[link] if _attached_at(each)]
        away = [span for each in sockets for span in each.holdups + each.peer.holdups]
        sound_until = None
        for socket in sorted(sockets, key=_attached_at):
            if sound_until is not None:
                away.append((min(sound_until, _attached_at(socket)), _attached_at(socket) + _RESUMING_S))
            sound_until = min(socket.broken_at, socket.peer.broken_at)
        if sound_until not in (None, NEVER):
            away.append((sound_until, now))
        gaps = []
        for start, end in sorted(away):
            if gaps and start <= gaps[-1][1]:
                start, earlier_end = gaps.pop()
                end = max(end, earlier_end)
            gaps.append((start, min(end, now)))
        return gaps


def _attached_at(socket):
    return socket.peer.welcomed_at
