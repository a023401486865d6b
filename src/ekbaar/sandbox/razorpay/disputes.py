"""Disputes, and the documents with which a merchant contests them."""

from typing import Annotated, Literal

from msgspec import Meta, structs, to_builtins

from ekbaar.sandbox.razorpay import entities, refunds
from ekbaar.sandbox.razorpay.conventions import Fields, Paging, body_of, find
from ekbaar.sandbox.razorpay.errors import invalid, refused
from ekbaar.sandbox.razorpay.events import emit
from ekbaar.sandbox.razorpay.state import Dispute, Document, State
from ekbaar.sandbox.scripted_payments import ActionResult, DisputeStanding, MoveDispute
from ekbaar.sandbox.wire import Json, MissingField, Request, decode_text_fields

_RESPONSE_SECONDS = 7 * 24 * 60 * 60
_MIME_TYPES = ("image/jpg", "image/jpeg", "image/png", "application/pdf")
_MIME_TYPES_BY_SUFFIX = {
    "jpg": "image/jpeg",
    "jpeg": "image/jpeg",
    "png": "image/png",
    "pdf": "application/pdf",
}


class _NewDocument(Fields):
    purpose: Literal["dispute_evidence"]


class _OtherProof(Fields):
    type: str
    document_ids: list[str]


class _Contest(Fields, omit_defaults=True):
    action: Literal["draft", "submit"] = "draft"
    amount: Annotated[int, Meta(ge=0)] | None = None
    summary: Annotated[str, Meta(max_length=1000)] | None = None
    shipping_proof: list[str] | None = None
    billing_proof: list[str] | None = None
    cancellation_proof: list[str] | None = None
    customer_communication: list[str] | None = None
    proof_of_service: list[str] | None = None
    explanation_letter: list[str] | None = None
    refund_confirmation: list[str] | None = None
    access_activity_log: list[str] | None = None
    refund_cancellation_policy: list[str] | None = None
    term_and_conditions: list[str] | None = None
    others: list[_OtherProof] | None = None

    def document_ids(self) -> list[str]:
        lists = [getattr(self, proof) or [] for proof in entities.PROOFS]
        lists += [other.document_ids for other in self.others or []]
        return [document_id for each in lists for document_id in each]


def fetch(state: State, request: Request) -> Json:
    return entities.dispute(find(state.disputes, request.params["id"]))


def search(state: State, request: Request) -> Json:
    if state.quirks.now.disputes_unpaged:
        decode_text_fields(request.query, Fields)
    return decode_text_fields(request.query, Paging).page(state.disputes.newest_first(), entities.dispute)


def accept(state: State, request: Request) -> Json:
    dispute = _find_answerable(state, request)
    body_of(request, Fields)
    _move(state, dispute, structs.replace(dispute.standing, status="lost"))
    return entities.dispute(dispute)


def contest(state: State, request: Request) -> Json:
    """A draft is only saved. Nothing reaches the bank until `action` is `submit`."""
    dispute = _find_answerable(state, request)
    asked = body_of(request, _Contest)
    if (asked.amount or 0) > dispute.standing.amount_paise:
        raise invalid("contest amount cannot be greater than dispute amount", "amount")
    if any(state.documents.get(each) is None for each in asked.document_ids()):
        raise invalid("Invalid file id provided or merchant is unauthorized to access the fileId(s) provided")
    evidence = dispute.evidence | to_builtins(structs.replace(asked, action="draft"))
    if asked.action == "submit" and not any(evidence.get(proof) for proof in (*entities.PROOFS, "others")):
        raise invalid("At least one document is needed to submit evidence.")

    dispute.evidence = evidence
    state.disputes.put(dispute.id, dispute)
    if asked.action == "submit":
        dispute.evidence["submitted_at"] = state.now()
        _move(state, dispute, structs.replace(dispute.standing, status="under_review"))
    return entities.dispute(dispute)


def upload_document(state: State, request: Request) -> Json:
    decode_text_fields(request.form, _NewDocument)
    file = request.uploads.get("file")
    if file is None or not file.size_bytes:
        raise MissingField("file")
    # The official SDK sends no content type with the file.
    by_suffix = _MIME_TYPES_BY_SUFFIX.get(file.name.rpartition(".")[2].lower())
    mime_type = file.content_type if file.content_type in _MIME_TYPES else by_suffix
    if mime_type is None:
        raise invalid("The file must be a JPEG, PNG or PDF.", "file")
    document = Document(state.new_id("doc"), file.name, mime_type, file.size_bytes, state.now())
    state.documents.put(document.id, document)
    return entities.document(document)


def fetch_document(state: State, request: Request) -> Json:
    return entities.document(find(state.documents, request.params["id"]))


def apply_action(state: State, action: MoveDispute) -> ActionResult:
    payment = action.payment_among(state.captures(state.order_for(action.reference)))
    dispute = action.dispute_among(state.disputes_by_payment[payment.id])
    standing = action.applied_to(dispute.standing if dispute else None, payment.amount_paise)
    if dispute is None:
        opened = structs.replace(standing, status="open")
        dispute = Dispute(
            state.new_id("disp"), payment.id, opened, state.now() + _RESPONSE_SECONDS, state.now()
        )
        _publish(state, dispute)
    _move(state, dispute, standing)
    return ActionResult(dispute.id, standing.status)


def _find_answerable(state: State, request: Request) -> Dispute:
    dispute = find(state.disputes, request.params["id"])
    if dispute.standing.status != "open":
        raise refused(f"Action not allowed when dispute is in {dispute.standing.status} status.")
    if state.now() > dispute.respond_by:
        raise refused("Action not allowed as deadline to respond has elapsed.")
    return dispute


def _move(state: State, dispute: Dispute, standing: DisputeStanding) -> None:
    if standing == dispute.standing:
        return
    dispute.standing = standing
    if standing.status == "open":
        dispute.respond_by = state.now() + _RESPONSE_SECONDS
    payment = state.payments[dispute.payment_id]
    if dispute.paid_by_refund == "none" and standing.is_payable_from(payment.refundable_paise):
        dispute.paid_by_refund = way = state.quirks.now.dispute_refund
        if way != "none":
            refunds.pay_dispute(state, payment, dispute, is_debited=way != "dispute_debited")
    _publish(state, dispute)


def _publish(state: State, dispute: Dispute) -> None:
    payment = state.payments[dispute.payment_id]
    state.disputes.put(dispute.id, dispute)
    debited_paise = dispute.standing.debit_of(dispute.deducted_paise, dispute.paid_by_refund)
    state.cycle.deduct("chargebacks", dispute.id, state.as_sale(payment), debited_paise)
    event = "created" if dispute.standing.status == "open" else dispute.standing.status
    emit(state, f"payment.dispute.{event}", payment, dispute=entities.dispute(dispute))
