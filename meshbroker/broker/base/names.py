"""Names that only the broker itself gives out."""

from typing import Final

from meshbroker.wire.values.errors import AmqpError, Code

BUFFER_PREFIX: Final = "amq.link."  # queues that hold copies for another node
DELAY_PREFIX: Final = "amq.delayed."  # with an exchange's name, where its delayed messages wait
SHARES_PREFIX: Final = BUFFER_PREFIX + "(shares"  # those of them that wait for a twin
HELPER_PREFIXES: Final = ("amq.", "federation: ")  # ours, and those of RabbitMQ's federation plugin
GROUP_ID: Final = "JMSXGroupID"  # what a selector or a header calls AMQP 1.0's group-id
DIRECT_REPLY_TO: Final = "amq.rabbitmq.reply-to"


def refuse_reserved(kind: str, name: str) -> None:
    if name.startswith("amq."):
        raise AmqpError(Code.ACCESS_REFUSED, f"{kind} name '{name}' contains reserved prefix 'amq.*'")
