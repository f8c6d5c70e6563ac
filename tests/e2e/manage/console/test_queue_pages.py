import re

import pytest
from playwright.sync_api import expect

from tests.e2e.manage.console.pages import MARKUP
from tests.support.clients import persistent, round_trip
from tests.support.waiting import wait_until

pytestmark = pytest.mark.xdist_group("console")


def test_ten_thousand_queues_are_paged_filtered_and_sorted(console, west):
    # Exclusive, so that they go with the connection. pika's own declare would wait for each reply.
    channel = west.channel()
    for number in range(10_000):
        channel._impl.queue_declare(f"bulk-{number:05}", exclusive=True)
    round_trip(channel)
    west.publish("bulk-07777", [b"one", b"two"])

    page = console.open("#queues?scope=node")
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


def test_names_that_differ_in_blanks_look_different_and_depth_sorts(console, west):
    for name in ("gap x", "gap  x", "gap x ", "gap\u00a0x"):
        west.declare(name)
    west.publish("gap x ", [b"deep"])
    names = console.open("#queues?scope=node&filter=gap").locator("tbody a")
    expect(names).to_have_text(["gap␣␣x", "gap x", "gap x␣", "gap\\u00a0x"])
    console.press("Depth")
    expect(names.first).to_have_text("gap x␣")


def test_a_double_click_publishes_once_with_every_digit_and_the_content_type(console, west):
    page = console.open_queue(west.declare("exact"))
    page.get_by_label("Payload").fill("€" * 7000)  # the cut falls inside one
    page.get_by_label("Content type").fill("text/plain")
    page.get_by_label("Headers").fill('{"id": 9007199254740993, "deep": [-9223372036854775807, "1\\""]}')
    console.double_click("Publish", until=console.card("Publish").locator(".success"))
    console.press("Peek")
    expect(page.locator(".message pre")).to_have_text("€" * 6666)
    expect(page.locator(".message")).to_contain_text("9007199254740993")
    expect(page.locator(".message")).to_contain_text('[-9223372036854775807,"1\\""]')
    [message] = west.drain("exact")
    assert message.properties.content_type == "text/plain"
    assert message.properties.headers == {"id": 2**53 + 1, "deep": [1 - 2**63, '1"']}


def test_a_slow_publish_is_waited_for_and_a_broken_one_is_not_called_a_failure(console, west):
    page = console.open_queue(west.declare("slow"))
    held = []
    page.route("**/publish", lambda route: held.append(route))

    def request():
        wait_until(lambda: page.title() and held, "the request")  # only a call to the page runs its handlers
        return held.pop()

    console.press("Publish")
    expect(console.card("Publish")).to_contain_text("Waiting for the node")
    request().continue_()
    expect(console.card("Publish")).to_contain_text("Published.")

    console.press("Publish")
    expect(console.card("Publish")).to_contain_text("Waiting for the node")
    request().abort()
    expect(console.card("Publish")).to_contain_text("may or may not have been done")


def test_a_dead_letter_says_why_it_died(console, west):
    def dying_into(target):
        return {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": target}

    west.declare("morgue")
    west.declare("limbo", dying_into("morgue") | {"x-message-ttl": 0})
    west.publish(west.declare("fragile", dying_into("limbo")), [b"doomed"])
    channel = west.channel()
    channel.basic_reject(channel.basic_get("fragile")[0].delivery_tag, requeue=False)
    west.wait_ready_count("morgue", 1)
    west.publish("morgue", [b"forged"], properties=persistent(headers={"x-death": [None, 3]}))

    page = console.open_queue("morgue")
    console.press("Peek")
    deaths = page.locator(".deaths li")
    expect(deaths).to_contain_text(["Expired in limbo", "Rejected by a consumer of fragile"])
    expect(deaths.last).to_contain_text("published to the default exchange, with the key fragile")
    expect(page.locator(".message dd").last).to_have_text("[null,3]")


def test_purge_and_delete_wait_for_a_confirmation(console, west):
    west.publish(west.declare("scrap"), [b"one", b"two"])
    page = console.open_queue("scrap")
    for label in ("Purge", "Delete"):
        console.press(label)
        expect(page.get_by_role("dialog")).to_contain_text(re.compile(f"{label} scrap on west.*2 messages"))
        page.keyboard.press("Enter")
        expect(page.get_by_role("dialog")).to_have_count(0)
    assert west.ready_count("scrap") == 2

    console.confirm("Purge")
    expect(page.locator("main .success")).to_have_text("Purged 2 messages.")
    assert west.ready_count("scrap") == 0
    console.confirm("Delete")
    expect(console.card("Queues")).to_be_visible()
    assert not west.has_queue("scrap")


def test_large_messages_fill_their_page_and_can_be_paged_and_searched(console, west):
    west.declare("tomes")
    for number in range(14):
        body = f"tome {number} ".encode().ljust(30_000, b".")
        west.publish("tomes", [body], properties=persistent(headers={"order": number}))
    page = console.open_queue("tomes")
    bodies, peek = page.locator(".message pre"), console.card("Peek")
    page.get_by_label("Messages a page").fill("12")
    console.press("Peek")
    expect(bodies).to_have_count(12)
    expect(peek).to_contain_text("there may be more")
    console.press("Next")
    expect(bodies).to_contain_text(["tome 12", "tome 13"])
    expect(peek).to_contain_text("that is the end")
    console.press("Previous")
    expect(bodies.first).to_contain_text("tome 0")

    page.get_by_label("Search").fill("order = = 13")
    console.press("Peek")
    expect(peek.locator(".problem")).to_contain_text("selector")
    page.get_by_label("Search").fill("order = 13")
    console.press("Peek")
    expect(bodies).to_contain_text(["tome 13"])
    expect(bodies).to_have_count(1)


def test_a_replay_sends_dead_letters_back_and_says_which_stayed(console, west):
    west.declare("parked")
    west.declare("jobs", {"x-dead-letter-exchange": "", "x-dead-letter-routing-key": "parked"})
    channel = west.channel()
    for number in range(3):
        west.publish("jobs", [b"%d" % number], properties=persistent(headers={"order": number}))
        channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    west.wait_ready_count("parked", 3)
    west.publish("parked", [b"never died"])

    page = console.open_queue("parked")
    console.press("Replay")
    expect(page.get_by_role("dialog")).to_contain_text("4 messages, each to the queue in which it last died")
    console.press("Cancel")
    page.get_by_label("Only where").fill("order = 1")
    console.confirm("Replay")
    expect(console.card("Replay")).to_contain_text("Moved 1 message.")
    page.get_by_label("Only where").fill("")
    console.confirm("Replay")
    expect(console.card("Replay")).to_contain_text("Moved 2 messages.1 stayed here")
    page.get_by_label("To the queue").fill("jobs")
    console.confirm("Replay")
    west.wait_ready_count("jobs", 4)
    assert [message.body for message in west.drain("jobs")] == [b"1", b"0", b"2", b"never died"]
