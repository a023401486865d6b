"""Taking booked payouts to the aggregator, and hearing what became of them."""

from datetime import datetime
from functools import partial

from msgspec.structs import replace

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.jobs.definitions import LEASE, Job
from ekbaar.payouts import rules
from ekbaar.payouts.bank_accounts import destination_of
from ekbaar.payouts.id_series import load_series
from ekbaar.payouts.records import Payout, PayoutStatus
from ekbaar.payouts.rules import Transfer
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork
from ekbaar.providers.freeze import Alarm, FreezeGate, raise_alarm
from ekbaar.providers.inbox import Channel, Deferred
from ekbaar.providers.interface.errors import ProviderError, RetryableError
from ekbaar.providers.interface.payouts import PayoutConnector, PayoutState
from ekbaar.providers.jobs import Claim, QueueTable
from ekbaar.providers.payout_providers import PayoutProviders, payout_channel
from ekbaar.providers.toolkit.transport import Endpoint

# With a payout's tag, this fills the 30 characters of the shortest narration.
_SHOP_NAME_LENGTH = 13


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
        self._gate = FreezeGate(self._database, runtime)

    def jobs(self) -> list[Job[Claim[PayoutConnector]]]:
        jobs = self._payout_providers.jobs.for_each_provider(
            "payouts", QueueTable("payouts"), Endpoint.PAYOUT, self._work
        )
        return [self._gate.paused_while_frozen(job) for job in jobs]

    def channels(self) -> dict[str, Channel]:
        return {
            payout_channel(name): Channel(connector.verify_webhook, partial(self._hear_webhook, connector))
            for name, connector in self._payout_providers.connectors.items()
        }

    async def _work(self, claim: Claim[PayoutConnector]) -> None:
        await self._gate.read_state()  # So that the job rests if money is frozen.
        connector, found = claim.connector, await self._unit_of_work.find(claim.id)
        if found is None:
            return
        (payout, account), look, asked_at = found, None, self._runtime.now()
        payee_id = account.payee_ids.get(connector.name, "")
        try:
            is_fee_billed_later = await _is_fee_billed_later(connector, payout)
            if payout.sent_at:
                look = await connector.check_payout(payout.id, payout.provider_payout_id)
            elif not payee_id:
                payee_id = await connector.register(account.id, destination_of(account, self._vault))
        except ProviderError as error:
            fail = partial(
                rules.fail_call, lease=claim.lease, error=error, was_look=payout.sent_at is not None
            )
            await self._unit_of_work.change(claim.id, fail)
            return

        def body_for(payout: Payout) -> str:
            narration = f"{payout.tag} {self._settings.shop_name[:_SHOP_NAME_LENGTH]}"
            return connector.payout_body(payout.id, payee_id, payout.amount_paise, payout.rail, narration)

        def plan(transfer: Transfer) -> tuple[Payout | None, datetime | None]:
            transfer.account = replace(
                transfer.account, payee_ids={connector.name: payee_id} | transfer.account.payee_ids
            )
            if transfer.payout.is_fee_billed_later is None:
                transfer.update(is_fee_billed_later=is_fee_billed_later)
            if look is not None:
                rules.apply_update(transfer, look, asked_at=asked_at)
            sent_before_at = transfer.payout.last_sent_at or transfer.payout.sent_at
            return rules.plan(
                transfer, claim.lease, body_for, connector.key_lifetime, asked_at
            ), sent_before_at

        to_send, sent_before_at = await self._unit_of_work.change(claim.id, plan)
        if to_send and to_send.body and to_send.last_sent_at:
            await self._send(claim, to_send.body, to_send.last_sent_at, sent_before_at)

    async def _send(
        self, claim: Claim[PayoutConnector], body: str, passed_at: datetime, sent_before_at: datetime | None
    ) -> None:
        try:
            await self._gate.record_send()
            # A worker that has stalled since then might send what has been cancelled meanwhile.
            if self._runtime.now() > passed_at + LEASE:
                raise RetryableError("stalled", "the gate was passed too long ago")
            reply = await claim.connector.send_payout(claim.id, body)
        except ProviderError as error:
            rule = partial(rules.fail_send, lease=claim.lease, error=error, sent_before_at=sent_before_at)
        else:
            rule = partial(rules.finish_send, lease=claim.lease, reply=reply)
        await self._unit_of_work.change(claim.id, rule)

    async def _hear_webhook(self, connector: PayoutConnector, body: bytes, is_believed: bool) -> str | None:
        report = connector.parse_webhook(body)
        if report is None:
            return None
        found = await self._unit_of_work.find(report.reference) if report.reference else None
        if found is None and report.reference:
            await self._suspect(connector.name, report.reference)
        if found is None or found[0].provider != connector.name:
            raise Deferred("it names no payout of ours", matters=report.state is PayoutState.PAID)
        await self._unit_of_work.change(
            found[0].id, partial(rules.hear_webhook, report=report, is_believed=is_believed)
        )
        return found[0].id

    async def _suspect(self, provider: str, reference: str) -> None:
        """A payout is committed before it is sent, so news of one that we have yet to issue is proof."""
        async with self._database.connection() as connection:
            series = await load_series(connection, self._runtime, provider)
            if series.number_of(reference) > series.issued:
                await raise_alarm(connection, Alarm.PAYOUT_UNKNOWN)


async def _is_fee_billed_later(connector: PayoutConnector, payout: Payout) -> bool | None:
    """The fee can wait for the answer, so a payout that is on its way does not."""
    if payout.is_fee_billed_later is not None:
        return payout.is_fee_billed_later
    try:
        return await connector.bills_fees_later()
    except ProviderError:
        if payout.status is PayoutStatus.PENDING:
            return None
        raise
