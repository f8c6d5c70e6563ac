import pytest

from tests.support.clients import refused


@pytest.fixture(params=["0-9-1", "1.0"])
def bench(request, cli):
    return lambda *arguments: cli("bench", *arguments, "--protocol", request.param)


@pytest.mark.parametrize(
    "options", [[], ["-d", "-w", 10], ["-i", 1], ["-f", 1], ["-s", 200_000], ["--features", "-Q"]], ids=str
)
def test_every_message_is_checked(bench, node, options):
    result = bench(node.url, "-n", 100, "--json", *options)
    assert result.status == 0, result.errors
    assert (result.json["received"], result.json["missing"], result.json["damaged"]) == (100, 0, 0)


@pytest.mark.parametrize("bodies", [["-s", 200_000], ["--orders", "-s", 700]], ids=str)
def test_a_later_run_reads_a_backlog_back(bench, node, queue, bodies):
    same = [node.url, "-q", queue, "-n", 50, "-d", "-w", 10, "--json", *bodies]
    stored = bench(*same, "--publish-only").json
    assert stored["confirmed"] == 50
    assert 0 < stored["median_ms"] <= stored["p99_ms"]
    assert "has 50 messages" in bench(node.url, "-q", queue, "-n", 49, "--consume-only").errors
    read = bench(*same, "--consume-only").json
    assert (read["sent"], read["received"], read["damaged"], read["p99_ms"]) == (0, 50, 0, None)
    assert node.ready_count(queue) == 0


def test_two_urls_cross_a_link(bench, mesh):
    home, borrower = mesh.node("home"), mesh.node("borrower")
    borrower.add_upstream(home)
    mesh.start()
    assert "500 checked" in bench(home.url, borrower.url, "-n", 500, "-d", "-w", 100).text
    name = home.wait_log("borrower wants queue").split("'")[1]
    for node in (home, borrower):
        with refused(404):
            node.ready_count(name)


@pytest.mark.parametrize(
    ("overflow", "options", "fault"),
    [("drop-head", [], "missing"), ("reject-publish", ["-w", 5], "50 nacked")],
)
def test_a_broker_that_loses_or_refuses_messages_fails_the_run(bench, mesh, overflow, options, fault):
    node = mesh.node("lossy")
    node.add("policies", name="tiny", pattern=".", max_length=0, overflow=overflow)
    result = bench(node.start().url, "-n", 50, "-f", 1, "--stall", 0.5, *options)
    assert result.status == 6
    assert fault in result.errors


def test_a_queue_that_is_in_use_is_left_alone(bench, node, queue):
    node.publish(queue, [b"somebody's"])
    assert "has messages" in bench(node.url, "-q", queue).failure(1)
    assert "1 damaged" in bench(node.url, "-q", queue, "-n", 1, "--consume-only").errors
    node.wait_ready_count(queue, 1)


def test_a_refused_login_is_one_line_without_the_password(bench, node):
    line = bench(node.url.replace(":guest@", ":hunter2@")).failure(1)
    assert "refused" in line
    assert "hunter2" not in line
