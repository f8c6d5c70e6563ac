"""A Dramatiq application with nothing in it that is particular to meshbroker. Each run leaves a note."""

import os
import time
from pathlib import Path

import dramatiq
from dramatiq.brokers.rabbitmq import RabbitmqBroker


def make_broker(url):
    broker = RabbitmqBroker(url=url, confirm_delivery=True, max_priority=9)

    @dramatiq.actor(broker=broker)
    def note(notes, text):
        with open(notes, "a") as file:
            print(text, file=file)

    @dramatiq.actor(broker=broker, min_backoff=10, max_backoff=50)
    def fail(notes, times):
        note(notes, "try")
        if len(Path(notes).read_text().split()) <= times:
            raise dramatiq.Retry

    @dramatiq.actor(broker=broker)
    def hold(notes):
        """Keeps the worker busy until its note is removed."""
        note(notes, "holding")
        while Path(notes).exists():
            time.sleep(0.02)

    return broker


def set_up_worker():
    dramatiq.set_broker(make_broker(os.environ["BROKER_URL"]))
