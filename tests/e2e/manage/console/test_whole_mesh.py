"""What west shows of the other regions. It has no link to `far`, and hears of it through east."""

import pytest
from playwright.sync_api import expect

from tests.e2e.manage.console.pages import MARKUP
from tests.support.clients import persistent
from tests.support.waiting import TIMEOUT_S

pytestmark = pytest.mark.xdist_group("console")


def test_the_map_and_the_queues_span_regions_and_a_lost_one_is_not_shown_as_empty(console, mesh, west, far):
    west.publish(west.declare("spread"), [b"here"])
    far.publish(far.declare("spread"), [b"there", b"too"])
    page = console.open()
    expect(page.locator(".region .name")).to_have_text(["west", "east", "far"])
    expect(page.locator(".lane.between title")).to_have_text("far lends to east: up")
    expect(page.locator(".region .note").last).to_have_text("2 ready · 0 consumers")
    expect(console.card("Mesh")).to_contain_text("far via east")

    page.goto(f"{page.url.partition('#')[0]}#queues?filter=spread")
    row = console.card("Queues").get_by_role("cell")
    expect(row).to_have_text(["spread", "west 1far 2", "3", "3", "0", "0", "0"])
    mesh.way_far.cut()
    try:
        expect(console.card("Queues")).to_contain_text("Nothing of far is shown")
        expect(row.nth(1)).to_have_text("west 1")
        page.get_by_role("link", name="Mesh").click()
        expect(page.locator(".region.bad .note")).to_have_text("unreachable")
        expect(page.get_by_role("row", name="unreachable").get_by_role("cell").nth(2)).to_have_text("\u2013")
    finally:
        mesh.way_far.heal()
    expect(page.locator(".region.good")).to_have_count(3)


def test_a_node_that_drains_says_so(console, west):
    west.api.do("PUT", "/api/drain")
    try:
        page = console.open()
        expect(page.locator("#banners")).to_contain_text("This node is draining")
        expect(page.locator(".region.own .note")).to_have_text("draining")
    finally:
        west.api.do("DELETE", "/api/drain")


def test_a_region_that_is_slow_to_answer_holds_up_nothing_else(console):
    console.page.route("**/api/mesh/regions", lambda route: None)
    page = console.open()
    expect(page.locator(".region .note")).to_have_text(["this node", "asking…"])
    console.press("This node")
    expect(page.locator(".hub .name")).to_have_text("west")


def test_a_queue_shows_who_holds_its_messages_in_another_region(console, west, east):
    west.publish("parcels", [b"held far away"])
    channel = east.channel(client_properties={"connection_name": MARKUP})
    deliveries = channel.consume("parcels", inactivity_timeout=TIMEOUT_S)
    method, _, _ = next(deliveries)
    page = console.open_queue("parcels")
    holders = console.card("Holders")
    expect(holders.get_by_role("cell").nth(1)).to_have_text("east")
    expect(holders).to_contain_text(MARKUP)
    expect(holders).to_contain_text("west has lent 1 to east")
    console.press("Peek")
    expect(page.locator(".message")).to_contain_text("lent at west, held in east")
    channel.basic_ack(method.delivery_tag)
    expect(holders).to_contain_text("Nobody holds a message.")


def test_a_queue_that_only_another_region_has_can_be_looked_at(console, east):
    east.channel().queue_declare("eastern", durable=True, arguments={"x-federated": True})
    east.publish("eastern", [b"abroad"], properties=persistent())
    page = console.open("#queues?filter=eastern")
    page.get_by_role("link", name="eastern").click()
    console.press("Peek")
    expect(page.locator(".message pre")).to_have_text("abroad")
    expect(page.get_by_role("button", name="Purge")).to_have_count(0)
