"""The xml exchange, and the guards round its queries."""

import select
import socket
import subprocess
import sys

import pytest

from meshbroker.broker.base.message import Message
from meshbroker.broker.routing.exchange import Unavailable
from meshbroker.config.errors import ConfigError
from meshbroker.exchanges import queries
from meshbroker.testing import Node
from tests.support.api import path
from tests.support.clients import bodies, connect, persistent, refused
from tests.support.mesh import Mesh, review_log

pytestmark = pytest.mark.xdist_group("xml")

ODD = "declare variable $control external; ./message/id mod 2 = 1 or $control = 'end'"
ENDLESS = "declare function local:f($n) { local:f($n + 1) }; local:f(number(/message/id))"
NUMBERED = [b"<message><id>%d</id></message>" % number for number in range(20)]


def with_xml(node):
    node.config["node"]["plugins"] = ["xml"]
    return node


@pytest.fixture(scope="module")
def node(tmp_path_factory):
    with Mesh(tmp_path_factory.mktemp("xml")) as mesh:
        node = with_xml(mesh.node("xml").serve_http())
        node.environment = {"SAMPLE_SECRET": "secret"}
        yield node.start()
        review_log(node)


def bind(node, name, query, queue=None, key="k"):
    channel = node.channel()
    channel.exchange_declare(name, "xml", durable=True)
    channel.queue_declare(queue or name, durable=True)
    channel.queue_bind(queue or name, name, key, {"xquery": query})


def errors(node, name):
    return node.api.get(path("exchanges", "/", name))["routing_errors"]


def matches(node, name, body=NUMBERED[1], **headers):
    node.publish("k", [body], exchange=name, properties=persistent(headers=headers))
    return bodies(node.drain(name)) == [body]


def test_the_key_the_body_and_the_headers_decide(node, name):
    bind(node, name, ODD)
    assert matches(node, name, NUMBERED[1], control="go")
    assert matches(node, name, NUMBERED[1])
    assert matches(node, name, NUMBERED[2], control="end")
    assert not matches(node, name, NUMBERED[2], control="go")
    node.publish("other", [NUMBERED[1]], exchange=name)
    assert not node.drain(name)
    assert errors(node, name) == 0


@pytest.mark.parametrize(
    ("query", "expected"),
    [
        ("/message", True),
        ("/other", False),
        ("'false'", True),
        ("''", False),
        ("0", False),
        ("(1, 2)", False),
    ],
)
def test_the_effective_boolean_value_counts(node, name, query, expected):
    bind(node, name, query)
    assert matches(node, name) == expected


def test_a_body_is_not_parsed_for_a_query_about_headers(node, name):
    bind(node, name, "declare variable $n external; declare variable $s external; $n > 4 and $s = 'é'")
    assert matches(node, name, b"\xff not XML", n=5, s="é")
    assert errors(node, name) == 0


def test_a_body_is_parsed_once_for_all_queries():
    requests = queries._request("message", {}, b"<a/>")
    requests += b"".join(queries._request("evaluate", query) for query in ("true()", "/a", "/b"))
    output = subprocess.run(queries._command(), input=requests, capture_output=True).stdout
    assert output.split()[1:] == [b"true", b"()true", b"false"]


def test_bad_bodies_and_errors_are_counted(node, name):
    bind(node, name, "1 idiv xs:integer(/message/id) = 1")
    assert not matches(node, name, b"{}")
    assert not matches(node, name, b"")
    assert not matches(node, name, NUMBERED[0])
    assert matches(node, name, NUMBERED[1])
    assert errors(node, name) == 3
    assert node.api.metrics()["meshbroker_exchange_routing_errors_total", name, "/"] == 3


@pytest.mark.parametrize(
    ("query", "reason"), [("1 +", "XPST0003"), ("$x", "XPST0008"), (7, "needs the argument")]
)
def test_a_bad_query_fails_the_bind(node, name, query, reason):
    with refused(406, reason):
        bind(node, name, query)


def test_a_channel_keeps_its_order_and_a_close_waits(node, name):
    bind(node, name, ODD)
    with connect(node.port) as connection:
        channel = connection.channel()
        for body in NUMBERED:
            channel.basic_publish(name, "other", body, persistent(headers={"BCC": ["k"]}))
            channel.basic_publish("", name, b"plain")
        channel.tx_select()
        channel.basic_publish(name, "k", NUMBERED[1])
        channel.tx_commit()
    expected = [each for odd in NUMBERED[1::2] for each in (b"plain", odd, b"plain")]
    assert bodies(node.drain(name)) == [*expected, NUMBERED[1]]


def test_the_api_binds_and_publishes(node, name):
    node.channel().exchange_declare(name, "xml")
    target = path("bindings", "/", "e", name, "q", node.declare(name))
    assert "XPST0003" in node.api.send("POST", target, {"arguments": {"xquery": "1 +"}}).reason
    node.api.do("POST", target, {"routing_key": "k", "arguments": {"xquery": ODD}})
    requests = [{"routing_key": "k", "payload": body.decode(), "properties": {}} for body in NUMBERED[:2]]
    answers = [node.api.do("POST", path("exchanges", "/", name, "publish"), each) for each in requests]
    assert answers == [{"routed": False}, {"routed": True}]


@pytest.mark.parametrize(
    "arguments", [{"x-message-ttl": 0}, {"x-max-length": 0, "x-overflow": "reject-publish-dlx"}]
)
def test_dead_letters_are_routed_in_order(node, name, arguments):
    bind(node, name, ODD)
    dying = node.declare(
        f"{name}-dying", {"x-dead-letter-exchange": name, "x-dead-letter-routing-key": "k", **arguments}
    )
    channel = node.channel()
    for body in NUMBERED:
        channel.basic_publish("", dying, body)
    assert bodies(node.collect(name, 10)) == NUMBERED[1::2]


def test_copies_pulled_messages_and_rejected_loans_are_routed(mesh):
    home, away = with_xml(mesh.node("home")), with_xml(mesh.node("away"))
    for node in (home, away):
        node.add("exchanges", name="x", type="xml")
    home.add_queue("out")
    home.add_queue("jobs")
    away.add_queue("jobs", arguments={"x-dead-letter-exchange": "x", "x-dead-letter-routing-key": "k"})
    away.add_upstream(home, exchanges=["x"], queues=["jobs"])
    away.add(
        "routes", name="r", url=home.url, direction="pull", queue="out", to_exchange="x", routing_key="k"
    )
    mesh.start()
    bind(away, "x", ODD)
    away.close_clients()
    away.stop()
    away.start()
    home.publish("k", NUMBERED, exchange="x")
    assert bodies(away.collect("x", 10)) == NUMBERED[1::2]
    home.publish("out", NUMBERED[1::2])
    assert bodies(away.collect("x", 10)) == NUMBERED[1::2]
    home.publish("jobs", [NUMBERED[1]])
    channel = away.channel()
    channel.basic_reject(channel.basic_get("jobs")[0].delivery_tag, requeue=False)
    assert bodies(away.collect("x", 1)) == [NUMBERED[1]]


def test_it_is_off_until_enabled():
    with Node() as node, connect(node.port) as connection, refused(406, 'add plugins = ["xml"]'):
        connection.channel().exchange_declare("x", "xml")


def test_a_configured_query_that_does_not_compile_stops_the_start():
    config = {
        "node": {"plugins": ["xml"]},
        "exchanges": [{"name": "x", "type": "xml"}],
        "bindings": [{"source": "x", "exchange": "amq.fanout", "arguments": {"xquery": "1 +"}}],
    }
    with pytest.raises(ConfigError, match=r"bindings\[0\].*XPST0003"), Node(config=config):
        pass


def test_check_names_the_missing_extra(tmp_path):
    file = tmp_path / "node.toml"
    file.write_text('[node]\nplugins = ["xml"]\n[amqp]\nlisten = "127.0.0.1:0"\n[http]\nenabled = false\n')
    without = "import sys; sys.modules['saxonche'] = None; from meshbroker.cli.app import main; main()"
    done = subprocess.run([sys.executable, "-c", without, "check", file], capture_output=True, text=True)
    assert done.returncode != 0
    assert 'pip install ".[xml]"' in done.stderr


def test_waiting_work_is_bounded():
    waiting = queries.Queries()
    subject = queries.Subject(Message(b"\0\0", b"\0\0", bytes(1 << 20), False))
    with pytest.raises(Unavailable, match="too many messages wait"):
        for _ in range(queries.MOST_WAITING_BYTES // (1 << 20) + 1):
            waiting.require_room()
            waiting.evaluate([queries.Query("1")], subject, print, print)


# Guards


@pytest.fixture(params=["file", "http"])
def place(request, tmp_path):
    """The URL of a folder with files that would make each query true, or of a listener nothing may reach."""
    (tmp_path / "a.xml").write_text("<a>secret</a>")
    (tmp_path / "a.xq").write_text("module namespace a = 'a'; declare variable $a:a := true();")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield (
            tmp_path.as_uri() if request.param == "file" else f"http://127.0.0.1:{listener.getsockname()[1]}"
        )
        assert not select.select([listener], [], [], 0)[0]


@pytest.mark.parametrize(
    "query",
    [
        "doc('URL/a.xml')",
        "unparsed-text('URL/a.xml')",
        "collection('URL?select=a.xml')",
        """parse-xml('<!DOCTYPE a [<!ENTITY e SYSTEM "URL/a.xml">]><a>&amp;e;</a>')""",
    ],
)
def test_a_query_reads_nothing(node, name, place, query):
    bind(node, name, f"/message and contains({query.replace('URL', place)}, 'secret')")
    assert not matches(node, name)
    assert errors(node, name) == 1


def test_a_query_imports_nothing(node, name, place):
    with refused(406, "prohibited"):
        bind(node, name, f"import module namespace a = 'a' at '{place}/a.xq'; $a:a")


def test_a_document_reads_nothing(node, name, place):
    bind(node, name, "/a")
    assert not matches(node, name, f'<!DOCTYPE a [<!ENTITY e SYSTEM "{place}/a.xml">]><a>&e;</a>'.encode())
    assert not matches(node, name, f'<!DOCTYPE a SYSTEM "{place}/a.xml"><a/>'.encode())
    assert errors(node, name) == 2


def test_a_query_cannot_give_itself_another_configuration(node, name, place):
    stylesheet = f"""<r xsl:version="3.0" xmlns:xsl="http://www.w3.org/1999/XSL/Transform">
        <xsl:value-of select="doc('{place}/a.xml')"/></r>"""
    bind(
        node,
        name,
        """declare variable $sheet external;
        transform(map {
            'stylesheet-text': $sheet,
            'source-node': .,
            'vendor-options': map { QName('http://saxon.sf.net/', 'configuration'): document {
                <configuration xmlns="http://saxon.sf.net/ns/configuration" edition="HE"/> } }
        })?output = 'secret'""",
    )
    assert not matches(node, name, sheet=stylesheet)


def test_a_query_sees_no_environment(node, name):
    bind(node, name, "empty((environment-variable('SAMPLE_SECRET'), available-environment-variables()))")
    assert matches(node, name)


def test_entities_are_not_expanded(node, name):
    bind(node, name, "/a")
    entities = "".join(f'<!ENTITY e{level + 1} "{f"&e{level};" * 10}">' for level in range(10))
    for used in ("e0", "e10"):
        assert not matches(node, name, f'<!DOCTYPE a [<!ENTITY e0 "ha">{entities}]><a>&{used};</a>'.encode())
    assert errors(node, name) == 2


@pytest.mark.parametrize(
    "query",
    [
        "declare function local:f($n) { 1 + local:f($n + 1) }; local:f(number(/message/id))",
        # 1 GiB, and true if there were room for it.
        "string-length(fold-left(1 to 30, string(/message/id), function($s, $n) { $s || $s })) > 0",
    ],
)
def test_a_query_that_exhausts_its_stack_or_memory_is_no_match(node, name, query):
    bind(node, name, query)
    bind(node, name, "/message", queue=f"{name}-other")
    assert not matches(node, name)
    assert errors(node, name) == 1
    assert node.ready_count(f"{name}-other") == 1


def test_an_endless_query_holds_up_no_one_for_long(node, name):
    bind(node, name, ENDLESS)
    bind(node, name, "/message", queue=f"{name}-same")
    bind(node, name, "/message", queue=f"{name}-apart", key="apart")
    channel = node.channel()
    for body in NUMBERED:
        channel.basic_publish(name, "k", body)
    node.wait_log(
        "an XQuery ran out of time or memory, which is no match: 'declare function local:f($n) { local"
    )
    node.publish("apart", NUMBERED[:5], exchange=name)
    assert node.ready_count(f"{name}-apart") == 5
    assert node.ready_count(f"{name}-same") < len(NUMBERED)
    assert bodies(node.collect(f"{name}-same", len(NUMBERED))) == NUMBERED
    assert errors(node, name) == len(NUMBERED)


def test_a_query_sees_the_end_of_a_large_body(node, name):
    bind(node, name, ODD)
    assert matches(node, name, b"<message><pad>%s</pad><id>1</id></message>" % (b"." * 1_000_000))
    assert not matches(node, name, b"<message><pad>%s</pad><id>2</id></message>" % (b"." * 1_000_000))


def test_a_delayed_exchange_may_route_by_queries(node, name):
    channel = node.channel()
    channel.exchange_declare(name, "x-delayed-message", arguments={"x-delayed-type": "xml"})
    channel.queue_declare(name)
    channel.queue_bind(name, name, "k", {"xquery": ODD})
    node.publish("k", NUMBERED, exchange=name, properties=persistent(headers={"x-delay": 1}))
    assert bodies(node.collect(name, 10)) == NUMBERED[1::2]
