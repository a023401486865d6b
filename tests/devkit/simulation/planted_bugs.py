"""Bugs to put into the real code, each with the run that meets it and the invariant that it would break in life."""

from collections.abc import Callable
from datetime import date, timedelta
from typing import NamedTuple

from msgspec.structs import replace

from ekbaar.backoffice.queries import release_lines
from ekbaar.backoffice.recon.overdue_captures import OverdueCaptures
from ekbaar.backoffice.recovery.lost_bank_files import BankFileRecovery
from ekbaar.backoffice.recovery.lost_payouts import PayoutRecovery
from ekbaar.core.clock import Weekday
from ekbaar.devkit.oracle.cases import CASES
from ekbaar.devkit.oracle.invariants import BANK, BUYERS, DURABLE, SELLERS, SHOP, STUCK
from ekbaar.devkit.oracle.payout_lines import LINES
from ekbaar.devkit.oracle.tax import INVOICES, TAX
from ekbaar.devkit.oracle.terms import TERMS
from ekbaar.devkit.oracle.transfers import ACCOUNTS, OWED, STOPS
from ekbaar.devkit.simulation import run
from ekbaar.infra.db.shards.queries import HOME
from ekbaar.infra.events import outbox
from ekbaar.infra.events.outbox import emit
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import credit, debit
from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.errors import RefundTooLarge
from ekbaar.payments.records import Origin, Payment, PaymentStatus, SellerOrder, Source, Supply
from ekbaar.payments.requests import SellerOrderRequest
from ekbaar.payments.rule_runner import RuleRunner
from ekbaar.payments.rules import charges, checkouts, releases, results, withholding
from ekbaar.payments.rules.refunds import after_restore, planning, provider_results, requesting
from ekbaar.payouts import gate, terms
from ekbaar.payouts.bank_files import rules as bank_file_rules
from ekbaar.payouts.fees import FeeKind, SellerFees
from ekbaar.payouts.rules import transitions as payout_transitions
from ekbaar.payouts.service import Payouts
from ekbaar.providers.connectors.cashfree import webhooks as cashfree_events
from ekbaar.providers.connectors.razorpay import webhooks as razorpay_events
from ekbaar.providers.connectors.razorpay.payouts import RazorpayX
from ekbaar.providers.interface.errors import OutcomeUnknown
from ekbaar.tax import calculator, gst, tcs, tds
from ekbaar.tax.deductions import Head, Service
from ekbaar.tax.rates import Rates
from tests.devkit.simulation.short_runs import (
    FAULTS,
    FILES,
    INCIDENTS,
    MONTH_END,
    RESTORE,
    STAFF,
    TRADE,
    YEAR_END,
    ShortRun,
)


class Bug(NamedTuple):
    plant: Callable
    run: ShortRun
    invariant: str
    words: str  # of the oracle's, where the invariant alone would not show that it saw this bug


BUGS: dict[str, Bug] = {}


def planted(short_run, invariant, words=""):
    def register(plant):
        BUGS[plant.__name__] = Bug(plant, short_run, invariant, words)

    return register


def nothing(*_, **__):
    return None


def drop_trigger(patch, name, table):
    """The database holds the rule too, and would stop the bug before the oracle could see it."""
    real = run._prepare

    async def prepare(database, shards):
        await real(database, shards)
        async with database.connection() as connection:
            await connection.execute(f"DROP TRIGGER {name} ON {table}")

    patch.setattr(run, "_prepare", prepare)


def wrap(patch, owner, name, wrapper):
    """`wrapper` is given the real function, and then its arguments."""
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *arguments, **named: wrapper(real, *arguments, **named))


def reword(patch, owner, name, right, wrong):
    """For a rule that is written in SQL."""
    assert right in getattr(owner, name)
    patch.setattr(owner, name, getattr(owner, name).replace(right, wrong))


async def no_differences(*_, **__):
    for batch in ():
        yield batch


# Payments and refunds


@planted(FAULTS, SHOP)
def a_timeout_is_treated_as_failure(patch):
    real = results.fail_check

    def fail_check(change, attempt, lease, error):
        real(change, attempt, lease, error)
        attempt = change.aggregate.get(Payment, attempt.id)
        if attempt.status is PaymentStatus.PENDING and attempt.next_action_issued:
            charges._fail(change, attempt, "timed_out")
            change.emit("payment.failed", attempt)

    patch.setattr(results, "fail_check", fail_check)


@planted(TRADE, BUYERS)
def refunds_have_no_cap(patch):
    real_ask = requesting.request_refund

    def ask(change, payment, request):
        try:
            return real_ask(change, payment, request)
        except RefundTooLarge:
            paise = request.amount_paise
            refund = requesting.create(change, payment, paise, Origin.SHOP, Source.SALE, None)
            seller = accounts.seller_held(
                change.aggregate.get(SellerOrder, request.seller_order_id).seller_id
            )
            change.book(
                "refund_asked", refund.id, [debit(seller, paise), credit(accounts.BUYER_PAYABLE, paise)]
            )
            change.bind_key(refund.id)
            return refund.id, False

    patch.setattr(requesting, "request_refund", ask)
    drop_trigger(patch, "within_capture", "refunds")


@planted(FAULTS, SELLERS)
def a_payout_is_retried_under_a_new_reference(patch):
    real = RazorpayX.send_payout

    async def send_payout(connector, reference, body):
        try:
            return await real(connector, reference, body)
        except OutcomeUnknown:
            another = f"{reference}x"
            return replace(
                await real(connector, another, body.replace(reference, another)), reference=reference
            )

    patch.setattr(RazorpayX, "send_payout", send_payout)


@planted(FAULTS, SHOP)
def events_are_sent_outside_the_transaction(patch):
    real, unsent = RuleRunner._commit, {}

    async def put_aside(connection, events):
        unsent.update({event.id: event for event in events if event.checkout_id})
        await emit(connection, [event for event in events if not event.checkout_id])

    async def commit_then_emit(unit_of_work, batch):
        await real(unit_of_work, batch)
        changes = [change for change in batch._changes if change.order_id in batch.saved]
        if events := [unsent.pop(event.id) for change in changes for event in change.events]:
            async with unit_of_work._shards.home.transaction() as connection:
                await emit(connection, events)

    patch.setattr(outbox, "emit", put_aside)
    patch.setattr(RuleRunner, "_commit", commit_then_emit)


@planted(FAULTS, BUYERS)
def webhook_signatures_are_not_checked(patch):
    patch.setattr(razorpay_events, "require_signature", nothing)
    patch.setattr(cashfree_events, "require_signature", nothing)


@planted(FAULTS, BUYERS)
def idempotency_keys_are_ignored(patch):
    patch.setattr(CheckoutChange, "bind_key", nothing)


@planted(TRADE, BUYERS)
def surplus_money_is_kept(patch):
    patch.setattr(requesting, "refund_surplus", nothing)


@planted(MONTH_END, TAX)
def tax_is_rounded_down(patch):
    patch.setattr(calculator, "share", lambda paise, part, whole: paise * part // whole)


@planted(TRADE, SELLERS)
def a_returned_payout_stays_paid(patch):
    patch.setattr(payout_transitions, "mark_returned", nothing)


@planted(MONTH_END, BANK)
def payout_fees_are_not_booked(patch):
    patch.setattr(payout_transitions, "book_fees", nothing)


@planted(MONTH_END, STUCK)
def a_refund_is_never_put_on_the_queue(patch):
    real = requesting.create
    patch.setattr(requesting, "create", lambda change, *more: change.update(real(change, *more), due_at=None))


@planted(MONTH_END, DURABLE)
def a_delivery_is_acknowledged_and_not_stored(patch):
    patch.setattr(releases, "deliver", nothing)


@planted(MONTH_END, CASES, "refund_failed")
def a_refund_that_went_through_raises_an_alarm(patch):
    def succeed(real, change, refund):
        provider_results._open_failed(change, refund, "")
        real(change, refund)

    wrap(patch, provider_results, "succeed", succeed)


# Lines and store credit


def change_lines(patch, change):
    def draft_line(real, *arguments, **named):
        return real(
            *(change(each) if isinstance(each, SellerOrderRequest) else each for each in arguments), **named
        )

    wrap(patch, checkouts, "draft_line", draft_line)


@planted(TRADE, INVOICES)
def shipping_bears_commission(patch):
    change_lines(
        patch, lambda line: replace(line, supply=Supply.GOODS) if line.supply is Supply.SHIPPING else line
    )


@planted(TRADE, SELLERS)
def a_lines_own_commission_is_ignored(patch):
    change_lines(patch, lambda line: replace(line, commission_paise=None))


@planted(TRADE, OWED)
def the_return_window_is_skipped(patch):
    change_lines(patch, lambda line: replace(line, return_window_days=0))


@planted(TRADE, TAX, "tcs_payable")
def a_supply_under_section_9_5_bears_tcs(patch):
    patch.setattr(withholding, "_is_in_gstr8", lambda *_: True)


@planted(TRADE, TAX, "tds_payable")
def the_delivery_fee_bears_no_tds(patch):
    patch.setattr(withholding, "split", lambda paise, weights: [0] * len(weights))


@planted(TRADE, BUYERS, "coupon")
def a_coupon_falls_on_the_dearest_line(patch):
    wrap(
        patch,
        checkouts,
        "split",
        lambda real, paise, weights: real(paise, [each == max(weights) for each in weights]),
    )


@planted(TRADE, BUYERS, "as store credit")
def store_credit_is_refunded_as_money(patch):
    patch.setattr(planning, "share", lambda paise, part, whole: min(paise, part))


# Fees, reserves and schedules


@planted(TRADE, TAX, "gst_payable")
def a_fee_is_charged_as_a_penalty_with_no_gst(patch):
    def charge(real, fees, actor, application, new):
        return real(
            fees, actor, application, replace(new, request=replace(new.request, kind=FeeKind.PENALTY))
        )

    wrap(patch, SellerFees, "charge", charge)


@planted(TRADE, TERMS, "reserve left at most")
def no_reserve_is_kept(patch):
    patch.setattr(terms, "share", lambda *_: 0)


@planted(RESTORE, TERMS, "reserve holds")
def a_reserve_counts_only_the_first_shard(patch):
    patch.setattr(
        terms, "fetch_all", lambda connection, query, *more: connection.fetch(HOME.sql(query), *more)
    )


@planted(TRADE, TERMS, "none of its days")
def a_sellers_days_are_ignored(patch):
    async def every_day(*_):
        return set(Weekday)

    patch.setattr(terms, "_weekdays_due", every_day)


@planted(STAFF, TERMS, "under its minimum")
def a_small_balance_does_not_wait(patch):
    patch.setattr(terms, "_SMALL_BALANCE_WAITS", timedelta())


# Tax, invoices and payout lines


@planted(MONTH_END, TAX, "tds_payable")
def tds_is_not_caught_up_past_the_threshold(patch):
    reword(patch, tds, "_DIFFERENCES", "THEN sum(waivable_paise)", "THEN 0")


@planted(MONTH_END, TAX, "tds_payable")
def tds_that_was_deposited_is_given_back(patch):
    reword(patch, tds, "_DIFFERENCES", "WHERE month < $1", "WHERE false")


@planted(YEAR_END, TAX, "tds_payable")
def totals_do_not_start_again_in_april(patch):
    patch.setattr(tds, "start_of_financial_year", lambda day: date(2020, 4, 1))


@planted(YEAR_END, TAX, "tds_payable")
def a_return_of_last_years_sale_gives_tds_back(patch):
    patch.setattr(withholding, "start_of_financial_year", lambda day: date(2020, 4, 1))


@planted(TRADE, TAX, "tcs_payable")
def tcs_is_not_trued_up(patch):
    patch.setattr(tcs, "differences", no_differences)


@planted(TRADE, TAX, "gst_payable")
def gst_is_not_trued_up(patch):
    patch.setattr(gst, "_changes", lambda *_: iter(()))


@planted(TRADE, INVOICES)
def fees_are_invoiced_as_commission(patch):
    def draft(real, month, bill):
        drafted = real(month, bill)
        return replace(drafted, items=[replace(each, service=Service.COMMISSION) for each in drafted.items])

    wrap(patch, gst, "_draft", draft)


@planted(MONTH_END, LINES, "is listed as")
def a_payout_lists_tcs_as_tds(patch):
    patch.setitem(release_lines.KIND_OF_HEAD, Head.TCS_IGST, release_lines.LineKind.TDS)


# Approvals and withdrawn imports


@planted(STAFF, TERMS, "a checker had approved")
def a_payout_by_hand_is_rounded_up(patch):
    wrap(patch, Payouts, "pay_by_hand", lambda real, *more: real(*more[:-1], more[-1] + 100 - more[-1] % 100))


@planted(STAFF, SELLERS, "by_hand has earned")
def the_seller_bears_goodwill(patch):
    wrap(
        patch,
        planning,
        "requested_shares",
        lambda real, cart, request: real(cart, replace(request, borne_by="seller")),
    )


@planted(STAFF, TAX, "tds_payable")
def a_new_rate_applies_before_its_day(patch):
    wrap(patch, Rates, "on", lambda real, rates, day, name: real(rates, day + timedelta(days=30), name))


@planted(STAFF, SELLERS, "does not count as paid")
def withdrawing_a_statement_leaves_its_payout_returned(patch):
    patch.setattr(payout_transitions, "undo_statement", nothing)


# Bank files, Cashfree's wallet and restores


@planted(FILES, SELLERS, "does not have it")
def a_line_that_the_bank_rejected_is_taken_for_paid(patch):
    def apply_response(real, transfer, result, *more, **named):
        if result.verdict == "rejected":
            result = replace(result, verdict="paid", utr="AXISN00000000009")
        return real(transfer, result, *more, **named)

    wrap(patch, bank_file_rules, "apply_response", apply_response)


@planted(FILES, SELLERS, "It has received")
def a_file_that_was_paid_twice_costs_its_sellers_nothing(patch):
    patch.setattr(payout_transitions, "_overpaid", lambda payout: accounts.SUSPENSE)


@planted(FILES, SELLERS, "It has received")
def a_recovered_file_is_booked_to_one_seller(patch):
    def rebook(real, recovery, connection, file, line, old, known, number_hash):
        known = {key: (account_id, "s0") for key, (account_id, _) in known.items()}
        return real(recovery, connection, file, line, old, known, number_hash)

    wrap(patch, BankFileRecovery, "_rebook", rebook)


@planted(RESTORE, BANK)
def a_payout_from_the_wallet_is_booked_to_the_main_account(patch):
    patch.setattr(payout_transitions, "_bank", lambda payout: accounts.bank("main"))


@planted(RESTORE, BUYERS)
def a_refund_that_a_restore_lost_is_made_again(patch):
    patch.setattr(after_restore, "find_recovered_refund", nothing)
    patch.setattr(after_restore, "find_repeated_request", nothing)


@planted(RESTORE, SELLERS)
def a_payout_that_a_restore_lost_is_not_booked(patch):
    async def ignore(*_):
        return None

    patch.setattr(PayoutRecovery, "recover", ignore)


# The checks before each send


@planted(INCIDENTS, OWED, "when unsettled was owed")
def an_overdue_capture_is_paid_out(patch):
    async def keep_in_step(_):
        return None

    patch.setattr(OverdueCaptures, "update_withheld_orders", keep_in_step)


GATE_CHECKS = {
    "not_frozen": (STOPS, "money was frozen"),
    "not_paused": (STOPS, "it was paused"),
    "proved_by_entries": (OWED, "when corruption was owed"),
    "same_verified_account": (ACCOUNTS, "had replaced that account"),
    "still_owed": (OWED, "when refund was owed"),
}


def gate_without(check):
    def plant(patch):
        patch.delitem(gate.CHECKS, check)
        if GATE_CHECKS[check][0] == OWED:
            drop_trigger(patch, "proved", "payouts")

    return Bug(plant, INCIDENTS, *GATE_CHECKS[check])


BUGS |= {f"the_gate_lacks_{check}": gate_without(check) for check in GATE_CHECKS}
