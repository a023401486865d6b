"""Finding a buyer's checkouts, with no lock on any of them and no index that a payment would pay for."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from ekbaar.infra.db.pool import Connection
from ekbaar.payments.requests import normalize_phone

# Past either of these it is no buyer, but a placeholder that a shop gives all its guests.
MOST_CHECKOUTS = 10_000
MOST_CONTACTS = 50
# Well under a second's reading, even from disk.
_STRETCH = 20_000


class KnownBy(StrEnum):
    BUYER_ID = "buyer_id"
    PHONE = "phone"
    EMAIL = "email"
    ORDER_ID = "order_id"


INDEXED = {
    KnownBy.PHONE: "buyer_phone = $1",
    KnownBy.ORDER_ID: "order_id = $1",
}

_READ_STRETCH = """
    SELECT count(*), max(id), array_agg(ARRAY[id, buyer_id, email]) FILTER (WHERE buyer_id = ANY($3) OR email = ANY($4))
    FROM (
        SELECT id, buyer_id, lower(buyer_email COLLATE "C") AS email FROM checkouts WHERE id > $1 ORDER BY id LIMIT $2
    ) AS stretch
"""


@dataclass(frozen=True, slots=True)
class Wanted:
    known_by: KnownBy
    value: str

    @staticmethod
    def of(known_by: KnownBy, given: str) -> "Wanted":
        """In the form in which it is compared. Only ASCII has a case here, as in the "C" collation."""
        if known_by is KnownBy.EMAIL:
            return Wanted(known_by, given.encode().lower().decode())
        return Wanted(known_by, normalize_phone(given) if known_by is KnownBy.PHONE else given)


@dataclass(frozen=True, slots=True)
class Stretch:
    through: str | None  # its last checkout, or None if there are no more
    found: dict[Wanted, list[str]]


async def look_up(connection: Connection, wanted: Wanted) -> list[str]:
    rows = await connection.fetch(
        f"SELECT id FROM checkouts WHERE {INDEXED[wanted.known_by]} LIMIT $2",
        wanted.value,
        MOST_CHECKOUTS + 1,
    )
    return [row["id"] for row in rows]


async def read_stretch(connection: Connection, after: str, wanted: Collection[Wanted]) -> Stretch:
    """The next few checkouts, read once for everybody who is wanted."""
    count, last_id, hits = (
        await connection.fetch(
            _READ_STRETCH,
            after,
            _STRETCH,
            [each.value for each in wanted if each.known_by is KnownBy.BUYER_ID],
            [each.value for each in wanted if each.known_by is KnownBy.EMAIL],
        )
    )[0]
    found: dict[Wanted, list[str]] = {each: [] for each in wanted}
    for checkout_id, buyer_id, email in hits or ():
        for each in {Wanted(KnownBy.BUYER_ID, buyer_id), Wanted(KnownBy.EMAIL, email)} & found.keys():
            found[each].append(checkout_id)
    return Stretch(last_id if count == _STRETCH else None, found)


async def is_a_crowd(connection: Connection, checkout_ids: list[str]) -> bool:
    return len(checkout_ids) > MOST_CHECKOUTS or bool(
        await connection.fetchval(
            "SELECT count(DISTINCT (buyer_phone, lower(buyer_email))) > $2 FROM checkouts WHERE id = ANY($1)",
            checkout_ids,
            MOST_CONTACTS,
        )
    )
