"""The worker's side of a payout: send it, check its status, and apply its webhooks."""

from functools import partial

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.jobs.definitions import LEASE, Job
from ekbaar.payouts.bank_accounts import destination_of
from ekbaar.payouts.id_series import load_series
from ekbaar.payouts.records import BankAccount, Payout, PayoutStatus
from ekbaar.payouts.rules import results, sending
from ekbaar.payouts.rules.sending import Preflight, Send
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork
from ekbaar.providers.freeze import Alarm, FreezeCheck, raise_alarm
from ekbaar.providers.inbox.channels import Applied, Channel, Deferred, Message
from ekbaar.providers.interface.errors import ProviderError, RetryableError
from ekbaar.providers.interface.payouts import PayoutConnector, PayoutState
from ekbaar.providers.jobs import Claim, QueueTable
from ekbaar.providers.payout_providers import PayoutProviders, payout_channel
from ekbaar.providers.toolkit.transport import Endpoint


class PayoutSender:
    def __init__(
        self,
        runtime: Runtime,
        settings: Settings,
        vault: Vault,
        unit_of_work: PayoutUnitOfWork,
        payout_providers: PayoutProviders,
    ) -> None:
        self._runtime = runtime
        self._settings = settings
        self._vault = vault
        self._unit_of_work = unit_of_work
        self._payout_providers = payout_providers
        self._database = payout_providers.jobs.database
        self._freeze = FreezeCheck(self._database, runtime)

    def jobs(self) -> list[Job[Claim[PayoutConnector]]]:
        jobs = self._payout_providers.jobs.for_each_provider(
            "payouts", QueueTable("payouts"), Endpoint.PAYOUT, self._work
        )
        return [self._freeze.paused_while_frozen(job) for job in jobs]

    def channels(self) -> dict[str, Channel]:
        return {
            payout_channel(name): Channel(connector.verify_webhook, partial(self._apply_webhook, connector))
            for name, connector in self._payout_providers.connectors.items()
        }

    async def _work(self, claim: Claim[PayoutConnector]) -> None:
        await self._freeze.read_state()  # So that the job pauses if money is frozen.
        connector, found = claim.connector, await self._unit_of_work.find(claim.id)
        if found is None:
            return
        payout, account = found
        try:
            preflight = await self._preflight(connector, payout, account)
        except ProviderError as error:
            was_sent = payout.sent_at is not None
            await self._unit_of_work.apply(
                claim.id, sending.apply_call_error, claim.lease, error, was_status_check=was_sent
            )
            return
        shop_name = self._settings.shop_name
        if send := await self._unit_of_work.apply(
            claim.id, sending.plan_send, claim.lease, connector, preflight, shop_name
        ):
            await self._send(claim, send)

    async def _preflight(self, connector: PayoutConnector, payout: Payout, account: BankAccount) -> Preflight:
        """Check the status of a payout that has been sent, or register the payee of one that has not."""
        update, asked_at = None, self._runtime.now()
        payee_id = account.payee_ids.get(connector.name, "")
        is_fee_billed_later = await _is_fee_billed_later(connector, payout)
        if payout.sent_at:
            update = await connector.check_payout(payout.id, payout.provider_payout_id)
        elif not payee_id:
            payee_id = await connector.register(account.id, destination_of(account, self._vault))
        return Preflight(payee_id, is_fee_billed_later, update, asked_at)

    async def _send(self, claim: Claim[PayoutConnector], send: Send) -> None:
        try:
            await self._freeze.record_send()
            # A worker that has stalled since the gate might send a payout that has been cancelled meanwhile.
            if self._runtime.now() > send.passed_gate_at + LEASE:
                raise RetryableError("stalled", "the gate was passed too long ago")
            reply = await claim.connector.send_payout(claim.id, send.body)
        except ProviderError as error:
            await self._unit_of_work.apply(claim.id, sending.apply_send_error, claim.lease, error, send)
        else:
            await self._unit_of_work.apply(claim.id, sending.apply_send_reply, claim.lease, reply)

    async def _apply_webhook(self, connector: PayoutConnector, message: Message) -> Applied | None:
        update = connector.parse_webhook(message.body)
        if update is None:
            return None
        message.leave_to_worker()
        found = await self._unit_of_work.find(update.reference) if update.reference else None
        if found is None and update.reference:
            await self._alarm_if_not_issued(connector.name, update.reference)
        if found is None or found[0].provider != connector.name:
            raise Deferred("it names no payout of ours", matters=update.state is PayoutState.PAID)
        await self._unit_of_work.apply(
            found[0].id, results.apply_webhook, update, is_trusted=message.is_trusted
        )
        return Applied(found[0].id, is_about_buyer=found[0].refund_id is not None)

    async def _alarm_if_not_issued(self, provider: str, reference: str) -> None:
        """A payout is committed before it is sent, so a webhook for an id not yet issued proves that data was lost."""
        async with self._database.connection() as connection:
            series = await load_series(connection, self._runtime, provider)
            if series.number_of(reference) > series.issued:
                await raise_alarm(connection, Alarm.PAYOUT_UNKNOWN)


async def _is_fee_billed_later(connector: PayoutConnector, payout: Payout) -> bool | None:
    """The fee can be booked later, so a failure here does not delay a pending payout."""
    if payout.is_fee_billed_later is not None:
        return payout.is_fee_billed_later
    try:
        return await connector.bills_fees_later()
    except ProviderError:
        if payout.status is PayoutStatus.PENDING:
            return None
        raise
