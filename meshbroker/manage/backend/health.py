"""The state of each link, borrower and route in a word, and of the alarms. Every view takes it from here."""

from dataclasses import dataclass

from meshbroker.amqp091.client.connection import HEARTBEAT_S
from meshbroker.broker.base.clock import Clock
from meshbroker.broker.broker import Broker
from meshbroker.dialing.dialer import Dialer
from meshbroker.federation.agent import Agent
from meshbroker.federation.borrow.link import Link
from meshbroker.federation.lend import absences
from meshbroker.federation.lend.session import Lender
from meshbroker.wire.endpoint import Endpoint

LINK_STATES = ("up", "silent", "down", "refused", "paused")

_OVERDUE = "its heartbeat is overdue"
_ABSENCES = {
    absences.CUT: ("cut", "its connection was lost"),
    absences.STOPPED: ("stopped", "it was shut down, or has removed its link"),
    absences.SILENT: ("silent", "it stopped answering"),
    absences.PAUSED: ("paused", "paused by an operator there"),
    absences.REFUSED: (
        "refused",
        "this node refuses its login, or its version is too old; the log says which",
    ),
}


@dataclass(frozen=True)
class Health:
    state: str
    reason: str
    since: float


@dataclass(frozen=True)
class BorrowerHealth(Health):
    name: str
    vhost: str
    lender: Lender | None  # until its session ends


def health_of(dialer: Dialer) -> Health:
    if dialer.paused:
        return Health("paused", dialer.reason, dialer.since)
    if dialer.silent and dialer.connection is not None:
        return Health("silent", _OVERDUE, _last_heard(dialer.connection, dialer.clock))
    if dialer.up:
        return Health("up", "", dialer.since)
    if dialer.refusal:
        return Health("refused", dialer.refusal, dialer.refused_since)
    silent = dialer.reason.startswith(("silent", "no answer"))
    return Health("silent" if silent else "down", dialer.reason, dialer.since)


def loans_of(link: Link) -> int:
    return (link.source or link.session).loans


def borrowers_of(agent: Agent) -> list[BorrowerHealth]:
    """One for each name in each virtual host: a connected session if it has one."""
    found: dict[tuple[str, str], BorrowerHealth] = {}
    refusals = agent.refusals.current()

    def note_absent(vhost: str, name: str, cause: str, since: float, lender: Lender | None) -> None:
        if name in refusals:
            cause, since = absences.REFUSED, refusals[name].since
        found[vhost, name] = BorrowerHealth(*_ABSENCES[cause], since, name, vhost, lender)

    for vhost, site in agent.sites.items():
        for name, absence in site.absences.current().items():
            note_absent(vhost, name, absence.cause, absence.since, None)
        for lender in sorted(site.lenders.values(), key=lambda each: each.endpoint is not None):
            name, endpoint = lender.borrower, lender.endpoint
            if endpoint is None:
                note_absent(vhost, name, lender.absence, lender.since, lender)
            elif endpoint.silent:
                since = _last_heard(endpoint, agent.broker.clock)
                found[vhost, name] = BorrowerHealth("silent", _OVERDUE, since, name, vhost, lender)
            else:
                found[vhost, name] = BorrowerHealth("up", "", lender.since, name, vhost, lender)
    for name in refusals.keys() - {name for _, name in found}:
        note_absent("/", name, absences.REFUSED, 0.0, None)  # it never got as far as naming a vhost
    return [found[key] for key in sorted(found)]


def alarms_of(broker: Broker) -> list[str]:
    causes = {
        "memory": "low on memory: messages past limits.memory_bytes are on their way to the store",
        "disk": f"low on disk: {broker.alarms.free_disk_bytes} bytes are free, "
        "less than limits.min_free_disk_bytes",
        "store": f"the store takes no commits: {broker.journal.refusal}",
    }
    return [causes[kind] for kind in broker.alarms.kinds]


def _last_heard(endpoint: Endpoint, clock: Clock) -> float:
    """To within half a heartbeat."""
    return clock.now - endpoint.silent_pulses * HEARTBEAT_S / 2
