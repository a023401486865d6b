"""Verify an account by a penny drop: the provider sends it a rupee, and the bank returns the holder's name."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from ekbaar.core.money import share
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import NO_PENNY_DROPS
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, transaction_as
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.jobs.definitions import Job, PeriodicTask
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import credit, debit
from ekbaar.payouts import bank_accounts
from ekbaar.payouts.bank_accounts import NO_PENNY_DROP, destination_of, lock_account, stop_for_review
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects
from ekbaar.payouts.records import BANK_ACCOUNTS, AccountStatus, BankAccount
from ekbaar.payouts.rules.cases import open_if_bad_credentials
from ekbaar.providers.interface.errors import BadCredentials, ProviderError, Rejected, RetryableError
from ekbaar.providers.interface.payouts import (
    PENNY_DROPS_UNSUPPORTED,
    PayoutConnector,
    PennyDropState,
    PennyDropUpdate,
)
from ekbaar.providers.jobs import Claim, QueueTable
from ekbaar.providers.payout_providers import PayoutProviders
from ekbaar.providers.retries import schedule_retry
from ekbaar.providers.toolkit.transport import Endpoint
from ekbaar.sellers import names
from ekbaar.sellers.directory import lock_sellers

_PENNY_PAISE = 100
# A drop has no idempotency key, and each may cost money. This many outlast a bank's nightly downtime.
_MAX_DROPS = 4
_RETRY_WAIT = timedelta(minutes=30)
_MIN_CHECK_INTERVAL = timedelta(seconds=5)
_DROP_TIMEOUT = timedelta(days=3)
# There is work only after a change of settings, or an import of opening balances.
_REASSIGN_SECONDS = 60
_REASSIGNED_AT_ONCE = 1000

# With `IS TRUE`, a plan that is made for an empty table cannot walk the index of all current accounts.
_IS_UNVERIFIED = "status = 'VERIFYING' AND is_current IS TRUE"
# A loose index scan: one step for each provider, however many accounts it has.
_PROVIDERS = f"""
    WITH RECURSIVE named (name) AS (
        SELECT ''::text COLLATE "C" UNION ALL
        SELECT (SELECT min(provider) FROM bank_accounts WHERE {_IS_UNVERIFIED} AND provider > name)
        FROM named WHERE name IS NOT NULL
    )
    SELECT name FROM named WHERE name <> ''
"""
_TO_REASSIGN = f"""
    WHERE {_IS_UNVERIFIED} AND provider = ANY($1)
      AND (due_at IS NOT NULL OR (reason = '{NO_PENNY_DROP}' AND $2 <> '{NO_PENNY_DROPS}'))
    LIMIT {_REASSIGNED_AT_ONCE} FOR NO KEY UPDATE SKIP LOCKED
"""


@dataclass(frozen=True, slots=True)
class PennyDrops:
    database: Database
    runtime: Runtime
    vault: Vault
    payout_providers: PayoutProviders

    def jobs(self) -> list[Job[Claim[PayoutConnector]]]:
        queue, verifiers = QueueTable(BANK_ACCOUNTS.name), self.payout_providers.verifiers
        return verifiers.jobs.for_each_provider("penny drops", queue, Endpoint.PENNY_DROP, self._work)

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("accounts without a verifier", self._reassign_accounts, _REASSIGN_SECONDS)

    async def _reassign_accounts(self) -> int:
        """Reassign accounts whose verifier is not in the settings, or that have none. No job would claim them."""
        verifiers, effects = self.payout_providers.verifiers, PayoutEffects(self.runtime, self.runtime.now())
        async with transaction_as(self.database, SYSTEM_ACTOR, effects.now) as connection:
            gone = [name for (name,) in await connection.fetch(_PROVIDERS) if name not in verifiers.settings]
            found = await BANK_ACCOUNTS.select(connection, _TO_REASSIGN, gone, verifiers.chosen)
            await BANK_ACCOUNTS.save(
                connection, [_reassign(verifiers.chosen, each, effects) for each in found]
            )
            await effects.write(connection)
        return len(found)

    async def _work(self, claim: Claim[PayoutConnector]) -> None:
        began, connector = await self._begin(claim), claim.connector
        if began is None:
            return
        destination, payee_id, is_made = destination_of(began, self.vault), "", False
        outcome: PennyDropUpdate | ProviderError
        try:
            if began.drop_id:
                outcome = await connector.check_penny_drop(began.drop_id)
            else:
                if connector.penny_drop_needs_payee:
                    payee_id = await connector.register(began.id, destination)
                is_made = True
                outcome = await connector.send_penny_drop(destination, payee_id)
        except ProviderError as error:
            outcome, is_made = error, is_made and not isinstance(error, RetryableError | Rejected)

        update = outcome if isinstance(outcome, PennyDropUpdate) else None
        valid = update if update and update.state is PennyDropState.VALID else None
        effects = PayoutEffects(self.runtime, self.runtime.now())
        async with transaction_as(self.database, SYSTEM_ACTOR, effects.now) as connection:
            account = await lock_account(connection, claim.id)
            if valid:
                await self._apply_valid(connection, account, valid, effects)
            elif account.due_at == claim.lease:
                drops = account.drops - (not is_made and not account.drop_id)
                account = replace(account, reason=began.reason, drops=drops)
                await BANK_ACCOUNTS.save(connection, [_apply_other(account, outcome, effects)])
            await effects.write(connection)
        if valid:
            await self._register(claim.id)

    async def _begin(self, claim: Claim[PayoutConnector]) -> BankAccount | None:
        """Count a drop before it is made, so that repeated crashes cannot make drops without limit.

        While the bank is being asked, the account is stored with no reason, so operators cannot verify it.
        """
        effects = PayoutEffects(self.runtime, self.runtime.now())
        chosen = self.payout_providers.verifiers.chosen
        async with transaction_as(self.database, SYSTEM_ACTOR, effects.now) as connection:
            account = await lock_account(connection, claim.id)
            if account.due_at != claim.lease:
                return None
            if account.drop_id is None:
                if not account.is_current:
                    account = replace(account, due_at=None)
                elif account.provider != chosen:
                    account = _reassign(chosen, account, effects)
                elif account.drops >= _MAX_DROPS:
                    account = stop_for_review(account, "no_verdict", effects)
                else:
                    account = replace(account, drops=account.drops + 1, dropped_at=effects.now)
            is_to_ask = account.due_at == claim.lease
            await BANK_ACCOUNTS.save(connection, [replace(account, reason=None) if is_to_ask else account])
            await effects.write(connection)
        return account if is_to_ask else None

    async def _register(self, account_id: str) -> None:
        """Register the payee well before its first payout, so that a restored database can tell whose that was."""
        provider = self.payout_providers.connectors.get(next(iter(self.payout_providers.names), ""))
        (account,) = await BANK_ACCOUNTS.select(self.database, "WHERE id = $1", account_id)
        if provider is None or not account.is_current or account.status is AccountStatus.REJECTED:
            return
        with suppress(ProviderError):  # Its first payout tries again, and reports what goes wrong.
            payee_id = await provider.register(account.id, destination_of(account, self.vault))
            async with transaction_as(self.database, SYSTEM_ACTOR, self.runtime.now()) as connection:
                account = await lock_account(connection, account_id)
                payee_ids = {provider.name: payee_id} | account.payee_ids
                await BANK_ACCOUNTS.save(connection, [replace(account, payee_ids=payee_ids)])

    async def _apply_valid(
        self, connection: Connection, account: BankAccount, update: PennyDropUpdate, effects: PayoutEffects
    ) -> None:
        if account.due_at is None or account.reason:
            return  # Our lease ran out, and another worker has recorded its own result.
        settings = self.payout_providers.verifiers.settings[account.provider]
        gst_paise = share(settings.penny_drop_fee_paise, settings.fee_gst_bps, 10_000)
        cost_paise = _PENNY_PAISE + settings.penny_drop_fee_paise
        lines = [
            debit(accounts.PROVIDER_FEES, cost_paise),
            debit(accounts.GST_INPUT, gst_paise),
            credit(accounts.bank(settings.bank_account), cost_paise + gst_paise),
        ]
        effects.book("penny_drop", account.id, lines, reference=update.utr)

        _close_case(account, "A penny drop has been made.", effects)
        account = replace(account, name_at_bank=update.name_at_bank, drop_id=None, errors=0, due_at=None)
        # Compare with the seller's current name, under lock, so that it cannot be changed to suit the bank's.
        (seller,) = (await lock_sellers(connection, [account.seller_id or ""])).values()
        name_match = names.compare(seller.name, update.name_at_bank) if update.name_at_bank else None
        if not account.is_current:
            await BANK_ACCOUNTS.save(connection, [account])
        elif name_match is names.NameMatch.SAME:
            await bank_accounts.verify(connection, account, effects)
        elif name_match is names.NameMatch.DIFFERENT:
            await BANK_ACCOUNTS.save(connection, [effects.reject(account, bank_accounts.NAME_DIFFERENT)])
        else:
            reason = bank_accounts.NAME_DOUBTFUL if name_match else bank_accounts.NAME_MISSING
            account = stop_for_review(replace(account, holder_name=seller.name), reason, effects)
            await BANK_ACCOUNTS.save(connection, [account])


def _apply_other(
    account: BankAccount, outcome: PennyDropUpdate | ProviderError, effects: PayoutEffects
) -> BankAccount:
    """Apply any outcome but a valid account."""
    now, waited = effects.now, effects.now - (account.dropped_at or account.created_at)
    match outcome:
        case PennyDropUpdate(state=PennyDropState.INVALID):
            _close_case(account, "The bank does not know the account.", effects)
            reason = outcome.reason or "invalid_account"
            return effects.reject(replace(account, drop_id=None, due_at=None), reason)
        case PennyDropUpdate(state=PennyDropState.PENDING) if waited < _DROP_TIMEOUT:
            due_at = now + max(waited / 4, _MIN_CHECK_INTERVAL)
            return replace(account, reason=None, drop_id=outcome.id, due_at=due_at)
        case PennyDropUpdate():
            return replace(account, drop_id=None, due_at=now + _RETRY_WAIT * account.drops)
        case _:
            return _apply_error(account, outcome, effects)


def _apply_error(account: BankAccount, error: ProviderError, effects: PayoutEffects) -> BankAccount:
    """Drops go on being retried after a case is opened, so that fixing the cause fixes every account."""
    now, is_refused = effects.now, isinstance(error, Rejected)
    retry = schedule_retry(error, account.errors, now, effects.runtime)
    reason = str(error) if is_refused and error.reason != PENNY_DROPS_UNSUPPORTED else error.reason
    account = replace(account, errors=retry.errors)
    open_if_bad_credentials(effects, account.provider, error)
    if retry.due_at is None:
        return stop_for_review(account, reason, effects)
    if retry.needs_person:
        bank_accounts.open_review_case(account, reason, effects)
    if retry.needs_person or isinstance(error, BadCredentials):
        account = replace(account, reason=reason, drop_id=None if is_refused else account.drop_id)
    # The first lost drop may be a blip, so it is retried soon. The rest must outlast an outage.
    earliest = now if account.drop_id else now + _RETRY_WAIT * (account.drops - 1)
    return replace(account, due_at=max(retry.due_at, earliest))


def _reassign(verifier: str, account: BankAccount, effects: PayoutEffects) -> BankAccount:
    account = replace(account, provider=verifier, drop_id=None, drops=0, errors=0)
    if verifier == NO_PENNY_DROPS:
        return stop_for_review(account, NO_PENNY_DROP, effects)
    return replace(account, reason=None, due_at=effects.now)


def _close_case(account: BankAccount, resolution: str, effects: PayoutEffects) -> None:
    if account.is_current:
        effects.close_case(PayoutCaseType.ACCOUNT_DOUBTFUL, account.seller_id or "", resolution)
