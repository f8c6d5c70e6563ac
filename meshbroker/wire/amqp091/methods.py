"""AMQP's methods. A class's annotations are its wire layout, so this module is never compiled."""

import dataclasses
from typing import Annotated, ClassVar, TypeAlias, dataclass_transform

from meshbroker.wire.amqp091.fields import Kind, decode_fields, encode_fields
from meshbroker.wire.values.errors import AmqpError, Code
from meshbroker.wire.values.scalars import advance, u32
from meshbroker.wire.values.tables import Table

Bit: TypeAlias = Annotated[bool, Kind.BIT]
Octet: TypeAlias = Annotated[int, Kind.OCTET]
Short: TypeAlias = Annotated[int, Kind.SHORT]
Long: TypeAlias = Annotated[int, Kind.LONG]
LongLong: TypeAlias = Annotated[int, Kind.LONG_LONG]
Text: TypeAlias = Annotated[str, Kind.SHORT_STRING]
Blob: TypeAlias = Annotated[bytes, Kind.LONG_STRING]
Fields: TypeAlias = Annotated[Table, Kind.TABLE]

BY_ID: dict[int, type["Method"]] = {}


@dataclass_transform(kw_only_default=True)
class Method:
    ID: ClassVar[int]  # the class id, then the method id
    NAME: ClassVar[str]
    KINDS: ClassVar[list[int]]

    def __init_subclass__(cls, number: tuple[int, int], name: str) -> None:
        cls.ID = number[0] << 16 | number[1]
        cls.NAME = name
        cls.KINDS = [int(hint.__metadata__[0]) for hint in cls.__annotations__.values()]
        # No repr: some methods hold a password.
        dataclasses.dataclass(kw_only=True, repr=False)(cls)
        BY_ID[cls.ID] = cls

    def encode(self) -> bytes:
        values = [getattr(self, name) for name in type(self).__annotations__]
        return self.ID.to_bytes(4) + encode_fields(self.KINDS, values)


def decode(payload: bytes) -> Method:
    advance(0, 4, len(payload))
    number = u32(payload, 0)
    cls = BY_ID.get(number)
    if cls is None:
        raise AmqpError(Code.COMMAND_INVALID, f"unknown method {number >> 16}.{number & 0xFFFF}")
    return cls(**dict(zip(cls.__annotations__, decode_fields(cls.KINDS, payload, 4), strict=True)))


class ConnectionStart(Method, number=(10, 10), name="connection.start"):
    major: Octet = 0
    minor: Octet = 9
    properties: Fields
    mechanisms: Blob
    locales: Blob = b"en_US"


class ConnectionStartOk(Method, number=(10, 11), name="connection.start-ok"):
    properties: Fields
    mechanism: Text
    response: Blob
    locale: Text = "en_US"


class ConnectionSecure(Method, number=(10, 20), name="connection.secure"):
    challenge: Blob


class ConnectionSecureOk(Method, number=(10, 21), name="connection.secure-ok"):
    response: Blob


class ConnectionTune(Method, number=(10, 30), name="connection.tune"):
    channel_max: Short
    frame_max: Long
    heartbeat: Short


class ConnectionTuneOk(Method, number=(10, 31), name="connection.tune-ok"):
    channel_max: Short
    frame_max: Long
    heartbeat: Short


class ConnectionOpen(Method, number=(10, 40), name="connection.open"):
    vhost: Text
    reserved: Text = ""
    insist: Bit = False


class ConnectionOpenOk(Method, number=(10, 41), name="connection.open-ok"):
    reserved: Text = ""


class ConnectionClose(Method, number=(10, 50), name="connection.close"):
    code: Short
    text: Text
    cause: Long = 0  # the ID of the method that failed


class ConnectionCloseOk(Method, number=(10, 51), name="connection.close-ok"): ...


class ConnectionBlocked(Method, number=(10, 60), name="connection.blocked"):
    reason: Text


class ConnectionUnblocked(Method, number=(10, 61), name="connection.unblocked"): ...


class ConnectionUpdateSecret(Method, number=(10, 70), name="connection.update-secret"):
    secret: Blob
    reason: Text


class ConnectionUpdateSecretOk(Method, number=(10, 71), name="connection.update-secret-ok"): ...


class ChannelOpen(Method, number=(20, 10), name="channel.open"):
    reserved: Text = ""


class ChannelOpenOk(Method, number=(20, 11), name="channel.open-ok"):
    reserved: Blob = b""


class ChannelFlow(Method, number=(20, 20), name="channel.flow"):
    active: Bit


class ChannelFlowOk(Method, number=(20, 21), name="channel.flow-ok"):
    active: Bit


class ChannelClose(Method, number=(20, 40), name="channel.close"):
    code: Short
    text: Text
    cause: Long = 0  # the ID of the method that failed


class ChannelCloseOk(Method, number=(20, 41), name="channel.close-ok"): ...


class AccessRequest(Method, number=(30, 10), name="access.request"):
    realm: Text
    flags: Octet


class AccessRequestOk(Method, number=(30, 11), name="access.request-ok"):
    ticket: Short = 1


class ExchangeDeclare(Method, number=(40, 10), name="exchange.declare"):
    reserved: Short = 0
    exchange: Text
    type: Text
    passive: Bit = False
    durable: Bit = False
    auto_delete: Bit = False
    internal: Bit = False
    no_wait: Bit = False
    arguments: Fields


class ExchangeDeclareOk(Method, number=(40, 11), name="exchange.declare-ok"): ...


class ExchangeDelete(Method, number=(40, 20), name="exchange.delete"):
    reserved: Short = 0
    exchange: Text
    if_unused: Bit = False
    no_wait: Bit = False


class ExchangeDeleteOk(Method, number=(40, 21), name="exchange.delete-ok"): ...


class ExchangeBind(Method, number=(40, 30), name="exchange.bind"):
    reserved: Short = 0
    destination: Text
    source: Text
    routing_key: Text
    no_wait: Bit = False
    arguments: Fields


class ExchangeBindOk(Method, number=(40, 31), name="exchange.bind-ok"): ...


class ExchangeUnbind(Method, number=(40, 40), name="exchange.unbind"):
    reserved: Short = 0
    destination: Text
    source: Text
    routing_key: Text
    no_wait: Bit = False
    arguments: Fields


class ExchangeUnbindOk(Method, number=(40, 51), name="exchange.unbind-ok"): ...


class QueueDeclare(Method, number=(50, 10), name="queue.declare"):
    reserved: Short = 0
    queue: Text
    passive: Bit = False
    durable: Bit = False
    exclusive: Bit = False
    auto_delete: Bit = False
    no_wait: Bit = False
    arguments: Fields


class QueueDeclareOk(Method, number=(50, 11), name="queue.declare-ok"):
    queue: Text
    messages: Long
    consumers: Long


class QueueBind(Method, number=(50, 20), name="queue.bind"):
    reserved: Short = 0
    queue: Text
    exchange: Text
    routing_key: Text
    no_wait: Bit = False
    arguments: Fields


class QueueBindOk(Method, number=(50, 21), name="queue.bind-ok"): ...


class QueuePurge(Method, number=(50, 30), name="queue.purge"):
    reserved: Short = 0
    queue: Text
    no_wait: Bit = False


class QueuePurgeOk(Method, number=(50, 31), name="queue.purge-ok"):
    messages: Long


class QueueDelete(Method, number=(50, 40), name="queue.delete"):
    reserved: Short = 0
    queue: Text
    if_unused: Bit = False
    if_empty: Bit = False
    no_wait: Bit = False


class QueueDeleteOk(Method, number=(50, 41), name="queue.delete-ok"):
    messages: Long


class QueueUnbind(Method, number=(50, 50), name="queue.unbind"):
    reserved: Short = 0
    queue: Text
    exchange: Text
    routing_key: Text
    arguments: Fields


class QueueUnbindOk(Method, number=(50, 51), name="queue.unbind-ok"): ...


class BasicQos(Method, number=(60, 10), name="basic.qos"):
    prefetch_bytes: Long = 0
    prefetch: Short
    shared: Bit = False


class BasicQosOk(Method, number=(60, 11), name="basic.qos-ok"): ...


class BasicConsume(Method, number=(60, 20), name="basic.consume"):
    reserved: Short = 0
    queue: Text
    consumer_tag: Text
    no_local: Bit = False
    no_ack: Bit = False
    exclusive: Bit = False
    no_wait: Bit = False
    arguments: Fields


class BasicConsumeOk(Method, number=(60, 21), name="basic.consume-ok"):
    consumer_tag: Text


class BasicCancel(Method, number=(60, 30), name="basic.cancel"):
    consumer_tag: Text
    no_wait: Bit = False


class BasicCancelOk(Method, number=(60, 31), name="basic.cancel-ok"):
    consumer_tag: Text


class BasicPublish(Method, number=(60, 40), name="basic.publish"):
    reserved: Short = 0
    exchange: Text
    routing_key: Text
    mandatory: Bit = False
    immediate: Bit = False


class BasicReturn(Method, number=(60, 50), name="basic.return"):
    code: Short
    text: Text
    exchange: Text
    routing_key: Text


class BasicDeliver(Method, number=(60, 60), name="basic.deliver"):
    consumer_tag: Text
    tag: LongLong
    redelivered: Bit
    exchange: Text
    routing_key: Text


class BasicGet(Method, number=(60, 70), name="basic.get"):
    reserved: Short = 0
    queue: Text
    no_ack: Bit = False


class BasicGetOk(Method, number=(60, 71), name="basic.get-ok"):
    tag: LongLong
    redelivered: Bit
    exchange: Text
    routing_key: Text
    messages: Long


class BasicGetEmpty(Method, number=(60, 72), name="basic.get-empty"):
    reserved: Text = ""


class BasicAck(Method, number=(60, 80), name="basic.ack"):
    tag: LongLong
    multiple: Bit = False


class BasicReject(Method, number=(60, 90), name="basic.reject"):
    tag: LongLong
    requeue: Bit


class BasicRecoverAsync(Method, number=(60, 100), name="basic.recover-async"):
    requeue: Bit


class BasicRecover(Method, number=(60, 110), name="basic.recover"):
    requeue: Bit


class BasicRecoverOk(Method, number=(60, 111), name="basic.recover-ok"): ...


class BasicNack(Method, number=(60, 120), name="basic.nack"):
    tag: LongLong
    multiple: Bit = False
    requeue: Bit = False


class ConfirmSelect(Method, number=(85, 10), name="confirm.select"):
    no_wait: Bit = False


class ConfirmSelectOk(Method, number=(85, 11), name="confirm.select-ok"): ...


class TxSelect(Method, number=(90, 10), name="tx.select"): ...


class TxSelectOk(Method, number=(90, 11), name="tx.select-ok"): ...


class TxCommit(Method, number=(90, 20), name="tx.commit"): ...


class TxCommitOk(Method, number=(90, 21), name="tx.commit-ok"): ...


class TxRollback(Method, number=(90, 30), name="tx.rollback"): ...


class TxRollbackOk(Method, number=(90, 31), name="tx.rollback-ok"): ...
