"""Finding a buyer's checkouts without locking them, and without an index that would slow every payment."""

import json
from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.shards.queries import fetch_all, fetch_by_id
from ekbaar.payments.contacts import hash_email, hash_phone
from ekbaar.payments.requests import normalize_phone

# Past either limit, the key is not one buyer's but a placeholder that a shop gives all its guests.
MAX_CHECKOUTS = 10_000
MAX_CONTACTS = 50
# Well under a second's reading, even from disk.
_SCAN_ROWS = 20_000


class KnownBy(StrEnum):
    BUYER_ID = "buyer_id"
    PHONE = "phone"
    EMAIL = "email"
    ORDER_ID = "order_id"


INDEXED = {KnownBy.PHONE: "phone_hash = $1", KnownBy.ORDER_ID: "order_id = $1"}

# The hits are JSON, since Citus cannot bring an array of rows from a worker node.
_SCAN = """
    SELECT count(*), max(id), coalesce(
        json_agg(json_build_array(id, buyer_id, email_hash)) FILTER (WHERE buyer_id = ANY($3) OR email_hash = ANY($4)),
        '[]'
    )::text
    FROM (SELECT id, buyer_id, email_hash FROM shard.checkouts WHERE id > $1 ORDER BY id LIMIT $2) AS batch
"""


@dataclass(frozen=True, slots=True)
class BuyerKey:
    known_by: KnownBy
    value: str | int  # as a checkout holds it

    @staticmethod
    def of(vault: Vault, known_by: KnownBy, given: str) -> "BuyerKey":
        if known_by is KnownBy.EMAIL:
            return BuyerKey(known_by, hash_email(vault, given))
        return BuyerKey(
            known_by,
            hash_phone(vault, normalize_phone(given, "phone")) if known_by is KnownBy.PHONE else given,
        )


@dataclass(frozen=True, slots=True)
class ScanBatch:
    through: str | None  # the last checkout's id, or None at the end of the table
    found: dict[BuyerKey, list[str]]


async def find_by_index(connection: Connection, key: BuyerKey) -> list[str]:
    query = f"SELECT id FROM shard.checkouts WHERE {INDEXED[key.known_by]} LIMIT $2"
    return [row["id"] for row in await fetch_all(connection, query, key.value, MAX_CHECKOUTS + 1)]


async def scan_batch(connection: Connection, after: str, keys: Collection[BuyerKey]) -> ScanBatch:
    """Scan the next batch of checkouts, once for all the keys."""
    buyer_ids = [each.value for each in keys if each.known_by is KnownBy.BUYER_ID]
    emails = [each.value for each in keys if each.known_by is KnownBy.EMAIL]
    scans = await fetch_all(connection, _SCAN, after, _SCAN_ROWS, buyer_ids, emails)
    through = min((last_id for count, last_id, _ in scans if count == _SCAN_ROWS), default=None)
    hits = [
        hit for *_, its_hits in scans for hit in json.loads(its_hits) if through is None or hit[0] <= through
    ]
    found: dict[BuyerKey, list[str]] = {each: [] for each in keys}
    for checkout_id, buyer_id, email in hits:
        for each in {BuyerKey(KnownBy.BUYER_ID, buyer_id), BuyerKey(KnownBy.EMAIL, email)} & found.keys():
            found[each].append(checkout_id)
    return ScanBatch(through, found)


async def matches_too_many(connection: Connection, checkout_ids: list[str]) -> bool:
    if len(checkout_ids) > MAX_CHECKOUTS:
        return True
    query = "SELECT DISTINCT phone_hash, email_hash FROM shard.checkouts WHERE id = ANY($1)"
    return len(set(map(tuple, await fetch_by_id(connection, query, checkout_ids)))) > MAX_CONTACTS
