"""Exchange types in a package of their own."""

import itertools
import os
import sys

from meshbroker.exchanges import Refusal


class Prefix:
    def __init__(self, arguments):
        self.bindings = set()

    def add(self, binding):
        if not binding.key:
            raise Refusal("a prefix cannot be empty")
        self.bindings.add(binding)

    def remove(self, binding):
        self.bindings.remove(binding)

    def route(self, key, message):
        return [binding for binding in self.bindings if message.body.startswith(binding.key.encode())]


class Faulty(Prefix):
    def __init__(self, arguments):
        super().__init__(arguments)
        if "fail" in arguments:
            raise ValueError("no start")

    def add(self, binding):
        if binding.key == "fail" or "SAMPLE_FAILS_TO_BIND" in os.environ:
            raise ValueError("no bind")
        super().add(binding)

    def remove(self, binding):
        super().remove(binding)
        raise ValueError("no unbind")

    def route(self, key, message):
        if message.body.decode() in ("raise", os.environ.get("SAMPLE_FAILS_TO_ROUTE")):
            raise ValueError("no route")
        if message.body == b"exit":
            sys.exit(3)
        answers = {b"none": None, b"names": ["q"], b"endless": itertools.cycle(self.bindings)}
        return answers.get(message.body, self.bindings)
