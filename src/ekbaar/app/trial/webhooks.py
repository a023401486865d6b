"""Checks of the webhooks that the other checks have caused."""

from collections.abc import Callable
from typing import TypeVar

from ekbaar.app.trial.accounts import (
    Account,
    GatewayAccount,
    PayoutAccount,
    captured_ids,
    require_known_statuses,
)
from ekbaar.app.trial.calls import json_of, outline
from ekbaar.app.trial.checks import Checks, DoesNotHold, Flow, NotTried, require
from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.gateway import GatewayConnector, OrderUpdate
from ekbaar.providers.interface.payouts import PayoutConnector, PayoutState, PayoutUpdate
from ekbaar.providers.redaction import redact_contacts

T = TypeVar("T", OrderUpdate, PayoutUpdate)

GATEWAY_CHECKS = Checks[GatewayAccount]()
PAYOUT_CHECKS = Checks[PayoutAccount]()

# With no public address, only a sandbox on this machine can send one, and it is quick.
_LOOPBACK_SECONDS = 2
_SIGNED = "Every webhook is signed with a secret in the settings, and is understood"


def _read_all(
    account: Account, connector: GatewayConnector | PayoutConnector, read: Callable[[bytes], T | None]
) -> list[T]:
    """Each is read as it would be stored."""
    updates = []
    for headers, body in account.server.webhooks[account.channel]:
        try:
            update = read(redact_contacts(connector.verify_webhook(headers, body).body))
        except BadSignature:
            raise DoesNotHold("One has another signature. Check webhook_secrets.") from None
        except WebhookParseError as error:
            raise DoesNotHold(f"One is unreadable ({error}): {outline(json_of(body))}") from None
        if update is not None:
            require_known_statuses(update.unknown_statuses)
            updates.append(update)
    return updates


def _require_some(account: Account) -> int:
    if count := len(account.server.webhooks[account.channel]):
        return count
    raise NotTried(f"None came. With --url, have the test mode send them to /v1/webhooks/{account.channel}.")


async def _await_one(
    account: Account,
    connector: GatewayConnector | PayoutConnector,
    read: Callable[[bytes], T | None],
    is_wanted: Callable[[T], object],
) -> list[T]:
    async def count() -> int:
        return len(account.server.webhooks[account.channel])

    if not account.server.is_public:
        await account.poll(count, bool, _LOOPBACK_SECONDS)
        _require_some(account)

    async def fetch() -> list[T]:
        try:
            return [update for update in _read_all(account, connector, read) if is_wanted(update)]
        except DoesNotHold:
            raise NotTried("It needs webhooks that can be read.") from None

    found = await account.poll(fetch, bool)
    require(
        found, f"None came to /v1/webhooks/{account.channel}. Check the webhook's address and its events."
    )
    return found


async def _await_at_gateway(gateway: GatewayAccount, is_wanted: Callable[[OrderUpdate], object]) -> str:
    await _await_one(gateway, gateway.connector, gateway.connector.parse_webhook, is_wanted)
    return "One came."


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a capture")
async def capture_webhook(gateway: GatewayAccount) -> str:
    if not (ours := {payment.charge_id for payment in gateway.payments}):
        raise NotTried("It needs a payment.")
    return await _await_at_gateway(gateway, lambda update: ours.intersection(captured_ids(update)))


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a refund, under our reference")
async def refund_webhook(gateway: GatewayAccount) -> str:
    if not gateway.has_refund_ended:
        raise NotTried("It needs a refund that has ended.")
    return await _await_at_gateway(
        gateway, lambda update: any(each.reference in gateway.refunds for each in update.refunds)
    )


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a dispute")
async def dispute_webhook(gateway: GatewayAccount) -> str:
    if not (ours := {dispute.id for dispute in gateway.disputes.values()}):
        raise NotTried("It needs a dispute.")
    return await _await_at_gateway(gateway, lambda update: any(each.id in ours for each in update.disputes))


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, _SIGNED)
async def webhooks(gateway: GatewayAccount) -> str:
    _read_all(gateway, gateway.connector, gateway.connector.parse_webhook)
    return f"Of {_require_some(gateway)}, all are."


@PAYOUT_CHECKS.add(
    Flow.WEBHOOKS, "A webhook tells that a payout is paid, with the look-up's fee or with none"
)
async def paid_webhook(account: PayoutAccount) -> str:
    paid = account.payout
    if paid is None or paid.state is not PayoutState.PAID:
        raise NotTried("It needs a payout that was paid.")
    updates = await _await_one(
        account,
        account.connector,
        account.connector.parse_webhook,
        lambda update: (update.reference, update.state) == (paid.reference, PayoutState.PAID),
    )
    fees = {update.fee_paise for update in updates}
    require(paid.fee_paise is None or fees <= {paid.fee_paise, None}, "One states another fee.")
    return "One came without the fee." if None in fees else "One came, with the fee."


@PAYOUT_CHECKS.add(Flow.WEBHOOKS, _SIGNED)
async def payout_webhooks(account: PayoutAccount) -> str:
    _read_all(account, account.connector, account.connector.parse_webhook)
    return f"Of {_require_some(account)}, all are."
