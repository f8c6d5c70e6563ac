"""Reply codes, and the exception that carries one to the peer."""

from enum import IntEnum


class Code(IntEnum):
    REPLY_SUCCESS = 200
    NO_ROUTE = 312
    NO_CONSUMERS = 313
    CONNECTION_FORCED = 320
    ACCESS_REFUSED = 403
    NOT_FOUND = 404
    RESOURCE_LOCKED = 405
    PRECONDITION_FAILED = 406
    FRAME_ERROR = 501
    SYNTAX_ERROR = 502
    COMMAND_INVALID = 503
    CHANNEL_ERROR = 504
    UNEXPECTED_FRAME = 505
    RESOURCE_ERROR = 506
    NOT_ALLOWED = 530
    NOT_IMPLEMENTED = 540
    INTERNAL_ERROR = 541


class AmqpError(Exception):
    """A request that is refused. Codes from 500 up close the connection, the others one channel."""

    def __init__(self, code: Code, reason: str) -> None:
        super().__init__(f"{code.name} - {reason}")
        self.code = code
        self.reason = reason

    @property
    def closes_connection(self) -> bool:
        return self.code >= 500

    @property
    def reply_text(self) -> str:
        return shortened(str(self))


class Refusal(AmqpError):
    """A request is turned down, and the client is told the reason. An exchange type may raise it too."""

    def __init__(self, reason: str) -> None:
        super().__init__(Code.PRECONDITION_FAILED, reason)


def shortened(prose: str) -> str:
    """Cut to fit a short string."""
    return prose.encode(errors="backslashreplace")[:255].decode(errors="ignore")
