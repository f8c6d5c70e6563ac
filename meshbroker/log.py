"""The one logger that all of a node writes to."""

import logging
from typing import Final

log: Final = logging.getLogger("meshbroker")
audit_log: Final = log.getChild("audit")


def audit(user: str, act: str, kind: str, name: str, vhost: str = "", **facts: object) -> None:
    """Log an operator's act, whatever `log.level` is. `act` is a bare verb, and `kind` a noun.

    `user` is empty where nobody has logged in, as for a signal. `facts` must hold no secret.
    """
    who = f"user {user!r}" if user else "the host"
    where = f" in vhost {vhost!r}" if vhost else ""
    details = "".join([f", {key}={value!r}" for key, value in facts.items()])
    fields = {**facts, "user": user or None, "act": act, "kind": kind, "name": name, "vhost": vhost or None}
    audit_log.info("%s: %s %s %r%s%s", who, act, kind, name, where, details, extra={"audit": fields})
