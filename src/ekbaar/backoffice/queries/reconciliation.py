"""Reconciliation's three levels: settlement lines, batches and bank lines."""

from datetime import date

from msgspec import Struct

from ekbaar.backoffice.queries import listing
from ekbaar.backoffice.queries.listing import PAGE_ROWS, Listing, fetch_records
from ekbaar.backoffice.recon.adjusted import IS_UNEXPLAINED
from ekbaar.backoffice.recon.matching_bank.bank_rules import BankRule
from ekbaar.backoffice.recon.matching_settlements.batches import Batch
from ekbaar.core.paging import Page
from ekbaar.infra.cases.queue import Case
from ekbaar.infra.db.pool import Connection


class BankLine(Struct, frozen=True):
    id: int
    account: str
    day: date
    amount_paise: int  # a credit is positive
    balance_paise: int | None
    utr: str | None
    narration: str
    source_file_id: str
    row: int
    outcome: str | None  # None until a run has processed it
    about: str | None  # the id of what it is matched with
    adjusted_by: str | None  # the approval that took it out of suspense
    rule_id: str | None

    @property
    def state(self) -> str | None:
        return "adjusted" if self.outcome == "suspense" and self.adjusted_by else self.outcome


class RuleRow(BankRule, frozen=True, kw_only=True):
    maker_id: str
    checker_id: str
    lines: int  # that it has booked, up to `MAX_COUNT`
    is_applied: bool  # a run has tried it


class Break(Struct, frozen=True):
    """A settlement line that did not match cleanly."""

    line_id: int
    batch: int
    provider: str
    kind: str
    reference: str | None
    amount_paise: int
    ours_paise: int
    verdict: str | None
    case_id: str | None


class BatchLine(Struct, frozen=True):
    event_id: str
    kind: str
    reference: str | None
    occurred_on: date | None
    amount_paise: int
    fee_paise: int
    gst_paise: int
    is_matched: bool


_WITH_CASE = "*, (SELECT max(case_id) FROM findings WHERE subject = 'stl_' || line_id) AS case_id"
BREAKS = Listing(Break, "breaks", key="line_id", key_type="bigint", columns=_WITH_CASE)
BATCHES = Listing(Batch, "batches", "batch", key="number", key_type="bigint")
BANK_LINES = Listing(BankLine, "bank_lines", "bank line", key_type="bigint")


async def list_batch_lines(connection: Connection, number: int, cursor: str | None) -> Page[BatchLine]:
    """A page ends with a whole event, since one event can have several lines."""
    query = f"""
        SELECT *, NOT EXISTS (SELECT FROM breaks WHERE line_id = page.id OFFSET 0) AS is_matched FROM (
            SELECT * FROM settlement_lines WHERE batch = $1 AND event_id > $2
            ORDER BY event_id FETCH FIRST {PAGE_ROWS} ROWS WITH TIES
        ) AS page
    """
    found = await fetch_records(connection, BatchLine, query, number, cursor or "")
    return Page(found, found[-1].event_id if len(found) >= PAGE_ROWS else None)


async def list_bank_lines(
    connection: Connection, cursor: str | None, account: str | None, *, only_open: bool
) -> Page[BankLine]:
    return await BANK_LINES.page(connection, cursor, IS_UNEXPLAINED if only_open else "true", account=account)


async def find_bank_line_case(connection: Connection, line_id: int) -> Case | None:
    """The case that it has while it is in suspense, open or closed. It may share one with its day's other lines."""
    query = """
        SELECT * FROM cases WHERE id = (
            SELECT case_of_bank_line(line) COLLATE "C" FROM bank_lines AS line WHERE id = $1 AND outcome = 'suspense'
        )
    """
    return next(iter(await fetch_records(connection, Case, query, line_id)), None)


async def list_rules(connection: Connection) -> list[RuleRow]:
    """A rule has its approval's id."""
    query = f"""
        SELECT rule.*, maker_id, checker_id, lines, lines > 0 OR coalesce(decided_at <= (
            SELECT started_at FROM recon_runs WHERE finished_at IS NOT NULL ORDER BY id DESC LIMIT 1
        ), false) AS is_applied
        FROM bank_rules AS rule, LATERAL (
            SELECT maker_id, checker_id, decided_at FROM approvals WHERE id = rule.id LIMIT 1
        ) AS approval, LATERAL (
            SELECT count(*) AS lines
            FROM (SELECT FROM bank_lines WHERE rule_id = rule.id LIMIT {listing.MAX_COUNT}) AS booked
        ) AS counted ORDER BY rule.id
    """
    return await fetch_records(connection, RuleRow, query)


async def list_matched_bank_lines(
    connection: Connection, subject: str, utr: str | None = None
) -> list[BankLine]:
    """The lines that are matched with a batch, a payout or a bank file. Batches that share a UTR share a line."""
    return await fetch_records(
        connection,
        BankLine,
        "SELECT * FROM bank_lines WHERE about = $1 OR (utr = $2 AND outcome = 'batch') ORDER BY id",
        subject,
        utr,
    )
