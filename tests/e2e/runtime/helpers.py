from tests.e2e.auth.helpers import EVERYTHING, rabbitmq_hash
from tests.support.clients import PERSISTENT
from tests.support.waiting import wait_until


def user(name, password="correct-horse", **rights):
    return {"name": name, "password_hash": rabbitmq_hash("sha256", password), **(rights or EVERYTHING)}


def guest(channel_as, node, vhost="/"):
    return channel_as(node.port, "guest", "guest", vhost)


def publish(channel, key, *bodies, exchange=""):
    for body in bodies:
        channel.basic_publish(exchange, key, body, PERSISTENT)


def count(channel, queue):
    return channel.queue_declare(queue, passive=True).method.message_count


def drain(channel, queue):
    return list(iter(lambda: channel.basic_get(queue, auto_ack=True)[2], None))


def wait_logged(caplog, text):
    wait_until(lambda: text in caplog.text, f"the log to say {text!r}")
