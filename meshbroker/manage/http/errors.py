"""Refusals, in the form that RabbitMQ's tools read."""

from meshbroker.operations.publishing import TooLarge
from meshbroker.wire.values.errors import AmqpError, Code

_NAMES = {
    400: "bad_request",
    401: "not_authorised",
    403: "forbidden",
    404: "Object Not Found",
    405: "method_not_allowed",
    408: "timeout",
    413: "too_large",
    415: "unsupported_media_type",
    500: "internal_error",
    503: "unavailable",
}


class ApiError(Exception):
    def __init__(self, status: int, reason: str, error: str = "") -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.error = error or _NAMES.get(status, "error")


class Denied(ApiError):
    """The login is good, but lacks a tag or a permission."""

    def __init__(self, reason: str) -> None:
        super().__init__(401, reason)


def from_amqp(error: AmqpError) -> ApiError:
    if error.code == Code.ACCESS_REFUSED:
        return Denied(error.reason)
    if isinstance(error, TooLarge):
        return ApiError(413, error.reason)
    return ApiError(404 if error.code == Code.NOT_FOUND else 400, error.reason)
