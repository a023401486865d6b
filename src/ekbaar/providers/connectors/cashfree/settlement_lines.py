"""Translating an event of Cashfree's reconciliation, from the API or the report, into a settlement line."""

from datetime import date
from functools import lru_cache

from ekbaar.infra.files.errors import BadValue
from ekbaar.providers.interface.settlements import LineKind, SettlementLine
from ekbaar.providers.toolkit.fields import code, text
from ekbaar.providers.toolkit.settlements import billed_and_unexplained, unreadable_line

# By the event's type and whether it is a credit. The API says REVERSAL where the report says REVERSE.
_KINDS = {
    ("payment", True): LineKind.PAYMENT,
    ("refund", False): LineKind.REFUND,
    ("refund_reversal", True): LineKind.REFUND_REVERSAL,
    ("chargeback", False): LineKind.CHARGEBACK,
    ("dispute", False): LineKind.CHARGEBACK,
    ("chargeback_reversal", True): LineKind.CHARGEBACK_REVERSAL,
    ("dispute_reversal", True): LineKind.CHARGEBACK_REVERSAL,
}
_UNPAID = ("failed", "pending", "cancelled")
_METHODS = {"upi": "upi", "card": "card", "net_banking": "netbanking", "wallet": "wallet", "app": "wallet"}


def line_of(
    batch_id: str,
    event_type: str,
    sale_type: str,
    status: str,
    event_id: str,
    amount_paise: int,
    fee_paise: int,
    gst_paise: int,
    net_paise: int | None,
    charge_id: str | None,
    order_id: str | None,
    occurred_on: date | None,
    payment_mode: str,
    remarks: object,
    row: int = 0,
) -> SettlementLine | None:
    """None if the event moved no money. A debit's amounts may come with a minus or without.

    The report has no refund id and neither source has a dispute id, so both are known by their payment.
    """
    kind, sign = _kind_and_sign(event_type, sale_type, status)
    if kind is None:
        return None
    if net_paise is None:
        is_void = code(status) in ("failed", "cancelled")
        return None if is_void else unreadable_line(batch_id, event_id, "it has no settlement amount")
    if sign < 0:
        amount_paise, net_paise = -abs(amount_paise), -abs(net_paise)
        fee_paise, gst_paise = abs(fee_paise), abs(gst_paise)
    elif amount_paise < 0:
        kind = LineKind.ADJUSTMENT  # A credit of less than nothing is no payment or reversal of ours.
    if not net_paise and not _moved_money(kind, status, amount_paise, fee_paise + gst_paise):
        return None
    if kind is not LineKind.PAYMENT and (net_paise == amount_paise or (not net_paise and sign < 0)):
        fee_paise = gst_paise = 0  # Those are the charges on its payment, which came with the payment.
    elif kind is not LineKind.PAYMENT and net_paise == amount_paise + fee_paise + gst_paise > 0:
        fee_paise, gst_paise = -fee_paise, -gst_paise  # given back with a reversal
    billed_paise, unexplained_paise = billed_and_unexplained(
        kind, amount_paise, fee_paise + gst_paise, net_paise
    )
    return SettlementLine(
        batch_id=batch_id,
        kind=kind,
        event_id=event_id,
        charge_id=charge_id,
        order_id=order_id,
        amount_paise=amount_paise,
        fee_paise=fee_paise,
        gst_paise=gst_paise,
        billed_paise=billed_paise,
        unexplained_paise=unexplained_paise,
        occurred_on=occurred_on,
        method=_method(payment_mode),
        note=text(remarks) or code(event_type) if kind is LineKind.ADJUSTMENT else None,
        row=row,
    )


def is_reversed(batch_status: object) -> bool:
    return code(batch_status) in ("failed", "reversed", "returned", "cancelled", "rejected")


def is_pending(batch_status: object) -> bool:
    return (code(batch_status) or "").startswith(("pending", "initiated", "processing"))


@lru_cache(maxsize=256)
def _kind_and_sign(event_type: str, sale_type: str, status: str) -> tuple[LineKind | None, int]:
    """A refund or a chargeback is debited while still pending, so only a payment's status counts."""
    name = (code(event_type) or "").replace("_reverse", "_reversal")
    if name == "settlement" or (name == "payment" and code(status) in _UNPAID):
        return None, 0
    if code(sale_type) not in ("credit", "debit"):
        raise BadValue(sale_type, "is neither CREDIT nor DEBIT.")
    is_credit = code(sale_type) == "credit"
    return _KINDS.get((name, is_credit), LineKind.ADJUSTMENT), 1 if is_credit else -1


def _moved_money(kind: LineKind, status: str, amount_paise: int, charges_paise: int) -> bool:
    """For an event whose net is zero."""
    if kind is LineKind.REFUND:
        return amount_paise != 0 and code(status) == "success"
    return amount_paise > 0 and (kind is LineKind.PAYMENT or amount_paise == charges_paise)


@lru_cache(maxsize=256)
def _method(payment_mode: str) -> str | None:
    """UPI_CREDIT_CARD is UPI, and CREDIT_CARD is a card."""
    mode = code(payment_mode)
    return next((method for word, method in _METHODS.items() if f"_{word}_" in f"_{mode}_"), mode)
