"""Erasing the buyer's personal data from a checkout. What was bought, paid and refunded stays."""

from msgspec.structs import replace

from ekbaar.payments.change import CheckoutChange
from ekbaar.payments.records import Checkout, CheckoutStatus, Dispute, IssuedAction, Payment

ERASED = "(erased)"


def erase_buyer(change: CheckoutChange, checkout: Checkout) -> bool:
    """False if it is too soon. An aggregator starts no payment without contacts, and a dispute needs its evidence."""
    aggregate = change.aggregate
    if checkout.status is CheckoutStatus.OPEN or any(each.is_undecided for each in aggregate.all(Dispute)):
        return False
    change.update(
        checkout,
        buyer_id=ERASED,
        phone_hash=None,
        email_hash=None,
        contacts_ciphertext=None,
        device_id=None,
        account_created_at=None,
    )
    for payment in aggregate.all(Payment):
        if payment.next_action:  # It fills in the aggregator's page, which a closed checkout never opens.
            change.update(payment, next_action=IssuedAction(payment.next_action.kind))
    for dispute in aggregate.all(Dispute):
        if dispute.answer and dispute.answer.action == "contest":
            change.update(dispute, answer=replace(dispute.answer, summary=ERASED))
    return True
