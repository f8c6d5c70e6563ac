"""One browser and one mesh for all the console's tests: `west`, which it shows, `east`, and `far` beyond."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.e2e.manage.console.pages import PASSWORD, Console, add_http
from tests.support.mesh import Mesh
from tests.support.waiting import TIMEOUT_S

# Chromium should talk to nothing but the node.
QUIET = [
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
EVERY_RIGHT = {"configure": ".*", "write": ".*", "read": ".*"}


@pytest.fixture(scope="package")
def browser():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    if not path:
        pytest.skip("the console's tests need chromium on PATH")
    expect.set_options(timeout=TIMEOUT_S * 1000)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=QUIET)


@pytest.fixture(scope="package")
def mesh(browser, tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("console")) as mesh:
        far = mesh.node("far")
        east = mesh.node("east", federated=["orders", "parcels"])
        west = mesh.node("west", federated=["orders", "parcels"])
        west.environment = {"GUEST": "guest", "OPERATOR": PASSWORD}
        west.add("users", name="guest", password_env="GUEST", tags=["link", "observer"], **EVERY_RIGHT)
        west.add("users", name="operator", password_env="OPERATOR", tags=["administrator"], **EVERY_RIGHT)
        west.add("users", name="watcher", password_env="OPERATOR", tags=["monitoring"], read="^$")
        west.add("users", name="stranger", password_env="OPERATOR", tags=["management"])
        add_http(mesh, west)
        add_http(mesh, east)
        mesh.way_east = mesh.link(west, east, priority=-3)
        east.add_upstream(west)
        mesh.way_far = mesh.link(east, far)
        mesh.start()
        yield mesh


@pytest.fixture
def far(mesh):
    yield mesh.nodes[0]
    mesh.nodes[0].close_clients()


@pytest.fixture
def east(mesh):
    yield mesh.nodes[1]
    mesh.nodes[1].close_clients()


@pytest.fixture
def west(mesh):
    yield mesh.nodes[2]
    mesh.nodes[2].close_clients()


@pytest.fixture
def console(browser, west):
    with browser.new_context() as context:
        console = Console(context.new_page(), west)
        yield console
    assert console.faults == []
