"""Verifying an account: the aggregator sends it a rupee, and the bank says whose it is."""

from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from ekbaar.access.trail import ITSELF, acting
from ekbaar.core.money import share
from ekbaar.core.sources import Sources
from ekbaar.core.vault import Vault
from ekbaar.core.work import Job
from ekbaar.db.pool import Connection, Database
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import credit, debit
from ekbaar.payouts.bank_accounts import (
    NAME_DIFFERENT,
    NAME_DOUBTFUL,
    NAME_MISSING,
    destination_of,
    lock_account,
    verify,
)
from ekbaar.payouts.effects import Effects, Trouble
from ekbaar.payouts.records import BANK_ACCOUNTS, AccountStatus, BankAccount
from ekbaar.payouts.rules import note_bad_credentials
from ekbaar.providers.errors import NotNow, ProviderError, Rejected
from ekbaar.providers.jobs import Claim, Queue
from ekbaar.providers.payers import Payers
from ekbaar.providers.payout_interface import Finding, PayoutConnector, PennyDropReport
from ekbaar.providers.retries import retry_after
from ekbaar.providers.transport import Endpoint
from ekbaar.sellers import names
from ekbaar.sellers.directory import lock_sellers

_PENNY_PAISE = 100
# A drop has no idempotency key, and each may cost money. This many ride out a bank's night-time cut-off.
_MAX_DROPS = 4
_WAIT_AFTER_NO_VERDICT = timedelta(minutes=30)
_LEAST_BETWEEN_CHECKS = timedelta(seconds=5)
_LONGEST_DROP = timedelta(days=3)


@dataclass(frozen=True, slots=True)
class PennyDrops:
    database: Database
    sources: Sources
    vault: Vault
    payers: Payers

    def jobs(self) -> list[Job[Claim[PayoutConnector]]]:
        queue = Queue(BANK_ACCOUNTS.name)
        return self.payers.jobs.for_each_provider("penny drops", queue, Endpoint.PENNY_DROP, self._work)

    async def _work(self, claim: Claim[PayoutConnector]) -> None:
        account, connector = await self._begin(claim), claim.connector
        if account is None:
            return
        destination, payee_id = destination_of(account, self.vault), account.payee_ids.get(connector.name)
        outcome: PennyDropReport | ProviderError
        try:
            if account.drop_id:
                outcome = await connector.check_penny_drop(account.drop_id)
            else:
                payee_id = payee_id or await connector.register(account.id, destination)
                outcome = await connector.drop_penny(destination, payee_id)
        except ProviderError as error:
            outcome = error

        effects = Effects(self.sources, self.sources.now())
        async with acting(self.database, ITSELF, effects.now) as connection:
            account = await lock_account(connection, claim.id)
            if payee_id:
                account = replace(account, payee_ids={**account.payee_ids, connector.name: payee_id})
            if isinstance(outcome, PennyDropReport) and outcome.finding is Finding.VALID:
                await self._hear_valid(connection, account, outcome, effects)
            elif account.due_at == claim.lease:
                may_have_cost = bool(payee_id) and not isinstance(outcome, NotNow)
                account = replace(account, drops=account.drops - (not may_have_cost and not account.drop_id))
                await BANK_ACCOUNTS.save(connection, [_without_verdict(account, outcome, effects)])
            await effects.write(connection)

    async def _begin(self, claim: Claim[PayoutConnector]) -> BankAccount | None:
        """A drop is counted before it is made, so that no run of crashes can make them without end."""
        effects = Effects(self.sources, self.sources.now())
        async with acting(self.database, ITSELF, effects.now) as connection:
            account = await lock_account(connection, claim.id)
            if account.due_at != claim.lease:
                return None
            if account.drop_id is None:
                if not account.is_current:
                    account = replace(account, due_at=None)
                elif account.drops >= _MAX_DROPS:
                    account = _leave_to_person(account, "no_verdict", effects)
                else:
                    account = replace(account, drops=account.drops + 1)
            await BANK_ACCOUNTS.save(connection, [account])
            await effects.write(connection)
        return account if account.due_at else None

    async def _hear_valid(
        self, connection: Connection, account: BankAccount, report: PennyDropReport, effects: Effects
    ) -> None:
        if account.due_at is None:
            return  # Another worker has heard the same.
        settings = self.payers.settings[account.provider]
        gst_paise = share(settings.penny_drop_fee_paise, settings.fee_gst_bps, 10_000)
        cost_paise = _PENNY_PAISE + settings.penny_drop_fee_paise
        lines = [
            debit(accounts.PROVIDER_FEES, cost_paise),
            debit(accounts.GST_INPUT, gst_paise),
            credit(accounts.bank(settings.bank_account), cost_paise + gst_paise),
        ]
        effects.book("penny_drop", account.id, lines, utr=report.utr)

        account = replace(account, name_at_bank=report.name_at_bank, drop_id=None, errors=0, due_at=None)
        # By the seller's name as it is now, under lock, so that it cannot be changed to suit the bank's.
        (seller,) = (await lock_sellers(connection, [account.seller_id or ""])).values()
        likeness = names.compare(seller.name, report.name_at_bank) if report.name_at_bank else None
        if not account.is_current:
            await BANK_ACCOUNTS.save(connection, [account])
        elif likeness is names.Likeness.SAME:
            await verify(connection, account, effects.now)
        elif likeness is names.Likeness.DIFFERENT:
            await BANK_ACCOUNTS.save(
                connection, [replace(account, status=AccountStatus.REJECTED, reason=NAME_DIFFERENT)]
            )
        else:
            reason = NAME_DOUBTFUL if likeness else NAME_MISSING
            await BANK_ACCOUNTS.save(
                connection, [_leave_to_person(replace(account, holder_name=seller.name), reason, effects)]
            )


def _without_verdict(
    account: BankAccount, outcome: PennyDropReport | ProviderError, effects: Effects
) -> BankAccount:
    """Or with the verdict that it is no account at all."""
    now, waited = effects.now, effects.now - account.created_at
    match outcome:
        case PennyDropReport(finding=Finding.INVALID):
            reason = outcome.reason or "invalid_account"
            return replace(account, status=AccountStatus.REJECTED, reason=reason, drop_id=None, due_at=None)
        case PennyDropReport(finding=Finding.PENDING) if waited < _LONGEST_DROP:
            return replace(account, drop_id=outcome.id, due_at=now + max(waited / 4, _LEAST_BETWEEN_CHECKS))
        case PennyDropReport():
            return replace(account, drop_id=None, due_at=now + _WAIT_AFTER_NO_VERDICT * account.drops)
        case Rejected():
            return _leave_to_person(account, str(outcome), effects)
        case _:
            note_bad_credentials(effects, account.provider, outcome)
            retry = retry_after(outcome, account.errors, now, effects.sources)
            if retry.due_at is None:
                return _leave_to_person(replace(account, errors=retry.errors), outcome.reason, effects)
            # The first drop that is lost may be a blip. The rest must outlast an outage.
            earliest = now if account.drop_id else now + _WAIT_AFTER_NO_VERDICT * (account.drops - 1)
            return replace(account, errors=retry.errors, due_at=max(retry.due_at, earliest))


def _leave_to_person(account: BankAccount, reason: str, effects: Effects) -> BankAccount:
    is_about_name = reason in (NAME_DOUBTFUL, NAME_MISSING)
    if account.is_current:
        effects.open_case(
            Trouble.ACCOUNT_DOUBTFUL,
            account.seller_id or "",
            None,
            f"Is {account.id} really {account.seller_id}'s? If so, ask for a `name_override`."
            if is_about_name
            else f"{account.seller_id}'s account could not be verified. To try again, send it again.",
            ours={"name": account.holder_name, "account_number": account.masked_number, "ifsc": account.ifsc},
            theirs={"name": account.name_at_bank, "reason": reason},
        )
    return replace(account, reason=reason, drop_id=None, due_at=None)
