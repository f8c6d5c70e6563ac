"""Reading a password without showing it."""

import getpass
import sys

_MAX_BYTES = 1024


def refuse_as_argument(extra: list[str]) -> None:
    if extra:
        sys.exit("a password on the command line is visible to others; type it when asked, or pipe it in")


def read_password() -> bytes:
    """From the terminal, twice, or else the one line on standard input. Exits if it is unusable."""
    if sys.stdin.isatty():
        typed = getpass.getpass("Password: ")
        if getpass.getpass("Again: ") != typed:
            sys.exit("the two passwords differ")
        password = typed.encode(errors="surrogateescape")
    else:
        password = sys.stdin.buffer.read(2 * _MAX_BYTES).removeprefix(b"\xef\xbb\xbf").rstrip(b"\r\n")
    if not password:
        sys.exit("the password is empty")
    if len(password) > _MAX_BYTES:
        sys.exit(f"the password is longer than {_MAX_BYTES} bytes")
    if b"\n" in password or b"\0" in password:
        sys.exit("the password must be one line of UTF-8 text")
    return password
