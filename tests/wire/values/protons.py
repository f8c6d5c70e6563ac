"""Random AMQP 1.0 values, and Proton's codec to judge ours by."""

import struct
from uuid import UUID

import proton
from proton import UNDESCRIBED, Array, Data

from meshbroker.wire.values.typed import Described, Millis


def encoded(value):
    data = Data()
    data.put_object(value)
    return bytes(data.encode())


def decoded(raw):
    data = Data()
    assert data.decode(raw) == len(raw)
    data.rewind()
    data.next()
    return plain(data.get_object(), keep_types=True)


def plain(value, keep_types=False):
    """As our decoder gives it. Proton's gives views of memory that it frees."""
    if isinstance(value, memoryview | bytes):
        return bytes(value)
    if isinstance(value, dict):
        return {plain(key, keep_types): plain(each, keep_types) for key, each in value.items()}
    if isinstance(value, list):
        return [plain(each, keep_types) for each in value]
    if isinstance(value, Array):
        items = plain(list(value.elements), keep_types)
        described = value.descriptor is not UNDESCRIBED
        return [Described(plain(value.descriptor), each) for each in items] if described else items
    if isinstance(value, proton.Described | Described):
        return Described(plain(value.descriptor), plain(value.value, keep_types))
    return Millis(int(value)) if isinstance(value, proton.timestamp) and not keep_types else value


def size(random):
    """Often where the width of an encoding changes."""
    return random.choice([0, 1, 5, 9, 30, random.randint(245, 260)])


def text(random):
    return "".join(random.choices(random.choice(["abc", "aé€𝄞"]), k=size(random)))


def _integer(kind, bits, signed):
    least, most = (-(1 << bits - 1), (1 << bits - 1) - 1) if signed else (0, (1 << bits) - 1)
    edges = [
        each for each in (least, -129, -128, -1, 0, 1, 127, 128, 255, 256, most) if least <= each <= most
    ]
    return lambda random: kind(random.choice([*edges, random.randint(least, most)]))


SCALARS = {
    Data.BOOL: lambda random: random.random() < 0.5,
    Data.UBYTE: _integer(proton.ubyte, 8, False),
    Data.USHORT: _integer(proton.ushort, 16, False),
    Data.UINT: _integer(proton.uint, 32, False),
    Data.ULONG: _integer(proton.ulong, 64, False),
    Data.BYTE: _integer(proton.byte, 8, True),
    Data.SHORT: _integer(proton.short, 16, True),
    Data.INT: _integer(proton.int32, 32, True),
    Data.LONG: _integer(int, 64, True),
    Data.TIMESTAMP: _integer(proton.timestamp, 64, True),
    Data.FLOAT: lambda random: proton.float32(*struct.unpack("f", struct.pack("f", random.uniform(-9, 9)))),
    Data.DOUBLE: lambda random: random.uniform(-1e30, 1e30),
    Data.CHAR: lambda random: proton.char(random.choice("aé€𝄞")),
    Data.UUID: lambda random: UUID(bytes=random.randbytes(16)),
    Data.BINARY: lambda random: random.randbytes(size(random)),
    Data.STRING: text,
    Data.SYMBOL: lambda random: proton.symbol("s" * size(random)),
}


def scalar(random):
    return None if random.random() < 0.05 else random.choice([*SCALARS.values()])(random)


def any_value(random, depth=3):
    shape, count = random.randrange(8) if depth else 7, random.choice([0, 1, 2, 5])
    if shape == 0:
        return [any_value(random, depth - 1) for _ in range(count)]
    if shape == 1:
        return {
            random.choice([text(random), proton.ulong(n)]): any_value(random, depth - 1) for n in range(count)
        }
    if shape == 2:
        kind, descriptor = random.choice([*SCALARS]), random.choice([UNDESCRIBED, proton.symbol("kind")])
        return Array(descriptor, kind, *[SCALARS[kind](random) for _ in range(count)])
    if shape == 3:
        descriptor = random.choice([proton.symbol("kind"), proton.ulong(1 << 40)])
        # Proton loses count of a list in which one described value holds another.
        return proton.Described(descriptor, random.choice([scalar(random), [any_value(random, depth - 1)]]))
    return scalar(random)
