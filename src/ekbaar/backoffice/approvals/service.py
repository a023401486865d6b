"""Request, approve and reject.

When a maker asks, the action is dry-run and rolled back, to see that it can be done and what it would book. When a
checker approves, it is run again and committed, but only if the summary and journal lines come out the same.

The database holds the same rules (`05_access.sql`). The trigger `decided_once` on `approvals` refuses edits, and stamps
an approval with the id of the transaction that approves it. Each protected table has a trigger that calls
`require_approval`, which refuses a change unless the same transaction has approved a request of the right kind.
"""

from collections.abc import AsyncIterator, Collection
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta
from hashlib import sha256

import msgspec
from msgspec.structs import replace

from ekbaar.backoffice.approvals.actions import Actions, role_to_ask
from ekbaar.backoffice.approvals.records import CONCERNING, ApprovalView
from ekbaar.backoffice.approvals.requests import AnyAction, OperatorRefund, kind_of
from ekbaar.backoffice.approvals.review import Review, review
from ekbaar.backoffice.approvals.subjects import add_subjects, subject_ids
from ekbaar.core.errors import ApiError, Conflict
from ekbaar.core.money import format_paise
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.core.vault import Vault
from ekbaar.infra.access.audit_log import transaction_as
from ekbaar.infra.access.operators import NotAllowed, Operator, Role, active_operator
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.db.rows import Table, as_json
from ekbaar.infra.db.shards.queries import fetch_all
from ekbaar.payments.errors import KeyReused


class _Approval(ApprovalView, frozen=True, kw_only=True):
    key: str
    encrypted_request: str
    request_hash: str


class AlreadyDecided(Conflict):
    """The approval no longer waits for a checker. `approval_status` says what became of it."""

    code = "already_decided"


class NoLongerTheSame(Conflict):
    """The request would no longer do what its maker saw. `summary_now` says what it would do. Ask again."""

    code = "no_longer_the_same"


class AlreadyRequested(Conflict):
    """Refunds of this payment wait for a checker, and leave too little for this one. Decide `approval_ids`
    first.
    """

    code = "already_requested"

    def __init__(self, waiting: list[_Approval], paise: int) -> None:
        super().__init__(
            f"Refunds of {format_paise(paise)} on this payment wait for a checker, and leave too little for this one. "
            f"See {', '.join(each.id for each in waiting)}.",
            approval_ids=[each.id for each in waiting],
        )


_APPROVALS = Table("approvals", _Approval)
_DECODER: msgspec.json.Decoder[tuple[str, AnyAction]] = msgspec.json.Decoder(tuple[str, AnyAction])

# Not a calendar day, which would allow twice the cap around midnight.
_CAP_PERIOD = timedelta(hours=24)
_UNCHECKED_SINCE = """
    SELECT ARRAY(SELECT result_id FROM approvals WHERE status = 'UNCHECKED' AND maker_id = $1 AND decided_at > $2)
"""
_REFUNDED = "SELECT amount_paise + store_credit_paise FROM shard.refunds WHERE id = ANY($1)"


@dataclass(frozen=True, slots=True)
class Approvals:
    database: Database
    runtime: Runtime
    settings: Settings
    vault: Vault
    actions: Actions

    async def ask(self, maker: Operator, key: str, action: AnyAction) -> tuple[ApprovalView, bool]:
        """Return the approval, and whether this is a replay of its idempotency key."""
        maker.require(role_to_ask(type(action)))
        now = self.runtime.now()
        async with transaction_as(self.database, maker.actor, now) as connection:
            await advisory_lock(connection, f"approvals of {maker.id}")
            if earlier := await _APPROVALS.first(
                connection, "WHERE key = $1 AND maker_id = $2", key, maker.id
            ):
                if self._decrypt_action(earlier) != action:
                    raise KeyReused
                return _view(earlier), True

            # Salted, so that the hash cannot be used to guess an account number.
            plaintext = as_json((self.runtime.new_token(), action))
            approval = _Approval(
                id=self.runtime.new_id("apr"),
                kind=kind_of(action),
                key=key,
                encrypted_request=self.vault.encrypt(plaintext),
                request_hash=sha256(plaintext.encode()).hexdigest(),
                reason=action.reason,
                summary="",
                lines=[],
                maker_id=maker.id,
                created_at=now,
            )
            async with _dry_run(connection, approval):
                result = await self.actions.execute(connection, approval.id, action)
            if isinstance(action, OperatorRefund):
                await self._require_room(connection, approval, action)
            approval = replace(approval, summary=result.summary, lines=result.lines)
            await _APPROVALS.insert(connection, [approval])
            await add_subjects(connection, approval.id, subject_ids(action))
            if await self._needs_no_checker(connection, approval, action):
                approval = replace(approval, status="UNCHECKED", decided_at=now)
                approval = await self._execute(connection, approval)
        return _view(approval), False

    async def approve(self, checker: Operator, approval_id: str, note: str | None) -> ApprovalView:
        checker.require(Role.FINANCE)
        now = self.runtime.now()
        async with transaction_as(self.database, checker.actor, now) as connection:
            approval = await _lock_pending(connection, approval_id)
            if approval.maker_id == checker.id:
                raise NotAllowed("The maker cannot be the checker. Somebody else must approve this.")
            maker = await active_operator(connection, approval.maker_id)
            maker.require(role_to_ask(type(self._decrypt_action(approval))))
            approved = replace(approval, status="APPROVED", checker_id=checker.id, note=note, decided_at=now)
            return _view(await self._execute(connection, approved))

    async def reject(self, operator: Operator, approval_id: str, note: str | None) -> ApprovalView:
        """A maker may reject their own request."""
        now = self.runtime.now()
        async with transaction_as(self.database, operator.actor, now) as connection:
            approval = await _lock_pending(connection, approval_id)
            if approval.maker_id != operator.id:
                operator.require(Role.FINANCE)
            approval = replace(approval, status="REJECTED", checker_id=operator.id, note=note, decided_at=now)
            await _record_decision(connection, approval)
        return _view(approval)

    async def get(self, approval_id: str) -> ApprovalView:
        return _view(await _APPROVALS.get(self.database, "approval", approval_id))

    async def review(self, connection: Connection, approval_id: str) -> Review:
        approval = await _APPROVALS.get(connection, "approval", approval_id)
        return await review(connection, _view(approval), self._decrypt_action(approval))

    async def requested_refunds_paise(self, connection: Connection, payment_ids: Collection[str]) -> int:
        """What waits for a checker."""
        return sum(action.amount_paise for _, action in await self._waiting_refunds(connection, payment_ids))

    async def page(self, *, only_pending: bool, cursor: str | None, limit: int) -> Page[ApprovalView]:
        where = "decided_at IS NULL" if only_pending else "true"
        page = await _APPROVALS.page(self.database, cursor, limit, where=where)
        return Page([_view(approval) for approval in page.items], page.next_cursor)

    async def _waiting_refunds(
        self, connection: Connection, payment_ids: Collection[str]
    ) -> list[tuple[_Approval, OperatorRefund]]:
        clauses = f"WHERE {CONCERNING} AND status = 'PENDING' AND kind = 'refund' ORDER BY id"
        found = await _APPROVALS.select(connection, clauses, list(payment_ids))
        return [
            (each, action)
            for each in found
            if isinstance(action := self._decrypt_action(each), OperatorRefund)
        ]

    async def _require_room(
        self, connection: Connection, approval: _Approval, action: OperatorRefund
    ) -> None:
        """It must still be possible once those that wait have been approved, on each line as on the whole payment."""
        await advisory_lock(connection, f"refund requests on {action.payment_id}")
        if not (waiting := await self._waiting_refunds(connection, [action.payment_id])):
            return
        async with _dry_run(connection, approval):
            for other, its_action in waiting:
                await connection.execute("SAVEPOINT other")
                try:
                    await self.actions.execute(connection, other.id, its_action)
                except ApiError:  # It could no longer be approved, so it takes nothing.
                    await connection.execute("ROLLBACK TO other")
            try:
                await self.actions.execute(connection, approval.id, action)
            except ApiError:
                paise = sum(each.amount_paise for _, each in waiting)
                raise AlreadyRequested([each for each, _ in waiting], paise) from None

    async def _execute(self, connection: Connection, approval: _Approval) -> _Approval:
        """The decision is recorded first, since `require_approval` looks for it."""
        await _record_decision(connection, approval)
        result = await self.actions.execute(connection, approval.id, self._decrypt_action(approval))
        if (result.summary, result.lines) != (approval.summary, approval.lines):
            message = "Things have changed since this was asked for. Reject it, and ask again."
            raise NoLongerTheSame(message, summary_now=result.summary)
        await connection.execute(
            "UPDATE approvals SET result_id = $2 WHERE id = $1", approval.id, result.result_id
        )
        if result.result_id:
            await add_subjects(connection, approval.id, [result.result_id])
        return replace(approval, result_id=result.result_id)

    async def _needs_no_checker(self, connection: Connection, approval: _Approval, action: AnyAction) -> bool:
        """Both limits are on totals, per maker per day and per payment, so splitting a refund does not evade them.

        An advisory lock serializes a maker's requests, so two at once cannot both use what is left of the cap.
        """
        if not isinstance(action, OperatorRefund):
            return False
        since = approval.created_at - _CAP_PERIOD
        refund_ids = await connection.fetchval(_UNCHECKED_SINCE, approval.maker_id, since)
        unchecked_paise = sum(paise for (paise,) in await fetch_all(connection, _REFUNDED, refund_ids))
        if unchecked_paise + action.amount_paise > self.settings.unchecked_refunds_a_day_paise:
            return False
        so_far_paise = await self.actions.refunds.refunded_by_operators(connection, action.payment_id)
        # This request is among those that wait.
        return (
            so_far_paise + await self.requested_refunds_paise(connection, [action.payment_id])
            <= self.settings.approve_refunds_above_paise
        )

    def _decrypt_action(self, approval: _Approval) -> AnyAction:
        plaintext = self.vault.decrypt(approval.encrypted_request)
        if sha256(plaintext.encode()).hexdigest() != approval.request_hash:
            raise NotAllowed(f"Approval {approval.id} no longer holds what its maker wrote.")
        return _DECODER.decode(plaintext)[1]


@asynccontextmanager
async def _dry_run(connection: Connection, approval: _Approval) -> AsyncIterator[None]:
    """A row in `dry_runs` satisfies `require_approval`. Its trigger `never_committed` forbids a commit."""
    await connection.execute("SAVEPOINT dry_run")
    await _APPROVALS.insert(connection, [approval])
    await connection.execute("INSERT INTO dry_runs VALUES ($1)", approval.id)
    yield
    await connection.execute("ROLLBACK TO dry_run")


async def _lock_pending(connection: Connection, approval_id: str) -> _Approval:
    approval = await _APPROVALS.get(connection, "approval", approval_id, "FOR NO KEY UPDATE")
    if approval.status != "PENDING":
        message = f"Approval {approval.id} is already {approval.status}."
        raise AlreadyDecided(message, approval_status=approval.status)
    return approval


async def _record_decision(connection: Connection, approval: _Approval) -> None:
    await connection.execute(
        "UPDATE approvals SET status = $2, checker_id = $3, note = $4, decided_at = $5 WHERE id = $1",
        approval.id,
        approval.status,
        approval.checker_id,
        approval.note,
        approval.decided_at,
    )


def _view(approval: _Approval) -> ApprovalView:
    return ApprovalView(**{name: getattr(approval, name) for name in ApprovalView.__struct_fields__})
