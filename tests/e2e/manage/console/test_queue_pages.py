import re

import pytest
from playwright.sync_api import expect

from tests.support.clients import persistent, round_trip

pytestmark = pytest.mark.xdist_group("console")

MARKUP = '<img src=x onerror="alert(1)"><b id=planted>/?#&%2F'


def test_ten_thousand_queues_are_paged_filtered_and_sorted(console, west):
    # Exclusive, so that they go with the connection. pika's own declare would wait for each reply.
    channel = west.channel()
    for number in range(10_000):
        channel._impl.queue_declare(f"bulk-{number:05}", exclusive=True)
    round_trip(channel)
    west.publish("bulk-07777", [b"one", b"two"])

    page = console.open("#queues")
    names = page.locator("tbody a")
    page.get_by_label("Filter by name").fill("bulk-")
    expect(page.locator(".pager span")).to_have_text(re.compile(r"^1.25 of 10,000$"))
    console.press("Next")
    expect(names).to_have_text([f"bulk-{number:05}" for number in range(25, 50)])
    console.press("Ready")
    expect(names.first).to_have_text("bulk-07777")
    page.get_by_label("Filter by name").fill("bulk-0999")
    expect(names).to_have_count(10)

    page.get_by_label("Filter by name").fill("bulk-")
    console.press("Next")
    expect(page.locator(".pager span")).to_contain_text("26")
    west.close_clients()
    expect(console.card("Queues")).to_contain_text("No queue matches.")
    expect(page.locator("#pulse")).to_have_text("live")


def test_the_ready_tile_says_what_messages_wait_for(console, west):
    queue = west.declare("choosy")
    west.worker(queue, arguments={"x-selector": "color = 'red'"})
    west.publish(queue, [b"one", b"two"])
    expect(console.open_queue(queue).locator(".tile").first).to_contain_text("2 unmatched")


def test_a_published_message_is_charted_and_a_peek_leaves_it_there(console, west):
    page = console.open_queue(west.declare("letters"))
    page.get_by_label("Payload").fill("grüße")
    page.get_by_label("Headers").fill("[1]")
    console.press("Publish")
    expect(console.card("Publish")).to_contain_text("Headers must be a JSON object")
    page.get_by_label("Headers").fill('{"attempt": 2}')
    console.press("Publish")
    expect(console.card("Publish")).to_contain_text("Published.")

    expect(console.card("Depth")).to_contain_text("Ready 1")
    line = console.card("Depth").locator(".first .line").get_attribute("d")
    heights = [float(y) for y in re.findall(r",([\d.]+)", line)]
    assert heights[-1] < heights[0]

    console.press("Peek")
    expect(page.locator(".message pre")).to_have_text("grüße")
    [message] = west.collect("letters", 1)
    assert (message.body.decode(), message.properties.headers) == ("grüße", {"attempt": 2})
    assert not message.method.redelivered

    page.get_by_label("Routing key").fill("nowhere")
    console.press("Publish")
    expect(console.card("Publish")).to_contain_text("No queue took the message")


def test_the_explanation_follows_a_consumer_in_another_region(console, west, east):
    page = console.open_queue("orders")
    expect(page.locator(".verdict")).not_to_contain_text("east")
    east.worker("orders")
    expect(page.locator(".verdict")).to_contain_text("east")


def test_names_and_payloads_stay_text(console, west):
    name = west.declare(MARKUP + "\u202e")
    shown = MARKUP + "\\u202e"
    west.publish(name, [MARKUP.encode(), b"\xff\x00"], properties=persistent(headers={MARKUP: MARKUP}))

    page = console.open("#queues")
    page.get_by_role("link", name=shown).click()
    expect(page.locator("main h1")).to_have_text(shown)
    page.get_by_label("Messages").fill("2")
    console.press("Peek")
    expect(page.locator(".message pre")).to_have_text([MARKUP, "/wA="])
    expect(page.locator(".message dd").last).to_have_text(MARKUP)
    expect(page.locator("main img, #planted")).to_have_count(0)


def test_a_refusal_and_a_deleted_queue_are_explained(console, west):
    west.publish(west.declare("private"), [b"not for watchers"])
    page = console.open_queue("private", user="watcher")
    console.press("Peek")
    expect(console.card("Peek").locator(".problem")).to_contain_text("watcher")

    west.channel().queue_delete("private")
    expect(page.locator("#banners")).to_contain_text("private")
    expect(page.locator("#pulse")).to_have_text("not live")
