"""Sellers, their rates and their balances."""

from collections.abc import Collection
from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from ekbaar.core.errors import NotFound
from ekbaar.core.fields import Name, Request, matching
from ekbaar.core.paging import Page
from ekbaar.core.sources import Sources
from ekbaar.core.vault import Vault
from ekbaar.db.batching import Batcher
from ekbaar.db.pool import Database
from ekbaar.db.rows import Table
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances


class SellerRequest(Request):
    name: Name
    commission_bps: Annotated[int, Meta(ge=0, le=10_000, description="Hundredths of a percent: 1000 is 10%.")]
    pan: Annotated[str, matching("[A-Z]{5}[0-9]{4}[A-Z]", "Stored encrypted, and shown masked.")] | None = (
        None
    )
    gstin: Annotated[str, matching("[0-9]{2}[A-Z0-9]{13}", "The 15-character GST number.")] | None = None


class Seller(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    commission_bps: int
    sealed_pan: str | None
    masked_pan: str | None
    gstin: str | None
    created_at: datetime
    updated_at: datetime


class SellerView(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    commission_bps: int
    pan: str | None
    gstin: str | None
    created_at: datetime
    updated_at: datetime


class SellerBalance(Struct, frozen=True, kw_only=True):
    seller_id: str
    held_paise: int
    payable_paise: int
    in_transit_paise: int
    paid_paise: int


_SELLERS = Table("sellers", Seller)
_REPLACE = """
    ON CONFLICT (id) DO UPDATE SET (name, commission_bps, sealed_pan, masked_pan, gstin, updated_at) = (
        excluded.name, excluded.commission_bps, excluded.sealed_pan, excluded.masked_pan, excluded.gstin,
        excluded.updated_at
    )
"""


class Sellers:
    def __init__(self, database: Database, sources: Sources, vault: Vault) -> None:
        self._database = database
        self._sources = sources
        self._vault = vault
        self._reader = Batcher(self._read)
        self._writer = Batcher(self._write)

    async def put(self, seller_id: str, request: SellerRequest) -> SellerView:
        """Add the seller or replace its details. A new rate applies to checkouts opened from now on."""
        now = self._sources.now()
        seller = Seller(
            id=seller_id,
            name=request.name,
            commission_bps=request.commission_bps,
            sealed_pan=request.pan and self._vault.seal(request.pan),
            masked_pan=request.pan and "XXXXXX" + request.pan[-4:],
            gstin=request.gstin,
            created_at=now,
            updated_at=now,
        )
        return _view(await self._writer.submit(seller))

    async def find(self, seller_ids: Collection[str]) -> dict[str, Seller]:
        """Those that exist."""
        return await self._reader.submit(seller_ids)

    async def get(self, seller_id: str) -> SellerView:
        for seller in (await self.find([seller_id])).values():
            return _view(seller)
        raise NotFound("seller", seller_id)

    async def page(self, cursor: str | None, limit: int) -> Page[SellerView]:
        async with self._database.connection() as connection:
            page = await _SELLERS.page(connection, cursor, limit)
        return Page([_view(seller) for seller in page.items], page.next_cursor)

    async def balance(self, seller_id: str) -> SellerBalance:
        await self.get(seller_id)
        stages = (accounts.seller_held, accounts.seller_payable, accounts.payout_in_transit)
        async with self._database.connection() as connection:
            held, payable, in_transit = await read_balances(
                connection, [stage(seller_id) for stage in stages]
            )
        return SellerBalance(
            seller_id=seller_id,
            held_paise=held.balance_paise,
            payable_paise=payable.balance_paise,
            in_transit_paise=in_transit.balance_paise,
            paid_paise=0,  # Ekbaar does not pay sellers yet.
        )

    async def _read(self, wanted: list[Collection[str]]) -> list[dict[str, Seller]]:
        async with self._database.connection() as connection:
            rows = await _SELLERS.select(connection, "WHERE id = ANY($1)", list(set[str]().union(*wanted)))
        found = {seller.id: seller for seller in rows}
        return [{each: found[each] for each in seller_ids if each in found} for seller_ids in wanted]

    async def _write(self, sellers: list[Seller]) -> list[Seller]:
        latest = {seller.id: seller for seller in sellers}
        async with self._database.transaction() as connection:
            await _SELLERS.insert(connection, [latest[seller_id] for seller_id in sorted(latest)], _REPLACE)
            stored = {
                each.id: each
                for each in await _SELLERS.select(connection, "WHERE id = ANY($1)", list(latest))
            }
        return [stored[seller.id] for seller in sellers]


def _view(seller: Seller) -> SellerView:
    return SellerView(
        id=seller.id,
        name=seller.name,
        commission_bps=seller.commission_bps,
        pan=seller.masked_pan,
        gstin=seller.gstin,
        created_at=seller.created_at,
        updated_at=seller.updated_at,
    )
