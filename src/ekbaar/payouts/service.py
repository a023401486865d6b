"""Read payouts and sellers' balances, and make the payouts that an approval asks for.

The trigger `approved` on `payouts` refuses a payout outside a run without that approval.
"""

from dataclasses import dataclass

from msgspec import Struct
from msgspec.structs import replace

from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.ledger import accounts
from ekbaar.ledger.balances import read_balances
from ekbaar.ledger.checkpoints import read_payable
from ekbaar.ledger.journals import Journal
from ekbaar.ledger.statements import Period
from ekbaar.payouts import records
from ekbaar.payouts.booking import book_payout
from ekbaar.payouts.effects import PayoutEffects
from ekbaar.payouts.id_series import issue_ids
from ekbaar.payouts.owed import Owed, check_sellers
from ekbaar.payouts.records import PAYOUTS, AccountStatus, BankAccount, Payout, PayoutStatus, PayoutView
from ekbaar.payouts.refund_transfers import RefundTransfers
from ekbaar.payouts.rules import cancelling, cases
from ekbaar.payouts.rules.cancelling import CannotPay
from ekbaar.payouts.terms import reserved_paise
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork
from ekbaar.providers.freeze import require_no_freeze
from ekbaar.providers.payout_providers import PayoutProviders
from ekbaar.tax.true_up import true_up


class SellerBalance(Struct, frozen=True, kw_only=True):
    seller_id: str
    held_paise: int
    reserved_paise: int
    payable_paise: int  # without the reserve. Negative if the seller owes us
    in_transit_paise: int
    paid_paise: int


@dataclass(frozen=True, slots=True)
class Payouts:
    database: Database
    runtime: Runtime
    settings: Settings
    payout_providers: PayoutProviders
    unit_of_work: PayoutUnitOfWork
    refunds: RefundTransfers

    async def get(self, payout_id: str) -> PayoutView:
        return records.payout_view(await self.unit_of_work.get(payout_id))

    async def page(
        self,
        connection: Connection,
        cursor: str | None,
        limit: int,
        *,
        seller_id: str | None,
        run_id: str | None,
        bank_file_id: str | None = None,
        status: PayoutStatus | None,
        period: Period,
    ) -> Page[PayoutView]:
        """Newest first. The cursor is the id of the last one seen."""
        if cursor and await self.unit_of_work.find(cursor) is None:
            raise Invalid("cursor", f"there is no payout {cursor}")
        filters = {"seller_id": seller_id, "run_id": run_id, "bank_file_id": bank_file_id, "status": status}
        # A seller's payouts are few, as are those that were not paid, and each has a better index.
        is_few = seller_id or status in (PayoutStatus.FAILED, PayoutStatus.RETURNED)
        within = None if is_few else "bank_file_id" if bank_file_id else "run_id"
        found = await PAYOUTS.page(
            connection,
            cursor,
            limit,
            where=_narrowed(period, status),
            order_by="serial",
            within=within,
            **filters,
        )
        return Page(list(map(records.payout_view, found.items)), found.next_cursor)

    async def balance(self, seller_id: str) -> SellerBalance:
        stages = (accounts.seller_held, accounts.seller_payable, accounts.payout_in_transit)
        async with self.database.snapshot() as connection:
            held, payable, in_transit = await read_balances(
                connection, [stage(seller_id) for stage in stages]
            )
            paid_paise = await connection.fetchval(
                "SELECT sum(amount_paise)::bigint FROM payouts WHERE seller_id = $1 AND status = 'PAID'",
                seller_id,
            )
            kept_paise = await reserved_paise(
                connection, self.settings, seller_id, payable.balance_paise, self.runtime.now()
            )
        return SellerBalance(
            seller_id=seller_id,
            held_paise=held.balance_paise,
            reserved_paise=kept_paise,
            payable_paise=payable.balance_paise - kept_paise,
            in_transit_paise=in_transit.balance_paise,
            paid_paise=paid_paise or 0,
        )

    async def pay_by_hand(
        self, connection: Connection, approval_id: str, seller_id: str, amount_paise: int
    ) -> tuple[Payout, list[Journal]]:
        """Pay out of what is payable after the tax true-up, with a run's checks, but not the seller's terms.

        So two people can pay on any day, and out of the reserve.
        """
        await advisory_lock(connection, "payouts")
        await require_no_freeze(connection)
        await true_up(connection, self.runtime)
        effects = self.unit_of_work.new_effects()
        payable = (await read_payable(connection, [seller_id]))[seller_id]
        if amount_paise > payable.safe_paise:
            basis = "by the ledger's entries" if payable.is_overstated else "once tax is trued up"
            message = (
                f"amount_paise: only {format_paise(payable.safe_paise)} is payable to {seller_id}, {basis}."
            )
            raise CannotPay(message, field="amount_paise", payable_paise=payable.safe_paise)
        if payable.is_overstated:
            cases.open_overstated(effects, seller_id, payable)
        (owed,) = await check_sellers(connection, {seller_id: amount_paise}, effects.now)
        if owed.obstacle:
            raise CannotPay(f"{seller_id} cannot be paid now: {owed.obstacle}.", reason=owed.obstacle)
        (payout_id,) = await issue_ids(connection, self.runtime, self.payout_providers.first.name, 1)
        left_paise = payable.safe_paise - amount_paise
        kept_paise = await reserved_paise(connection, self.settings, seller_id, left_paise, effects.now)
        owed = replace(owed, reserved_paise=kept_paise)
        payout = book_payout(self.payout_providers, effects, owed, payout_id, approval_id=approval_id)
        return await _write(connection, payout, effects)

    async def refund_by_transfer(
        self, connection: Connection, approval_id: str, refund_id: str, account: BankAccount
    ) -> tuple[Payout, list[Journal]]:
        """The maker and the checker vouch for the buyer's account, in place of a penny drop."""
        await advisory_lock(connection, "payouts")
        await require_no_freeze(connection)
        effects = self.unit_of_work.new_effects()
        (payout_id,) = await issue_ids(connection, self.runtime, self.payout_providers.first.name, 1)
        amount_paise = await self.refunds.begin_transfer(connection, refund_id, payout_id, already_sent=False)
        owed = Owed(None, amount_paise, None, account.id, True)
        account = replace(account, is_current=False, status=AccountStatus.VERIFIED)
        await records.BANK_ACCOUNTS.insert(connection, [account])
        payout = book_payout(
            self.payout_providers, effects, owed, payout_id, approval_id=approval_id, refund_id=refund_id
        )
        written = await _write(connection, payout, effects)
        await _require_proved(connection, payout)
        return written

    async def give_up(self, connection: Connection, payout_id: str) -> list[Journal]:
        await require_no_freeze(connection)
        return await self.unit_of_work.apply_within(connection, payout_id, cancelling.give_up)


def _narrowed(period: Period, status: PayoutStatus | None) -> str:
    """A condition by which an index is searched for these."""
    conditions = [f"status = '{status}'" if status else "true"]
    if period != Period():
        start, end = (f"'{each.isoformat()}'" for each in period.bounds())
        within = f"created_at >= {start} AND created_at < {end}"
        first, last = (
            f"(SELECT serial FROM payouts WHERE {within} ORDER BY created_at {order}, serial {order} LIMIT 1)"
            for order in ("ASC", "DESC")
        )
        conditions.append(f"serial BETWEEN {first} AND {last} AND ({within}) IS TRUE")
    return " AND ".join(conditions)


async def _write(
    connection: Connection, payout: Payout, effects: PayoutEffects
) -> tuple[Payout, list[Journal]]:
    await PAYOUTS.insert(connection, [payout])
    await effects.write(connection)
    return payout, effects.journals


async def _require_proved(connection: Connection, payout: Payout) -> None:
    """The gate would fail such a payout, so it is refused before anybody approves it."""
    spare_paise = await connection.fetchval(
        "SELECT proved_after(payouts) FROM payouts WHERE id = $1", payout.id
    )
    if spare_paise < 0:
        owed_paise = max(payout.amount_paise + spare_paise, 0)
        raise CannotPay(
            f"{payout.refund_id} is for {format_paise(payout.amount_paise)}, and its buyer is owed only "
            f"{format_paise(owed_paise)}, since more was paid on this checkout than was due. See its `refund_mispaid` "
            "case. Ask again if the bank returns the extra transfer. Otherwise pay what is still owed from your bank, "
            "and book that as an `adjustment` that debits buyer_payable.",
            owed_paise=owed_paise,
        )
