"""The id of each pay-in event, derived from facts that survive a database restore."""

from ekbaar.infra.events.ids import event_id
from ekbaar.infra.events.outbox import EventType
from ekbaar.payments.aggregate import CheckoutAggregate, Record
from ekbaar.payments.records import Checkout, Dispute, Payment, Refund
from ekbaar.providers.interface.gateway import RefundState


def event_id_for(event_type: EventType, aggregate: CheckoutAggregate, record: Record) -> str:
    match record:
        case Payment() if event_type is EventType.PAYMENT_SUCCEEDED:
            # An order is fulfilled once, even if it is reopened after a restore and another payment pays it. Only the
            # shop's order id survives that, and it has no timestamp.
            return event_id(event_type, None, aggregate.checkout.order_id)
        case Payment():
            return event_id(event_type, record.attempt_id, record.charge_id)
        case Refund():
            # The aggregator keeps each attempt's reference, even if the refund has been given another id.
            attempts = aggregate.attempts_of(record)
            paid = [each for each in attempts if each.state is RefundState.SUCCEEDED]
            return event_id(
                event_type, (paid or attempts)[-1].reference if attempts else record.id, record.payout_id
            )
        case Dispute():
            attempt_id = aggregate.get(Payment, record.payment_id).attempt_id
            return event_id(event_type, attempt_id, record.provider_dispute_id, record.phase)
        case Checkout():
            return event_id(event_type, record.id)
    raise ValueError(f"no event is about a {type(record).__name__}")
