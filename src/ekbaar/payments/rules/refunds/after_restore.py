"""Matching a refund that a database restore lost with a request that asks for it again.

A restore loses idempotency keys too. So a refund's id ends in a digest of its key, and the aggregator, which stores
the refund under that id, keeps the key for us. Under another key, the same amount may be that refund or a second
one. We never guess: the request is refused, or waits for a person if it was accepted already.
"""

import re
from base64 import b32hexencode
from collections.abc import Sequence
from datetime import timedelta
from hashlib import sha256
from typing import NamedTuple

from ekbaar.core.money import format_paise
from ekbaar.payments.aggregate import CheckoutAggregate
from ekbaar.payments.change import CaseType, CheckoutChange
from ekbaar.payments.errors import RefundMayBeRepeat
from ekbaar.payments.records import Origin, Payment, Refund, RefundAttempt, RefundStatus, WaitReason
from ekbaar.payments.requests import RefundRequest
from ekbaar.payments.rules.refunds.planning import requested_paise

# A recovered refund's reason, until somebody asks for it again.
RECOVERED_REASON = "Found at the aggregator after the database was restored."

_REFERENCE = re.compile(r"(ref_[0-9a-z]{28})(?:r([0-9]{1,2}))?")
_DIGEST_LENGTH = 16  # all of an id that is not its time and shard
# The suffix of an automatic refund's id. Nothing else at the aggregator shows that a payment was surplus.
_SURPLUS = "surplus"
# As long as a key is kept, and so as long as a shop may repeat a request.
_REPEATED_WITHIN = timedelta(days=30)


class ParsedReference(NamedTuple):
    reference: str
    refund_id: str
    number: int


def parse_reference(reference: str | None) -> ParsedReference | None:
    """None unless it is of the form that we send."""
    match = _REFERENCE.fullmatch(reference or "")
    return ParsedReference(match[0], match[1], int(match[2] or 1)) if match else None


def new_refund_id(change: CheckoutChange) -> str:
    refund_id, digest = change.new_id("ref"), _key_digest(change)
    return refund_id[:-_DIGEST_LENGTH] + digest if digest else refund_id


def new_surplus_refund_id(change: CheckoutChange) -> str:
    return change.new_id("ref")[: -len(_SURPLUS)] + _SURPLUS


def is_surplus_reference(reference: str | None) -> bool:
    sent = parse_reference(reference)
    return sent is not None and sent.refund_id.endswith(_SURPLUS)


def find_refund(aggregate: CheckoutAggregate, refund_id: str) -> Refund | None:
    """The refund with this id, or the one to which an attempt under this id has been attached."""
    attempts = [each for each in aggregate.all(RefundAttempt) if each.reference.startswith(refund_id)]
    return aggregate.find(Refund, attempts[0].refund_id if attempts else refund_id)


def find_repeated_request(
    change: CheckoutChange, refund_id: str, amount_paise: int, idle: Sequence[Refund]
) -> Refund | None:
    """For a lost refund that the aggregator has just reported: the refund that has been requested in its place.

    Any that only might be is held for a person.
    """
    alike = [
        each
        for each in idle
        if each.id > refund_id and each.amount_paise == amount_paise and each.origin is not Origin.PROVIDER
    ]
    for refund in alike:
        if refund.id[-_DIGEST_LENGTH:] == refund_id[-_DIGEST_LENGTH:] or refund.origin is Origin.AUTOMATIC:
            change.close_case(CaseType.REFUND_REPEATED, refund.id, "It had been paid before the restore.")
            return refund
    if alike and 2 * amount_paise > change.aggregate.payment_of(alike[0]).amount_paise:
        return alike[0]  # There could not be two.
    for refund in alike:
        _hold(change, refund, refund_id)
    return None


def find_recovered_refund(change: CheckoutChange, payment: Payment, request: RefundRequest) -> Refund | None:
    """For a request whose key we do not have: the recovered refund that it repeats, if any."""
    aggregate, digest = change.aggregate, _key_digest(change)
    recent = [
        each for each in aggregate.refunds_of(payment) if change.now - each.created_at < _REPEATED_WITHIN
    ]
    for refund in recent:
        found = [
            parse_reference(each.reference) for each in aggregate.attempts_of(refund) if each.body is None
        ]
        if digest and any(each and each.refund_id.endswith(digest) for each in found):
            return refund
    unmatched = [
        each.id
        for each in recent
        if each.origin is Origin.PROVIDER
        and each.reason == RECOVERED_REASON
        and 0 <= requested_paise(request) - each.amount_paise <= aggregate.checkout.store_credit_paise
        and each.status is not RefundStatus.CANCELLED
    ]
    if unmatched and request.in_addition_to not in unmatched:
        raise RefundMayBeRepeat(unmatched[-1], aggregate.get(Refund, unmatched[-1]).amount_paise)
    return None


def _hold(change: CheckoutChange, refund: Refund, recovered_id: str) -> None:
    if refund.status is RefundStatus.PENDING:
        change.update(refund, pending_reason=WaitReason.MAY_BE_REPEAT)
    change.update(refund, due_at=None)
    change.open_case(
        CaseType.REFUND_REPEATED,
        refund.id,
        refund.amount_paise,
        f"{format_paise(refund.amount_paise)} was refunded as {recovered_id} before the database was restored. "
        f"Refund {refund.id} is for the same amount under another key, and waits. Retry it if a second refund was "
        "meant, and otherwise cancel it.",
        ours={"refund_id": refund.id, "forgotten_refund_id": recovered_id},
        theirs={},
    )


def _key_digest(change: CheckoutChange) -> str | None:
    if change.key is None:
        return None
    digest = sha256(repr((change.key.application, change.key.key)).encode()).digest()
    return b32hexencode(digest).decode().lower()[:_DIGEST_LENGTH]
