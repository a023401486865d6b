"""Taking booked payouts to the aggregator, and hearing what became of them."""

from datetime import datetime
from functools import partial

from msgspec.structs import replace

from ekbaar.core.settings import Settings
from ekbaar.core.sources import Sources
from ekbaar.core.vault import Vault
from ekbaar.core.work import LEASE, Job
from ekbaar.payouts import rules
from ekbaar.payouts.bank_accounts import destination_of
from ekbaar.payouts.desk import PayoutDesk
from ekbaar.payouts.records import Payout, PayoutStatus
from ekbaar.payouts.rules import Transfer
from ekbaar.payouts.series import series_of
from ekbaar.providers.errors import NotNow, ProviderError
from ekbaar.providers.freeze import Alarm, Gate, raise_alarm
from ekbaar.providers.inbox import Channel, NotYet
from ekbaar.providers.jobs import Claim, Queue
from ekbaar.providers.payers import Payers, channel_of
from ekbaar.providers.payout_interface import PayoutConnector, PayoutState
from ekbaar.providers.transport import Endpoint

# With a payout's tag, this fills the 30 characters of the shortest narration.
_SHOP_NAME_LENGTH = 13


class Sending:
    def __init__(
        self, sources: Sources, settings: Settings, vault: Vault, desk: PayoutDesk, payers: Payers
    ) -> None:
        self._sources = sources
        self._settings = settings
        self._vault = vault
        self._desk = desk
        self._payers = payers
        self._database = payers.jobs.database
        self._gate = Gate(self._database, sources)

    def jobs(self) -> list[Job[Claim[PayoutConnector]]]:
        jobs = self._payers.jobs.for_each_provider("payouts", Queue("payouts"), Endpoint.PAYOUT, self._work)
        return [self._gate.resting(job) for job in jobs]

    def channels(self) -> dict[str, Channel]:
        return {
            channel_of(name): Channel(connector.open_webhook, partial(self._hear_webhook, connector))
            for name, connector in self._payers.connectors.items()
        }

    async def _work(self, claim: Claim[PayoutConnector]) -> None:
        await self._gate.passage()  # So that the job rests if money is frozen.
        connector, found = claim.connector, await self._desk.find(claim.id)
        if found is None:
            return
        (payout, account), look, asked_at = found, None, self._sources.now()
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
            await self._desk.change(claim.id, fail)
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
                rules.hear(transfer, look, asked_at=asked_at)
            sent_before_at = transfer.payout.last_sent_at or transfer.payout.sent_at
            return rules.plan(
                transfer, claim.lease, body_for, connector.key_lifetime, asked_at
            ), sent_before_at

        to_send, sent_before_at = await self._desk.change(claim.id, plan)
        if to_send and to_send.body and to_send.last_sent_at:
            await self._send(claim, to_send.body, to_send.last_sent_at, sent_before_at)

    async def _send(
        self, claim: Claim[PayoutConnector], body: str, passed_at: datetime, sent_before_at: datetime | None
    ) -> None:
        try:
            await self._gate.remember_send()
            # A worker that has stalled since then might send what has been cancelled meanwhile.
            if self._sources.now() > passed_at + LEASE:
                raise NotNow("stalled", "the gate was passed too long ago")
            reply = await claim.connector.send_payout(claim.id, body)
        except ProviderError as error:
            rule = partial(rules.fail_send, lease=claim.lease, error=error, sent_before_at=sent_before_at)
        else:
            rule = partial(rules.finish_send, lease=claim.lease, reply=reply)
        await self._desk.change(claim.id, rule)

    async def _hear_webhook(self, connector: PayoutConnector, body: bytes, is_believed: bool) -> str | None:
        report = connector.read_webhook(body)
        if report is None:
            return None
        found = await self._desk.find(report.reference) if report.reference else None
        if found is None and report.reference:
            await self._suspect(connector.name, report.reference)
        if found is None or found[0].provider != connector.name:
            raise NotYet("it names no payout of ours", matters=report.state is PayoutState.PAID)
        await self._desk.change(
            found[0].id, partial(rules.hear_webhook, report=report, is_believed=is_believed)
        )
        return found[0].id

    async def _suspect(self, provider: str, reference: str) -> None:
        """A payout is committed before it is sent, so news of one that we have yet to issue is proof."""
        async with self._database.connection() as connection:
            series = await series_of(connection, self._sources, provider)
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
