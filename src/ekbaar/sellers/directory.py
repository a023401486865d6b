"""Adding, changing and finding sellers."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from msgspec import UnsetType
from msgspec.structs import replace

from ekbaar.core.errors import Conflict, NotFound
from ekbaar.core.fields import mask_identifier
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import set_actor, transaction_as
from ekbaar.infra.db.batching import Batcher
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.rows import KEYS_PARAM, Table
from ekbaar.sellers.records import Seller, SellerPatch, SellerRequest, SellerView, parse_identity, patched
from ekbaar.sellers.terms import PayoutTermsRequest


class NeedsApproval(Conflict):
    """The seller is verified, so changing `field` takes two people. Ask for a `seller_change` approval."""

    code = "needs_approval"

    def __init__(self, seller: Seller, field: str) -> None:
        super().__init__(
            f"{field}: {seller.id} is verified, so changing this needs a `seller_change` approval.",
            field=field,
        )


@dataclass(frozen=True, slots=True)
class Draft:
    """An unsaved seller, built from a request."""

    seller: Seller
    encrypted_pan: str | None
    terms: PayoutTermsRequest | UnsetType  # what changes of those that it has


_SELLERS = Table("sellers", Seller)


class Sellers:
    def __init__(self, database: Database, runtime: Runtime, settings: Settings, vault: Vault) -> None:
        self._settings = settings
        self._database = database
        self._runtime = runtime
        self._vault = vault
        self._reader = Batcher(self._read)
        self._writer = Batcher(self._write)

    async def put(self, actor: str, seller_id: str, request: SellerRequest) -> SellerView:
        """Add the seller or replace its details. They apply to checkouts opened from now on."""
        seller = await self._writer.submit((actor, self.draft(seller_id, request)))
        return self._view(seller)

    async def patch(self, actor: str, seller_id: str, patch: SellerPatch) -> SellerView:
        async with transaction_as(self._database, actor, self._runtime.now()) as connection:
            return self._view(await self.patch_within(connection, seller_id, patch))

    async def patch_within(self, connection: Connection, seller_id: str, patch: SellerPatch) -> Seller:
        if not (found := await self.lock_with_pans(connection, [seller_id])):
            raise NotFound("seller", seller_id)
        (saved,) = await save_sellers(connection, [self.draft(seller_id, patched(*found[seller_id], patch))])
        if isinstance(saved, NeedsApproval):
            raise saved
        return saved

    async def lock_with_pans(
        self, connection: Connection, seller_ids: Collection[str]
    ) -> dict[str, tuple[Seller, str | None]]:
        sellers = (await lock_sellers(connection, seller_ids)).values()
        rows = await connection.fetch(
            "SELECT key, encrypted_pan FROM pans WHERE key = ANY($1)", [each.pan_key for each in sellers]
        )
        pans = {key: self._vault.decrypt(encrypted) for key, encrypted in rows}
        return {each.id: (each, pans.get(each.pan_key)) for each in sellers}

    def draft(self, seller_id: str, request: SellerRequest) -> Draft:
        identity, now = parse_identity(request), self._runtime.now()
        seller = Seller(
            id=seller_id,
            name=request.name,
            commission_bps=request.commission_bps,
            pan_key=identity.pan and self._vault.hash(identity.pan.encode()).hex(),
            masked_pan=identity.pan and mask_identifier(identity.pan),
            is_pan_operative=request.is_pan_operative,
            taxpayer=identity.taxpayer,
            state=identity.state,
            gstin_suffix=identity.gstin_suffix,
            registration=identity.registration,
            enrolment_number=request.enrolment_number,
            legal_name=request.legal_name or None,
            address=request.address or None,
            created_at=now,
            updated_at=now,
        )
        return Draft(seller, identity.pan and self._vault.encrypt(identity.pan), request.payout_terms)

    async def find(self, seller_ids: Collection[str]) -> dict[str, Seller]:
        """Those that exist."""
        return await self._reader.submit(seller_ids)

    async def require(self, seller_id: str) -> Seller:
        for seller in (await self.find([seller_id])).values():
            return seller
        raise NotFound("seller", seller_id)

    async def get(self, seller_id: str) -> SellerView:
        return self._view(await self.require(seller_id))

    async def page(self, connection: Connection, cursor: str | None, limit: int) -> Page[SellerView]:
        page = await _SELLERS.page(connection, cursor, limit)
        return Page([self._view(seller) for seller in page.items], page.next_cursor)

    def _view(self, seller: Seller) -> SellerView:
        return _view(seller, self._settings)

    async def _read(self, wanted: list[Collection[str]]) -> list[dict[str, Seller]]:
        rows = await _SELLERS.select(
            self._database, f"WHERE id = ANY({KEYS_PARAM})", list(set[str]().union(*wanted))
        )
        found = {seller.id: seller for seller in rows}
        return [{each: found[each] for each in seller_ids if each in found} for seller_ids in wanted]

    async def _write(self, puts: list[tuple[str, Draft]]) -> list[Seller | Exception]:
        outcomes: list[Seller | Exception] = []
        async with self._database.transaction() as connection:
            for actor, actors_puts in groupby(puts, key=lambda put: put[0]):
                await set_actor(connection, actor, self._runtime.now())
                outcomes += await save_sellers(connection, [draft for _, draft in actors_puts])
        return outcomes


async def require_seller(connection: Connection, seller_id: str) -> None:
    await _SELLERS.get(connection, "seller", seller_id)


async def lock_sellers(connection: Connection, seller_ids: Collection[str]) -> dict[str, Seller]:
    found = await _SELLERS.select(
        connection, "WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE", list(seller_ids)
    )
    return {seller.id: seller for seller in found}


async def save_sellers(
    connection: Connection, drafts: Sequence[Draft], *, is_approved: bool = False
) -> list[Seller | NeedsApproval]:
    """A verified seller's name or PAN changes only by approval, as the `approved` trigger on `sellers` insists."""
    stored = await lock_sellers(connection, {draft.seller.id for draft in drafts})
    changed: dict[str, Seller] = {}
    outcomes: list[Seller | NeedsApproval] = []
    for draft in drafts:
        seller, old = draft.seller, stored.get(draft.seller.id)
        if old:
            changes_identity = (old.name, old.pan_key) != (seller.name, seller.pan_key)
            if changes_identity and old.verified_at and not is_approved:
                outcomes.append(NeedsApproval(old, "name" if old.name != seller.name else "pan"))
                continue
            seller = replace(seller, created_at=old.created_at, verified_at=old.verified_at)
            seller = seller.with_invoice_details_of(old)
        seller = replace(seller, payout_terms=(old or seller).payout_terms.changed_by(draft.terms))
        changed[seller.id] = seller
        outcomes.append(seller)

    pans = {d.seller.pan_key: d.encrypted_pan for d in drafts if d.seller.id in changed and d.encrypted_pan}
    await connection.execute(
        "INSERT INTO pans SELECT * FROM unnest($1::text[], $2::text[]) ORDER BY 1 ON CONFLICT DO NOTHING",
        list(pans),
        list(pans.values()),
    )
    await _SELLERS.save(connection, [changed[seller_id] for seller_id in sorted(changed)])
    return outcomes


async def mark_verified(connection: Connection, seller_id: str, now: datetime) -> None:
    await connection.execute(
        "UPDATE sellers SET verified_at = $2 WHERE id = $1 AND verified_at IS NULL", seller_id, now
    )


def _view(seller: Seller, settings: Settings) -> SellerView:
    return SellerView(
        id=seller.id,
        name=seller.name,
        commission_bps=seller.commission_bps,
        pan=seller.masked_pan,
        is_pan_operative=seller.is_pan_operative,
        taxpayer=seller.taxpayer,
        gstin=seller.gstin_suffix and f"{seller.state}{seller.masked_pan}{seller.gstin_suffix}",
        state=seller.state,
        registration=seller.registration,
        enrolment_number=seller.enrolment_number,
        legal_name=seller.legal_name,
        address=seller.address,
        payout_terms=seller.payout_terms.with_defaults(settings),
        verified_at=seller.verified_at,
        created_at=seller.created_at,
        updated_at=seller.updated_at,
    )
