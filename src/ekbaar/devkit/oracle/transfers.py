"""Checks that each transfer was allowed when it left, given what Ekbaar had acknowledged by then."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from ekbaar.devkit.oracle.earnings import earned_paise, month_end_paise
from ekbaar.devkit.oracle.observations import Item, Observations, Order, PayoutBlock, Violation

ACCOUNTS = "Each transfer went to an account that was its seller's when it was sent"
STOPS = "No transfer left during a pause or a freeze, or after it was cancelled"
OWED = "No seller was sent more than it was owed at the time"

# Ekbaar gives an unanswered request this long to arrive, and then pays again.
_ABANDONED_AFTER = timedelta(hours=1)
# On a host whose clock is ahead, a return window ends this much sooner.
_CLOCK_SKEW = timedelta(minutes=5)


@dataclass(frozen=True, slots=True)
class Transfer:
    reference: str
    account_number: str
    amount_paise: int
    is_paid: bool
    was_revived: bool
    was_delayed: bool  # for longer than Ekbaar waits
    decided_from: datetime  # Ekbaar decided to send it between this and its arrival
    arrived_at: datetime

    @property
    def was_presumed_failed(self) -> bool:
        """Ekbaar had good reason to think that it would never be paid."""
        return self.was_revived or self.was_delayed

    def is_within(self, block: PayoutBlock) -> bool:
        return block.began_at < self.decided_from and not (
            block.ended_at and block.ended_at <= self.arrived_at
        )


def transfers_of(observed: Observations) -> list[Transfer]:
    """In the order in which the provider got them."""
    transfers = []
    for each in observed.transfers:
        arrived_at = datetime.fromisoformat(each["created_at"])
        decided_from = _decided_from(observed, arrived_at)
        transfers.append(
            Transfer(
                each["reference"],
                each["account_number"],
                each["amount_paise"],
                each["status"] == "paid",
                each["was_revived"],
                arrived_at - decided_from - observed.leeway >= _ABANDONED_AFTER,
                decided_from,
                arrived_at,
            )
        )
    return sorted(transfers, key=lambda each: each.arrived_at)


def check_transfers(
    observed: Observations, transfers: list[Transfer], sales: dict[str, list[tuple[Order, Item]]]
) -> Iterator[Violation]:
    owners = {account.number: (seller, account) for seller in observed.sellers for account in seller.accounts}
    sent_paise = defaultdict[str, int](int)
    given_back = {
        each.id: max(-month_end_paise(observed, each, sales[each.id]), 0) for each in observed.sellers
    }
    for transfer in transfers:
        what = (
            f"{transfer.reference}, for {transfer.amount_paise}, arrived at {transfer.arrived_at:%F %T} UTC"
        )
        if transfer.account_number not in owners:
            yield Violation(ACCOUNTS, f"{what} for an account that is no seller's.")
            continue
        seller, account = owners[transfer.account_number]
        if account.replaced_at and account.replaced_at < transfer.decided_from:
            yield Violation(
                ACCOUNTS, f"{what}. {seller.id} had replaced that account at {account.replaced_at:%F %T}."
            )
        for block in observed.blocks:
            if block.seller_id in (None, seller.id) and transfer.is_within(block):
                yield Violation(STOPS, f"{what} for {seller.id}, while {block.why}.")
        if (cancelled_at := observed.cancelled.get(transfer.reference)) and not transfer.was_presumed_failed:
            yield Violation(STOPS, f"{what}, and Ekbaar said at {cancelled_at:%F %T} that it was cancelled.")

        left_paise = _max_owed_paise(observed, sales[seller.id], transfer) - sent_paise[seller.id]
        left_paise += given_back[seller.id]
        if transfer.amount_paise > left_paise and not transfer.was_presumed_failed:
            yield Violation(OWED, f"{what}, when {seller.id} was owed at most {left_paise}.")
        if transfer.is_paid and not transfer.was_presumed_failed:
            sent_paise[seller.id] += transfer.amount_paise


def _decided_from(observed: Observations, arrived_at: datetime) -> datetime:
    """Any delay that ended just before it arrived may have been its own."""
    earliest = arrived_at - observed.leeway
    for began_at, ended_at in reversed(observed.delays):
        if earliest <= ended_at <= arrived_at:
            earliest = min(earliest, began_at - observed.leeway)
    return earliest


def _max_owed_paise(observed: Observations, sales: list[tuple[Order, Item]], transfer: Transfer) -> int:
    """All that the seller had earned. Holds, disputes and late tax can only make it less."""
    delivered_by = transfer.arrived_at + _CLOCK_SKEW - observed.return_window
    paise = 0
    for order, item in sales:
        is_withheld = order.withheld is not None and transfer.is_within(order.withheld)
        if item.delivered_at and item.delivered_at <= delivered_by and not is_withheld:
            known = sum(at < transfer.decided_from for at in item.refunded_at)
            as_it_was = replace(item, refunds_paise=item.refunds_paise[:known])
            paise += earned_paise(replace(order, is_charged_back=False), as_it_was, observed.home_state)
    return paise
