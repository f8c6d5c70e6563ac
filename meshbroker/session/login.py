"""Who a client is."""

from typing import Final

from meshbroker.wire.errors import AmqpError, Code

MECHANISMS: Final = b"PLAIN"


def log_in(mechanism: str, response: bytes, from_loopback: bool) -> str:
    """Returns the user's name."""
    if mechanism != "PLAIN":
        raise AmqpError(Code.ACCESS_REFUSED, f"the login mechanism {mechanism} is not supported; use PLAIN")
    if response.split(b"\0")[1:] != [b"guest", b"guest"] or not from_loopback:
        raise AmqpError(Code.ACCESS_REFUSED, "Login was refused using authentication mechanism PLAIN")
    return "guest"
