"""An invoice or credit note as it was issued, and reading them."""

from collections.abc import AsyncIterator
from datetime import date, datetime

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from ekbaar.core.errors import NotFound
from ekbaar.core.fields import mask_identifier
from ekbaar.core.paging import Page
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection
from ekbaar.infra.db.rows import Table, in_batches
from ekbaar.sellers.records import Address
from ekbaar.tax.deductions import Service
from ekbaar.tax.gst import Amounts, InvoiceKind, Item, add_amounts

SERVICE_NAMES = {
    Service.COMMISSION: "Marketplace commission",
    Service.ADVERTISING: "Advertising",
    Service.LOGISTICS: "Logistics",
    Service.SUBSCRIPTION: "Subscription",
    Service.DELIVERY: "Delivery",
    Service.CONVENIENCE: "Convenience fee",
    Service.OPERATOR_TAXED: "Supplies under section 9(5)",
}


class Party(Struct, frozen=True, kw_only=True):
    legal_name: str
    gstin: str | None
    state: str | None
    address: Address


class InvoiceItem(Item, frozen=True, kw_only=True):
    service_code: str


class CreditedInvoice(Struct, frozen=True):
    month: str
    number: str | None = None  # None if that month was invoiced outside Ekbaar
    dated_on: date | None = None


class StoredInvoice(Struct, frozen=True, kw_only=True):
    position: int
    number: str
    series: str
    serial: int
    kind: InvoiceKind
    month: date
    dated_on: date
    issued_at: datetime
    supplier: Party
    seller_id: str
    pan_key: str | None
    seller_state: str | None
    gstin_suffix: str | None
    legal_name: str
    address: Address
    place_of_supply: str
    items: list[InvoiceItem]
    credits: list[CreditedInvoice]


class Invoice(Struct, frozen=True, kw_only=True):
    """Amounts are positive on a credit note too."""

    number: str
    kind: InvoiceKind
    month: str
    dated_on: date
    issued_at: datetime
    seller_id: str
    supplier: Party
    recipient: Party
    place_of_supply: str
    items: list[InvoiceItem]
    credits: list[CreditedInvoice]
    taxable_paise: int
    igst_paise: int
    cgst_paise: int
    sgst_paise: int
    total_paise: int

    @property
    def id(self) -> str:
        return self.number

    @property
    def amounts(self) -> Amounts:
        return add_amounts(self.items)

    @property
    def is_inter_state(self) -> bool:
        return self.place_of_supply != self.supplier.state

    def masked(self) -> "Invoice":
        """With the seller's PAN hidden, as the API shows it everywhere but in the documents themselves."""
        gstin = self.recipient.gstin
        hidden = gstin and f"{gstin[:2]}{mask_identifier(gstin[2:12])}{gstin[12:]}"
        return replace(self, recipient=replace(self.recipient, gstin=hidden))


INVOICES = Table("invoices", StoredInvoice, key=("position",))

_SELECT = "SELECT to_json(invoices), (SELECT encrypted_pan FROM pans WHERE key = pan_key) FROM invoices"
_DECODER = msgspec.json.Decoder(StoredInvoice)


async def get_invoice(connection: Connection, vault: Vault, number: str) -> Invoice:
    for stored, encrypted_pan in await connection.fetch(f"{_SELECT} WHERE number = $1", number.upper()):
        return _invoice(_DECODER.decode(stored), vault, encrypted_pan)
    raise NotFound("invoice", number)


async def list_invoices(
    connection: Connection, vault: Vault, cursor: int | None, limit: int, **equal: object
) -> Page[Invoice]:
    """Newest first."""
    page = await INVOICES.page(connection, cursor, limit, where="true", order_by=None, within=None, **equal)
    rows = await connection.fetch(
        "SELECT key, encrypted_pan FROM pans WHERE key = ANY($1)", [each.pan_key for each in page.items]
    )
    pans = {row["key"]: row["encrypted_pan"] for row in rows}
    return Page([_invoice(each, vault, pans.get(each.pan_key)) for each in page.items], page.next_cursor)


async def stream_invoices(
    connection: Connection, vault: Vault, clauses: str, *arguments: object
) -> AsyncIterator[Invoice]:
    async for rows in in_batches(connection, f"{_SELECT} {clauses}", *arguments):
        for stored, encrypted_pan in rows:
            yield _invoice(_DECODER.decode(stored), vault, encrypted_pan)


def _invoice(stored: StoredInvoice, vault: Vault, encrypted_pan: str | None) -> Invoice:
    amounts, suffix = add_amounts(stored.items), stored.gstin_suffix
    gstin = (
        f"{stored.seller_state}{vault.decrypt(encrypted_pan)}{suffix}" if suffix and encrypted_pan else None
    )
    return Invoice(
        number=stored.number,
        kind=stored.kind,
        month=f"{stored.month:%Y-%m}",
        dated_on=stored.dated_on,
        issued_at=stored.issued_at,
        seller_id=stored.seller_id,
        supplier=stored.supplier,
        recipient=Party(
            legal_name=stored.legal_name, gstin=gstin, state=stored.seller_state, address=stored.address
        ),
        place_of_supply=stored.place_of_supply,
        items=stored.items,
        credits=stored.credits,
        **asdict(amounts),
        total_paise=amounts.total_paise,
    )
