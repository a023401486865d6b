"""IMPS, NEFT and RTGS: the life cycle of a transfer to a payee, whichever provider sent it."""

import re
from datetime import date, datetime
from typing import TYPE_CHECKING, Literal, NamedTuple

from msgspec import Struct, field

from ekbaar.core.clock import IST, day_of
from ekbaar.sandbox.bank import ACCOUNT_NUMBERS, AccountName
from ekbaar.sandbox.books import Entry
from ekbaar.sandbox.scripted_payments import CannotHappen, Reason
from ekbaar.sandbox.scripted_payouts import PayeeAccount, ReturnPayout, SettlePayout
from ekbaar.sandbox.tariffs import Fee

if TYPE_CHECKING:
    from ekbaar.sandbox.shared_state import SharedState

Rail = Literal["IMPS", "NEFT", "RTGS"]
# `stranded` has failed, but the merchant was debited and the money has not come back yet.
TransferStatus = Literal["pending", "paid", "failed", "stranded", "returned"]

IFSC_PATTERN = r"^[A-Z]{4}0[A-Z0-9]{6}\Z"
PENNY_PAISE = 100

_AMPLE_PAISE = 10**14
_MAX_IMPS_PAISE = 5_00_000_00
_MIN_RTGS_PAISE = 2_00_000_00
_RETURN_CODES: dict[str, str] = {Reason.ACCOUNT_CLOSED: "AC04", Reason.ACCOUNT_INVALID: "AC01"}


class SourceAccount(NamedTuple):
    provider: str
    account: AccountName

    @property
    def number(self) -> str:
        return ACCOUNT_NUMBERS[self.account]


class Payee(Struct, frozen=True):
    id: str
    name: str
    account_number: str
    ifsc: str


class Transfer(Struct, kw_only=True):
    id: str
    source: SourceAccount = field(name="payer")  # its name in saved state
    reference: str
    payee: Payee
    amount_paise: int
    rail: Rail
    narration: str
    created_at: datetime
    updated_at: datetime
    fee: Fee = Fee()
    is_fee_collected_later: bool = False
    status: TransferStatus = "pending"
    reason: str | None = None
    utr: str | None = None
    was_revived: bool = False

    @property
    def cost_paise(self) -> int:
        return self.amount_paise + self.fee.total_paise


class PennyDrop(Struct, frozen=True):
    finding: Literal["valid", "invalid", "no_verdict"]
    is_slow: bool
    name_at_bank: str | None = None
    utr: str | None = None


def carries(rail: Rail, amount_paise: int) -> bool:
    if rail == "IMPS":
        return amount_paise <= _MAX_IMPS_PAISE
    return rail == "NEFT" or amount_paise >= _MIN_RTGS_PAISE


class Rails:
    def __init__(self, shared: "SharedState") -> None:
        self._shared, store = shared, shared.store
        self._accounts = store.table("payee_accounts", PayeeAccount)
        self._funds = store.table("funds", int)  # by provider; ample where there is no record
        self._uncollected = store.table("uncollected_fees", dict[date, int])  # by provider
        self.transfers = store.table("transfers", Transfer)
        self.by_reference = self.transfers.index(lambda transfer: transfer.reference)

    def describe_account(self, account: PayeeAccount) -> None:
        self._accounts.put(account.account_number, account)

    # Funds

    def funds_paise(self, provider: str) -> int:
        funds_paise = self._funds.get(provider)
        return _AMPLE_PAISE if funds_paise is None else funds_paise

    def set_funds(self, provider: str, paise: int) -> None:
        self._funds.put(provider, paise)

    def add_funds(self, provider: str, paise: int) -> None:
        if (funds_paise := self._funds.get(provider)) is not None:
            self._funds.put(provider, funds_paise + paise)

    def can_afford(self, provider: str, amount_paise: int) -> bool:
        return amount_paise + self._payout_fee(provider).total_paise <= self.funds_paise(provider)

    # Fees

    def uncollected_fees(self, provider: str) -> list[tuple[date, int]]:
        return sorted((self._uncollected.get(provider) or {}).items())

    def collect_fees(self, transfer: Transfer, *, before: date) -> bool:
        """Use the transfer to collect the fees of earlier days. False if none are owed; a credit is carried forward."""
        provider = transfer.source.provider
        days = self.uncollected_fees(provider)
        owed_paise = sum(paise for day, paise in days if day < before)
        left = {day: paise for day, paise in days if day >= before}
        if owed_paise < 0:
            left[before] = left.get(before, 0) + owed_paise
        self._uncollected.put(provider, left)
        if owed_paise > 0:
            transfer.amount_paise, transfer.status = owed_paise, "paid"
            self._debit(transfer)
            self.transfers.put(transfer.id, transfer)
        return owed_paise > 0

    def _charge(self, transfer: Transfer, paise: int, narration: str) -> None:
        if transfer.is_fee_collected_later:
            provider, today = transfer.source.provider, day_of(self._shared.runtime.now())
            days = self._uncollected.get(provider) or {}
            self._uncollected.put(provider, days | {today: days.get(today, 0) + paise})
        else:
            self._post(transfer.source, -paise, narration)

    # Transfers

    def send(self, transfer: Transfer, *, without_funds: Literal["fail", "queue"] | None = None) -> None:
        provider = transfer.source.provider
        transfer.fee = self._payout_fee(provider)
        self.add_funds(provider, -transfer.cost_paise)
        account = self.account(transfer.payee.account_number)
        status = account.status
        if without_funds == "queue":
            self._move(transfer, "pending", Reason.LOW_BALANCE)
        elif without_funds == "fail":
            self._fail(transfer, Reason.LOW_BALANCE)
        elif status == "invalid":
            self._fail(transfer, Reason.ACCOUNT_INVALID)
        elif status == "no_imps" and transfer.rail == "IMPS":
            self._fail(transfer, Reason.NO_IMPS)
        elif account.checks_name and _letters(transfer.payee.name) != _letters(account.name_at_bank or ""):
            self._fail(transfer, Reason.NAME_DIFFERS)
        else:
            self._follow_mode(transfer)

    def settle(self, transfer: Transfer, action: SettlePayout) -> None:
        failure: TransferStatus = "stranded" if action.debited else "failed"
        ends_as: TransferStatus = "paid" if action.outcome == "success" else failure
        if transfer.status == ends_as:
            return
        if transfer.status != "pending":
            raise CannotHappen(
                f"{action.reference} is already {transfer.status}. A paid one can be returned."
            )
        if ends_as == "failed":
            self._fail(transfer, action.reason)
        else:
            self._debit(transfer)
            self._move(transfer, ends_as, action.reason if ends_as == "stranded" else None)

    def revive(self, transfer: Transfer) -> None:
        """The bank pays one that had been reported as failed."""
        if transfer.was_revived:
            return
        if transfer.status != "failed":
            raise CannotHappen(
                f"{transfer.reference} is {transfer.status}. Only a failed one can be revived."
            )
        transfer.was_revived = True
        self.add_funds(transfer.source.provider, -transfer.cost_paise)
        self._debit(transfer)
        self._move(transfer, "paid")

    def send_back(self, transfer: Transfer, action: ReturnPayout) -> None:
        if transfer.status == "returned":
            return
        if transfer.status == "failed":
            raise CannotHappen(f"{action.reference} failed before any money left, so none can return.")
        if transfer.status == "pending":
            self._debit(transfer)
        reason = transfer.reason if transfer.status == "stranded" and transfer.reason else action.reason
        code, name = _RETURN_CODES.get(reason, "R11"), _as_printed(transfer.payee.name)
        narration = f"{transfer.rail}/RETURN/{transfer.utr}/{code}/{name}/{transfer.narration}"
        self._post(transfer.source, transfer.amount_paise, narration)
        self._charge(transfer, -transfer.fee.total_paise, f"PAYOUT CHRG REVERSAL/{transfer.utr}/INCL GST")
        self.add_funds(transfer.source.provider, transfer.cost_paise)
        self._move(transfer, "returned", reason)

    def drop_penny(self, source: SourceAccount, account_number: str, name: str) -> PennyDrop:
        """The bank confirms the given name, unless scripted otherwise. There is no fee if no rupee is sent."""
        account = self.account(account_number)
        if account.status == "invalid" or account.status == "no_verdict":
            return PennyDrop(account.status, account.slow)
        utr = self._shared.ids.utr()
        fee = Fee.with_gst(self._shared.tariffs[source.provider].penny_drop_paise)
        self._post(source, -PENNY_PAISE, f"IMPS/P2A/{utr}/{_as_printed(name)}/Account validation")
        self._post(source, -fee.total_paise, f"ACCT VALIDATION CHRG/{utr}/INCL GST")
        name_at_bank = name if account.name_at_bank is None else account.name_at_bank
        return PennyDrop("valid", account.slow, name_at_bank or None, utr)

    def new_utr(self, rail: Rail) -> str:
        number = self._shared.ids.utr()
        match rail:
            case "IMPS":
                return number
            case "NEFT":
                return f"AXISP{number[-11:]}"
            case "RTGS":
                return f"UTIBR5{self._shared.runtime.now().astimezone(IST):%Y%m%d}{number[-8:]}"

    def _follow_mode(self, transfer: Transfer) -> None:
        mode = self._shared.faults.next_payout_mode(transfer.source.provider)
        match mode.outcome:
            case "pending":
                self._move(transfer, "pending")
            case "failure":
                self._fail(transfer, mode.reason)
            case "success":
                self._debit(transfer)
                self._move(transfer, "paid")

    def _fail(self, transfer: Transfer, reason: str) -> None:
        self.add_funds(transfer.source.provider, transfer.cost_paise)
        self._move(transfer, "failed", reason)

    def _debit(self, transfer: Transfer) -> None:
        transfer.utr = utr = self.new_utr(transfer.rail)
        channel = "IMPS/P2A" if transfer.rail == "IMPS" else f"INB/{transfer.rail}"
        payee = transfer.payee
        narration = f"{channel}/{utr}/{_as_printed(payee.name)}/{payee.ifsc[:4]}/{transfer.narration}"
        self._post(transfer.source, -transfer.amount_paise, narration)
        self._charge(transfer, transfer.fee.total_paise, f"PAYOUT CHRG/{utr}/INCL GST")

    def _move(self, transfer: Transfer, status: TransferStatus, reason: str | None = None) -> None:
        transfer.status, transfer.reason, transfer.updated_at = status, reason, self._shared.runtime.now()
        self.transfers.put(transfer.id, transfer)
        held_paise = transfer.amount_paise if status == "paid" else 0
        provider, account_number = transfer.source.provider, transfer.payee.account_number
        self._shared.books.write(
            "payouts", Entry(provider, transfer.id, transfer.reference, held_paise, account_number)
        )

    def _post(self, source: SourceAccount, paise: int, narration: str) -> None:
        self._shared.bank.post(source.account, self._shared.runtime.now(), paise, narration)

    def account(self, number: str) -> PayeeAccount:
        return self._accounts.get(number) or PayeeAccount(number)

    def _payout_fee(self, provider: str) -> Fee:
        return Fee.with_gst(self._shared.tariffs[provider].payout_paise)


def _letters(name: str) -> str:
    return re.sub("[^A-Z]", "", name.upper())


def _as_printed(name: str) -> str:
    return " ".join(re.findall(r"[A-Z0-9]+", name.upper()))[:20].rstrip()
