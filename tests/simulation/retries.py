"""A worker that sends each message back through the delay queues, headers and all."""

from tests.simulation.plan import DELAY_MS, DELAYS, RETRIES
from tests.simulation.roles import Worker
from tests.simulation.timeline import Violation


class Retrier(Worker):
    bilingual = False
    auto_ack_rate = 0

    def __init__(self, world, region):
        super().__init__(world, region, RETRIES, steady=True)
        self.publish("", DELAYS[0])

    def work(self, delivery):
        sent = delivery.sent
        counts = {death["queue"]: death["count"] for death in delivery.header.deaths}
        if counts != dict.fromkeys(DELAYS, sent.attempt):
            raise Violation(f"x-death counts {counts} after attempt {sent.attempt} of {sent}")
        early = delivery.at + 0.01 < sent.published_at + len(DELAYS) * DELAY_MS / 1000
        if early and not self.world.ledger.limits.is_untimed(sent):
            raise Violation(f"back before its delay was over: {sent}")
        if sent.attempt <= self.world.plan.retries:
            self.publish("", DELAYS[0], headers=delivery.header.headers).attempt = sent.attempt + 1
        super().work(delivery)
