"""What the marketplace charges a seller besides commission. A fee lowers what is payable: the next payout takes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.clock import day_of
from ekbaar.core.errors import ApiError, Conflict, Invalid, NotFound
from ekbaar.core.fields import Note, OurId, Paise, Request
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.rows import Table
from ekbaar.infra.db.shards.queries import fetch_by_id
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, credit, debit, net_lines, post
from ekbaar.sellers.directory import lock_sellers
from ekbaar.tax.calculator import DeductionCalculator
from ekbaar.tax.deductions import DEDUCTIONS, Deduction, Service
from ekbaar.tax.rates import read_rates


class FeeKind(StrEnum):
    ADVERTISING = "advertising"
    LOGISTICS = "logistics"
    SUBSCRIPTION = "subscription"
    PENALTY = "penalty"  # It pays for no supply, so it bears no GST: CBIC circular 178/10/2022.


class SellerFeeRequest(Request):
    kind: FeeKind
    amount_paise: Paise  # before GST
    description: Note
    seller_order_id: OurId | None = None


class SellerFee(Struct, frozen=True, kw_only=True):
    id: str
    seller_id: str
    kind: FeeKind
    amount_paise: int
    gst_paise: int
    description: str
    seller_order_id: str | None
    order_id: str | None
    application: str
    key: str
    created_at: datetime
    reversed_at: datetime | None = None

    def is_for(self, seller_id: str, request: SellerFeeRequest) -> bool:
        fields = SellerFeeRequest.__struct_fields__
        return self.seller_id == seller_id and all(getattr(self, n) == getattr(request, n) for n in fields)


class SellerFeeView(Struct, frozen=True, kw_only=True):
    id: str
    seller_id: str
    status: Literal["CHARGED", "REVERSED"]
    kind: FeeKind
    amount_paise: int
    gst_paise: int
    total_paise: int
    description: str
    seller_order_id: str | None
    order_id: str | None
    created_at: datetime
    reversed_at: datetime | None


class NewFee(Struct, frozen=True):
    key: str
    seller_id: str
    request: SellerFeeRequest


class FeeKeyReused(Conflict):
    code = "idempotency_key_reused"

    def __init__(self, fee: SellerFee) -> None:
        super().__init__(
            f"Idempotency-Key: already used for a different fee, {fee.id}.", field="Idempotency-Key"
        )


SELLER_FEES = Table("seller_fees", SellerFee)

_ORDERS = """
    SELECT id, seller_id, (SELECT order_id FROM shard.checkouts WHERE id = checkout_id)
    FROM shard.seller_orders WHERE id = ANY($1)
"""


@dataclass(frozen=True, slots=True)
class SellerFees:
    database: Database
    runtime: Runtime
    settings: Settings

    async def charge(self, actor: str, application: str, new: NewFee) -> tuple[SellerFeeView, bool]:
        """Also returns whether the request is a replay."""
        async with transaction_as(self.database, actor, self.runtime.now()) as connection:
            await advisory_lock(
                connection, f"fee:{new.key}"
            )  # The same key may come for two sellers at once.
            (outcome,) = await self.charge_within(connection, application, [new])
        if isinstance(outcome, ApiError):
            raise outcome
        return fee_view(outcome[0]), outcome[1]

    async def charge_within(
        self, connection: Connection, application: str, wanted: Sequence[NewFee]
    ) -> list[tuple[SellerFee, bool] | ApiError]:
        """For each, the fee and whether it had been charged already. The sellers' locks put repeats in line."""
        sellers, now = await lock_sellers(connection, {each.seller_id for each in wanted}), self.runtime.now()
        used = await SELLER_FEES.select(
            connection, "WHERE application = $1 AND key = ANY($2)", application, [each.key for each in wanted]
        )
        by_key = {fee.key: fee for fee in used}
        rows = await fetch_by_id(
            connection, _ORDERS, filter(None, (each.request.seller_order_id for each in wanted))
        )
        order_ids = {(line_id, seller_id): order_id for line_id, seller_id, order_id in rows}
        home_state = self.settings.home_state or ""
        calculator = DeductionCalculator(await read_rates(connection), day_of(now), home_state, home_state)

        outcomes: list[tuple[SellerFee, bool] | ApiError] = []
        charged: list[tuple[SellerFee, Deduction]] = []
        for each in wanted:
            request, seller = each.request, sellers.get(each.seller_id)
            order_id = order_ids.get((request.seller_order_id, each.seller_id))
            if earlier := by_key.get(each.key):
                is_same = earlier.is_for(each.seller_id, request)
                outcomes.append((earlier, True) if is_same else FeeKeyReused(earlier))
            elif seller is None:
                outcomes.append(NotFound("seller", each.seller_id))
            elif request.seller_order_id and order_id is None:
                outcomes.append(Invalid("seller_order_id", f"is not one of {seller.id}'s seller orders"))
            else:
                gst = Deduction(
                    kind="fee",
                    cause_id=self.runtime.new_id("sfe"),
                    number=1,
                    day=calculator.day,
                    seller_id=seller.id,
                    pan_key=seller.pan_key,
                    seller_state=seller.state,
                    gstin_suffix=seller.gstin_suffix,
                )
                if request.kind is not FeeKind.PENALTY:
                    gst = replace(gst, service=Service(request.kind))
                    gst = calculator.with_gst(gst, seller.state, request.amount_paise)
                by_key[each.key] = fee = SellerFee(
                    id=gst.cause_id,
                    seller_id=seller.id,
                    kind=request.kind,
                    amount_paise=request.amount_paise,
                    gst_paise=gst.paise,
                    description=request.description,
                    seller_order_id=request.seller_order_id,
                    order_id=order_id,
                    application=application,
                    key=each.key,
                    created_at=now,
                )
                charged.append((fee, gst))
                outcomes.append((fee, False))
        await SELLER_FEES.insert(connection, [fee for fee, _ in charged])
        await _book(connection, charged, now)
        return outcomes

    async def reverse(self, actor: str, fee_id: str) -> SellerFeeView:
        """Give back the fee and the GST that it bore. Reversing it again changes nothing."""
        now = self.runtime.now()
        async with transaction_as(self.database, actor, now) as connection:
            fee = await SELLER_FEES.get(connection, "fee", fee_id, "FOR NO KEY UPDATE")
            if fee.reversed_at is None:
                gst = await DEDUCTIONS.first(
                    connection, "WHERE cause_id = $1 AND checkout_id IS NULL", fee.id
                )
                back = gst.reversed_share(1, 1) if gst else _no_gst(fee, now)
                await SELLER_FEES.save(connection, [fee := replace(fee, reversed_at=now)])
                back = replace(back, number=2, day=day_of(now), charged_on=day_of(fee.created_at))
                await _book(connection, [(fee, back)], now)
        return fee_view(fee)

    async def get(self, fee_id: str) -> SellerFeeView:
        return fee_view(await SELLER_FEES.get(self.database, "fee", fee_id))


async def list_fees(
    connection: Connection, seller_id: str, cursor: str | None, limit: int
) -> Page[SellerFeeView]:
    page = await SELLER_FEES.page(connection, cursor, limit, seller_id=seller_id)
    return Page([fee_view(fee) for fee in page.items], page.next_cursor)


def fee_view(fee: SellerFee) -> SellerFeeView:
    shown = set(SellerFeeView.__struct_fields__) & set(SellerFee.__struct_fields__)
    return SellerFeeView(
        status="REVERSED" if fee.reversed_at else "CHARGED",
        total_paise=fee.amount_paise + fee.gst_paise,
        **{name: getattr(fee, name) for name in shown},
    )


def _no_gst(fee: SellerFee, now: datetime) -> Deduction:
    return Deduction(kind="fee", cause_id=fee.id, day=day_of(now), seller_id=fee.seller_id)


async def _book(connection: Connection, fees: Sequence[tuple[SellerFee, Deduction]], now: datetime) -> None:
    """Each deduction is the GST that is taken with its fee, or given back with it."""
    await DEDUCTIONS.insert(connection, [gst for _, gst in fees if not gst.is_empty])
    await post(connection, [_journal(fee, gst, now) for fee, gst in fees])


def _journal(fee: SellerFee, gst: Deduction, now: datetime) -> Journal:
    kind, paise = (
        ("fee_reversed", -fee.amount_paise) if fee.reversed_at else ("fee_charged", fee.amount_paise)
    )
    lines = [
        debit(accounts.seller_payable(fee.seller_id), paise + gst.paise),
        credit(accounts.fee_income(fee.kind), paise),
        *(credit(head.account, tax_paise) for head, tax_paise in gst.by_head()),
    ]
    return Journal(
        key=f"{kind}:{fee.id}",
        kind=kind,
        cause_id=fee.id,
        occurred_at=now,
        recorded_at=now,
        lines=net_lines(lines),
    )
