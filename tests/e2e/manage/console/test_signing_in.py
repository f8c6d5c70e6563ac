import pytest
from playwright.sync_api import expect

from tests.e2e.manage.console.pages import PASSWORD, Console, origin

pytestmark = pytest.mark.xdist_group("console")

READABLE = "JSON.stringify([document.cookie, { ...localStorage }, { ...sessionStorage }])"


def test_nothing_shows_before_the_right_password_or_after_signing_out(console, west):
    page = console.page
    page.goto(origin(west))
    expect(page.locator("#login h1")).to_have_text("west")
    expect(page.locator("#login .hint")).to_contain_text("secrets/admin.password")
    console.sign_in("operator", "wrong")
    expect(page.locator("#login .problem")).not_to_be_empty()
    expect(page.locator("#app")).to_be_hidden()

    console.sign_in("operator", PASSWORD)
    expect(page.locator(".region.own .name")).to_have_text("west")
    [cookie] = page.context.cookies()
    assert cookie["value"] not in page.evaluate(READABLE)
    assert page.evaluate("Object.keys(localStorage)") == ["session-key"]

    console.press("Sign out")
    expect(page.get_by_label("Password")).to_have_value("")
    expect(page.locator("main")).to_be_empty()
    page.reload()
    expect(page.locator("#login")).to_be_visible()


def test_a_reload_or_a_new_tab_keeps_the_place_and_the_next_user_inherits_nothing(console, west):
    channel = west.channel()
    for number in range(30):
        channel.queue_declare(f"paged-{number:02}", exclusive=True)
    page = console.open("#queues")
    page.get_by_label("Filter by name").fill("paged-")
    expect(page.locator(".pager")).to_contain_text("of 30")
    console.press("Next")
    page.reload()
    tab = Console(page.context.new_page(), west).page
    tab.goto(page.url)
    for each in (page, tab):
        expect(each.get_by_label("Filter by name")).to_have_value("paged-")
        expect(each.locator("tbody a").first).to_have_text("paged-25")

    console.press("Sign out")
    expect(tab.locator("#login")).to_be_visible()
    console.sign_in("watcher", PASSWORD)
    for each in (page, tab):
        each.get_by_role("link", name="Queues").click()
        expect(each.get_by_label("Filter by name")).to_have_value("")


def test_two_nodes_on_one_host_keep_their_sessions_apart(console, east):
    page = console.open()
    other = Console(page.context.new_page(), east)
    other.open(user="guest", password="guest")
    page.reload()
    expect(page.locator("#user")).to_have_text("operator")
    other.press("Sign out")
    expect(other.page.locator("#login .hint")).to_contain_text("guest and guest")
    page.reload()
    expect(page.locator("#pulse")).to_have_text("live")


def test_a_user_who_may_see_no_vhost_is_told_so(console):
    page = console.open(user="stranger")
    expect(page.locator("#banners")).to_contain_text("permissions in no virtual host")
    expect(console.card("This node's links")).not_to_contain_text("No neighbours")
    expect(console.card("This node's links")).to_contain_text("you may see none")
