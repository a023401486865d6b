"""Ending a payout that its provider does not hold."""

from dataclasses import dataclass
from datetime import datetime
from functools import partial

from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Database, advisory_lock
from ekbaar.payouts import rules
from ekbaar.payouts.bank_files.service import recount_drafts
from ekbaar.payouts.records import Payout, PayoutStatus, PayoutView, payout_view
from ekbaar.payouts.rules import CannotCancel, Transfer
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.payout_providers import PayoutProviders


@dataclass(frozen=True, slots=True)
class PayoutCanceller:
    database: Database  # a patient one, since a large file's release may have the payouts' turn
    runtime: Runtime
    payout_providers: PayoutProviders
    unit_of_work: PayoutUnitOfWork

    async def cancel(self, actor: str, payout_id: str) -> PayoutView:
        """Its money is owed again. Cancelling it again changes nothing."""
        payout = await self._get(payout_id)
        is_unknown = (
            payout.status is PayoutStatus.PENDING and payout.sent_at and not payout.provider_payout_id
        )
        asked_at = await self._look_for(payout) if is_unknown else None
        async with transaction_as(self.database, actor, self.runtime.now()) as connection:
            if payout.provider == BANK_FILE:
                await advisory_lock(connection, "payouts")
            effects = await self.unit_of_work.change_within(
                connection, [(payout_id, partial(rules.cancel, asked_at=asked_at))]
            )
            if effects.journals:
                await connection.execute("INSERT INTO deeds VALUES ($1, 'Cancelled it.')", payout_id)
            if payout.provider == BANK_FILE:
                await recount_drafts(connection)
        return payout_view(await self._get(payout_id))

    async def _look_for(self, payout: Payout) -> datetime:
        """When the provider said that it holds none. If it holds one, that is recorded, and the caller refused."""
        asked_at, connector = self.runtime.now(), self.payout_providers.connectors.get(payout.provider)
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
            rules.apply_update(transfer, report, asked_at=asked_at)
            transfer.update(
                due_at=transfer.effects.now
            )  # A worker follows it from here, even during a pause.
            return transfer.payout

        raise CannotCancel(await self.unit_of_work.change(payout.id, hear), f"{payout.provider} has it")

    async def _get(self, payout_id: str) -> Payout:
        if (found := await self.unit_of_work.find(payout_id)) is None:
            raise NotFound("payout", payout_id)
        return found[0]
