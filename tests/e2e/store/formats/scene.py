"""The two nodes whose stores the dumps hold: `far` borrows from `home`."""

from tests.support.clients import dead_letter_to

DAY_MS = 24 * 3600 * 1000
DECADE_MS = 10 * 365 * DAY_MS  # the longest time to live that there is
LARGE = b"0123456789" * 13_108  # just too much for one piece
SHARING = ["large", "large too"]  # the queues that hold it, from format 2 on


def build(mesh, database=None):
    """Returns them, and the proxy between them. With a database, they share it."""
    home, far = (
        mesh.node("home", federated=["lent", "private"]),
        mesh.node("far", federated=["lent", "private", "work"]),
    )
    for node in (home, far):
        node.config["vhosts"] = [{"name": "red"}]
        if database:
            node.config["node"]["store"] = database
    proxy = mesh.link(far, home, exchanges=["events"])
    far.add_upstream(home, url=far.config["upstreams"][0]["url"], vhost="red", exchanges=["events"])
    return home, far, proxy


def in_red(node):
    channel = node.channel(virtual_host="red")
    channel.confirm_delivery()
    return channel


QUEUES = {
    "crashed": {},
    "ranked": {"x-max-priority": 5},
    "retried": {"x-delivery-limit": 2, **dead_letter_to("dead")},
    "timed": dead_letter_to("expired"),
    "delayed": {"x-message-ttl": 3000, **dead_letter_to("expired")},
    "blind": {"x-dead-letter-exchange": "amq.direct"},
    "blind-dead": {},
    "dead": {},
    "expired": {},
    "matched": {},
}
