import os
import pty
import subprocess
import sys

import argon2
import pytest


@pytest.mark.parametrize("text", [" pä ss", " pä ss\n", "\ufeff pä ss\r\n"])
def test_a_piped_password_is_hashed_without_its_line_end(meshbroker, text):
    result = meshbroker("hash-password", stdin=text)
    assert (result.returncode, result.stderr) == (0, "")
    assert result.stdout.startswith("$argon2id$")
    assert argon2.PasswordHasher().verify(result.stdout.strip(), " pä ss")


@pytest.mark.parametrize(
    ("arguments", "text", "complaint"),
    [
        ([], "\n", "empty"),
        ([], "hunter2\nhunter2\n", "one line"),
        ([], "hunter2" * 1000, "longer than"),
        (["hunter2"], "", "command line"),
        (["--password=hunter2"], "", "command line"),
    ],
    ids=["empty", "two lines", "long", "argument", "option"],
)
def test_an_unusable_password_is_refused_and_not_repeated(meshbroker, arguments, text, complaint):
    result = meshbroker("hash-password", *arguments, stdin=text)
    assert (result.returncode, result.stdout) == (1, "")
    assert complaint in result.stderr
    assert "hunter2" not in result.stderr


@pytest.mark.parametrize(("again", "status"), [(b"hunter2", 0), (b"hunter3", 1)])
def test_a_typed_password_is_asked_for_twice_and_not_shown(again, status):
    keyboard, terminal = pty.openpty()
    command = [sys.executable, "-m", "meshbroker", "hash-password"]
    with subprocess.Popen(
        command, stdin=terminal, stderr=terminal, stdout=subprocess.PIPE, start_new_session=True
    ) as process:
        screen = b""
        for prompt, answer in ((b"Password: ", b"hunter2"), (b"Again: ", again)):
            while prompt not in screen:
                screen += os.read(keyboard, 1024)
            os.write(keyboard, answer + b"\n")
        output = process.stdout.read()
    os.close(keyboard)
    os.close(terminal)
    assert process.returncode == status
    assert b"hunter" not in screen
    assert output.startswith(b"$argon2id$") == (status == 0)
