"""Checks that each transfer was allowed when it left, given what Ekbaar had acknowledged by then."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta

from ekbaar.devkit.oracle.observations import Observations, PayoutBlock, Violation
from ekbaar.devkit.oracle.seller_books import SellerBooks
from ekbaar.devkit.oracle.terms import most_earned, most_given_back_paise

ACCOUNTS = "Each transfer went to an account that was its seller's when it was sent"
STOPS = "No transfer left during a pause or a freeze, or after it was cancelled"
OWED = "No seller was sent more than it was owed at the time"

# Ekbaar gives an unanswered request this long to arrive, and then pays again.
_ABANDONED_AFTER = timedelta(hours=1)


@dataclass(frozen=True, slots=True)
class Transfer:
    """A request that a provider took, or a line of a file that the bank took."""

    reference: str  # its payout's id
    account_number: str
    amount_paise: int
    status: str
    was_revived: bool
    was_delayed: bool  # for longer than Ekbaar waits
    is_repeat: bool  # its file was uploaded again
    decided_from: datetime  # Ekbaar decided to send it between this and `arrived_at`
    arrived_at: datetime  # for a line of a file, when the file's release was acknowledged

    @property
    def was_presumed_failed(self) -> bool:
        """Ekbaar had good reason to think that it would never be paid."""
        return self.was_revived or self.was_delayed

    def is_within(self, block: PayoutBlock) -> bool:
        return block.began_at < self.decided_from and not (
            block.ended_at and block.ended_at <= self.arrived_at
        )


def payout_ids(observed: Observations) -> dict[str, str]:
    """By the reference on their lines in bank files."""
    return {each["provider_payout_id"]: each["id"] for each in observed.payouts if each["bank_file_id"]}


def transfers_of(observed: Observations) -> list[Transfer]:
    """In the order in which they left."""
    transfers, ids = [], payout_ids(observed)
    for each in observed.transfers:
        arrived_at, asked_at = datetime.fromisoformat(each["created_at"]), each.get("release_asked_at")
        decided_from = asked_at or _decided_from(observed, arrived_at)
        transfers.append(
            Transfer(
                ids.get(each["reference"]) or each["reference"],
                each["account_number"],
                each["amount_paise"],
                each["status"],
                each["was_revived"],
                not asked_at and arrived_at - decided_from - observed.leeway >= _ABANDONED_AFTER,
                each.get("is_repeat", False),
                decided_from,
                arrived_at,
            )
        )
    return sorted(transfers, key=lambda each: each.arrived_at)


def check_transfers(
    observed: Observations, transfers: Sequence[Transfer], sellers: Sequence[SellerBooks]
) -> Iterator[Violation]:
    owners = {account.number: (books, account) for books in sellers for account in books.seller.accounts}
    buyers = {number for order in observed.orders for number in order.accounts}
    sent_paise = Counter[str]()
    for transfer in (each for each in transfers if not each.is_repeat):
        what = (
            f"{transfer.reference}, for {transfer.amount_paise}, arrived at {transfer.arrived_at:%F %T} UTC"
        )
        books, account = owners.get(transfer.account_number, (None, None))
        payee = books.seller.id if books else "a buyer"
        for block in observed.blocks:
            if block.seller_id in (None, payee) and transfer.is_within(block):
                yield Violation(STOPS, f"{what} for {payee}, while {block.why}.")
        if (cancelled_at := observed.cancelled.get(transfer.reference)) and not transfer.was_presumed_failed:
            yield Violation(STOPS, f"{what}, and Ekbaar said at {cancelled_at:%F %T} that it was cancelled.")
        if books is None or account is None:
            if transfer.account_number not in buyers:
                yield Violation(ACCOUNTS, f"{what} for an account that is no seller's or buyer's.")
            continue
        if account.replaced_at and account.replaced_at < transfer.decided_from:
            yield Violation(
                ACCOUNTS, f"{what}. {payee} had replaced that account at {account.replaced_at:%F %T}."
            )
        if not transfer.was_presumed_failed:
            if transfer.amount_paise > (left_paise := _max_owed_paise(books, transfer) - sent_paise[payee]):
                yield Violation(OWED, f"{what}, when {payee} was owed at most {left_paise}.")
            sent_paise[payee] += transfer.amount_paise * (transfer.status == "paid")


def _decided_from(observed: Observations, arrived_at: datetime) -> datetime:
    """Any delay that ended just before it arrived may have been its own."""
    earliest = arrived_at - observed.leeway
    for began_at, ended_at in reversed(observed.delays):
        if earliest <= ended_at <= arrived_at:
            earliest = min(earliest, began_at - observed.leeway)
    return earliest


def _max_owed_paise(books: SellerBooks, transfer: Transfer) -> int:
    """All that the seller had earned. Holds, disputes, fees and late tax can only make it less."""
    return most_given_back_paise(books) + sum(
        paise
        for sale, paise in most_earned(books, transfer.decided_from, transfer.arrived_at)
        if not (sale.order.withheld and transfer.is_within(sale.order.withheld))
    )
