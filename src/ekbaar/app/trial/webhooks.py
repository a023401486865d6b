"""Checks of the webhooks that the other checks have caused."""

from collections.abc import Callable

from ekbaar.app.trial.accounts import (
    Account,
    GatewayAccount,
    PayoutAccount,
    U,
    charges,
    require_known_statuses,
)
from ekbaar.app.trial.calls import json_of, outline
from ekbaar.app.trial.checks import Checks, DoesNotHold, Flow, NotTried, require
from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.payouts import PayoutState
from ekbaar.providers.redaction import parse_as_stored

GATEWAY_CHECKS = Checks[GatewayAccount]()
PAYOUT_CHECKS = Checks[PayoutAccount]()

# With no public address, only a sandbox on this machine can send one, and it is quick.
_LOOPBACK_SECONDS = 2
_SIGNED = "Every webhook is signed with a secret in the settings, and is understood"


def _read_all(account: Account[U]) -> list[U]:
    updates = []
    for headers, body in account.server.webhooks[account.channel]:
        try:
            update = parse_as_stored(account.connector, headers, body)
        except BadSignature:
            raise DoesNotHold("One has another signature. Check webhook_secrets.") from None
        except WebhookParseError as error:
            raise DoesNotHold(f"One is unreadable ({error}): {outline(json_of(body))}") from None
        if update is not None:
            updates.append(require_known_statuses(update))
    return updates


def _require_some(account: Account[U]) -> int:
    if count := len(account.server.webhooks[account.channel]):
        return count
    raise NotTried(f"None came. With --url, have the test mode send them to /v1/webhooks/{account.channel}.")


async def _await_one(account: Account[U], is_wanted: Callable[[U], object]) -> list[U]:
    async def count() -> int:
        return len(account.server.webhooks[account.channel])

    if not account.server.is_public:
        await account.poll(count, bool, _LOOPBACK_SECONDS)
        _require_some(account)

    async def fetch() -> list[U]:
        try:
            return [update for update in _read_all(account) if is_wanted(update)]
        except DoesNotHold:
            raise NotTried("It needs webhooks that can be read.") from None

    found = await account.poll(fetch)
    require(
        found, f"None came to /v1/webhooks/{account.channel}. Check the webhook's address and its events."
    )
    return found


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a capture")
async def capture_webhook(gateway: GatewayAccount) -> str:
    if not (ours := {payment.charge_id for payment in gateway.payments}):
        raise NotTried("It needs a payment.")
    await _await_one(gateway, lambda update: any(each.id in ours for each in charges(update)))
    return "One came."


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a refund, under our reference")
async def refund_webhook(gateway: GatewayAccount) -> str:
    if not gateway.has_refund_ended:
        raise NotTried("It needs a refund that has ended.")
    await _await_one(
        gateway, lambda update: any(each.reference in gateway.refunds for each in update.refunds)
    )
    return "One came."


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a dispute")
async def dispute_webhook(gateway: GatewayAccount) -> str:
    if not (ours := {dispute.id for dispute in gateway.disputes.values()}):
        raise NotTried("It needs a dispute.")
    await _await_one(gateway, lambda update: any(each.id in ours for each in update.disputes))
    return "One came."


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, _SIGNED)
async def webhooks(gateway: GatewayAccount) -> str:
    _read_all(gateway)
    return f"Of {_require_some(gateway)}, all are."


@PAYOUT_CHECKS.add(
    Flow.WEBHOOKS, "A webhook tells that a payout is paid, with the look-up's fee or with none"
)
async def paid_webhook(account: PayoutAccount) -> str:
    paid = account.payout
    if paid is None or paid.state is not PayoutState.PAID:
        raise NotTried("It needs a payout that was paid.")
    updates = await _await_one(
        account, lambda each: (each.reference, each.state) == (paid.reference, paid.state)
    )
    fees = {update.fee_paise for update in updates}
    require(paid.fee_paise is None or fees <= {paid.fee_paise, None}, "One states another fee.")
    return "One came without the fee." if None in fees else "One came, with the fee."


@PAYOUT_CHECKS.add(Flow.WEBHOOKS, _SIGNED)
async def payout_webhooks(account: PayoutAccount) -> str:
    _read_all(account)
    return f"Of {_require_some(account)}, all are."
