"""Disputes: our evidence and answer are stored first, and a worker sends them to the aggregator."""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec import Struct

from ekbaar.core.errors import Invalid, NotFound
from ekbaar.core.paging import Page
from ekbaar.core.runtime import Runtime, shard_of
from ekbaar.core.vault import Vault
from ekbaar.infra.db.pool import Connection, Database
from ekbaar.infra.db.shards.queries import fetch_by_id, shard_named_by
from ekbaar.infra.jobs.definitions import Job
from ekbaar.ledger.journals import Journal
from ekbaar.payments import store
from ekbaar.payments.change import ReceivedUpdate
from ekbaar.payments.errors import DisputeNotOpen, TooMany
from ekbaar.payments.records import Answer, Cause, Dispute
from ekbaar.payments.requests import AssignDisputeRequest, ContestRequest
from ekbaar.payments.rules import chargebacks, disputes, results
from ekbaar.payments.unit_of_work import CheckoutUnitOfWork
from ekbaar.payments.views import DisputeView, dispute_view
from ekbaar.providers.interface.errors import ProviderError
from ekbaar.providers.interface.gateway import (
    DisputeState,
    Evidence,
    EvidenceKind,
    EvidenceType,
    GatewayConnector,
)
from ekbaar.providers.jobs import Claim, ProviderJobs
from ekbaar.providers.toolkit.transport import Endpoint

# A scan of several pages fits, and both aggregators take it.
MAX_EVIDENCE_BYTES = 10 * 1024 * 1024
# Enough for every stage of one dispute.
_MAX_FILES = 60


class EvidenceView(Struct, frozen=True, kw_only=True):
    id: str
    dispute_id: str
    kind: EvidenceKind
    filename: str
    content_type: EvidenceType
    size_bytes: int


@dataclass(frozen=True)
class Disputes:
    database: Database
    runtime: Runtime
    vault: Vault
    unit_of_work: CheckoutUnitOfWork
    gateways: ProviderJobs[GatewayConnector]

    async def get(self, dispute_id: str) -> DisputeView:
        aggregate = await self.unit_of_work.read(Dispute, dispute_id)
        return dispute_view(aggregate, aggregate.get(Dispute, dispute_id))

    async def page(
        self, connection: Connection, status: DisputeState | None, cursor: str | None, limit: int
    ) -> Page[DisputeView]:
        found = await store.page(connection, Dispute, cursor, limit, status=status)
        return Page([dispute_view(*each) for each in found.items], found.next_cursor)

    async def add_evidence(self, dispute_id: str, evidence: Evidence) -> EvidenceView:
        """Only stores it. Nothing goes to the aggregator until a contest cites it."""
        dispute = (await self.unit_of_work.read(Dispute, dispute_id)).get(Dispute, dispute_id)
        if not dispute.is_undecided:
            raise DisputeNotOpen(dispute)
        if not evidence.content:
            raise Invalid("body", "the file is empty")
        evidence_id = self.runtime.new_id("evd", shard_of(dispute.id))
        shard = await shard_named_by(self.database, dispute.id)
        count = "SELECT count(*) FROM shard.dispute_evidence WHERE dispute_id = $1"
        if await shard.fetchval(count, dispute.id) >= _MAX_FILES:
            raise TooMany("files of evidence for one dispute", _MAX_FILES)
        await shard.execute(
            "INSERT INTO shard.dispute_evidence VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            evidence_id,
            dispute.checkout_id,
            dispute.id,
            evidence.kind,
            evidence.filename,
            evidence.content_type,
            len(evidence.content),
            self.vault.encrypt_bulk(evidence.content, evidence_id),
        )
        return EvidenceView(
            id=evidence_id,
            dispute_id=dispute.id,
            kind=evidence.kind,
            filename=evidence.filename,
            content_type=evidence.content_type,
            size_bytes=len(evidence.content),
        )

    async def read_evidence(self, evidence_id: str) -> Evidence:
        for evidence in await self._load_evidence([evidence_id]):
            return evidence
        raise NotFound("file of evidence", evidence_id)

    async def remove_evidence(self, dispute_id: str, evidence_id: str) -> None:
        """Under the checkout's lock, as a contest is, so that no answer cites a file that has gone."""
        async with self.database.transaction() as connection:
            await self.unit_of_work.apply_within(
                connection, Dispute, dispute_id, disputes.require_removable, evidence_id
            )
            if not await (await shard_named_by(connection, dispute_id)).fetchval(
                "DELETE FROM shard.dispute_evidence WHERE id = $1 AND dispute_id = $2 RETURNING true",
                evidence_id,
                dispute_id,
            ):
                raise NotFound("file of evidence", evidence_id)

    async def assign(self, dispute_id: str, request: AssignDisputeRequest) -> DisputeView:
        assigned = await self.unit_of_work.apply(
            Dispute, dispute_id, Cause.REQUEST, chargebacks.assign, request.seller_order_ids
        )
        return dispute_view(assigned.aggregate, assigned.record)

    async def assign_as_operator(
        self, connection: Connection, dispute_id: str, order_ids: Sequence[str]
    ) -> list[Journal]:
        _, journals = await self.unit_of_work.apply_within(
            connection, Dispute, dispute_id, chargebacks.assign, order_ids
        )
        return journals

    async def accept(self, actor: str, dispute_id: str) -> DisputeView:
        answer = Answer(action="accept", answered_by=actor)
        answered = await self.unit_of_work.apply(Dispute, dispute_id, Cause.REQUEST, disputes.answer, answer)
        return dispute_view(answered.aggregate, answered.record)

    async def accept_as_operator(self, connection: Connection, dispute_id: str) -> int:
        """Returns the paise that are given up."""
        dispute, _ = await self.unit_of_work.apply_within(
            connection, Dispute, dispute_id, disputes.answer, Answer(action="accept")
        )
        return dispute.amount_paise

    async def contest(self, actor: str, dispute_id: str, request: ContestRequest) -> DisputeView:
        cited = tuple(sorted(set(request.evidence_ids)))
        answer = Answer(action="contest", summary=request.summary, evidence_ids=cited, answered_by=actor)
        async with self.database.transaction() as connection:
            await self.unit_of_work.apply_within(connection, Dispute, dispute_id, disputes.answer, answer)
            query = "SELECT id FROM shard.dispute_evidence WHERE dispute_id = ANY($1)"
            rows = await fetch_by_id(connection, query, [dispute_id])
            if unknown := sorted(set(cited) - {row["id"] for row in rows}):
                raise Invalid("evidence_ids", f"{unknown[0]} is not evidence for this dispute")
        return await self.get(dispute_id)

    def jobs(self) -> list[Job[Claim[GatewayConnector]]]:
        return self.gateways.for_each_provider(
            "disputes", store.queue_of(Dispute), Endpoint.DISPUTE, self._work
        )

    async def _work(self, claim: Claim[GatewayConnector]) -> None:
        """Check the status first, so that an answer whose reply was lost is not sent twice."""
        answer = None
        try:
            dispute, answer = await self._check(claim)
            if answer is None:
                return
            if answer.action == "accept":
                await claim.connector.accept_dispute(dispute.provider_dispute_id)
            else:
                evidence = await self._load_evidence(answer.evidence_ids)
                await claim.connector.contest_dispute(dispute.provider_dispute_id, answer.summary, evidence)
        except ProviderError as error:
            await self.unit_of_work.apply(
                Dispute, claim.id, Cause.REPLY, disputes.fail_call, claim.lease, error, answer
            )
        else:
            await self.unit_of_work.apply(Dispute, claim.id, Cause.REPLY, disputes.finish_answer, answer)

    async def _check(self, claim: Claim[GatewayConnector]) -> tuple[Dispute, Answer | None]:
        aggregate = await self.unit_of_work.read(Dispute, claim.id)
        dispute, asked_at = aggregate.get(Dispute, claim.id), self.runtime.now()
        order_id = aggregate.payment_of(dispute).order_at_provider
        received = ReceivedUpdate(
            await claim.connector.check_dispute(order_id, dispute.provider_dispute_id), asked_at
        )
        checked = await self.unit_of_work.apply(
            Dispute, claim.id, Cause.STATUS_CHECK, results.apply_dispute_check, claim.lease, received
        )
        return dispute, checked.result

    async def _load_evidence(self, evidence_ids: Sequence[str]) -> list[Evidence]:
        query = """
            SELECT id, kind, filename, content_type, ciphertext FROM shard.dispute_evidence
            WHERE id = ANY($1) ORDER BY id
        """
        rows = await fetch_by_id(self.database, query, evidence_ids)
        return [
            Evidence(
                kind=kind,
                filename=name,
                content_type=media,
                content=self.vault.decrypt_bulk(ciphertext, its_id),
            )
            for its_id, kind, name, media, ciphertext in rows
        ]
