"""The CC and BCC headers of a message that is published again."""

from meshbroker.wire.values import properties as props


def without_copy_keys(properties: bytes) -> bytes:
    """CC and BCC have been acted on. Published again, they would send the message to more queues."""
    if b"CC" not in properties:
        return properties
    headers = props.split_headers(properties)
    kept = {name: value for name, value in headers.items() if name not in ("CC", "BCC")}
    return properties if len(kept) == len(headers) else props.with_headers(properties, kept)
