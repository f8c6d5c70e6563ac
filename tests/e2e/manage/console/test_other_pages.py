"""Exchanges, connections and consumers."""

import pytest
from playwright.sync_api import expect

from tests.e2e.manage.console.pages import MARKUP

pytestmark = pytest.mark.xdist_group("console")


def test_bindings_lead_from_an_exchange_to_a_queue_and_back(console, west):
    channel = west.channel()
    channel.exchange_declare("events", "topic")
    channel.exchange_bind("events", "amq.fanout")
    west.bind(west.declare("audit"), "events", MARKUP)
    page = console.open("#exchanges")
    page.get_by_role("link", name="events").click()
    expect(console.card("Routes to").locator("td")).to_have_text(["audit queue", MARKUP, ""])
    expect(console.card("Receives from").get_by_role("link")).to_have_text(["amq.fanout"])
    page.get_by_label("Routing key").fill(MARKUP)
    console.press("Publish")
    west.wait_ready_count("audit", 1)

    page.get_by_role("link", name="audit").click()
    expect(page.locator("main h1")).to_have_text("audit")
    expect(console.card("Receives from").get_by_role("link")).to_have_text(["(default)", "events"])
    page.get_by_role("link", name="(default)").click()
    expect(page.locator("main h1")).to_have_text("(default)")
    expect(console.card("Routes to")).to_contain_text("audit")


def test_a_consumer_leads_to_its_connection_which_can_be_closed(console, west):
    west.publish(west.declare("chores"), [b"held"])
    channel = west.channel(client_properties={"connection_name": MARKUP})
    channel.basic_qos(prefetch_count=7)
    channel.basic_consume("chores", lambda *_: None, consumer_tag="sweeper")
    page = console.open("#connections")
    expect(console.card("Connections")).to_contain_text(MARKUP)

    page.get_by_role("link", name="Consumers").click()
    row = page.get_by_role("row").filter(has_text="sweeper")
    expect(row.get_by_role("cell").last).to_have_text("7")
    row.get_by_role("link", name="127.0.0.1").click()
    expect(console.card("Client")).to_contain_text(MARKUP)
    expect(console.card("Channels").get_by_role("cell").last).to_have_text("1")
    expect(console.card("Consumers").get_by_role("link", name="chores")).to_be_visible()
    expect(page.locator("main img, #planted")).to_have_count(0)

    console.confirm("Close")
    west.wait_ready_count("chores", 1)
    expect(console.card("Connections")).not_to_contain_text(MARKUP)
