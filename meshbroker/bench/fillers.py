"""Makes a run's bodies before its clock starts. They are seeded, so a later run can check them."""

import hashlib
import json
import uuid
from random import Random

from meshbroker.bench.bodies import ORDER_STAMP_BYTES, Bodies, Orders
from meshbroker.bench.workload import STAMP_BYTES, BenchError, Workload

_CYCLE_BYTES = 8 << 20  # nothing repeats within this much, which is further than a compressor looks back
_ORDER_SIZES = range(400, (1 << 20) + 1)
_SYLLABLES = [start + vowel for start in ("", "ch", "st", *"bdfghklmnprstvz") for vowel in "aeiou"]
_MARKETS = [("DE", "EUR"), ("FR", "EUR"), ("GB", "GBP"), ("PL", "PLN"), ("SE", "SEK"), ("US", "USD")]
_COLOURS = ["black", "blue", "brown", "green", "grey", "orange", "red", "silver", "white", "yellow"]
_GOODS = ["backpack", "blanket", "cable", "charger", "jacket", "kettle", "lamp", "mug", "notebook", "towel"]
_as_json = json.JSONEncoder(separators=(",", ":")).encode


def bodies_for(workload: Workload) -> Bodies:
    size = workload.size
    numbers = range(min(workload.count, _CYCLE_BYTES // size + 1))
    if not workload.orders:
        return Bodies([hashlib.shake_128(b"%d" % number).digest(size - STAMP_BYTES) for number in numbers])
    if size not in _ORDER_SIZES:
        raise BenchError(f"--orders needs a --size from {_ORDER_SIZES[0]} to {_ORDER_SIZES[-1]}")
    random = Random(0)
    return Orders([_order(random, size - ORDER_STAMP_BYTES) for _ in numbers])


def _order(random: Random, size: int) -> bytes:
    """An object without its opening brace. It has as many items as fit, and a note takes up the rest."""
    given, family, street, city = (_word(random) for _ in range(4))
    country, currency = random.choice(_MARKETS)
    items: list[object] = []
    order = {
        "id": str(uuid.UUID(int=random.getrandbits(128), version=4)),
        "status": random.choice(["created", "paid", "packed", "shipped"]),
        "customer": {
            "id": random.randrange(10_000_000),
            "name": f"{given} {family}".title(),
            "email": f"{given}.{family}@example.com",
        },
        "address": {
            "street": f"{random.randrange(1, 300)} {street.title()} Road",
            "city": city.title(),
            "postcode": f"{random.randrange(100_000):05}",
            "country": country,
        },
        "currency": currency,
        "items": items,
        "note": "",
    }
    room = size + 1 - len(_as_json(order))
    while (item_bytes := len(_as_json(item := _item(random))) + bool(items)) <= room:
        items.append(item)
        room -= item_bytes
    order["note"] = " ".join(_word(random) for _ in range(room // 3 + 1))[:room]
    return _as_json(order)[1:].encode()


def _item(random: Random) -> dict[str, object]:
    return {
        "sku": f"SKU-{random.randrange(1_000_000):06}",
        "name": f"{random.choice(_COLOURS)} {random.choice(_GOODS)}",
        "quantity": random.randrange(1, 6),
        "price": random.randrange(99, 20_000) / 100,
    }


def _word(random: Random) -> str:
    return "".join(random.choices(_SYLLABLES, k=3))
