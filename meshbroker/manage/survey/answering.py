"""Answers enquiries, this node's own too. It needs no HTTP server, and works a little in each turn."""

import json
from collections.abc import Callable

from meshbroker.broker.base.clock import Timer
from meshbroker.federation.lend.enquiries import Asker
from meshbroker.federation.protocol.enquiries import ANSWERED, REFUSED
from meshbroker.log import log
from meshbroker.manage.http.errors import ApiError
from meshbroker.manage.http.fields import Fields
from meshbroker.manage.survey.figures import Figures
from meshbroker.manage.survey.holders import holders
from meshbroker.manage.survey.search import search
from meshbroker.manage.survey.steps import Steps
from meshbroker.node import Node
from meshbroker.wire.values.errors import AmqpError


class Answerer:
    def __init__(self, node: Node) -> None:
        self._clock = node.clock
        figures = self.figures = Figures(node)
        self._topics: dict[str, Callable[[Asker, Fields], Steps]] = {
            "neighbours": figures.neighbours,
            "status": figures.status,
            "queues": figures.queues,
            "holders": lambda asker, request: holders(node, asker, request),
            "find": search,
        }

    def __call__(self, asker: Asker) -> None:
        steps = self._answer(asker)

        def step() -> None:
            try:
                timer.after(next(steps))
            except StopIteration as finished:
                asker.enquiry.heard(ANSWERED, json.dumps(finished.value, separators=(",", ":")).encode())
            except (ApiError, AmqpError) as error:
                asker.enquiry.fail(REFUSED, error.reason)
            except Exception:  # as with an HTTP request, a fault in a view must not stop the node
                log.exception("an enquiry failed")
                asker.enquiry.fail(REFUSED, "it had an internal error; see its log")

        timer = Timer(self._clock, step)
        timer.after(0)

    def _answer(self, asker: Asker) -> Steps:
        request = Fields.parse(asker.enquiry.request)
        return (yield from self._topics[request.choice("topic", tuple(self._topics))](asker, request))
