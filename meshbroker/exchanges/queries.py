"""Runs XQueries in worker processes, so that none can stall the node or see what it sees."""

import json
import subprocess
import sys
from collections import deque
from collections.abc import Awaitable, Callable
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import trio

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import Unavailable
from meshbroker.log import log
from meshbroker.wire.body import Body
from meshbroker.wire.values.tables import Decimal, Timestamp

MOST_WAITING = 10_000
MOST_WAITING_BYTES = 256 << 20
# The worker ends itself when a query overruns. This is for one that is stuck in any other way.
_ANSWER_S = 30.0
_RESTART_S = 1.0
_STRIKES = 3
_REST_S = 60.0


class Query:
    def __init__(self, text: str) -> None:
        self.text = text
        self.compile_error: str | None = None  # None until it is known
        self.overruns = 0  # in a row
        self.has_finished = False
        self.rests_until = 0.0


class Subject:
    """A message, as queries see it."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self.variables = _variables(message)
        self.body = b""  # while its queries run


def saxon_folder() -> Path | None:
    spec = find_spec("saxonche")
    if spec is None or spec.origin is None:
        return None
    return Path(spec.origin).parents[1 if spec.submodule_search_locations else 0]


def _command() -> list[str]:
    return [sys.executable, "-I", str(Path(__file__).with_name("query_worker.py")), str(saxon_folder())]


def _request(verb: str, argument: object, body: bytes = b"") -> bytes:
    return json.dumps([verb, argument, len(body)]).encode() + b"\n" + body


def compile_error_now(text: str) -> str:
    """For the configuration's queries, before the node serves."""
    request = _request("compile", text)
    try:
        done = subprocess.run(
            _command(), input=request, capture_output=True, env={}, cwd="/", timeout=_ANSWER_S
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return f"the XQuery worker does not start: {error}"
    lines = done.stdout.splitlines()
    if not lines:
        return f"the XQuery worker does not start: {done.stderr.decode(errors='replace')[-300:]!r}"
    return str(json.loads(lines[1])) if len(lines) > 1 else ""


class _Died(Exception):
    """The worker ended, or was ended, before it answered."""


class _DiedParsing(_Died):
    """The body is to blame, and not the query."""


class _Worker:
    """One process, started when it is needed, and the jobs that wait for it."""

    def __init__(self) -> None:
        self.jobs: deque[tuple[Callable[[_Worker], Awaitable[None]], int, Callable[[], None]]] = deque()
        self.wanted = trio.lowlevel.ParkingLot()
        self._process: trio.Process | None = None
        self._subject: Subject | None = None  # that it holds

    async def compile(self, query: Query) -> str:
        await self._start()
        return str(await self._ask(_request("compile", query.text)))

    async def evaluate(self, query: Query, subject: Subject) -> bool | None:
        await self._start()
        request = _request("evaluate", query.text)
        if self._subject is not subject:
            self._subject = subject
            request = _request("message", subject.variables, subject.body) + request
        answer: bool | None = await self._ask(request)
        return answer

    def forget(self) -> None:
        """Or the last message would keep its body in the store."""
        self._subject = None

    async def stop(self) -> None:
        process, self._process, self._subject = self._process, None, None
        if process is not None:
            assert process.stdin and process.stdout
            with trio.CancelScope(shield=True):
                process.kill()
                await process.wait()
                await process.stdin.aclose()
                await process.stdout.aclose()

    async def _start(self) -> None:
        """Tries until it works: a missing worker is no reason to say that a message does not match."""
        if self._process is not None and self._process.poll() is not None:
            await self.stop()
        while self._process is None:
            try:
                self._process = await trio.lowlevel.open_process(
                    _command(),
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=subprocess.DEVNULL,
                    env={},
                    cwd="/",
                    start_new_session=True,  # Ctrl-C is for the node
                )
                await self._ask(b"")
            except (OSError, _Died) as error:
                log.error("the XQuery worker does not start, so xml exchanges wait: %s", error)
                await trio.sleep(_RESTART_S)

    async def _ask(self, request: bytes) -> Any:
        process = self._process
        assert process and process.stdin and process.stdout
        answer = b""
        try:
            with trio.fail_after(_ANSWER_S):
                await process.stdin.send_all(request)
                while not answer.endswith(b"\n") and (more := await process.stdout.receive_some()):
                    answer += more
            return json.loads(answer.lstrip(b"()"))
        except (trio.TooSlowError, trio.BrokenResourceError, ValueError):
            await self.stop()
            died = _DiedParsing if answer.endswith(b"(") else _Died
            raise died(f"it ended with status {process.returncode}") from None


class Queries:
    """Queries that have overrun get a worker of their own, so the others do not queue behind them."""

    def __init__(self) -> None:
        self._quick, self._slow = _Worker(), _Worker()
        self._waiting_bytes = 0

    def start(self, nursery: trio.Nursery, turn: Callable[..., None], gather: Callable[..., None]) -> None:
        self._gather = partial(turn, gather)
        for worker in (self._quick, self._slow):
            nursery.start_soon(self._serve, worker, turn)

    async def _whole(self, body: Body) -> bytes:
        send, receive = trio.open_memory_channel[bytes | None](1)
        self._gather(body, send.send_nowait)
        return await receive.receive() or b""

    def require_room(self) -> None:
        waiting = len(self._quick.jobs) + len(self._slow.jobs)
        if waiting >= MOST_WAITING or self._waiting_bytes >= MOST_WAITING_BYTES:
            raise Unavailable("too many messages wait for their queries; try again later")

    def compile(self, query: Query, done: Callable[[], None]) -> None:
        self._submit(self._quick, partial(_compile, query), len(query.text), done)

    def evaluate(
        self, queries: list[Query], subject: Subject, failed: Callable[[], None], done: Callable[[], None]
    ) -> None:
        worker = self._slow if any(query.overruns for query in queries) else self._quick
        self._submit(
            worker, partial(self._evaluate, queries, subject, failed), subject.message.memory_bytes, done
        )

    async def _evaluate(
        self, queries: list[Query], subject: Subject, failed: Callable[[], None], worker: _Worker
    ) -> None:
        body = subject.message.body
        subject.body = body if isinstance(body, bytes) else await self._whole(body)
        await _evaluate(queries, subject, failed, worker)

    def _submit(
        self, worker: _Worker, job: Callable[[_Worker], Awaitable[None]], size: int, done: Callable[[], None]
    ) -> None:
        self._waiting_bytes += size
        worker.jobs.append((job, size, done))
        worker.wanted.unpark()

    async def _serve(self, worker: _Worker, turn: Callable[..., None]) -> None:
        try:
            while True:
                if not worker.jobs:
                    await worker.wanted.park()
                await self._run_next(worker, turn)
                await trio.lowlevel.checkpoint()
        finally:
            await worker.stop()

    async def _run_next(self, worker: _Worker, turn: Callable[..., None]) -> None:
        job, size, done = worker.jobs.popleft()
        await job(worker)
        self._waiting_bytes -= size
        turn(done)


async def _compile(query: Query, worker: _Worker) -> None:
    try:
        query.compile_error = await worker.compile(query)
    except _Died:  # Saxon cannot compile without running, and it got as far as that
        query.compile_error = ""
        query.overruns += 1


async def _evaluate(
    queries: list[Query], subject: Subject, failed: Callable[[], None], worker: _Worker
) -> None:
    message = subject.message
    verdicts = message.verdicts = {} if message.verdicts is None else message.verdicts
    for query in sorted(queries, key=lambda query: query.overruns):
        answer = None
        if trio.current_time() >= query.rests_until:
            try:
                answer = await worker.evaluate(query, subject)
            except _DiedParsing:
                log.warning("a body of %d bytes is too much to parse as XML", len(subject.body))
                subject.body = b""
            except _Died:
                _overran(query)
            else:
                query.overruns = 0
                query.has_finished = query.has_finished or answer is not None
        if answer is None:
            failed()
        verdicts[query] = bool(answer)
    worker.forget()


def _overran(query: Query) -> None:
    query.overruns += 1
    log.warning("an XQuery ran out of time or memory, which is no match: %.200r", query.text)
    # Never one that has worked, or a few bad messages would cost it the good ones that follow.
    if query.overruns >= _STRIKES and not query.has_finished:
        query.rests_until = trio.current_time() + _REST_S
        log.error("an XQuery has never finished, and matches nothing for %g s: %.200r", _REST_S, query.text)


def _variables(message: Message) -> dict[str, object]:
    variables: dict[str, object] = {}
    for name, value in message.headers().items():
        if isinstance(value, Timestamp):
            value = value.value
        elif isinstance(value, Decimal):
            value = value.digits / 10**value.scale
        elif isinstance(value, bytes):
            value = value.decode(errors="replace")
        if isinstance(value, str | int | float):
            variables[name] = value
    return variables
