"""Taking a queue's loans back from consumers in other regions."""

from starlette.responses import Response

from meshbroker.log import log
from meshbroker.manage.http.replies import reply
from meshbroker.manage.requests.calls import Call, route
from meshbroker.manage.requests.logins import ADMINISTRATOR


async def _recall(call: Call) -> Response:
    node = (await call.body()).name("node", "")

    def recall() -> int:
        queue = call.queue()
        count = call.backend.federation(queue.vhost).home.recall(queue, node)
        log.warning("user %r recalls %d loans of queue %r", call.caller.name, count, queue.name)
        return count

    return reply({"recalled": call.backend.turn(recall)})


ROUTES = [route("POST", "/api/queues/{vhost}/{queue}/recall", _recall, ADMINISTRATOR)]
