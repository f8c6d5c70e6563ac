"""When the certificates that a node has loaded are valid."""

from dataclasses import dataclass
from datetime import UTC, datetime

VALID = "valid"
EXPIRING = "expiring"

_NOTICE_S = 30 * 24 * 3600


@dataclass(frozen=True)
class Certificate:
    subject: str
    not_before: float
    not_after: float

    def is_valid(self, now: float) -> bool:
        return self.not_before <= now <= self.not_after

    def state(self, now: float) -> str:
        if not self.is_valid(now):
            return "expired" if now > self.not_after else "not yet valid"
        # A short-lived one is renewed with a third of its life left, and is no worry until then.
        notice_s = min(_NOTICE_S, (self.not_after - self.not_before) / 4)
        return EXPIRING if self.not_after - now < notice_s else VALID

    def describe(self, now: float) -> str:
        if now < self.not_before:
            return f"the certificate {self.subject!r} is not valid until {_date(self.not_before)}"
        verb = "expired" if now > self.not_after else "expires"
        return f"the certificate {self.subject!r} {verb} on {_date(self.not_after)}"


@dataclass(frozen=True)
class CertificateFile:
    setting: str
    certificates: tuple[Certificate, ...]
    authorities: bool  # of which one is enough, whereas a chain needs all

    def decisive(self, now: float) -> Certificate:
        """The one whose dates are the file's."""
        pick = max if self.authorities else min
        return pick(self.certificates, key=lambda each: (each.is_valid(now), each.not_after))


def _date(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M} UTC"
