"""Translating a row of Razorpay's reconciliation, from the API or the report, into a settlement line."""

from datetime import date

from ekbaar.providers.interface.settlements import LineKind, SettlementLine
from ekbaar.providers.toolkit.fields import text
from ekbaar.providers.toolkit.settlements import billed_and_unexplained, unreadable_line


def line_of(
    batch_id: str,
    entity: str,
    entity_id: str,
    amount_paise: int,
    fee_paise: int,
    gst_paise: int,
    net_paise: int | None,
    order_id: str | None,
    dispute_id: str | None,
    occurred_on: date | None,
    method: str | None,
    description: object,
    row: int = 0,
) -> SettlementLine | None:
    """None if the row moved no money. `amount_paise` has no sign, and `fee_paise` has no GST in it.

    The report does not name the payment that a refund or a dispute is about, so only its order is kept.
    """
    charges_paise = fee_paise + gst_paise
    if entity == "settlement":
        return None
    if net_paise is None:
        return (
            unreadable_line(batch_id, entity_id, "it has neither a debit nor a credit")
            if amount_paise
            else None
        )
    if abs(net_paise + charges_paise) == amount_paise and (net_paise or entity != "refund"):
        is_credit = net_paise + charges_paise > 0
    elif net_paise or (amount_paise and entity in ("payment", "refund")):
        is_credit = entity == "payment" or net_paise > 0
    else:
        return None
    gross_paise = amount_paise if is_credit else -amount_paise
    if not (gross_paise or net_paise):
        return None

    charge_id = refund_id = note = None
    if entity == "payment" and is_credit:
        # A payment gains a dispute's id later on, and must not then look like another line.
        kind, charge_id, dispute_id = LineKind.PAYMENT, entity_id, None
    elif entity == "refund":
        kind, refund_id = LineKind.REFUND_REVERSAL if is_credit else LineKind.REFUND, entity_id
        dispute_id = None
    elif dispute_id and gross_paise and entity in ("adjustment", "dispute", "chargeback"):
        kind = LineKind.CHARGEBACK_REVERSAL if is_credit else LineKind.CHARGEBACK
    else:
        kind, note = LineKind.ADJUSTMENT, text(description) or text(entity)
    billed_paise, unexplained_paise = billed_and_unexplained(kind, gross_paise, charges_paise, net_paise)
    return SettlementLine(
        batch_id=batch_id,
        kind=kind,
        event_id=entity_id,
        charge_id=charge_id,
        order_id=order_id,
        refund_id=refund_id,
        dispute_id=dispute_id,
        amount_paise=gross_paise,
        fee_paise=fee_paise,
        gst_paise=gst_paise,
        billed_paise=billed_paise,
        unexplained_paise=unexplained_paise,
        occurred_on=occurred_on,
        method=method,
        note=note,
        row=row,
    )
