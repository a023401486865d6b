"""Ending a payout that its provider does not hold."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from ekbaar.core.errors import NotFound
from ekbaar.core.settings import BANK_FILE
from ekbaar.core.sources import Sources
from ekbaar.infra.access.trail import acting
from ekbaar.infra.db.pool import Database, take_turn
from ekbaar.payouts import rules
from ekbaar.payouts.bank_files.desk import recount_drafts
from ekbaar.payouts.desk import PayoutDesk
from ekbaar.payouts.records import Payout, PayoutStatus, PayoutView, payout_view
from ekbaar.payouts.rules import CannotCancel, Transfer
from ekbaar.providers.errors import ProviderError
from ekbaar.providers.payers import Payers


@dataclass(frozen=True, slots=True)
class Cancelling:
    database: Database  # a patient one, since a large file's release may have the payouts' turn
    sources: Sources
    payers: Payers
    desk: PayoutDesk

    async def cancel(self, actor: str, payout_id: str) -> PayoutView:
        """Its money is owed again. Cancelling it again changes nothing."""
        payout = await self._get(payout_id)
        is_unknown = (
            payout.status is PayoutStatus.PENDING and payout.sent_at and not payout.provider_payout_id
        )
        asked_at = await self._look_for(payout) if is_unknown else None
        async with acting(self.database, actor, self.sources.now()) as connection:
            if payout.provider == BANK_FILE:
                await take_turn(connection, "payouts")
            effects = await self.desk.change_within(
                connection, [(payout_id, partial(rules.cancel, asked_at=asked_at))]
            )
            if effects.journals:
                await connection.execute("INSERT INTO deeds VALUES ($1, 'Cancelled it.')", payout_id)
            if payout.provider == BANK_FILE:
                await recount_drafts(connection)
        return payout_view(await self._get(payout_id))

    async def _look_for(self, payout: Payout) -> datetime:
        """When the provider said that it holds none. If it holds one, that is recorded, and the caller refused."""
        asked_at, connector = self.sources.now(), self.payers.connectors.get(payout.provider)
        if connector is None:
            raise CannotCancel(payout, f"{payout.provider} may have it, and is not in payout_providers")
        try:
            report = await connector.check_payout(payout.id, None)
        except ProviderError as error:
            why = f"{payout.provider} may have it, and will not say ({error.reason}). Ask again later"
            raise CannotCancel(payout, why) from error
        if report is None:
            return asked_at

        def hear(transfer: Transfer) -> Payout:
            rules.hear(transfer, report, asked_at=asked_at)
            transfer.update(
                due_at=transfer.effects.now
            )  # A worker follows it from here, even during a pause.
            return transfer.payout

        raise CannotCancel(await self.desk.change(payout.id, hear), f"{payout.provider} has it")

    async def _get(self, payout_id: str) -> Payout:
        if (found := await self.desk.find(payout_id)) is None:
            raise NotFound("payout", payout_id)
        return found[0]
