"""Checks of the webhooks that the other checks have caused."""

from collections.abc import Callable
from typing import TypeVar

from ekbaar.app.trial.accounts import Account, Gateway, Payer, captured_ids, require_no_surprises
from ekbaar.app.trial.calls import json_of, outline
from ekbaar.app.trial.checks import Checks, DoesNotHold, Flow, NotTried, require
from ekbaar.providers.interface.errors import BadSignature, WebhookParseError
from ekbaar.providers.interface.gateway import GatewayConnector, OrderUpdate
from ekbaar.providers.interface.payouts import PayoutConnector, PayoutState, PayoutUpdate
from ekbaar.providers.redaction import redact_contacts

T = TypeVar("T", OrderUpdate, PayoutUpdate)

GATEWAY_CHECKS = Checks[Gateway]()
PAYOUT_CHECKS = Checks[Payer]()

# With no public address, only a sandbox on this machine can send one, and it is quick.
_LOOPBACK_SECONDS = 2
_SIGNED = "Every webhook is signed with a secret in the settings, and is understood"


def _read_all(
    account: Account, connector: GatewayConnector | PayoutConnector, read: Callable[[bytes], T | None]
) -> list[T]:
    """Each is read as it would be stored."""
    reports = []
    for headers, body in account.site.webhooks[account.channel]:
        try:
            report = read(redact_contacts(connector.verify_webhook(headers, body).body))
        except BadSignature:
            raise DoesNotHold("One has another signature. Check webhook_secrets.") from None
        except WebhookParseError as error:
            raise DoesNotHold(f"One is unreadable ({error}): {outline(json_of(body))}") from None
        if report is not None:
            require_no_surprises(report.unknown_statuses)
            reports.append(report)
    return reports


def _require_some(account: Account) -> int:
    if count := len(account.site.webhooks[account.channel]):
        return count
    raise NotTried(f"None came. With --url, have the test mode send them to /v1/webhooks/{account.channel}.")


async def _await_one(
    account: Account,
    connector: GatewayConnector | PayoutConnector,
    read: Callable[[bytes], T | None],
    is_wanted: Callable[[T], object],
) -> list[T]:
    async def count() -> int:
        return len(account.site.webhooks[account.channel])

    if not account.site.is_public:
        await account.poll(count, bool, _LOOPBACK_SECONDS)
        _require_some(account)

    async def look() -> list[T]:
        try:
            return [report for report in _read_all(account, connector, read) if is_wanted(report)]
        except DoesNotHold:
            raise NotTried("It needs webhooks that can be read.") from None

    found = await account.poll(look, bool)
    require(
        found, f"None came to /v1/webhooks/{account.channel}. Check the webhook's address and its events."
    )
    return found


async def _await_at_gateway(gateway: Gateway, is_wanted: Callable[[OrderUpdate], object]) -> str:
    await _await_one(gateway, gateway.connector, gateway.connector.parse_webhook, is_wanted)
    return "One came."


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a capture")
async def capture_webhook(gateway: Gateway) -> str:
    if not (ours := {payment.charge_id for payment in gateway.payments}):
        raise NotTried("It needs a payment.")
    return await _await_at_gateway(gateway, lambda report: ours.intersection(captured_ids(report)))


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a refund, under our reference")
async def refund_webhook(gateway: Gateway) -> str:
    if not gateway.has_refund_ended:
        raise NotTried("It needs a refund that has ended.")
    return await _await_at_gateway(
        gateway, lambda report: any(each.reference in gateway.refunds for each in report.refunds)
    )


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, "A webhook tells of a dispute")
async def dispute_webhook(gateway: Gateway) -> str:
    if not (ours := {dispute.id for dispute in gateway.disputes.values()}):
        raise NotTried("It needs a dispute.")
    return await _await_at_gateway(gateway, lambda report: any(each.id in ours for each in report.disputes))


@GATEWAY_CHECKS.add(Flow.WEBHOOKS, _SIGNED)
async def webhooks(gateway: Gateway) -> str:
    _read_all(gateway, gateway.connector, gateway.connector.parse_webhook)
    return f"Of {_require_some(gateway)}, all are."


@PAYOUT_CHECKS.add(
    Flow.WEBHOOKS, "A webhook tells that a payout is paid, with the look-up's fee or with none"
)
async def paid_webhook(payer: Payer) -> str:
    paid = payer.payout
    if paid is None or paid.state is not PayoutState.PAID:
        raise NotTried("It needs a payout that was paid.")
    reports = await _await_one(
        payer,
        payer.connector,
        payer.connector.parse_webhook,
        lambda report: (report.reference, report.state) == (paid.reference, PayoutState.PAID),
    )
    fees = {report.fee_paise for report in reports}
    require(paid.fee_paise is None or fees <= {paid.fee_paise, None}, "One states another fee.")
    return "One came without the fee." if None in fees else "One came, with the fee."


@PAYOUT_CHECKS.add(Flow.WEBHOOKS, _SIGNED)
async def payout_webhooks(payer: Payer) -> str:
    _read_all(payer, payer.connector, payer.connector.parse_webhook)
    return f"Of {_require_some(payer)}, all are."
