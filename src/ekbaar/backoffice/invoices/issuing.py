"""Turning a locked month's drafts into numbered invoices and credit notes.

Each batch is a transaction that takes the next numbers and deletes its drafts. So issuing can be cut off and resumed,
or run twice at once, and no number is skipped or used twice.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import get_args

import msgspec
from msgspec.structs import asdict

from ekbaar.backoffice.invoices.details import IS_OF_ANOTHER_STATE, first_invoiced_month, registration_of
from ekbaar.backoffice.invoices.records import INVOICES, CreditedInvoice, InvoiceItem, Party, StoredInvoice
from ekbaar.core.clock import day_of, end_of_month, financial_year_name
from ekbaar.core.company import Company
from ekbaar.core.gst import WITHDRAWN_STATES
from ekbaar.core.runtime import Runtime
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, Database, advisory_lock
from ekbaar.infra.jobs.definitions import PeriodicTask, Progress, no_progress
from ekbaar.sellers.records import Address
from ekbaar.tax.gst import INVOICE_DRAFTS, InvoiceKind

_AT_ONCE = 2000
_SERIES = {"invoice": "CI", "credit_note": "CN"}
# It looks at every draft that waits, and locking the month again does the same at once.
_RETRY_SECONDS = 3600

_LOCKED_MONTHS = """
    SELECT month, count(*) FROM invoice_drafts
    WHERE month >= $1 AND month < (SELECT ist_day(max(ends_at)) FROM month_locks) GROUP BY month ORDER BY month
"""
_IS_SAME_PARTY = """
    original.seller_id = draft.seller_id AND (original.pan_key, original.seller_state, original.gstin_suffix)
        IS NOT DISTINCT FROM (draft.pan_key, draft.seller_state, draft.gstin_suffix)
"""
# The next drafts of month $1 and kind $2, after id $3, for the state $6.
# A credit note waits for the invoices that it will name.
_NEXT_DRAFTS = f"""
    SELECT id, to_json(draft), legal_name, address, (
        SELECT json_agg(json_build_object(
            'month', to_char(credited, 'YYYY-MM'), 'number', number, 'dated_on', dated_on
        ) ORDER BY credited, number)
        FROM unnest(credited_months) AS credited LEFT JOIN LATERAL (
            SELECT * FROM invoices AS original
            WHERE {_IS_SAME_PARTY} AND month + 0 = credited AND kind = 'invoice' OFFSET 0
        ) AS issued ON true
    ), {IS_OF_ANOTHER_STATE.format("$6")} OR kind = 'credit_note' AND EXISTS (
        SELECT FROM invoice_drafts AS original
        WHERE {_IS_SAME_PARTY} AND kind = 'invoice' AND month = ANY(draft.credited_months) AND month >= $4 OFFSET 0
    )
    FROM (
        SELECT * FROM invoice_drafts WHERE (month, kind, id) > ($1, $2, $3) ORDER BY month, kind, id LIMIT $5
    ) AS draft, {registration_of("draft")} WHERE month = $1 AND kind = $2 ORDER BY id
"""
_LAST_POSITION = "SELECT coalesce(max(position), 0) FROM invoices"
_LAST_SERIAL = "SELECT coalesce(max(serial), 0) FROM invoices WHERE series = $1"
_ADDRESS = msgspec.json.Decoder(Address)
_CREDITS = msgspec.json.Decoder(list[CreditedInvoice])


@dataclass(frozen=True, slots=True)
class InvoiceIssuer:
    database: Database  # a bulk pool
    runtime: Runtime
    settings: Settings

    async def issue(self, progress: Progress = no_progress) -> int:
        """All that can be issued. Returns how many."""
        if (company := self.settings.company) is None:
            return 0
        issued = 0
        for month, drafts in await self.database.fetch(_LOCKED_MONTHS, first_invoiced_month(self.settings)):
            done = 0
            for kind in get_args(InvoiceKind):
                after = 0
                while True:
                    progress(f"Issuing invoices for {month:%B %Y}", done, drafts)
                    async with self.database.transaction() as connection:
                        seen, count = await self._issue_next(connection, company, month, kind, after)
                    if not seen:
                        break
                    after, done, issued = seen[-1], done + len(seen), issued + count
        return issued

    def periodic_task(self) -> PeriodicTask:
        return PeriodicTask("issue invoices", self.issue, interval_seconds=_RETRY_SECONDS)

    async def _issue_next(
        self, connection: Connection, company: Company, month: date, kind: InvoiceKind, after: int
    ) -> tuple[Sequence[int], int]:
        """The ids of the drafts that it looked at, and how many of them it issued."""
        await advisory_lock(connection, "invoices")
        await connection.execute("SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off")
        rows = await connection.fetch(
            _NEXT_DRAFTS, month, kind, after, first_invoiced_month(self.settings), _AT_ONCE, company.state
        )
        ready = [row for row in rows if row["legal_name"] and row["address"] and not row[-1]]
        now = self.runtime.now()
        # Once the month's GSTR-1 has been taken, a late invoice goes into the current month's.
        is_late = await connection.fetchval(
            "SELECT true FROM exported_returns WHERE month = $1 AND name = 'gstr1'", month
        )
        last_day, position = end_of_month(month), await connection.fetchval(_LAST_POSITION)
        serials: dict[str, int] = {}
        supplier = Party(
            legal_name=company.legal_name,
            gstin=company.gstin,
            state=company.state,
            address=Address(**company.address.model_dump()),
        )
        invoices = []
        for step, (_, stored, legal_name, address, credited, _) in enumerate(ready, start=1):
            draft, originals = INVOICE_DRAFTS.decode(stored), _CREDITS.decode(credited or "[]")
            follows_late_invoice = any(each.dated_on and each.dated_on > last_day for each in originals)
            dated_on = day_of(now) if is_late or follows_late_invoice else last_day
            series = _SERIES[kind] + financial_year_name(dated_on)[2:].replace("-", "")
            serial = serials[series] = (
                serials.get(series) or await connection.fetchval(_LAST_SERIAL, series)
            ) + 1
            place = draft.seller_state or company.state
            invoices.append(
                StoredInvoice(
                    position=position + step,
                    number=f"{series}-{serial:07}",
                    series=series,
                    serial=serial,
                    kind=kind,
                    month=month,
                    dated_on=dated_on,
                    issued_at=now,
                    supplier=supplier,
                    seller_id=draft.seller_id,
                    pan_key=draft.pan_key,
                    seller_state=draft.seller_state,
                    gstin_suffix=draft.gstin_suffix,
                    legal_name=legal_name,
                    address=_ADDRESS.decode(address),
                    place_of_supply=WITHDRAWN_STATES.get(place, place),
                    items=[
                        InvoiceItem(**asdict(item), service_code=getattr(company.service_codes, item.service))
                        for item in draft.items
                    ],
                    credits=originals,
                )
            )
        await INVOICES.insert(connection, invoices)
        await connection.execute(
            "DELETE FROM invoice_drafts WHERE month = $1 AND kind = $2 AND id = ANY($3)",
            month,
            kind,
            [row["id"] for row in ready],
        )
        return [row["id"] for row in rows], len(invoices)
