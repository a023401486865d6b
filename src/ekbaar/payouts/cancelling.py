"""Cancel a payout that its provider does not hold."""

from dataclasses import dataclass
from datetime import datetime

from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import BANK_FILE
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Database, advisory_lock
from ekbaar.payouts.bank_files import drafts
from ekbaar.payouts.records import Payout, PayoutStatus, PayoutView, payout_view
from ekbaar.payouts.rules import cancelling
from ekbaar.payouts.rules.cancelling import CannotCancel
from ekbaar.payouts.unit_of_work import PayoutUnitOfWork
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.payout_providers import PayoutProviders


@dataclass(frozen=True, slots=True)
class PayoutCanceller:
    database: Database  # the bulk pool, since a large file's release may hold the `payouts` lock
    runtime: Runtime
    payout_providers: PayoutProviders
    unit_of_work: PayoutUnitOfWork

    async def cancel(self, actor: str, payout_id: str) -> PayoutView:
        """Its money is owed again. Cancelling it again changes nothing."""
        payout = await self.unit_of_work.get(payout_id)
        is_unknown = (
            payout.status is PayoutStatus.PENDING and payout.sent_at and not payout.provider_payout_id
        )
        asked_at = await self._require_not_at_provider(payout) if is_unknown else None
        async with transaction_as(self.database, actor, self.runtime.now()) as connection:
            if payout.provider == BANK_FILE:
                await advisory_lock(connection, "payouts")
            if await self.unit_of_work.apply_within(connection, payout_id, cancelling.cancel, asked_at):
                await connection.execute(
                    "INSERT INTO operator_actions VALUES ($1, 'Cancelled it.')", payout_id
                )
            if payout.provider == BANK_FILE:
                await drafts.recount(connection)
        return payout_view(await self.unit_of_work.get(payout_id))

    async def _require_not_at_provider(self, payout: Payout) -> datetime:
        """Return when the provider said that it has no such payout. If it has one, record that and raise."""
        asked_at, connector = self.runtime.now(), self.payout_providers.connectors.get(payout.provider)
        if connector is None:
            raise CannotCancel(payout, f"{payout.provider} may have it, and is not in payout_providers")
        try:
            update = await connector.check_payout(payout.id, None)
        except ProviderError as error:
            why = f"{payout.provider} may have it, and will not say ({error.reason}). Ask again later"
            raise CannotCancel(payout, why) from error
        if update is None:
            return asked_at
        payout = await self.unit_of_work.apply(payout.id, cancelling.record_found, update, asked_at)
        raise CannotCancel(payout, f"{payout.provider} has it")
