"""A mutation fuzzer: valid input, corrupted in a few places. The same seed gives the same mutations."""

import json
import os
import re
from dataclasses import fields, is_dataclass
from random import Random

import msgspec

# For a longer run: FUZZ_SCALE=50 FUZZ_SEED=7 ./run test-long
SCALE, SEED = int(os.environ.get("FUZZ_SCALE", "1")), int(os.environ.get("FUZZ_SEED", "0"))

# As JSON text, since Python's own writer would refuse or mend several.
_ODD_JSON = [
    *("null", "true", "[]", "{}", "[[]]", '{"entity": 1}', '{"card_number": 4111111111111111}'),
    "[" * 3000 + "]" * 3000,
    *("0", "-1", "1", "0.001", "-0.0", "1e3", "1e400", "1e999999999999999999999", "NaN", "-Infinity"),
    *("2147483648", "99999999999999999", "9223372036854775808", "253402214399", "9" * 5000),
    *('""', '" "', '"NA"', '"100"', '"USD"', '"\\u0000"', '"a\\ud800"', '"₹१२"', '"../.."', '"%s{0}"'),
    f'"{"x" * 9000}"',
    *('"0001-01-01T00:00:00+05:30"', '"9999-12-31T23:59:59-12:00"', '"2027-02-30"', '"2027-01-01 10:00:00"'),
]  # fmt: skip
_ODD_CELLS = [
    *("", " ", "-", "NA", "0", "-1", "0.001", "1e9", "1.2E+15", "(5)", "5 Dr", "NaN", "²", "१२", "9" * 14, "9" * 19),
    *("9" * 5000, "x" * 9000, "\x00", "a\x00b", '"', '"a\nb"', "=1+1", "USD", "100%", "₹", "Total", "İß"),
    *("31/02/2027", "01/01/0001", "31/12/9999", "0001-01-01T00:00:00+14:00", "9999-12-31T23:59:59Z", "2958465"),
]  # fmt: skip
_MARK = "<<odd>>"


def assert_storable(value, max_length=2000):
    """PostgreSQL takes no NUL, no lone surrogate and no integer past 64 bits. No float ever holds money."""
    match value:
        case str():
            assert b"\0" not in value.encode()
            assert len(value) <= max_length
        case int() | float():
            assert isinstance(value, int)
            assert abs(value) < 2**63
        case tuple() | list():
            for each in value:
                assert_storable(each, max_length)
        case msgspec.Struct():
            assert_storable(msgspec.structs.astuple(value), max_length)
        case _ if is_dataclass(value):
            assert_storable([getattr(value, each.name) for each in fields(value)], max_length)


def mutations(originals, mutate, count):
    random = Random(SEED)
    for _ in range(count * SCALE):
        yield (_splice if random.random() < 0.15 else mutate)(random, random.choice(originals))


def mutate_json(random, content):
    """A value is dropped, replaced by an odd one, or replaced by another from the same body."""
    body = json.loads(content)
    for _ in range(random.choice([1, 1, 2, 3])):
        if places := list(_places(body)):
            (parent, key), (other, other_key) = random.choice(places), random.choice(places)
            copy = json.loads(json.dumps(other[other_key]))
            parent[key] = random.choice([_MARK, _MARK, _MARK, copy])
            if random.random() < 0.15:
                del parent[key]
    return re.sub(f'"{_MARK}"', lambda _: random.choice(_ODD_JSON), json.dumps(body)).encode()


def mutate_csv(random, content):
    """A cell is replaced by an odd one or by another, or a row is dropped, doubled or moved."""
    rows = [line.split(",") for line in content.decode().splitlines()]
    for _ in range(random.choice([1, 1, 2, 3])):
        row, other = random.choice(rows), random.choice(rows)
        if random.random() < 0.8:
            row[random.randrange(len(row))] = random.choice(random.choice([_ODD_CELLS, _ODD_CELLS, other]))
            continue
        if len(rows) > 1 and random.random() < 0.5:
            rows.remove(row)
        if random.random() < 0.5:
            rows.insert(random.randrange(len(rows) + 1), list(row))
    return "".join(",".join(row) + "\n" for row in rows).encode()


def _splice(random, content):
    start = random.randrange(len(content))
    rest = content[start + random.choice([0, 1, 5, 60, len(content)]) :]
    return content[:start] + random.randbytes(random.randrange(4)) + rest


def _places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from _places(value[key])
