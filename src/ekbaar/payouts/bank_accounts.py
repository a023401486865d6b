"""A seller's bank account: adding one, and the approvals that verify it or end its hold.

The triggers `override_approved` and `early_end_approved` on `bank_accounts` require those approvals.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta

from msgspec.structs import replace

from ekbaar.core.errors import Conflict, Invalid, NotFound
from ekbaar.core.fields import AccountNumber, Ifsc, Request, mask_identifier, normalize_identifier
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import NO_PENNY_DROPS, Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.events.outbox import EventType
from ekbaar.payouts.effects import PayoutCaseType, PayoutEffects
from ekbaar.payouts.id_series import ensure_seed
from ekbaar.payouts.records import BANK_ACCOUNTS, AccountStatus, BankAccount, BankAccountView, account_view
from ekbaar.providers.interface.payouts import PENNY_DROPS_UNSUPPORTED, Destination
from ekbaar.providers.payout_providers import PayoutProviders
from ekbaar.sellers.directory import lock_sellers, mark_verified

# The bank knows the account, and only its name keeps it from being verified.
NAME_DOUBTFUL = "name_doubtful"
NAME_MISSING = "name_missing"
NAME_DIFFERENT = "name_different"
_NAME_REASONS = (NAME_DOUBTFUL, NAME_MISSING, NAME_DIFFERENT)
NO_PENNY_DROP = "no_penny_drop"  # no provider is configured to make one


class BankAccountRequest(Request):
    account_number: AccountNumber
    ifsc: Ifsc


class WrongAccountState(Conflict):
    """The seller's bank account is not in a state that allows this. See `reason` and `detail`."""

    code = "wrong_bank_account_state"

    def __init__(self, account: BankAccount, why: str) -> None:
        super().__init__(f"Bank account {account.id} is {account.status}: {why}.", reason=account.reason)


@dataclass(frozen=True, slots=True)
class BankAccounts:
    database: Database
    runtime: Runtime
    settings: Settings
    vault: Vault
    payout_providers: PayoutProviders

    async def put(self, actor: str, seller_id: str, request: BankAccountRequest) -> BankAccountView:
        """The same account again changes nothing, unless it was rejected or its verification gave no result."""
        account = self.draft(seller_id, "", request)
        async with transaction_as(self.database, actor, account.created_at) as connection:
            return account_view(await self.put_within(connection, account))

    async def put_within(self, connection: Connection, account: BankAccount) -> BankAccount:
        seller_id, effects = account.seller_id or "", PayoutEffects(self.runtime, account.created_at)
        seller = (await lock_sellers(connection, [seller_id])).get(seller_id)
        if seller is None:
            raise NotFound("seller", seller_id)
        account = replace(account, holder_name=seller.name, due_at=effects.now)
        if old := await current_account(connection, seller_id, "FOR NO KEY UPDATE"):
            is_same = (old.number_hash, old.ifsc) == (account.number_hash, account.ifsc)
            awaits_review = old.reason == NO_PENNY_DROP or (
                old.reason in (NAME_DOUBTFUL, NAME_MISSING) and old.holder_name == seller.name
            )
            if is_same and (old.reason is None or awaits_review):
                return old
            # Correcting a first account that the bank refused needs no hold, since nothing was ever paid to it.
            is_correction = seller.verified_at is None and old.status is AccountStatus.REJECTED
            hold_until = effects.now + timedelta(hours=self.settings.account_change_hold_hours)
            account = replace(account, hold_until=old.hold_until if is_correction else hold_until)
            # A penny drop in progress still has to be booked, so the old account keeps its `due_at`.
            await BANK_ACCOUNTS.save(connection, [replace(old, is_current=False)])
            effects.announce(EventType.BANK_ACCOUNT_CHANGED, account)
            for kind in (PayoutCaseType.ACCOUNT_DOUBTFUL, PayoutCaseType.ACCOUNT_DEAD):
                effects.close_case(kind, seller_id, "The seller gave an account anew.")
        if account.provider == NO_PENNY_DROPS:
            account = stop_for_review(account, NO_PENNY_DROP, effects)
        await BANK_ACCOUNTS.insert(connection, [account])
        await ensure_seed(connection, self.runtime)  # so that any backup which can pay somebody has the seed
        await effects.write(connection)
        return account

    async def put_each(self, connection: Connection, accounts: Sequence[BankAccount]) -> list[BankAccount]:
        """For sellers whose rows are locked. Returns those that are new. A rejected one is not tried again as it is."""
        seller_ids = [each.seller_id for each in accounts]
        found = await BANK_ACCOUNTS.select(connection, "WHERE seller_id = ANY($1) AND is_current", seller_ids)
        current = {each.seller_id: each for each in found}
        # Most are a seller's first, or the one that it has.
        firsts = [each for each in accounts if each.seller_id not in current]
        await BANK_ACCOUNTS.insert(connection, [replace(each, due_at=each.created_at) for each in firsts])
        changed = []
        for account in accounts:
            old = current.get(account.seller_id)
            if old is None:
                continue
            is_renamed = old.reason and old.holder_name != account.holder_name
            if is_renamed or (old.number_hash, old.ifsc) != (account.number_hash, account.ifsc):
                changed.append(await self.put_within(connection, account))
        if firsts:
            await ensure_seed(connection, self.runtime)
        return changed + firsts

    async def get(self, seller_id: str) -> BankAccountView:
        if (account := await current_account(self.database, seller_id)) is None:
            raise NotFound("bank account of the seller", seller_id)
        return account_view(account)

    def draft(self, seller_id: str | None, holder_name: str, request: BankAccountRequest) -> BankAccount:
        number = normalize_identifier(request.account_number)
        return BankAccount(
            id=self.runtime.new_id("ban"),
            seller_id=seller_id,
            holder_name=holder_name,
            encrypted_number=self.vault.encrypt(number),
            masked_number=mask_identifier(number),
            number_hash=self.vault.hash(number.encode()).hex(),
            ifsc=normalize_identifier(request.ifsc),
            provider=self.payout_providers.verifiers.chosen,
            created_at=self.runtime.now(),
        )

    async def override_name(self, connection: Connection, account_id: str) -> BankAccount:
        account = await _lock_current(connection, account_id)
        if account.reason not in _NAME_REASONS:
            raise WrongAccountState(account, "only a doubt about the name can be overridden")
        return await self._accept(connection, account, "The name was accepted.")

    async def verify_by_hand(
        self, connection: Connection, account_id: str, evidence: BankAccountRequest, name_at_bank: str
    ) -> BankAccount:
        """Operators see only a masked number, so they type the one on the bank's document, which must match."""
        account = await _lock_current(connection, account_id)
        if account.reason in _NAME_REASONS:
            raise WrongAccountState(account, "the bank knows it, so ask for a name_override")
        if account.status is not AccountStatus.VERIFYING:
            raise WrongAccountState(account, "only one that waits for people can be verified by hand")
        if account.reason is None:
            raise WrongAccountState(account, "its penny drop is under way")
        if normalize_identifier(evidence.account_number) != self.vault.decrypt(account.encrypted_number):
            raise Invalid("account_number", "is not the number that the seller gave")
        if normalize_identifier(evidence.ifsc) != account.ifsc:
            raise Invalid("ifsc", "is not the one that the seller gave")
        account = replace(account, name_at_bank=name_at_bank, drop_id=None, errors=0, due_at=None)
        return await self._accept(connection, account, "Two people verified the account.")

    async def _accept(self, connection: Connection, account: BankAccount, resolution: str) -> BankAccount:
        # An unverified seller may have been renamed since, and the checker must see the current name.
        (seller,) = (await lock_sellers(connection, [account.seller_id or ""])).values()
        account = replace(account, holder_name=seller.name)
        effects = PayoutEffects(self.runtime, self.runtime.now())
        await verify(connection, account, effects)
        effects.close_case(PayoutCaseType.ACCOUNT_DOUBTFUL, account.seller_id or "", resolution)
        await effects.write(connection)
        return account

    async def end_hold(self, connection: Connection, account_id: str) -> BankAccount:
        account, now = await _lock_current(connection, account_id), self.runtime.now()
        if account.hold_until is None or account.hold_until <= now:
            raise WrongAccountState(account, "it is not on hold")
        await BANK_ACCOUNTS.save(connection, [replace(account, hold_until=now)])
        return account


async def current_account(
    source: Connection | Database, seller_id: str, locking: str = ""
) -> BankAccount | None:
    return await BANK_ACCOUNTS.first(source, f"WHERE seller_id = $1 AND is_current {locking}", seller_id)


async def lock_account(connection: Connection, account_id: str) -> BankAccount:
    """Locks its seller first, in the same order as a change of account."""
    seller_id = await connection.fetchval("SELECT seller_id FROM bank_accounts WHERE id = $1", account_id)
    if seller_id is None:
        raise NotFound("bank account", account_id)
    await lock_sellers(connection, [seller_id])
    return (await BANK_ACCOUNTS.select(connection, "WHERE id = $1 FOR NO KEY UPDATE", account_id))[0]


async def verify(connection: Connection, account: BankAccount, effects: PayoutEffects) -> None:
    verified = replace(account, status=AccountStatus.VERIFIED, reason=None, verified_at=effects.now)
    await BANK_ACCOUNTS.save(connection, [verified])
    await mark_verified(connection, account.seller_id or "", effects.now)
    effects.announce(EventType.BANK_ACCOUNT_VERIFIED, verified)


def destination_of(account: BankAccount, vault: Vault) -> Destination:
    return Destination(
        name=account.holder_name,
        account_number=vault.decrypt(account.encrypted_number),
        ifsc=account.ifsc,
        name_at_bank=account.name_at_bank,
    )


def stop_for_review(account: BankAccount, reason: str, effects: PayoutEffects) -> BankAccount:
    open_review_case(account, reason, effects)
    account = replace(account, reason=reason, drop_id=None, due_at=None)
    return effects.announce(EventType.BANK_ACCOUNT_DOUBTFUL, account)


def open_review_case(account: BankAccount, reason: str, effects: PayoutEffects) -> None:
    if not account.is_current:
        return
    whose, by_hand = f"{account.seller_id}'s account", "check a bank document, and ask for `verify_account`."
    if reason in _NAME_REASONS:
        summary = f"Is {account.id} really {account.seller_id}'s? If so, ask for a `name_override`."
    elif reason == NO_PENNY_DROP:
        summary = f"{whose} waits for two people, since no provider makes penny drops: {by_hand}"
    elif reason == PENNY_DROPS_UNSUPPORTED:
        summary = (
            f"{whose} could not be verified, since {account.provider} makes no penny drops from your account. "
            f"Name another in the `penny_drops` setting, and it is tried again within a day. Or {by_hand}"
        )
    else:
        summary = f"{whose} could not be verified. To try again, send it again. Or {by_hand}"
    effects.open_case(
        PayoutCaseType.ACCOUNT_DOUBTFUL,
        account.seller_id or "",
        None,
        summary,
        ours={
            "bank_account_id": account.id,
            "name": account.holder_name,
            "account_number": account.masked_number,
            "ifsc": account.ifsc,
        },
        theirs={"name": account.name_at_bank, "reason": reason},
    )


async def _lock_current(connection: Connection, account_id: str) -> BankAccount:
    account = await lock_account(connection, account_id)
    if not account.is_current:
        raise WrongAccountState(account, "the seller has given another since")
    return account
