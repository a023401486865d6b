"""Execute a requested action, in the transaction that approves it or in a dry run."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import assert_never

from msgspec import UNSET

from ekbaar.backoffice.approvals import manual_journals, requests
from ekbaar.backoffice.approvals.bank_files import BankFileActions
from ekbaar.backoffice.approvals.requests import AnyAction
from ekbaar.backoffice.opening_balances.service import OpeningBalanceService
from ekbaar.backoffice.recon.matching_bank.bank_rules import BankRule, add_rule
from ekbaar.backoffice.recon.matching_bank.manual import match_line
from ekbaar.backoffice.recon.withdrawing.service import ImportWithdrawals
from ekbaar.backoffice.recovery.service import RecoveryService
from ekbaar.backoffice.spreadsheets.sellers import SellerImports
from ekbaar.core.clock import day_of
from ekbaar.core.errors import Invalid
from ekbaar.core.money import format_paise
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.access.operators import Role
from ekbaar.infra.db.pool import Connection
from ekbaar.ledger.journals import Journal, Line
from ekbaar.payments.disputes import Disputes
from ekbaar.payments.refunds import Refunds
from ekbaar.payments.requests import RefundRequest
from ekbaar.payments.seller_orders import SellerOrders
from ekbaar.payouts.bank_accounts import BankAccountRequest, BankAccounts
from ekbaar.payouts.pauses import Pauses
from ekbaar.payouts.records import BANK_ACCOUNTS
from ekbaar.payouts.runs import large_runs
from ekbaar.payouts.service import Payouts
from ekbaar.sellers import names
from ekbaar.sellers.directory import Sellers, save_sellers
from ekbaar.sellers.records import Seller, SellerPatch
from ekbaar.tax.rates import RATE_TITLES, RateRequest, add_rate, read_rates

# What support may ask for. Finance may ask for anything, and only finance may approve.
_FOR_SUPPORT = (
    requests.OperatorRefund,
    requests.RefundByTransfer,
    requests.SellerChange,
    requests.NameOverride,
    requests.VerifyAccount,
    requests.EndAccountHold,
)


_RETURNED_BY = """
    SELECT id, reason FROM payouts WHERE refund_id = $1 AND status = 'RETURNED'
        AND (SELECT (number_hash, ifsc) = ($2, $3) FROM bank_accounts WHERE id = bank_account_id)
"""
# What a change shows of a seller.
_SELLER_DETAILS = {
    "name": "name",
    "legal_name": "legal name",
    "address": "address",
    "commission_bps": "commission",
    "masked_pan": "PAN",
    "is_pan_operative": "whether the PAN is operative",
    "taxpayer": "kind of taxpayer",
    "state": "state",
    "gstin_suffix": "end of the GSTIN",
    "registration": "registration",
    "enrolment_number": "enrolment number",
}


@dataclass(frozen=True, slots=True)
class ActionResult:
    summary: str  # everything that a checker must know, with secrets masked
    lines: list[Line]
    result_id: str | None


def _done(summary: str, journals: Sequence[Journal] = (), result_id: str | None = None) -> ActionResult:
    return ActionResult(summary, [line for journal in journals for line in journal.lines], result_id)


def role_to_ask(kind: type[AnyAction]) -> Role:
    return Role.SUPPORT if issubclass(kind, _FOR_SUPPORT) else Role.FINANCE


@dataclass(frozen=True, slots=True)
class Actions:
    runtime: Runtime
    settings: Settings
    sellers: Sellers
    bank_accounts: BankAccounts
    payouts: Payouts
    pauses: Pauses
    refunds: Refunds
    disputes: Disputes
    seller_orders: SellerOrders
    withdrawals: ImportWithdrawals
    opening_balances: OpeningBalanceService
    recovery: RecoveryService
    bank_files: BankFileActions
    seller_imports: SellerImports

    async def execute(self, connection: Connection, approval_id: str, action: AnyAction) -> ActionResult:
        match action:
            case requests.ManualPayout():
                return await self._pay(connection, approval_id, action)
            case requests.GiveUpPayout():
                await self.bank_files.require_no_debit(connection, action.payout_id)
                journals = await self.payouts.give_up(connection, action.payout_id)
                summary = f"Treat payout {action.payout_id} as never sent, so that it is owed again."
                return _done(summary, journals)
            case requests.LargeRun():
                return _done(await large_runs.approve(connection, self.runtime, action.run_id, approval_id))
            case requests.ResumePayouts():
                return _done(await self.pauses.resume_after_audit(connection))
            case requests.AdoptPayout():
                adopting = self.recovery.adopt_payout(
                    connection, action.payout_id, action.seller_id, action.refund_id
                )
                return _done(*await adopting)
            case requests.ReleaseBankFile() | requests.GiveUpBankFile() | requests.AdoptBankFile():
                summary, file_id = await self.bank_files.execute(connection, approval_id, action)
                return _done(summary, result_id=file_id)
            case requests.LiftFreeze():
                return _done(await self.recovery.freezes.lift_by_hand(connection, action.last_at_bank))
            case requests.OperatorRefund():
                return await self._refund(connection, action)
            case requests.RefundByTransfer():
                return await self._refund_by_transfer(connection, approval_id, action)
            case requests.CancelRefund():
                paise, journals = await self.refunds.cancel_as_operator(connection, action.refund_id)
                summary = (
                    f"Cancel refund {action.refund_id}, so that the buyer is not paid {format_paise(paise)}."
                )
                return _done(summary, journals)
            case requests.AssignRefund():
                journals = await self.refunds.assign_as_operator(connection, action.refund_id, action.parts)
                if dispute_id := action.parts.dispute_id:
                    return _done(f"Book refund {action.refund_id} once, as dispute {dispute_id}.", journals)
                return _done(f"Settle who bears refund {action.refund_id}, made outside Ekbaar.", journals)
            case requests.AcceptDispute():
                paise = await self.disputes.accept_as_operator(connection, action.dispute_id)
                return _done(
                    f"Accept dispute {action.dispute_id}, so that the buyer keeps {format_paise(paise)}. "
                    "It is booked when the aggregator takes the money."
                )
            case requests.AssignDispute():
                orders = action.seller_order_ids
                journals = await self.disputes.assign_as_operator(connection, action.dispute_id, orders)
                return _done(
                    f"Put dispute {action.dispute_id} on {', '.join(orders) or 'the whole cart'}.", journals
                )
            case requests.NewPayoutTerms():
                return await self._change_terms(connection, action)
            case requests.ImportSellers():
                summary = await self.seller_imports.import_stored(connection, action.file_id)
                return _done(f"Import the spreadsheet {action.file_id}. {summary}", result_id=action.file_id)
            case requests.SellerChange():
                return await self._change_seller(connection, action)
            case requests.NameOverride():
                account = await self.bank_accounts.override_name(connection, action.bank_account_id)
                return _done(
                    f'Accept {account.masked_number} at {account.ifsc}, in the name "{account.name_at_bank or ""}", '
                    f'as the account of {account.seller_id}, "{account.holder_name}".'
                )
            case requests.VerifyAccount():
                return await self._verify_account(connection, action)
            case requests.EndAccountHold():
                account = await self.bank_accounts.end_hold(connection, action.bank_account_id)
                return _done(
                    f"End the hold on {account.seller_id}'s new account, {account.masked_number} at {account.ifsc}."
                )
            case requests.ReleaseOrder():
                return await self._release_order(connection, action.seller_order_id)
            case (
                requests.Adjustment()
                | requests.TopUp()
                | requests.TaxDeposit()
                | requests.InputCredit()
                | requests.Withdrawal()
            ):
                now = self.runtime.now()
                return _done(*await manual_journals.book(connection, self.settings, now, approval_id, action))
            case requests.MatchBankLine():
                matching = match_line(connection, self.runtime, self.settings, action.bank_line, action.to)
                return _done(*await matching)
            case requests.WithdrawImport():
                summary, lines = await self.withdrawals.withdraw(connection, approval_id, action.file_id)
                return ActionResult(summary, lines, action.file_id)
            case requests.NewBankRule():
                return await _add_rule(connection, self.settings, approval_id, action)
            case requests.NewTaxRate():
                return await _add_rate(connection, action, day_of(self.runtime.now()))
            case requests.Opening():
                return _done(*await self.opening_balances.book(connection, action.file_id, action.day))
            case _:
                assert_never(action)

    async def _refund(self, connection: Connection, action: requests.OperatorRefund) -> ActionResult:
        given = {name: getattr(action, name) for name in RefundRequest.__struct_fields__}
        request = RefundRequest(**{name: value for name, value in given.items() if value is not UNSET})
        refund_id, journals = await self.refunds.create_as_operator(connection, action.payment_id, request)
        whose = ", at the marketplace's cost" if request.borne_by == "marketplace" else ""
        return _done(
            f"Refund {format_paise(action.amount_paise)} of {action.payment_id}{whose}.", journals, refund_id
        )

    async def _change_terms(self, connection: Connection, action: requests.NewPayoutTerms) -> ActionResult:
        patch = SellerPatch(payout_terms=action.payout_terms)
        seller = await self.sellers.patch_within(connection, action.seller_id, patch)
        terms = seller.payout_terms.with_defaults(self.settings)
        return _done(f"Give {seller.id} these terms. {terms.summary}", result_id=seller.id)

    async def _release_order(self, connection: Connection, order_id: str) -> ActionResult:
        case_id, journals = await self.seller_orders.release_early(connection, order_id)
        summary = f"End the return window and any hold of {order_id}."
        if case_id:
            summary += f" The aggregator has not settled its payment ({case_id}), and the seller is paid all the same."
        return _done(summary, journals)

    async def _pay(
        self, connection: Connection, approval_id: str, action: requests.ManualPayout
    ) -> ActionResult:
        payout, journals = await self.payouts.pay_by_hand(
            connection, approval_id, action.seller_id, action.amount_paise
        )
        (account,) = await BANK_ACCOUNTS.select(connection, "WHERE id = $1", payout.bank_account_id)
        where = f"{account.masked_number} at {account.ifsc} ({account.id})"
        summary = f"Pay {format_paise(action.amount_paise)} to {action.seller_id}, into {where}."
        return _done(summary, journals, payout.id)

    async def _refund_by_transfer(
        self, connection: Connection, approval_id: str, action: requests.RefundByTransfer
    ) -> ActionResult:
        request = BankAccountRequest(account_number=action.account_number, ifsc=action.ifsc)
        account = self.bank_accounts.draft(None, action.holder_name, request)
        if returned := await connection.fetchrow(
            _RETURNED_BY, action.refund_id, account.number_hash, account.ifsc
        ):
            why = f" ({returned['reason']})" if returned["reason"] else ""
            raise Invalid(
                "account_number",
                f"is the one that sent back {returned['id']}{why}. Ask the buyer for another",
            )
        payout, journals = await self.payouts.refund_by_transfer(
            connection, approval_id, action.refund_id, account
        )
        where = f'"{action.holder_name}", {account.masked_number} at {account.ifsc}'
        summary = f"Pay refund {action.refund_id}, {format_paise(payout.amount_paise)}, by bank transfer to {where}."
        return _done(summary, journals, payout.id)

    async def _verify_account(self, connection: Connection, action: requests.VerifyAccount) -> ActionResult:
        evidence = BankAccountRequest(account_number=action.account_number, ifsc=action.ifsc)
        account = await self.bank_accounts.verify_by_hand(
            connection, action.bank_account_id, evidence, action.name_at_bank
        )
        is_same = names.compare(account.holder_name, action.name_at_bank) is names.NameMatch.SAME
        return _done(
            f'Accept {account.masked_number} at {account.ifsc}, in the name "{action.name_at_bank}", as the '
            f'account of {account.seller_id}, "{account.holder_name}", with no penny drop.'
            + ("" if is_same else " The two names do not match.")
        )

    async def _change_seller(self, connection: Connection, action: requests.SellerChange) -> ActionResult:
        old = await self.sellers.require(action.seller_id)
        draft = self.sellers.draft(action.seller_id, action.seller)
        await save_sellers(connection, [draft], is_approved=True)
        new = draft.seller.with_invoice_details_of(old)
        changes = [
            f"{label} from {_shown(old, name)} to {_shown(new, name)}"
            for name, label in _SELLER_DETAILS.items()
            if getattr(old, name) != getattr(new, name)
            or (name == "masked_pan" and old.pan_key != new.pan_key)
        ]
        if (terms := old.payout_terms.changed_by(draft.terms)) != old.payout_terms:
            changes.append(f"its terms. {terms.with_defaults(self.settings).summary.removesuffix('.')}")
        return _done(
            f"Change {action.seller_id}: {'; '.join(changes) or 'nothing'}.", result_id=action.seller_id
        )


def _shown(seller: Seller, name: str) -> str:
    match value := getattr(seller, name):
        case bool():
            return "yes" if value else "no"
        case int():
            return f"{value / 100:g}%"
    return str(value or "none")


async def _add_rate(connection: Connection, action: requests.NewTaxRate, today: date) -> ActionResult:
    before = await read_rates(connection)
    request = RateRequest(**{name: getattr(action, name) for name in RateRequest.__struct_fields__})
    new = await add_rate(connection, request, today)
    old = before.on(new.effective_from, new.name)
    change = f"{RATE_TITLES[new.name]} is {new.shown} in place of {old.shown}"
    return _done(f'From {new.effective_from}, {change}, under "{new.rule}".')


async def _add_rule(
    connection: Connection, settings: Settings, approval_id: str, action: requests.NewBankRule
) -> ActionResult:
    """The rule takes its approval's id."""
    terms = {name: getattr(action, name) for name in BankRule.__struct_fields__ if name != "id"}
    await add_rule(connection, settings, BankRule(id=approval_id, **terms))
    account = f"{action.account}:{action.provider}" if action.provider else action.account
    gst = f", less GST at {action.gst_bps / 100:g}%" if action.gst_bps else ""
    return _done(
        f"From now on, book each unexplained {action.direction} of up to {format_paise(action.max_paise)} "
        f'whose narration has "{action.contains}" to {account}{gst}.',
        result_id=approval_id,
    )
