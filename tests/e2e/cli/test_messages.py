import base64
import errno
import json
import os
import resource
import shlex
import signal
import subprocess

import pytest

from tests.e2e.cli.helpers import HOSTILE, HOSTILE_AS_TEXT, command, on_terminal
from tests.support.clients import batch, bodies, flagged, persistent

EVERY_BYTE = bytes(range(256))


def test_a_body_comes_from_an_argument_a_file_or_standard_input_and_is_persistent(ask, node, queue, tmp_path):
    (tmp_path / "body").write_bytes(EVERY_BYTE)
    assert ask("publish", queue, "é").text == f"published 2 bytes to queue '{queue}'\n"
    ask("publish", queue, "")
    ask("publish", queue, "--file", "body")
    subprocess.run(command(node, "publish", queue), input=EVERY_BYTE + b"\r\n", check=True)
    deliveries = node.drain(queue)
    assert bodies(deliveries) == ["é".encode(), b"", EVERY_BYTE, EVERY_BYTE + b"\r\n"]
    assert {each.properties.delivery_mode for each in deliveries} == {2}


def test_publish_sets_the_properties_that_it_is_given(ask, node, queue):
    options = "--transient --priority 0 --ttl-ms 60000 --content-type a/b --correlation-id c --message-id m"
    ask("publish", queue, "x", *options.split(), "--reply-to", "r", "-H", "n=1", "-H", 's="1"', "-H", "t=a=b")
    (delivery,) = node.drain(queue)
    assert {key: value for key, value in vars(delivery.properties).items() if value is not None} == {
        "delivery_mode": 1,
        "priority": 0,
        "expiration": "60000",
        "content_type": "a/b",
        "correlation_id": "c",
        "message_id": "m",
        "reply_to": "r",
        "headers": {"n": 1, "s": "1", "t": "a=b"},
    }


def test_a_message_that_no_queue_takes_is_a_failure(ask, node, name):
    assert f"no queue '{name}'" in ask("publish", name, "x").failure(7)
    assert "to no queue" in ask("publish", name, "x", "-e", "amq.direct").failure(7)
    assert name in ask("publish", "key", "x", "-e", name).failure(5)
    node.declare(name, {"x-max-length": 0, "x-overflow": "reject-publish"})
    assert "refuse" in ask("publish", name, "x").failure(1)


@pytest.mark.parametrize(
    ("arguments", "status", "complaint"),
    [
        (["x", "--file", "f"], 2, "not both"),
        (["--file", "missing"], 1, "cannot read missing: no such file"),
        (["x", "-H", "bare"], 2, "KEY=VALUE"),
        (["x", "--priority", "256"], 2, "--priority"),
    ],
)
def test_a_mistaken_publish_sends_nothing(ask, node, queue, arguments, status, complaint):
    assert complaint in ask("publish", queue, *arguments).failure(status)
    assert node.ready_count(queue) == 0


@pytest.mark.parametrize("mebibytes", [17, 40])
def test_an_oversized_body_is_refused_by_the_setting_s_name(ask, queue, tmp_path, mebibytes):
    (tmp_path / "body").write_bytes(bytes(mebibytes << 20))
    assert "max_message_bytes" in ask("publish", queue, "--file", "body").failure(1)


def test_consume_removes_what_it_prints_and_no_more(ask, node, queue):
    sent = batch("m", 130)
    node.publish(queue, sent)
    assert ask("consume", queue).data.split() == sent[:1]
    assert ask("consume", queue, "-n", 2).data.split() == sent[1:3]
    assert node.ready_count(queue) == 127
    assert ask("consume", queue, "--all").data.split() == sent[3:]
    assert "no message" in ask("consume", queue, "--wait", 0.1).failure(8)
    assert ask("queue", "list").row(queue)[1:3] == ["0", "0"]


def test_peeking_leaves_the_queue_as_it_was(ask, node, name):
    sent = batch("m", 3)
    node.publish(node.declare(name, {"x-delivery-limit": 0}), sent)
    assert ask("consume", name, "--peek", "-n", 2).data.split() == sent[:2]
    assert ask("consume", name, "--peek", "-n", 50).data.split() == sent
    left = node.drain(name)
    assert (bodies(left), flagged(left)) == (sent, [])


def test_a_body_is_escaped_as_text_and_exact_as_json_or_raw(ask, node, queue):
    body = f"é\n\t{HOSTILE}".encode() + b"\xff"
    node.publish(queue, [body] * 3, properties=persistent(headers={"h": HOSTILE}))
    assert ask("consume", queue).text == f"é\n\t{HOSTILE_AS_TEXT}\\xff\n"
    line = ask("consume", queue, "--json").text.removesuffix("\n")
    assert line.isprintable()
    assert base64.b64decode(json.loads(line)["payload"]) == body
    assert json.loads(line)["properties"]["headers"] == {"h": HOSTILE}
    assert ask("consume", queue, "--raw").data == body


def test_raw_bytes_are_not_sent_to_a_terminal(node, queue):
    node.publish(queue, [HOSTILE.encode()])
    with on_terminal(command(node, "consume", queue, "--raw")) as terminal:
        assert terminal.wait_exit() == 2
    assert "file or a pipe" in terminal.text
    assert node.ready_count(queue) == 1


@pytest.mark.parametrize(
    "options", ["--raw --json", "--all -n 2", "--peek --all", "--peek --follow -n 2", "--peek --remove"]
)
def test_options_that_contradict_each_other_take_nothing(ask, node, queue, options):
    node.publish(queue, [b"m"])
    assert options.split()[0] in ask("consume", queue, *options.split()).failure(2)
    assert node.ready_count(queue) == 1


@pytest.mark.parametrize(
    "rest",
    [
        "--all | head -1",
        "--all --json | cat | head -1",
        "-n 20 | head -1",
        "--follow | head -1",
        "> /dev/null",
        "--all > /dev/null",
    ],
)
def test_nothing_is_taken_for_an_output_that_may_drop_it(node, queue, rest):
    sent = batch("m", 50)
    node.publish(queue, sent)
    line = f"{shlex.join(command(node, 'consume', queue))} {rest}"
    result = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, timeout=60)
    left = node.drain(queue)
    assert (bodies(left), flagged(left)) == (sent, [])
    assert (result.returncode, result.stdout) == (2, b"")
    assert b"--peek" in result.stderr and b"--remove" in result.stderr


@pytest.mark.parametrize(("reader", "status", "taken"), [("cat", 0, 1), ("true", 1, 0), ("sleep 2", 1, 0)])
def test_one_message_into_a_pipe_is_removed_once_it_is_read(node, queue, reader, status, taken):
    sent = batch("m", 2)
    node.publish(queue, sent)
    line = f"{shlex.join(command(node, 'consume', queue))} --raw | {reader}"
    result = subprocess.run(["bash", "-o", "pipefail", "-c", line], capture_output=True, timeout=60)
    assert (result.returncode, result.stdout) == (status, b"".join(sent[:taken]))
    assert bodies(node.drain(queue)) == sent[taken:]


def test_a_pipe_gets_messages_once_it_is_said_whether_they_stay(node, queue):
    sent = batch("m", 3)
    node.publish(queue, sent)
    for option, left in (("--peek", 3), ("--remove", 1)):
        assert subprocess.check_output(command(node, "consume", queue, "-n2", option)).split() == sent[:2]
        assert node.ready_count(queue) == left


@pytest.mark.parametrize(
    ("options", "status", "taken"), [("-n100", 0, 100), ("--all", 2, 0), ("--all --remove", 0, 101)]
)
def test_a_terminal_takes_no_more_than_can_be_scrolled_back_to(node, queue, options, status, taken):
    node.publish(queue, batch("m", 101))
    with on_terminal(command(node, "consume", queue, *options.split())) as terminal:
        assert terminal.wait_exit() == status
    assert (terminal.text.count("m-0"), node.ready_count(queue)) == (taken, 101 - taken)


def test_an_interrupt_on_a_terminal_gives_back_what_may_not_have_been_shown(node, queue):
    sent = [b"first", b"x" * 2_000_000]
    node.publish(queue, sent)
    with on_terminal(command(node, "consume", queue, "-n2")) as terminal:
        received = b""
        while b"x" not in received:
            received += os.read(terminal.descriptor, 100)
        terminal.process.send_signal(signal.SIGINT)
        assert terminal.wait_exit() == 130
    is_whole = bodies(node.drain(queue)) == sent
    assert is_whole


def test_messages_stay_if_their_file_cannot_be_synced(ask, node, queue, monkeypatch):
    def full(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sent = batch("m", 3)
    node.publish(queue, sent)
    monkeypatch.setattr(os, "fsync", full)
    result = ask("consume", queue, "--all")
    assert (result.status, bodies(node.drain(queue))) == (1, sent)
    assert "no space left" in result.errors


def break_the_pipe():
    reader, writer = os.pipe()
    os.dup2(writer, 1)
    os.close(reader)


@pytest.mark.parametrize(
    ("sabotage", "printed"),
    [
        (lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20, 20)), 2),
        (break_the_pipe, 0),
        (lambda: os.close(1), 0),
    ],
    ids=["a file that fills up", "a broken pipe", "no output at all"],
)
def test_a_message_that_could_not_be_printed_stays_in_its_place(node, name, tmp_path, sabotage, printed):
    sent = batch("m", 5)
    node.publish(node.declare(name, {"x-delivery-limit": 0}), sent)
    with (tmp_path / "out").open("wb") as out:
        result = subprocess.run(
            command(node, "consume", name, "--all", "--remove"),
            stdout=out,
            stderr=subprocess.PIPE,
            preexec_fn=sabotage,
            env=os.environ | {"PYTHONDONTWRITEBYTECODE": "1"},
        )
    assert (result.returncode, result.stderr.count(b"\n")) == (1, 1)
    assert result.stderr.startswith(b"cannot write the output")
    assert (tmp_path / "out").read_bytes().split()[:printed] == sent[:printed]
    assert bodies(node.drain(name)) == sent[printed:]


def test_follow_waits_for_more_and_an_interrupt_mid_message_loses_nothing(node, queue):
    larger_than_a_pipe = b"x" * 2_000_000
    node.publish(queue, [b"first"])
    with subprocess.Popen(
        command(node, "consume", queue, "--follow", "--remove"), stdout=subprocess.PIPE
    ) as process:
        try:
            assert process.stdout.readline() == b"first\n"
            node.publish(queue, [larger_than_a_pipe])
            assert process.stdout.read(1) == b"x"
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == 130
        finally:
            process.kill()
    assert bodies(node.drain(queue)) == [larger_than_a_pipe]
