"""Taking a queue's loans back from consumers in other regions."""

import logging

from starlette.responses import Response

from meshbroker.broker.consumers import evict
from meshbroker.broker.entry import Entry
from meshbroker.federation.survey import borrower_of
from meshbroker.manage.calls import Call, route
from meshbroker.manage.logins import ADMINISTRATOR
from meshbroker.manage.replies import reply

log = logging.getLogger("meshbroker")


async def _recall(call: Call) -> Response:
    node = (await call.body()).name("node", "")

    def recall() -> int:
        queue = call.queue()
        loans: list[Entry] = [
            entry
            for lender in call.backend.node.agent.sites[queue.vhost.name].lenders.values()
            for entry in lender.loans.open.values()
            if entry.holder is not None
            and entry.holder.queue is queue
            and node in ("", lender.borrower, borrower_of(entry.holder))
        ]
        log.warning("user %r recalls %d loans of queue %r", call.caller.name, len(loans), queue.name)
        evict(loans, f"an operator at {call.broker.name} has recalled this consumer's loans")
        return len(loans)

    return reply({"recalled": call.backend.turn(recall)})


ROUTES = [route("POST", "/api/queues/{vhost}/{queue}/recall", _recall, ADMINISTRATOR)]
