import re

import pytest
from playwright.sync_api import expect

from tests.e2e.manage.console.pages import add_http
from tests.support.clients import batch
from tests.support.node import amqp_url

pytestmark = pytest.mark.xdist_group("console")

OVERLAPS = """parts => {
  const boxes = parts.map((part) => part.getBoundingClientRect());
  const meet = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
  return boxes.filter((a) => a.left < 0 || a.right > innerWidth || boxes.some((b) => a !== b && meet(a, b)));
}"""


def test_the_map_shows_the_direction_priority_and_rate_of_a_link(console, west, east):
    page = console.open("#mesh?scope=node")
    expect(page.locator(".neighbour .name")).to_have_text(["east"])
    expect(page.locator(".lane.inward text")).to_have_text("0/s · priority -3")

    worker = west.worker("orders", work_s=0.05)
    east.publish("orders", batch("order", 80))
    expect(page.locator(".lane.inward:not(.still) tspan")).to_have_text(re.compile(r"^[\d.]*[1-9][\d.]*/s$"))
    expect(page.locator(".lane.outward.still tspan")).to_have_text("0/s")
    worker.finish(80)

    hub = page.locator(".hub .halo").bounding_box()
    inward, outward = (page.locator(f".{way} .arrow").bounding_box() for way in ("inward", "outward"))
    assert outward["x"] < inward["x"] < hub["x"]


def test_a_link_that_is_cut_or_paused_shows_as_such(console, mesh, west):
    page = console.open()
    row = page.get_by_role("row").filter(has_text="Borrows from east")
    mesh.way_east.cut()
    try:
        expect(page.locator(".lane.inward.bad tspan")).to_have_text("down")
        expect(row.locator(".reason")).to_be_visible()
    finally:
        mesh.way_east.heal()

    console.double_click("Pause east", until=page.get_by_role("button", name="Resume east"))
    assert west.api.get("/api/mesh")["links"][0]["state"] == "paused"
    expect(page.locator(".lane.inward tspan")).to_have_text("paused")
    console.press("Resume east")
    expect(row.locator(".badge")).to_have_text("up")


def test_doubt_about_a_pause_ends_once_the_page_is_live_again(console):
    page = console.open()
    page.route("**/api/**", lambda route: route.abort())
    console.press("Pause east")
    expect(console.card("This node's links")).to_contain_text("may or may not have been done")
    page.unroute("**/api/**")
    expect(console.card("This node's links").get_by_role("status")).to_be_empty()
    expect(page.locator("#banners")).to_be_empty()


def test_a_crowded_map_has_no_overlaps_and_goes_stale_when_its_node_dies(console, mesh, east):
    hub = console.node = mesh.node("a-hub-with-a-rather-long-name")
    add_http(mesh, hub)
    nobody = amqp_url(mesh.free_port())
    for number in range(7):
        hub.add("upstreams", name=f"a-spoke-with-a-long-name-{number}", url=nobody, priority=-number)
    for direction in ("pull", "push"):
        hub.add("routes", name=direction, url=nobody, direction=direction)
    hub.add("upstreams", name="a-spoke-with-b-long-name-0", url=nobody)
    hub.set_free_bytes(0)
    hub.start()
    page = console.open("#mesh?scope=node", user="guest", password="guest")
    expect(page.locator(".lane")).to_have_count(10)
    expect(page.locator(".lane.outward")).to_have_count(1)

    expect(page.locator("#banners")).to_contain_text("Publishers are blocked on this node: low on disk")

    for scope, names in (("This node", 10), ("Whole mesh", 9)):
        console.press(scope)
        expect(page.locator(".map .name")).to_have_count(names)
        for width in (1200, 660, 360):
            page.set_viewport_size({"width": width, "height": 800})
            room = page.locator(".map").evaluate("map => map.clientWidth")
            expect(page.locator(".map > svg")).to_have_attribute("width", str(room))
            assert page.locator(".map rect, .hub .halo").evaluate_all(OVERLAPS) == []
            assert page.evaluate("document.documentElement.scrollWidth") <= width
            assert len(set(page.locator(".map .name").all_text_contents())) == names

    hub.kill()
    expect(page.locator("#banners")).to_have_text("The node does not answer.")
    expect(page.locator("#pulse")).to_have_text("not live")
    hub.start()
    expect(page.locator("#login .problem")).to_contain_text("the node restarted")
    console.sign_in("guest", "guest")
    expect(page.locator("#pulse")).to_have_text("live")
    hub.stop()


def test_the_theme_follows_the_system_until_it_is_switched(console):
    page = console.open()
    light = page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    expect(page.locator("body")).not_to_have_css("background-color", light)
    console.press("Switch between light and dark")
    page.reload()
    expect(page.locator("body")).to_have_css("background-color", light)
