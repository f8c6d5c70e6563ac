"""The state of each link, borrower and route in a word, and of the alarms. Every view takes it from here."""

from dataclasses import dataclass

from meshbroker.broker.base.clock import Clock
from meshbroker.broker.context import Context
from meshbroker.dialing.dialer import Dialer
from meshbroker.federation.agent import Agent
from meshbroker.federation.lend.absences import Cause
from meshbroker.federation.lend.session import LendSession
from meshbroker.wire.endpoint import HEARTBEAT_S, Endpoint

LINK_STATES = ("up", "silent", "down", "refused", "paused", "stopped")

_OVERDUE = "its heartbeat is overdue"
_FORGOTTEN = "an operator has forgotten that node"
_ABSENCES = {
    Cause.CUT: "its connection was lost",
    Cause.STOPPED: "it was shut down, or has removed its link",
    Cause.SILENT: "it stopped answering",
    Cause.PAUSED: "paused by an operator there",
    Cause.REFUSED: "this node refuses its login, or its version is too old; the log says which",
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
    session: LendSession | None  # until its session ends


def health_of(dialer: Dialer) -> Health:
    if dialer.is_forgotten():
        return Health("stopped", _FORGOTTEN, dialer.since)
    if dialer.paused:
        return Health("paused", dialer.reason, dialer.since)
    if dialer.silent and dialer.endpoint is not None:
        return Health("silent", _OVERDUE, _last_heard(dialer.endpoint, dialer.clock))
    if dialer.up:
        return Health("up", "", dialer.since)
    if dialer.refusal:
        return Health("refused", dialer.refusal, dialer.refused_since)
    return Health("silent" if dialer.unanswered else "down", dialer.reason, dialer.since)


def borrowers_of(agent: Agent) -> list[BorrowerHealth]:
    """One for each name in each virtual host: a connected session if it has one."""
    found: dict[tuple[str, str], BorrowerHealth] = {}
    refusals = agent.refusals.current()

    def note_absent(vhost: str, name: str, cause: Cause, since: float, session: LendSession | None) -> None:
        if name in refusals:
            cause, since = Cause.REFUSED, refusals[name].since
        found[vhost, name] = BorrowerHealth(cause.value, _ABSENCES[cause], since, name, vhost, session)

    for vhost, federation in agent.vhosts.items():
        for name, absence in federation.home.absences.current().items():
            if not agent.forgotten.has(name):
                note_absent(vhost, name, absence.cause, absence.since, None)
        for session in sorted(federation.home.sessions.values(), key=lambda each: each.endpoint is not None):
            name, endpoint = session.borrower, session.endpoint
            if agent.forgotten.has(name):
                found[vhost, name] = BorrowerHealth(
                    "stopped", _FORGOTTEN, session.since, name, vhost, session
                )
            elif endpoint is None:
                note_absent(vhost, name, session.absence, session.since, session)
            elif endpoint.silent:
                since = _last_heard(endpoint, agent.context.clock)
                found[vhost, name] = BorrowerHealth("silent", _OVERDUE, since, name, vhost, session)
            else:
                found[vhost, name] = BorrowerHealth("up", "", session.since, name, vhost, session)
    for name in refusals.keys() - {name for _, name in found}:
        note_absent("/", name, Cause.REFUSED, 0.0, None)  # it never got as far as naming a vhost
    return [found[key] for key in sorted(found)]


def alarms_of(context: Context) -> list[str]:
    causes = {
        "memory": "low on memory: messages past limits.memory_bytes are on their way to the store",
        "disk": f"low on disk: {context.alarms.free_disk_bytes} bytes are free, "
        "less than limits.min_free_disk_bytes",
        "store": f"the store takes no commits: {context.journal.refusal}",
    }
    return [causes[kind] for kind in context.alarms.kinds]


def _last_heard(endpoint: Endpoint, clock: Clock) -> float:
    """To within half a heartbeat."""
    return clock.now - endpoint.silent_pulses * HEARTBEAT_S / 2
