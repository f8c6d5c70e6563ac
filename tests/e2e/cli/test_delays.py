"""What an operator sees of delayed messages."""

import re
import time

import pytest

from tests.support.api import path

LATER = path("exchanges", "/", "later")


def test_waiting_messages_show_in_the_api_the_metrics_the_listing_and_explain(mesh, cli):
    node = mesh.node("solo").serve_http()
    node.add("exchanges", name="later", type="x-delayed-message", arguments={"x-delayed-type": "fanout"})
    node.add_queue("jobs")
    node.add("bindings", source="later", queue="jobs")
    api = node.start().api
    assert api.get(LATER)["next_due_at"] is None
    for delay_ms in (7_200_000, 3_600_000):
        body = {"routing_key": "", "payload": "", "properties": {"headers": {"x-delay": delay_ms}}}
        assert api.do("POST", f"{LATER}/publish", body)["routed"]
    shown = api.get(LATER)
    assert (shown["messages_delayed"], shown["next_due_at"]) == (2, pytest.approx(time.time() + 3600, abs=60))
    assert api.metrics()["meshbroker_exchange_messages_delayed", "later", "/"] == 2
    assert re.search(r"later +x-delayed-message +2 ", cli("exchange", "list", at=node).text)
    lines = [each["text"] for each in api.get(path("explain", "/", "jobs"))["lines"]]
    assert any(
        re.search(r"'later'.* 2 delayed messages; the next is due in 3\d\d\d s", each) for each in lines
    )
    assert "and 2 delayed messages" in cli("exchange", "delete", "later", at=node).text
