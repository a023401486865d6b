"""Lock, decide, write: the one way in which a payout changes once it is booked.

This locks the rows of payouts. Whatever books payouts or changes a bank file also takes the advisory lock `payouts`.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Concatenate, ParamSpec, TypeVar, cast

from ekbaar.core.errors import NotFound
from ekbaar.core.runtime import Runtime
from ekbaar.infra.access.audit_log import SYSTEM_ACTOR, set_actor
from ekbaar.infra.db.batching import Batcher, batched_read
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.ledger.journals import Journal
from ekbaar.payouts.effects import PayoutEffects
from ekbaar.payouts.gate_facts import read_facts
from ekbaar.payouts.pauses import lock_pauses
from ekbaar.payouts.records import BANK_ACCOUNTS, PAYOUTS, BankAccount, Payout
from ekbaar.payouts.refund_transfers import RefundTransfers
from ekbaar.payouts.rules.transfer import Transfer

T = TypeVar("T")
P = ParamSpec("P")
Rule = Callable[Concatenate[Transfer, P], T]
Task = tuple[str, Callable[[Transfer], Any]]


# As many as a run books in one step.
PAYOUTS_AT_ONCE = 5000
_OVERPAYMENTS = ("payout_revived", "payout_repeated")


@dataclass(frozen=True, slots=True)
class Applied:
    results: list[Any]  # what each task's rule returned
    journals: list[Journal]


def task(payout_id: str, rule: Rule[P, Any], *args: P.args, **kwargs: P.kwargs) -> Task:
    return payout_id, lambda transfer: rule(transfer, *args, **kwargs)


class PayoutUnitOfWork:
    def __init__(self, database: Database, runtime: Runtime, refunds: RefundTransfers) -> None:
        self._database = database
        self.runtime = runtime
        self._refunds = refunds
        self._batcher = Batcher(self._run)
        self._reader = batched_read(database, _read, durable=True)

    def new_effects(self) -> PayoutEffects:
        return PayoutEffects(self.runtime, self.runtime.now())

    async def find(self, payout_id: str) -> tuple[Payout, BankAccount] | None:
        return await self._reader(payout_id)

    async def get(self, payout_id: str) -> Payout:
        if (found := await self.find(payout_id)) is None:
            raise NotFound("payout", payout_id)
        return found[0]

    async def apply(self, payout_id: str, rule: Rule[P, T], *args: P.args, **kwargs: P.kwargs) -> T:
        """Commit `rule(transfer, *args)`, in a transaction that is shared with other callers' rules."""
        return cast(T, await self._batcher.submit(task(payout_id, rule, *args, **kwargs)))

    async def apply_within(
        self, connection: Connection, payout_id: str, rule: Rule[P, Any], *args: P.args, **kwargs: P.kwargs
    ) -> list[Journal]:
        """Inside the caller's transaction. Returns the journals posted."""
        return (await self.apply_all(connection, [task(payout_id, rule, *args, **kwargs)])).journals

    async def apply_all(self, connection: Connection, tasks: Sequence[Task]) -> Applied:
        """Apply rules in the caller's transaction. If any raises, so does this."""
        applied = await self._decide(connection, tasks)
        for result in applied.results:
            if isinstance(result, Exception):
                raise result
        return applied

    async def apply_in_batches(self, connection: Connection, tasks: Sequence[Task]) -> list[str]:
        """`apply_all` for any number, in bounded memory. Returns the payouts that were found to be overpaid."""
        overpaid = []
        for start in range(0, len(tasks), PAYOUTS_AT_ONCE):
            applied = await self.apply_all(connection, tasks[start : start + PAYOUTS_AT_ONCE])
            overpaid += [each.cause_id for each in applied.journals if each.kind in _OVERPAYMENTS]
        return overpaid

    async def _run(self, tasks: list[Task]) -> list[Any]:
        async with self._database.transaction() as connection:
            await set_actor(connection, SYSTEM_ACTOR, self.runtime.now())
            return (await self._decide(connection, tasks)).results

    async def _decide(self, connection: Connection, tasks: Sequence[Task]) -> Applied:
        ids = [payout_id for payout_id, _ in tasks]
        # Pauses are locked before payouts, in the same order as resuming.
        paused = await lock_pauses(connection, ids)
        stored = {each.id: each for each in await PAYOUTS.select(connection, _LOCKED, ids)}
        account_ids = [payout.bank_account_id for payout in stored.values()]
        stored_accounts = {
            each.id: each for each in await BANK_ACCOUNTS.select(connection, _LOCKED, account_ids)
        }

        facts = await read_facts(connection, stored.values(), paused, self._refunds)

        payouts, accounts, results = dict(stored), dict(stored_accounts), []
        # By payee: what earlier tasks have returned to its balance, less what they have taken.
        freed_paise = Counter[str]()
        effects = self.new_effects()
        for payout_id, rule in tasks:
            try:
                if (payout := payouts.get(payout_id)) is None:
                    raise NotFound("payout", payout_id)
                payee = payout.seller_id or payout.refund_id or ""
                transfer = Transfer(
                    payout,
                    accounts[payout.bank_account_id],
                    facts[payout_id].after(freed_paise[payee]) if payout_id in facts else None,
                    PayoutEffects(self.runtime, effects.now),
                )
                results.append(rule(transfer))
            except Exception as error:
                results.append(error)
            else:
                payouts[payout_id], accounts[payout.bank_account_id] = transfer.payout, transfer.account
                effects.extend(transfer.effects)
                effects.shows_fork |= transfer.effects.shows_fork
                freed_paise[payee] += transfer.freed_paise

        # Journals first, since the trigger `proved` on `payouts` checks each send against them.
        await effects.write(connection)
        await PAYOUTS.save(connection, [each for each in payouts.values() if each != stored[each.id]])
        await BANK_ACCOUNTS.save(
            connection, [each for each in accounts.values() if each != stored_accounts[each.id]]
        )
        for payout in payouts.values():
            if payout.refund_id and payout.status is not stored[payout.id].status:
                await self._update_refund(connection, payout.refund_id, payout.id)
        return Applied(results, effects.journals)

    async def _update_refund(self, connection: Connection, refund_id: str, payout_id: str) -> None:
        # Two of its transfers may end at once, and the later must see the earlier.
        await advisory_lock(connection, f"transfers of {refund_id}")
        paid = await PAYOUTS.select(connection, "WHERE refund_id = $1 AND status = 'PAID'", refund_id)
        await self._refunds.end_transfer(connection, refund_id, payout_id, sorted(each.id for each in paid))


_LOCKED = "WHERE id = ANY($1) ORDER BY id FOR NO KEY UPDATE"


async def _read(connection: Connection, ids: list[str]) -> dict[str, tuple[Payout, BankAccount]]:
    payouts = await PAYOUTS.select(connection, "WHERE id = ANY($1)", ids)
    found = await BANK_ACCOUNTS.select(
        connection, "WHERE id = ANY($1)", [each.bank_account_id for each in payouts]
    )
    accounts = {account.id: account for account in found}
    return {payout.id: (payout, accounts[payout.bank_account_id]) for payout in payouts}
