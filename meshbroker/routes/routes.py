"""The node's routes, kept as its settings say."""

from collections.abc import Callable
from dataclasses import replace

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.vhost import VirtualHost
from meshbroker.config.remotes import LOCAL, PUSH, RemoteSettings, RouteSettings
from meshbroker.dialing.dials import Dials
from meshbroker.routes.local import Local
from meshbroker.routes.pull import Pull
from meshbroker.routes.push import Push
from meshbroker.routes.route import Route


class Routes:
    def __init__(self, dials: Dials, vhosts: dict[str, VirtualHost]) -> None:
        self.by_key: dict[tuple[str, str], Route] = {}  # by vhost and name
        self._dials = dials
        self._vhosts = vhosts
        self._when_stopped: Callable[[], None] | None = None
        self._replacing = Timer(dials.context.clock, self.configure)
        self.configure()

    def configure(self) -> None:
        wanted = {(each.vhost, each.name): each for each in self._dials.context.settings.routes}
        self._dials.paused_routes.keep_only(wanted)
        paused = {key for key, route in self.by_key.items() if route.paused} | self._dials.paused_routes.keys
        for key, route in self.by_key.items():
            if route.stopped:
                continue
            if key in wanted and _only_moved(route.settings, wanted[key]):
                route.settings = wanted[key]
                route.redirect(route.settings.url)
            elif wanted.get(key) != route.settings:
                route.stop()
        if any(route.stopped and route.finishing for route in self.by_key.values()):
            return  # a successor, whatever its name, must not overtake it
        for key in [key for key, route in self.by_key.items() if route.stopped]:
            del self.by_key[key]
        for key, settings in wanted.items():
            if key not in self.by_key:
                self.by_key[key] = self._route(settings)
                self.by_key[key].on_finished = self._finished
                if key in paused:
                    self.by_key[key].pause()

    def stop(self, one_finished: Callable[[], None]) -> None:
        self._when_stopped = one_finished
        self._replacing.cancel()
        for route in self.by_key.values():
            route.stop()

    def finishing(self) -> bool:
        return any(route.finishing for route in self.by_key.values())

    def _route(self, settings: RouteSettings) -> Route:
        vhost = self._vhosts[settings.vhost]
        if settings.direction == LOCAL:
            return Local(self._dials, vhost, settings, self._vhosts[settings.to_vhost or settings.vhost])
        return (Push if settings.direction == PUSH else Pull)(self._dials, vhost, settings)

    def _finished(self) -> None:
        if self._when_stopped is None:
            self._replacing.after(0)
        else:
            self._when_stopped()


def _only_moved(old: RemoteSettings, new: RemoteSettings) -> bool:
    """Whether all that changed is how to reach the other end and prove who we are there."""
    ways = ("url", "password_file", "password_env", "ca_file", "certificate_file", "key_file")
    same_login = {(url.user, url.vhost) for url in old.url} == {(url.user, url.vhost) for url in new.url}
    return old != new and same_login and replace(old, **{key: getattr(new, key) for key in ways}) == new
