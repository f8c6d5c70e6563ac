"""Exchange types from outside the core, and the guard that keeps their faults from the node."""

from collections.abc import Callable, Iterable
from typing import Any

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import Binding, Pending, Router, Unavailable
from meshbroker.broker.storage.bodies import Bodies, is_lost
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Refusal
from meshbroker.wire.values.tables import Table

# Gives a type's class by its name, or None if there is no such type. Raises if it cannot be loaded.
Finder = Callable[[str], Any]


def no_plugins(kind: str) -> Any:
    return None


class GuardedRouter(Router):
    """Whatever the plug-in does, this raises only Pending or an AmqpError that closes one channel."""

    def __init__(self, find: Finder, kind: str, what: str, bodies: Bodies) -> None:
        self._bodies = bodies
        self._find = find
        self._kind = kind
        self._what = f"{what} of type '{kind}'"
        self._inner: Any = None
        self._reads_body = True
        self._bindings: dict[Binding, None] = {}
        self._problem = ""
        self._errors = 0
        self._logged = False

    def start(self, arguments: Table) -> bool:
        """Returns whether the type exists. With new arguments, it starts again with the same bindings."""
        try:
            factory = self._find(self._kind)
            if factory is None:
                return False
            inner = factory(dict(arguments))
            for name in ("add", "remove", "route"):
                if not callable(getattr(inner, name, None)):
                    raise TypeError(f"it has no method {name}()")
            for binding in self._bindings:
                inner.add(binding)
            self._reads_body = bool(getattr(inner, "reads_body", True))
        except (Exception, SystemExit) as error:
            raise self._blame(error) from None
        self._inner = inner
        self._problem = ""
        return True

    def restore(self, arguments: Table) -> None:
        try:
            if not self.start(arguments):
                self.disable(f"{self._what}: no installed plug-in provides that type")
        except AmqpError as error:
            self.disable(error.reason)

    def disable(self, problem: str) -> None:
        self._inner = None
        self._problem = problem
        log.error("%r; it keeps its bindings and refuses publishes", problem)

    def problem(self) -> str:
        return self._problem

    def errors(self) -> int:
        try:
            return self._errors + int(getattr(self._inner, "errors", 0))
        except (Exception, SystemExit):
            return self._errors

    def vet(self, binding: Binding) -> None:
        if self._problem:
            raise Unavailable(self._problem)
        try:
            if hasattr(self._inner, "vet"):
                self._inner.vet(binding)
        except Pending:
            raise
        except (Exception, SystemExit) as error:
            raise self._blame(error) from None

    def add(self, binding: Binding) -> None:
        if not self._problem:
            try:
                self._inner.add(binding)
            except (Exception, SystemExit) as error:
                raise self._blame(error) from None
        self._bindings[binding] = None

    def remove(self, binding: Binding) -> None:
        del self._bindings[binding]
        if not self._problem:
            try:
                self._inner.remove(binding)
            except (Exception, SystemExit) as error:
                self._blame(error)  # a queue must be able to go, whatever the plug-in thinks

    def route(self, key: str, message: Message) -> Iterable[Binding]:
        if self._problem:
            raise Unavailable(self._problem)
        found: list[Binding] = []
        if self._reads_body and not isinstance(message.body, bytes):
            message = self._with_whole_body(message)
        try:
            for each in self._inner.route(key, message):
                if not isinstance(each, Binding) or each not in self._bindings:
                    raise TypeError("route() gave something that is not one of the exchange's bindings")
                if len(found) >= len(self._bindings):
                    raise TypeError("route() gave a binding more than once")
                found.append(each)
        except Pending:
            raise
        except (Exception, SystemExit) as error:
            self._errors += 1
            raise self._blame(error) from None
        return found

    def _with_whole_body(self, message: Message) -> Message:
        body = message.body
        whole = b"" if is_lost(body) else self._bodies.whole(body)  # the queue that takes a lost one says so
        if whole is None:
            raise Pending(lambda then: self._bodies.gather(body, lambda _: then()))
        return message.with_body(whole)

    def _blame(self, error: BaseException) -> AmqpError:
        if isinstance(error, Unavailable):
            return Unavailable(f"{self._what}: {error.reason}")
        if isinstance(error, AmqpError):
            return Refusal(f"{self._what}: {error.reason}")
        if not self._logged:  # once, as every publish may fail the same way
            self._logged = True
            log.error("the plug-in behind %r failed", self._what, exc_info=error)
        return Refusal(f"{self._what}: its plug-in failed: {_describe(error)}")


def _describe(error: BaseException) -> str:
    try:
        return f"{type(error).__name__}: {error}"
    except Exception:
        return type(error).__name__
