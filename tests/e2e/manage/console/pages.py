"""The console, as a test drives it."""

from urllib.parse import urlencode

from playwright.sync_api import expect

from tests.support.ports import HOST

PASSWORD = "pässwörd:€"
MARKUP = '<img src=x onerror="alert(1)"><b id=planted>/?#&%2F'


def add_http(mesh, node):
    node.config["http"] = {"listen": f"{HOST}:{mesh.free_port()}"}


def origin(node):
    return f"http://{node.config['http']['listen']}/"


class Console:
    """`faults` gathers script errors, breaches of the content policy, and requests to anywhere else."""

    def __init__(self, page, node):
        self.page = page
        self.node = node
        self.faults = []
        page.emulate_media(reduced_motion="reduce")  # Animating without a GPU takes a core.
        page.on("pageerror", self._fault)
        page.on("console", lambda line: "Content Security Policy" in line.text and self._fault(line.text))
        page.on("request", lambda ask: ask.url.startswith(origin(self.node)) or self._fault(ask.url))

    def _fault(self, what):
        self.faults.append(what)

    def sign_in(self, user, password):
        self.page.get_by_label("User").fill(user)
        self.page.get_by_label("Password").fill(password)
        self.page.get_by_role("button", name="Sign in").click()

    def open(self, place="", user="operator", password=PASSWORD):
        self.page.goto(origin(self.node) + place)
        self.sign_in(user, password)
        expect(self.page.locator("#pulse")).to_have_text("live")
        return self.page

    def open_queue(self, name, **login):
        return self.open("#queue?" + urlencode({"vhost": "/", "name": name}), **login)

    def card(self, title):
        return self.page.get_by_role("region", name=title, exact=True)

    def press(self, label):
        self.page.get_by_role("button", name=label, exact=True).click()

    def confirm(self, label):
        self.press(label)
        self.page.get_by_role("dialog").get_by_role("button", name=label).click()

    def double_click(self, label, until):
        """One so slow that the node has answered, and the button is ready again, before its second half."""
        button = self.page.get_by_role("button", name=label, exact=True)
        button.click()
        expect(until).to_be_visible()
        expect(self.page.locator("main button:disabled:not(.pager *)")).to_have_count(0)
        self.page.mouse.down(click_count=2)
        self.page.mouse.up(click_count=2)
