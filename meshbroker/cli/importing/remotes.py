"""What upstreams and shovels share: URIs, passwords and names. No note quotes a URI."""

import re

from meshbroker.cli.importing.draft import Draft
from meshbroker.cli.importing.export import Parameter, Table
from meshbroker.config.addresses import Url
from meshbroker.config.errors import BadValue
from meshbroker.config.sharing import GUEST

_NO_HOST = re.compile(r"amqps?://([^/?@]*@)?([/?].*)?")  # to a plugin, the broker that it runs in
_NOT_IN_A_NAME = re.compile(r"^\W+|[^\w.@-]+")
# A link or a route tunes itself, and always waits for confirms.
_TUNING = ("ack-mode", "prefetch-count", "src-prefetch-count", "reconnect-delay")


class Unfit(Exception):
    """Why an upstream or a shovel cannot be carried over."""


def add_named(table: str, what: str, name: str, item: Table, draft: Draft) -> bool:
    own_name = draft.unused(table, item["vhost"], _NOT_IN_A_NAME.sub("_", name))
    added = draft.add(table, what, {"name": own_name} | item)
    if added and own_name != name:
        draft.note(what, f"it is now named {own_name!r}")
    return added


def add_remote(table: str, what: str, name: str, uris: object, item: Table, draft: Draft) -> bool:
    urls = urls_of(uris)
    password = urls[0].password
    if any(url.password != password for url in urls):
        draft.note(what, "its URIs share one password file, so those with another password are left out")
        urls = [url for url in urls if url.password == password]
    if not password or "\n" in password or password.endswith("\r"):
        raise Unfit("its password is not one line of text")
    if any("?" in uri for uri in as_list(uris)):
        draft.note(what, "the options in its URI are left out; for TLS, set ca_file and certificate_file")
    places = [str(url) for url in urls]
    added = add_named(table, what, name, {"url": places if places[1:] else places[0]} | item, draft)
    if added and any(url.has_password for url in urls):
        draft.keep_password(draft.items[table][-1], password)
    elif added and any(url.user != GUEST for url in urls):
        draft.note(what, "its URI has no password; set password_file, or certificate_file")
    return added


def urls_of(uris: object) -> list[Url]:
    parts = [uri.partition("?") for uri in as_list(uris)]
    try:
        if any("@" in options for _, _, options in parts):
            raise BadValue("has an @ after a ?, so its password may be cut in two")
        return [Url.parse(address) for address, _, _ in parts]
    except BadValue as error:
        raise Unfit(f"its URI {error}") from None


def as_list(uris: object) -> list[str]:
    listed = uris if isinstance(uris, list) else [uris]
    if not listed or not all(isinstance(uri, str) for uri in listed):
        raise Unfit("it has no URI")
    return list(map(str, listed))


def names_no_host(uris: object) -> bool:
    return any(map(_NO_HOST.fullmatch, as_list(uris)))


def value_of(parameter: Parameter) -> Table:
    """A copy, from which to take each key as it is used."""
    if not isinstance(parameter.value, dict):
        raise Unfit("its value is not an object")
    return dict(parameter.value)


def note_idle_keys(what: str, value: Table, draft: Draft, *used: str) -> None:
    if idle := sorted(key for key in value if key not in (*used, *_TUNING) and value[key] is not False):
        draft.note(what, f"a node has no {', '.join(idle)}")
