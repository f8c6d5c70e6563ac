"""What one user may do in one virtual host."""

from typing import Final

from meshbroker.broker.base.names import BUFFER_PREFIX
from meshbroker.broker.base.restriction import allows, restriction_of
from meshbroker.broker.routing.exchange import Exchange
from meshbroker.config.patterns import MATCH_ANYTHING, Overrun, shared_pattern
from meshbroker.config.users import PermissionSettings, TopicPermissionSettings, topic_pattern
from meshbroker.log import log
from meshbroker.wire.values.errors import AmqpError, Code

CONFIGURE: Final = 0
WRITE: Final = 1
READ: Final = 2


_RIGHTS: Final = ("configure", "write to", "read")


class _Rule:
    """One pattern, where an empty one allows nothing."""

    def __init__(self, text: str) -> None:
        self.allows_all = text in MATCH_ANYTHING
        self.overrun_logged = False
        self._pattern = shared_pattern(text) if text and not self.allows_all else None
        self._verdicts: dict[str, bool] = {} if self._pattern is None else self._pattern.verdicts

    def allows(self, name: str) -> bool:
        """Raises Overrun."""
        if self._pattern is None:
            return self.allows_all
        verdict = self._verdicts.get(name)  # spares each publish a call out of the compiled core
        return self._pattern.found_in(name) if verdict is None else verdict


class Access:
    """Shared by all of the user's connections to the virtual host."""

    def __init__(
        self,
        user: str,
        permissions: PermissionSettings,
        tags: tuple[str, ...] = (),
        nodes: tuple[str, ...] = (),
        topics: tuple[TopicPermissionSettings, ...] = (),
    ) -> None:
        self.user = user
        self.vhost = permissions.vhost
        self.revoked = False
        self.tags = tags
        self.nodes = nodes  # patterns for the names that its links may give
        self.allows_all = False
        self.permissions = permissions
        self._rules: list[_Rule] = []
        self.topics = topics
        self.limits_topics = False
        self._topic_rules: dict[tuple[int, str], _Rule] = {}  # by right and exchange
        self.grant(permissions, tags, nodes, topics)

    def may_claim(self, user_id: str | None) -> bool:
        """Whether a message that it sends may name this user."""
        return user_id is None or user_id == self.user or "impersonator" in self.tags

    def vouches_for(self, node: str) -> bool:
        """Whether a link with this login is known to come from the node that it names."""
        return allows(restriction_of(self.nodes), node) if self.nodes else node == self.user

    def grant(
        self,
        permissions: PermissionSettings,
        tags: tuple[str, ...],
        nodes: tuple[str, ...],
        topics: tuple[TopicPermissionSettings, ...] = (),
    ) -> None:
        """In place, so that every connection and link that holds this follows at once."""
        self.permissions = permissions
        self.tags = tags
        self.nodes = nodes
        self._rules = [_Rule(permissions.configure), _Rule(permissions.write), _Rule(permissions.read)]
        self.allows_all = all(rule.allows_all for rule in self._rules)
        self.topics = topics
        self._topic_rules = {
            (right, each.exchange): _Rule(topic_pattern(text, self.user, self.vhost))
            for each in topics
            for right, text in ((WRITE, each.write), (READ, each.read))
        }
        self.limits_topics = len(topics) > 0

    def follow(self, new: "Access") -> bool:
        """Take the rights of `new`. Returns whether they differ."""
        if (
            new.permissions == self.permissions
            and new.tags == self.tags
            and new.nodes == self.nodes
            and new.topics == self.topics
        ):
            return False
        self.grant(new.permissions, new.tags, new.nodes, new.topics)
        return True

    def revoke(self) -> None:
        self.revoked = True
        self.grant(PermissionSettings(self.vhost), (), ())

    def allows(self, right: int, name: str) -> bool:
        """The empty name is the default exchange's. No pattern opens a buffer to any but an administrator."""
        if name.startswith(BUFFER_PREFIX) and "administrator" not in self.tags:
            return False
        return self._passes(self._rules[right], name or "amq.default")

    def allows_topic(self, right: int, exchange: str, key: str) -> bool:
        """For an exchange that routes by topic. One with no topic permission takes every key."""
        rule = self._topic_rules.get((right, exchange))
        return rule is None or self._passes(rule, key)

    def require_topic(self, right: int, exchange: Exchange | None, key: str) -> None:
        """WRITE is for the keys of a publish, and READ for that of a binding."""
        if exchange is None or exchange.spec.router_kind != "topic":
            return
        if not self.allows_topic(right, exchange.name, key):
            raise AmqpError(
                Code.ACCESS_REFUSED,
                f"{'read' if right == READ else 'write'} access to topic '{key}' in exchange "
                f"'{exchange.name}' in vhost '{self.vhost}' refused for user '{self.user}'",
            )

    def _passes(self, rule: _Rule, name: str) -> bool:
        try:
            return rule.allows(name)
        except Overrun as overrun:
            if not rule.overrun_logged:
                rule.overrun_logged = True
                log.warning("user %r is refused in vhost %r: %s", self.user, self.vhost, overrun)
            return False

    def require(self, right: int, kind: str, name: str, act: str = "") -> None:
        """`kind` is "queue" or "exchange". `act` is a verb for the log, if not the right's own."""
        if kind == "queue" and name.startswith(BUFFER_PREFIX):
            self._require_for_buffer(right, name, act or _RIGHTS[right])
        if right == READ and self.nodes and "*" not in self.nodes:
            # As a client it would get past `federated` and `lend_to`.
            raise AmqpError(
                Code.ACCESS_REFUSED,
                f"user '{self.user}' has nodes, so it reads only over a link; give clients another user",
            )
        if self.allows_all:
            return
        if not name and kind == "exchange":
            name = "amq.default"
        try:
            allowed = self._rules[right].allows(name)
        except Overrun as overrun:
            raise AmqpError(
                Code.ACCESS_REFUSED, f"{kind} access refused for user '{self.user}': {overrun}"
            ) from None
        if not allowed:
            raise AmqpError(
                Code.ACCESS_REFUSED,
                f"access to {kind} '{name}' in vhost '{self.vhost}' refused for user '{self.user}'",
            )

    def _require_for_buffer(self, right: int, name: str, act: str) -> None:
        """A buffer may hold the only copies that another region will get."""
        verdict = "is allowed" if self.allows(right, name) else "is not allowed"
        log.warning("user %r %s to %s buffer %r in vhost %r", self.user, verdict, act, name, self.vhost)
        if "administrator" not in self.tags:
            raise AmqpError(
                Code.ACCESS_REFUSED,
                f"user '{self.user}' needs the tag administrator to {act} the link's buffer '{name}'",
            )
