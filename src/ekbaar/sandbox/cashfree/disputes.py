"""Disputes. Uploading a document is all there is to contesting one."""

from datetime import timedelta
from typing import Annotated

from msgspec import Meta, Struct, structs

from ekbaar.sandbox.cashfree import entities, refunds
from ekbaar.sandbox.cashfree.conventions import find
from ekbaar.sandbox.cashfree.errors import refused
from ekbaar.sandbox.cashfree.events import emit_dispute
from ekbaar.sandbox.cashfree.state import Dispute, Evidence, State
from ekbaar.sandbox.scripted_payments import ActionResult, DisputeStanding, DisputeStatus, MoveDispute
from ekbaar.sandbox.wire import BadField, Json, MissingField, Request, decode_text_fields

_TIME_TO_RESPOND = timedelta(days=7)
_MAX_FILE_BYTES = 20 * 1024 * 1024
_FILE_SUFFIXES = (".jpeg", ".jpg", ".png", ".pdf")
_STAGES: dict[DisputeStatus, str] = {
    "open": "CREATED",
    "under_review": "UNDER_REVIEW",
    "won": "MERCHANT_WON",
    "lost": "MERCHANT_LOST",
}


class _NewDocument(Struct):
    doc_type: Annotated[str, Meta(min_length=1)]


def fetch(state: State, request: Request) -> Json:
    return entities.dispute(state, find(state.disputes, request, "dispute"))


def of_order(state: State, request: Request) -> list[Json]:
    disputes = state.disputes_by_order[find(state.orders, request, "order").id]
    return [entities.dispute(state, each) for each in disputes]


def of_payment(state: State, request: Request) -> list[Json]:
    payment = find(state.payments, request, "payment")
    disputes = state.disputes_by_order[payment.order_id]
    return [entities.dispute(state, each) for each in disputes if each.payment_id == payment.id]


def accept(state: State, request: Request) -> Json:
    dispute = _find_answerable(state, request)
    _move(state, dispute, structs.replace(dispute.standing, status="lost"), "MERCHANT_ACCEPTED")
    return entities.dispute(state, dispute)


def upload_document(state: State, request: Request) -> list[Json]:
    dispute = _find_answerable(state, request)
    asked = decode_text_fields(request.form, _NewDocument)
    file = request.uploads.get("file")
    if file is None or not file.size_bytes:
        raise MissingField("file")
    if file.size_bytes > _MAX_FILE_BYTES or not file.name.lower().endswith(_FILE_SUFFIXES):
        raise BadField("file", "should be a jpeg, jpg, png or pdf of at most 20 MB")
    dispute.evidence.append(Evidence(int(state.shared.ids.numeric()), file.name, asked.doc_type))
    _move(state, dispute, structs.replace(dispute.standing, status="under_review"), "DOCS_RECEIVED")
    return [entities.dispute(state, dispute)]


def apply_action(state: State, action: MoveDispute) -> ActionResult:
    payment = action.payment_among(state.successes(action.reference))
    dispute = action.dispute_among(
        [each for each in state.disputes_by_order[action.reference] if each.payment_id == payment.id]
    )
    standing = action.applied_to(dispute.standing if dispute else None, payment.amount_paise)
    if dispute is None:
        now = state.now()
        dispute = Dispute(
            id=state.shared.ids.numeric(),
            order_id=payment.order_id,
            payment_id=payment.id,
            standing=structs.replace(standing, status="open"),
            stage=_STAGES["open"],
            created_at=now,
            updated_at=now,
            respond_by=now + _TIME_TO_RESPOND,
        )
        _publish(state, dispute)
    if (standing, _STAGES[standing.status]) != (dispute.standing, dispute.stage):
        _move(state, dispute, standing, _STAGES[standing.status])
    return ActionResult(dispute.id, dispute.shown_status)


def _find_answerable(state: State, request: Request) -> Dispute:
    dispute = find(state.disputes, request, "dispute")
    if dispute.stage not in ("CREATED", "DOCS_RECEIVED"):
        raise refused(
            400, "dispute_status_invalid", f"not allowed on a dispute that is {dispute.shown_status}"
        )
    if state.now() > dispute.respond_by:
        raise refused(400, "dispute_status_invalid", "the time to respond has passed")
    return dispute


def _move(state: State, dispute: Dispute, standing: DisputeStanding, stage: str) -> None:
    dispute.standing, dispute.stage = standing, stage
    # Real steps are days apart, so `updated_at` orders them. A test may take several in one second.
    dispute.updated_at = max(state.now(), dispute.updated_at + timedelta(seconds=1))
    if standing.status == "open":
        dispute.respond_by = state.now() + _TIME_TO_RESPOND
    payment = state.payments[dispute.payment_id]
    if dispute.paid_by_refund == "none" and standing.is_payable_from(
        refunds.refundable_paise(state, payment)
    ):
        dispute.paid_by_refund = way = state.quirks.now.dispute_refund
        if way != "none":
            refunds.pay_dispute(state, payment, standing.amount_paise, is_debited=way != "dispute_debited")
    _publish(state, dispute)


def _publish(state: State, dispute: Dispute) -> None:
    state.disputes.put(dispute.id, dispute)
    debited_paise = dispute.standing.debit_of(dispute.deducted_paise, dispute.paid_by_refund)
    state.cycle.deduct("chargebacks", dispute.id, state.as_sale(dispute.payment_id), debited_paise)
    event = {"open": "CREATED", "under_review": "UPDATED"}.get(dispute.standing.status, "CLOSED")
    emit_dispute(state, dispute, f"DISPUTE_{event}")
