"""Requests to a node's HTTP API. Whatever goes wrong becomes a `Failure`."""

import json
import ssl
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from http.client import HTTPException, HTTPResponse, IncompleteRead
from typing import Any
from urllib.error import URLError
from urllib.parse import quote

from meshbroker.cli.finding import Target
from meshbroker.cli.terminal.failures import Failure, Status
from meshbroker.config.os_errors import in_words

TIMEOUT_S = 30.0

_CHUNK_BYTES = 1 << 20
_MAX_ANSWER_BYTES = 1 << 30  # the largest message, in base64, fits
_MAX_REFUSAL_BYTES = 1 << 16
_STATUSES = {403: Status.DENIED, 404: Status.NOT_FOUND}


def api(*segments: str | None) -> str:
    """The path of these names, less those that are None."""
    names = (quote(each, safe="", errors="surrogateescape") for each in segments if each is not None)
    return "/api/" + "/".join(names)


class Client:
    def __init__(self, find: Callable[[], Target]) -> None:
        self.timeout_s = TIMEOUT_S
        self._find = find
        self.find_node()

    def find_node(self) -> None:
        """A node that has restarted has a new token, and perhaps another port."""
        self._target = target = self._find()
        self.url = target.url
        # With no handler for redirects, which would carry the login to wherever they point.
        self._opener = urllib.request.OpenerDirector()
        self._opener.add_handler(urllib.request.HTTPHandler())
        if target.tls:
            self._opener.add_handler(urllib.request.HTTPSHandler(context=target.tls))
        if not target.direct:
            self._opener.add_handler(urllib.request.ProxyHandler())

    def get(self, path: str) -> Any:
        return self._send("GET", path, None)

    def post(self, path: str, body: object = None) -> Any:
        return self._send("POST", path, {} if body is None else body)

    def delete(self, path: str) -> int:
        """Returns how many messages that removed."""
        with self._open("DELETE", path, None) as response:
            return int(response.headers.get("Meshbroker-Messages-Removed", 0))

    def put(self, path: str, body: object) -> bool:
        """Returns whether the object is new."""
        with self._open("PUT", path, body) as response:
            return response.status == 201

    def _send(self, method: str, path: str, body: object) -> Any:
        with self._open(method, path, body) as response:
            data = bytearray()
            for chunk in _chunks(response):
                data += chunk
                if len(data) > _MAX_ANSWER_BYTES:
                    raise Failure(f"the answer from {self.url} is too large")
        try:
            return json.loads(data) if data or method == "GET" else None
        except ValueError:
            raise self._stranger("no JSON") from None

    def mesh(self) -> Any:
        answer = self.get(api("mesh"))
        if not isinstance(answer, dict) or "borrowers" not in answer:
            raise self._stranger("other JSON")
        return answer

    def download(self, path: str) -> Iterator[bytes]:
        with self._open("GET", path, None) as response:
            yield from _chunks(response)

    @contextmanager
    def _open(self, method: str, path: str, body: object) -> Iterator[HTTPResponse]:
        headers = {
            "Authorization": self._target.authorization,
            "Content-Type": "application/json",
            "X-Requested-With": "meshbroker",  # so that a missing right is 403, and only a bad login 401
        }
        data = body if body is None or isinstance(body, bytes) else json.dumps(body).encode()
        request = urllib.request.Request(self.url + path, data, headers, method=method)
        try:
            with self._opener.open(request, timeout=self.timeout_s) as response:
                if not 200 <= response.status < 300:
                    raise self._refusal(response)
                yield response
        except (OSError, HTTPException) as error:
            cause = error.reason if isinstance(error, URLError) else error
            message = self._trouble(cause if isinstance(cause, BaseException) else error)
            raise Failure(message, Status.UNREACHABLE) from None

    def _refusal(self, response: HTTPResponse) -> Failure:
        try:
            reason = str(json.loads(response.read(_MAX_REFUSAL_BYTES))["reason"])
        except (ValueError, KeyError, TypeError):
            return self._stranger(f"HTTP status {response.status}")
        if response.status == 401:
            return self._target.if_denied
        if response.status == 500:
            return Failure(f"{self.url} had an internal error: {reason}")
        if response.status == 413 and response.url.endswith("/publish"):
            return Failure("the message is larger than the node's limits.max_message_bytes")
        return Failure(reason, _STATUSES.get(response.status, Status.FAILED))

    def _stranger(self, answer: str) -> Failure:
        return Failure(f"{self.url} is not a node's HTTP API: it answered with {answer}", Status.UNREACHABLE)

    def _trouble(self, error: BaseException) -> str:
        url = self.url
        match error:
            case ConnectionRefusedError() if self._target.direct:
                return self._target.if_absent
            case TimeoutError():
                return f"{url} did not answer within {self.timeout_s:g} s"
            case ssl.SSLCertVerificationError():
                return (
                    f"the certificate of {url} is not trusted: {error.verify_message.rstrip('.')}; "
                    "give its authority with --ca-file, and use a host name that it lists"
                )
            case ssl.SSLError():
                return f"TLS with {url} failed ({error.reason}); if the node has no TLS there, use http://"
            case IncompleteRead():
                return f"{url} broke off its answer"
            case ConnectionResetError() | BrokenPipeError() | HTTPException():
                scheme = "" if self._target.tls else ", and use https:// if it has TLS"
                return f"{url} gave no HTTP answer; check that this is the port of http.listen{scheme}"
        return f"cannot reach {url}: {in_words(error)}"


def _chunks(response: HTTPResponse) -> Iterator[bytes]:
    while chunk := response.read(_CHUNK_BYTES):
        yield chunk
    if response.length:  # reading in parts does not check the Content-Length
        raise IncompleteRead(b"", response.length)
