"""A node retires: it checks, drains, hands every message to its heir, and leaves the mesh.

Only the heir's name is stored, and whether it has left. Each stage looks at what is still to do, so after a
restart they simply run again.
"""

from typing import Final

from meshbroker.broker.base.clock import Timer
from meshbroker.broker.base.names import BUFFER_PREFIX
from meshbroker.broker.storage.definitions import key_of
from meshbroker.federation.agent import Agent
from meshbroker.federation.retiring.courier import TRANSFER_QUEUE, Courier, courier_for
from meshbroker.federation.retiring.needs import is_handed_over
from meshbroker.federation.retiring.sources import Sources
from meshbroker.federation.retiring.survey import Survey, barred_from
from meshbroker.federation.vhost import VhostFederation
from meshbroker.log import log
from meshbroker.operations.clients import Clients
from meshbroker.operations.draining import set_draining
from meshbroker.wire.values.errors import AmqpError, Code, Refusal
from meshbroker.wire.values.tables import encode_table

RETIREMENT_KIND: Final = "retirement"
SERVING: Final = "serving"
CHECKING: Final = "checking"
REFUSED: Final = "refused"
DRAINING: Final = "draining"
HANDING_OVER: Final = "handing over"
LEAVING: Final = "leaving"
RETIRED: Final = "retired"

_LOOK_EVERY_S: Final = 0.1
_LOOK_WHEN_RETIRED_S: Final = 1.0


class Retirement:
    def __init__(self, agent: Agent, clients: Clients) -> None:
        self.stage = SERVING
        self.heir = ""  # the last that was asked for
        self.problems: list[str] = []  # why it was refused
        self.waits: list[str] = []
        self.messages = 0  # that are still here
        self._agent = agent
        self._clients = clients
        self._context = agent.context
        self._survey: Survey | None = None
        self._sources: dict[str, Sources] = {}  # by vhost
        self._quiet_at = -1  # how many messages had arrived in all, when none was last found
        self._ticket = 0  # the commit that the next stage waits for
        self._timer = Timer(agent.context.clock, self._look)
        self._couriers()  # what is in transfer goes on, even if the retirement was called off
        for fields in self._context.restored.pop(RETIREMENT_KIND, []):
            self._begin(fields["heir"])
            if fields["left"]:
                self._context.alarms.set_retiring(True)
                self._leave(True)

    @property
    def in_transfer(self) -> int:
        """They go on to their heir even after an undo, and no consumer here can have them."""
        queues = [each.vhost.queues.get(TRANSFER_QUEUE) for each in self._federations()]
        return sum([queue.backlog.live() for queue in queues if queue is not None])

    def start(self, heir: str) -> bool:
        """Returns whether that is new. The same request again joins the one that is running."""
        context = self._context
        if self.stage not in (SERVING, REFUSED):
            if heir != self.heir:
                raise Refusal(f"{context.name} is retiring to {self.heir}; first run `retire --undo`")
            return False
        if all(name != heir for _, name in self._agent.links):
            raise AmqpError(Code.NOT_FOUND, f"{context.name} has no upstream named {heir!r}")
        self.stage, self.heir, self.problems = CHECKING, heir, []
        survey = self._survey = Survey(context.clock, heir, self._surveyed)
        for federation in self._federations():
            survey.add(federation.vhost, federation.links.by_name.get(heir))
        for courier in self._couriers():
            if courier.count and courier.heir != heir and not self._agent.forgotten.has(courier.heir):
                survey.problems[f"messages are on their way to {courier.heir}; if it is dead, forget it"] = (
                    None
                )
        return True

    def undo(self) -> int:
        """What was handed over stays with the heir. Returns the commit to wait for."""
        context = self._context
        self.stage, self.heir, self.problems, self.waits, self.messages = SERVING, "", [], [], 0
        self._survey = None
        if not context.heir:
            return 0
        context.heir = ""
        context.journal.define(key_of(RETIREMENT_KIND, "", ""), None)
        self._timer.cancel()
        for sources in self._sources.values():
            sources.end()
        self._sources = {}
        self._remove_idle_couriers()
        self._set_draining(False)
        context.alarms.set_retiring(False)
        self._agent.departed = False
        self._agent.configure()
        return context.journal.ticket

    def _surveyed(self, survey: Survey) -> None:
        if survey is not self._survey or self._context.stopping:
            return
        self._survey = None
        if survey.problems:
            self.stage, self.problems = REFUSED, list(survey.problems)
        else:
            self._begin(survey.heir)
            self._save(False)

    def _begin(self, heir: str) -> None:
        self.stage = DRAINING
        self.heir = self._context.heir = heir
        log.info("this node is retiring to %s", heir)
        self._set_draining(True)
        self._timer.after(0)

    def _look(self) -> None:
        context = self._context
        if context.stopping:
            return
        self._timer.after(_LOOK_WHEN_RETIRED_S if self.stage == RETIRED else _LOOK_EVERY_S)
        self.waits = self._what_is_here()
        if self.stage == DRAINING:
            self._drain()
        elif self.stage == HANDING_OVER:
            self._hand_over()
        elif self.waits:  # something has come all the same
            self._leave(False)
        else:
            self.waits = [f"{name} to drop this node's buffer" for name in self._agent.yet_to_leave()]
            if self.stage == LEAVING and not self.waits and context.journal.committed >= self._ticket:
                self.stage = RETIRED
                log.info("this node has retired: %s has its messages", self.heir)

    def _drain(self) -> None:
        """Publishers are blocked only then, as a worker may have to publish before it acks."""
        queues = [
            queue for each in self._federations() for queue in each.vhost.queues.values() if queue.in_hand
        ]
        self.waits = [
            f"consumers to settle {each.in_hand} of {each.vhost.describe('queue', each.name)}"
            for each in queues
        ]
        if not queues and self._context.journal.committed >= self._ticket:
            self.stage, self._quiet_at = HANDING_OVER, -1
            self._context.alarms.set_retiring(True)
            for federation in self._federations():
                federation.exchanges.review()  # which withdraws the bindings upstream

    def _hand_over(self) -> None:
        arrived = 0
        for federation in self._federations():
            self._feed(federation)
            self.waits += self._what_may_come(federation)
            arrived += sum([queue.published for queue in federation.vhost.queues.values()])
        if self.waits:
            self._quiet_at = -1
        elif arrived != self._quiet_at:  # a client may have credit, or a transaction, from before the block
            self._quiet_at, self._ticket = arrived, self._context.journal.ticket
            self._context.journal.when_committed(self._ticket, self._timer.hasten)
            for client in list(self._clients.all.values()):
                if not client.is_link:
                    client.close(AmqpError(Code.CONNECTION_FORCED, f"{self._context.name} has retired"))
        elif self._context.journal.committed >= self._ticket:
            self._remove_idle_couriers()
            self._leave(True)

    def _feed(self, federation: VhostFederation) -> None:
        vhost = federation.vhost
        sources = self._sources.get(vhost.name)
        if sources is None or sources.courier.queue.deleted:
            sources = self._sources[vhost.name] = Sources(
                vhost, courier_for(vhost, federation.links, self.heir)
            )
        self.waits += [f"an operator: {barred_from(what, self.heir)}" for what in sorted(sources.barred)]
        if sources.courier.count and sources.courier.obstacle:
            self.waits.insert(0, f"the heir: {sources.courier.obstacle}")
        sources.barred = set()
        sources.review()

    def _what_is_here(self) -> list[str]:
        waits: list[str] = []
        self.messages = 0
        for federation in self._federations():
            vhost = federation.vhost
            for name, queue in vhost.queues.items():
                what, count = vhost.describe("queue", name), queue.backlog.live() + queue.kept.live()
                is_buffer = name.startswith(BUFFER_PREFIX) and name != TRANSFER_QUEUE
                if not (is_handed_over(queue) or name.startswith(BUFFER_PREFIX)):
                    continue
                self.messages += count
                if count and is_buffer:
                    waits.append(f"other nodes to take {count} of {what}")
                elif queue.lending is not None and queue.lending.loans:
                    waits.append(f"other nodes to settle {queue.lending.loans} of {what}")
                elif count:
                    waits.append(f"{count} of {what} to go")
            for name, delay in vhost.delays.items():
                if count := delay.schedule.count:
                    self.messages += count
                    waits.append(f"{count} of {vhost.describe('exchange', name)} to go")
        return waits

    def _what_may_come(self, federation: VhostFederation) -> list[str]:
        """The copies that upstreams hold for this node."""
        waits: list[str] = []
        for link in federation.links.by_name.values():
            if not link.export_hops or self._agent.forgotten.has(link.name):
                continue
            if link.source is None:
                waits.append(f"the {link.label}, which may hold copies; if that node is dead, forget it")
            elif link.interests.pending or link.busy or any(each.backlog or each.held for each in link.wants):
                waits.append(f"copies from {link.name}")
        return waits

    def _leave(self, leaving: bool) -> None:
        self.stage = LEAVING if leaving else DRAINING
        self._save(leaving)
        self._agent.departed = leaving
        self._agent.configure()

    def _save(self, left: bool) -> None:
        journal = self._context.journal
        journal.define(key_of(RETIREMENT_KIND, "", ""), encode_table({"heir": self.heir, "left": left}))
        self._ticket = journal.ticket

    def _set_draining(self, draining: bool) -> None:
        set_draining(self._context, [each.vhost for each in self._federations()], draining)

    def _federations(self) -> list[VhostFederation]:
        return [each for each in self._agent.vhosts.values() if not each.vhost.stopping]

    def _remove_idle_couriers(self) -> None:
        for courier in self._couriers():
            if not courier.count:
                courier.queue.delete(courier.queue)

    def _couriers(self) -> list[Courier]:
        couriers: list[Courier] = []
        for each in self._federations():
            queue = each.vhost.queues.get(TRANSFER_QUEUE)
            if queue is not None:
                errand = queue.dispatcher.errand
                couriers.append(errand if isinstance(errand, Courier) else Courier(queue, each.links))
        return couriers
