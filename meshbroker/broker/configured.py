"""The queues, exchanges and bindings that the configuration declares. It wins over what is stored."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Final

from meshbroker.broker.base.arguments import require_same
from meshbroker.broker.base.policies import KINDS, Policies
from meshbroker.broker.queues.options import QueueSpec, options_for
from meshbroker.broker.queues.queue import Queue
from meshbroker.broker.routing.exchange import Binding, Exchange, ExchangeSpec
from meshbroker.broker.routing.guard import GuardedRouter
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.errors import ConfigError
from meshbroker.config.patterns import MATCH_ANYTHING, MATCH_S, Overrun, begin_turn, shared_pattern
from meshbroker.config.settings import Settings
from meshbroker.config.topology import STANDARD_EXCHANGES, BindingSettings, ExchangeSettings, QueueSettings
from meshbroker.config.users import UserSettings
from meshbroker.wire.values.errors import AmqpError

_MOST_TRIED_MATCHES: Final = 50_000


def declare_configured(vhosts: dict[str, VirtualHost], settings: Settings) -> None:
    for index, exchange in enumerate(settings.exchanges):
        with _blame(settings, f"exchanges[{index}]"):
            begin_turn()  # the file's names do not share one turn's time for matching
            _exchange(vhosts[exchange.vhost], exchange)
    for index, queue in enumerate(settings.queues):
        with _blame(settings, f"queues[{index}]"):
            begin_turn()
            _queue(vhosts[queue.vhost], queue)
    for index, binding in enumerate(settings.bindings):
        with _blame(settings, f"bindings[{index}]"):
            vhost = vhosts[binding.vhost]
            vhost.add_binding(_binding(vhost, binding))  # not stored, so it goes when it leaves the file


def check_against_running(vhosts: dict[str, VirtualHost], settings: Settings) -> None:
    """Raise ConfigError where what exists cannot become what the settings declare. Changes nothing."""
    for index, exchange in enumerate(settings.exchanges):
        vhost = vhosts.get(exchange.vhost)
        if vhost is not None and exchange.name in vhost.exchanges:
            spec = vhost.exchanges[exchange.name].spec
            what = f"the existing {vhost.describe('exchange', spec.name)}, which must be deleted first"
            with _blame(settings, f"exchanges[{index}]"):
                require_same(what, "type", _exchange_spec(exchange).full_kind, spec.full_kind)
                require_same(what, "durable", True, spec.durable)
    for index, queue in enumerate(settings.queues):
        vhost = vhosts.get(queue.vhost)
        if vhost is not None and queue.name in vhost.queues:
            current = vhost.queues[queue.name].spec
            what = f"the existing {vhost.describe('queue', queue.name)}, which must be deleted first"
            with _blame(settings, f"queues[{index}]"):
                require_same(what, "durable", True, current.durable)
                options_for(vhost, QueueSpec(queue.name, True, current.auto_delete, 0, queue.arguments or {}))


def prepare_policies(
    vhosts: dict[str, VirtualHost], settings: Settings, scope: set[str] | None = None
) -> dict[str, Policies]:
    """By vhost, matched already with every name that it will have. Raises ConfigError. Changes nothing."""
    prepared: dict[str, Policies] = {}
    for each in settings.vhosts:
        if scope is not None and each.name not in scope:
            continue
        vhost = vhosts.get(each.name)
        policies = prepared[each.name] = Policies(settings, each.name)
        earlier = policies if vhost is None else vhost.policies
        for kind in KINDS:
            policies.take_over(earlier, kind, _names(vhosts, settings, each.name, kind))
    return prepared


def check_permissions(vhosts: dict[str, VirtualHost], running: Settings, settings: Settings) -> None:
    """Raise ConfigError for a new pattern that overruns on a name, as it would cut off whoever uses that.

    Many patterns times many names would hold up the node. Leaving some untried is safe: an overrun denies.
    """
    before = {id(user) for user in running.users}
    new = _permission_patterns([user for user in settings.users if id(user) not in before])
    if new:
        for key in _permission_patterns(list(running.users)):
            new.pop(key, None)
    names = {
        vhost: _names(vhosts, settings, vhost, "exchange") + _names(vhosts, settings, vhost, "queue")
        for vhost in {key[0] for key in new}
    }
    for (vhost, text), user in new.items():
        pattern = shared_pattern(text)
        try:
            for name in names[vhost][: _MOST_TRIED_MATCHES // len(new)]:
                pattern.found_in(name or "amq.default", MATCH_S)
        except Overrun as overrun:
            raise ConfigError(
                f"{settings.source}: user '{user}' in vhost '{vhost}': {overrun}; simplify the pattern"
            ) from None


def _permission_patterns(users: list[UserSettings]) -> dict[tuple[str, str], str]:
    """A user that has each, by vhost and text."""
    return {
        (grant.vhost, text): user.name
        for user in users
        for grant in user.grants
        for text in (grant.configure, grant.write, grant.read)
        if text and text not in MATCH_ANYTHING
    }


def _names(vhosts: dict[str, VirtualHost], settings: Settings, vhost: str, kind: str) -> list[str]:
    """Those that exist, and those that the settings will add."""
    running = vhosts.get(vhost)
    if kind == "queue":
        names = [each.name for each in settings.queues if each.vhost == vhost]
        return names if running is None else names + list(running.queues)
    names = [each.name for each in settings.exchanges if each.vhost == vhost]
    return names + (list(STANDARD_EXCHANGES) if running is None else list(running.exchanges))


def unbind_dropped(vhosts: dict[str, VirtualHost], earlier: Settings, settings: Settings) -> None:
    """A binding that a client has made too is stored, and stays."""
    kept = {_in_force(vhosts, each) for each in settings.bindings}
    for each in earlier.bindings:
        binding = _in_force(vhosts, each)
        if binding is not None and binding not in kept and not binding.saved:
            vhosts[each.vhost].unbind(binding)


def _in_force(vhosts: dict[str, VirtualHost], settings: BindingSettings) -> Binding | None:
    try:
        like = _binding(vhosts[settings.vhost], settings)
    except AmqpError:
        return None  # a client has deleted one of its ends
    return like.source.outgoing.get(like.identity)


@contextmanager
def _blame(settings: Settings, key: str) -> Iterator[None]:
    try:
        yield
    except AmqpError as error:
        raise ConfigError(f"{settings.origins.start(key)}: {error.reason}") from None


def _exchange_spec(settings: ExchangeSettings) -> ExchangeSpec:
    return ExchangeSpec(
        settings.name, settings.type, True, False, settings.internal, dict(settings.arguments)
    )


def _exchange(vhost: VirtualHost, settings: ExchangeSettings) -> None:
    spec = _exchange_spec(settings)
    if settings.federated is not None:
        vhost.policies.federated_by_entry["exchange", spec.name] = settings.federated
    exchange = vhost.exchanges.get(spec.name)
    if exchange is None:
        vhost.declare_exchange(spec)
        return
    what = f"the stored {vhost.describe('exchange', spec.name)}, which must be deleted first"
    require_same(what, "type", spec.full_kind, exchange.spec.full_kind)
    if isinstance(exchange.router, GuardedRouter) and spec.arguments != exchange.spec.arguments:
        exchange.router.start(spec.arguments)
    exchange.spec = spec
    vhost.configure_exchange(exchange)
    vhost.save_exchange(exchange)


def _queue(vhost: VirtualHost, settings: QueueSettings) -> None:
    if settings.federated is not None:
        vhost.policies.federated_by_entry["queue", settings.name] = settings.federated
    if settings.arguments is None:
        vhost.policies.open_to_arguments.add(settings.name)
    if settings.arguments is not None or settings.name not in vhost.queues:
        vhost.enforce_queue(QueueSpec(settings.name, True, False, 0, dict(settings.arguments or {})))


def _binding(vhost: VirtualHost, settings: BindingSettings) -> Binding:
    destination: Queue | Exchange = (
        vhost.exchange(str(settings.exchange)) if settings.queue is None else vhost.queue(settings.queue)
    )
    source = vhost.exchange(settings.source)
    return Binding(source, destination, settings.routing_key, dict(settings.arguments))
