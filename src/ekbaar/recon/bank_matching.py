"""The third level: each line of a bank statement with a batch, a journal, a provider's bill or a rule.

Only a reference matches. An equal amount on a near day is a suggestion for a person, and never more. Whatever
is left goes to suspense, so the ledger always has every line of the statement.
"""

from collections.abc import Sequence
from datetime import date, datetime

from msgspec import Struct

from ekbaar.core.clock import start_of_day
from ekbaar.core.settings import Settings
from ekbaar.db.pool import Connection
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, Line, credit, debit, netted, post
from ekbaar.recon.bank_rules import BankRule, list_rules
from ekbaar.recon.payables import Paid, Payables, providers_of

_LINES_AT_ONCE = 5000
# A batch's id that is shorter than this could be any number in a narration, such as a cheque's.
_SHORTEST_ID = 10

_JOURNAL_KINDS = {
    "batch": "bank_credit",
    "fees": "fees_paid",
    "credits": "credits_bought",
    "rule": "bank_rule",
    "suspense": "bank_line_unknown",
}

IS_OPEN = "(outcome IS NULL OR outcome = 'suspense')"

# An RRN is used again after some months, and a bank returns nothing that late.
_PAYOUT_WITH = """(
    SELECT id FROM payouts WHERE {} AND paid_from = {row}.account
        AND ist_day(created_at) BETWEEN {row}.day - 120 AND {row}.day + 1
    ORDER BY (created_at, serial) DESC LIMIT 1  -- as one value, so that no index is walked for its order
)"""
# `|| ''` keeps the planner off the index by provider, which would read every payout for each line.
_IS_IN_A_FILE = "provider_payout_id = ANY(line.tokens) AND provider || '' = 'bank_file'"
_HAS_OTHER_UTR = "id = ANY(ARRAY(SELECT payout_id FROM other_utrs WHERE other_utrs.utr = ANY(line.tokens)))"
PAYOUT_OF_LINE = f"""coalesce(
    {_PAYOUT_WITH.format("right(id, 16) = ANY(lower(line.tokens::text)::text[])", row="line")},
    {_PAYOUT_WITH.format("utr = ANY(line.tokens)", row="line")},
    {_PAYOUT_WITH.format(_IS_IN_A_FILE, row="line")},
    {_PAYOUT_WITH.format(_HAS_OTHER_UTR, row="line")}
)"""
FILE_OF_LINE = """(
    SELECT max(id) FROM bank_files
    WHERE reference = ANY(line.tokens) AND paid_from = line.account AND released_at IS NOT NULL
)"""

# Both sides of the match, each under the name of what it is about: a payout, a bank file, or else a reference.
# A line also has the batch that it names, if any. $2 and $3 are a line and what people say that it is about.
_SIDES = f"""
    CREATE TEMPORARY TABLE sides ON COMMIT DROP AS
    WITH items AS (
        SELECT journal_id, account, day, amount_paise, reference, CASE
            WHEN kind ^@ 'payout_' THEN cause_id
            ELSE coalesce({_PAYOUT_WITH.format("utr = item.reference", row="item")}, reference, cause_id)
        END AS about
        FROM bank_items AS item WHERE account = ANY($1) AND cleared_on IS NULL AND kind <> 'opening'
    ), lines AS (
        SELECT id, account, day, amount_paise, utr, tokens, outcome,
               coalesce({PAYOUT_OF_LINE}, {FILE_OF_LINE}) AS payout_id
        FROM bank_lines AS line WHERE {IS_OPEN} AND ($2::bigint IS NULL OR id = $2)
    ), words AS MATERIALIZED (
        SELECT id, account, day, token, rank FROM lines, unnest(tokens) WITH ORDINALITY AS each (token, rank)
        WHERE payout_id IS NULL AND $3::text IS NULL
    ), references_met AS (
        SELECT DISTINCT ON (id) id, about FROM words
        JOIN items ON (items.account, reference) = (words.account, token) AND abs(items.day - words.day) <= 60
        ORDER BY id, rank
    ), batches_met AS (
        SELECT words.id, min(number) AS batch FROM words JOIN (
            SELECT number, settled_on, utr, unnest(ARRAY[utr, upper(regexp_replace(id, '^.*_', ''))]) AS token
            FROM batches
        ) AS named USING (token)
        WHERE day BETWEEN settled_on - 3 AND settled_on + 120 AND (token = utr OR length(token) >= {_SHORTEST_ID})
        GROUP BY words.id
    )
    SELECT true AS is_line, id, account, day, amount_paise, coalesce($3, payout_id, about, utr) AS about,
           payout_id IS NOT NULL AS is_payout, outcome, NULL::date AS cleared_on,
           coalesce(batch, (SELECT min(number) FROM batches WHERE id = $3)) AS batch
    FROM lines LEFT JOIN references_met USING (id) LEFT JOIN batches_met USING (id)
    UNION ALL SELECT false, journal_id, account, day, amount_paise, about, false, NULL, NULL, NULL FROM items
"""

_PAIR_OFF = """
    UPDATE sides SET cleared_on = last_day FROM (
        SELECT unnest(array_agg(ctid)) AS place, max(day) AS last_day FROM (
            SELECT ctid, *, row_number() OVER (PARTITION BY is_line, account, about, amount_paise ORDER BY day, id)
            FROM sides WHERE about IS NOT NULL AND batch IS NULL
        ) AS numbered GROUP BY account, about, amount_paise, row_number HAVING count(*) = 2
    ) AS pairs WHERE ctid = place
"""

# One debit for a whole bank file matches its payouts' journals, less the lines of those that the bank rejected.
_MATCH_FILES = """
    UPDATE sides SET cleared_on = last_day FROM (
        SELECT unnest(array_agg(place)) AS place, max(day) AS last_day FROM (
            SELECT ctid AS place, *, CASE WHEN about ^@ 'bfl_' THEN about ELSE (
                SELECT bank_file_id FROM payouts WHERE id = about AND CASE
                    WHEN is_line THEN status = 'FAILED' ELSE sides.amount_paise < 0 OR status <> 'RETURNED'
                END
            ) END AS file_id
            FROM sides WHERE cleared_on IS NULL AND batch IS NULL AND EXISTS (SELECT FROM sides WHERE about ^@ 'bfl_')
        ) AS members WHERE file_id IS NOT NULL GROUP BY account, file_id
        HAVING bool_or(about = file_id) AND sum(CASE WHEN is_line THEN amount_paise ELSE -amount_paise END) = 0
    ) AS even WHERE ctid = place
"""

# A penny drop is one journal and two lines. A payout that fails is a debit and a credit, with no journal at all.
# The journals of a payout in a bank file never cancel each other, since its lines would then look like a repeat.
_MATCH_SUMS = """
    UPDATE sides SET cleared_on = last_day FROM (
        SELECT account, about, max(day) AS last_day FROM sides
        WHERE cleared_on IS NULL AND about IS NOT NULL AND batch IS NULL
        GROUP BY account, about HAVING sum(CASE WHEN is_line THEN amount_paise ELSE -amount_paise END) = 0
            AND (bool_or(is_line) OR (SELECT bank_file_id FROM payouts WHERE id = about) IS NULL)
    ) AS even WHERE (sides.account, sides.about) = (even.account, even.about) AND cleared_on IS NULL AND batch IS NULL
"""

_CLEAR = """
    WITH items AS (
        UPDATE bank_items SET cleared_on = sides.cleared_on FROM sides
        WHERE NOT is_line AND sides.cleared_on IS NOT NULL AND bank_items.cleared_on IS NULL
          AND bank_items.account = ANY($1) AND (journal_id, bank_items.account) = (sides.id, sides.account)
    )
    UPDATE bank_lines SET outcome = 'journal', about = sides.about, cleared_on = sides.cleared_on, tokens = NULL
    FROM sides
    WHERE is_line AND sides.cleared_on IS NOT NULL AND bank_lines.id = sides.id AND bank_lines.outcome IS NULL
"""

# What is left needs a journal of its own, or has had one that must now be undone.
_TO_BOOK = """
    SELECT side.id, side.account, side.day, side.amount_paise, line.utr, line.narration,
           side.outcome IS NOT NULL AS is_in_suspense, side.about, side.is_payout, side.cleared_on,
           batch.id AS batch_id, batch.provider, batch.is_history,
           side.outcome IS NOT NULL AND (
               SELECT closed_at FROM cases WHERE id = (
                   SELECT case_id FROM findings
                   WHERE subject IN ('bln_' || side.id, side.account || ':' || side.day) AND kind = 'bank_line_unknown'
                   ORDER BY subject <> 'bln_' || side.id LIMIT 1
               )
           ) IS NOT NULL AS is_settled_by_hand
    FROM sides AS side
    CROSS JOIN LATERAL (SELECT utr, narration FROM bank_lines WHERE id = side.id LIMIT 1) AS line
    LEFT JOIN batches AS batch ON batch.number = side.batch
    WHERE is_line AND (side.cleared_on IS NULL OR side.outcome IS NOT NULL) ORDER BY side.id
"""

# A line and every journal that it has caused clear together.
_RECORD = """
    WITH given AS (
        SELECT *, greatest(cleared_on, (SELECT ist_day(max(ends_at)) FROM month_locks)) AS clears_on
        FROM unnest($1::bigint[], $2::text[], $3::text[], $4::date[]) AS given (id, outcome, about, cleared_on)
    ), items AS (
        UPDATE bank_items SET cleared_on = clears_on FROM given
        WHERE journal_id = ANY(ARRAY(SELECT id FROM journals WHERE cause_id = ANY($5) AND checkout_id IS NULL))
          AND cause_id = 'bln_' || given.id
    )
    UPDATE bank_lines SET outcome = given.outcome, about = given.about, cleared_on = clears_on,
                          tokens = CASE WHEN given.outcome = 'suspense' THEN tokens END
    FROM given WHERE bank_lines.id = ANY($1) AND bank_lines.id = given.id
"""

# If the bank has taken back all that it credited, the batch is reversed, whether or not the aggregator says so.
_TOTAL_BATCHES = """
    UPDATE batches SET received_paise = total, is_reversed = is_reversed OR is_taken_back,
                       is_booked = is_booked AND (is_reversed OR NOT is_taken_back)
    FROM (
        SELECT about, sum(amount_paise) AS total, sum(amount_paise) = 0 AS is_taken_back
        FROM bank_lines WHERE about = ANY($1) AND outcome = 'batch' GROUP BY about
    ) AS lines WHERE id = about
"""


class _Unbooked(Struct, frozen=True, kw_only=True):
    id: int
    account: str
    day: date
    amount_paise: int
    utr: str | None
    narration: str
    is_in_suspense: bool
    about: str | None
    is_payout: bool
    cleared_on: date | None  # if it has just been matched with journals
    batch_id: str | None
    provider: str | None
    is_history: bool | None
    is_settled_by_hand: bool


class _Verdict(Struct, frozen=True):
    outcome: str
    about: str | None
    other_side: Sequence[Line]


def subject_of(line_id: int) -> str:
    return f"bln_{line_id}"


async def match_bank_lines(
    connection: Connection,
    settings: Settings,
    now: datetime,
    *,
    only: int | None = None,
    to: str | None = None,
) -> list[Journal]:
    """With `only`, that one line is matched with `to` on people's word, and its journals are returned."""
    await connection.execute(
        """
        UPDATE bank_lines SET outcome = 'history', cleared_on = day, tokens = NULL
        WHERE outcome IS NULL AND day < (SELECT day FROM moving_in)
        """
    )
    names = [name for (name,) in await connection.fetch("SELECT DISTINCT account FROM statements")]
    if not names:
        return []
    await connection.execute(_SIDES, names, only, to)
    await connection.execute(f"{_PAIR_OFF}; {_MATCH_FILES}; {_MATCH_SUMS}")
    await connection.execute(_CLEAR, names)

    rules, journals = await list_rules(connection), []
    rows = await connection.cursor(_TO_BOOK)
    while some := await rows.fetch(_LINES_AT_ONCE):
        payables = Payables(connection, settings)
        lines = [_Unbooked(**row) for row in some]
        if to is None:
            verdicts = [
                _by_reference(line) or await _by_words(line, rules, payables, settings) for line in lines
            ]
        elif provider := {accounts.provider_payable(name): name for name in providers_of(settings)}.get(to):
            verdicts = [
                _paid(line, await payables.accept(provider, line.day, line.amount_paise)) for line in lines
            ]
        else:
            verdicts = [_by_reference(line) for line in lines]
        decided = [(line, verdict) for line, verdict in zip(lines, verdicts, strict=True) if verdict]
        journals = await _book(connection, decided, now)
    return journals


async def _book(
    connection: Connection, decided: Sequence[tuple[_Unbooked, _Verdict]], now: datetime
) -> list[Journal]:
    journals = [_journal(line, verdict, now) for line, verdict in decided]
    await post(connection, journals)
    await connection.execute(
        _RECORD,
        [line.id for line, _ in decided],
        [verdict.outcome for _, verdict in decided],
        [verdict.about for _, verdict in decided],
        [line.cleared_on or line.day for line, _ in decided],
        [subject_of(line.id) for line, _ in decided],
    )
    await connection.execute(_TOTAL_BATCHES, [line.batch_id for line, _ in decided if line.batch_id])
    return journals


def _by_reference(line: _Unbooked) -> _Verdict | None:
    paise = line.amount_paise
    if line.cleared_on:  # The journal that it matches has moved the bank already.
        return _Verdict("journal", line.about, [credit(accounts.bank(line.account), paise)])
    if line.provider:
        owed = accounts.opening_receivable if line.is_history else accounts.settlement_in_transit
        return _Verdict("batch", line.batch_id, [credit(owed(line.provider), paise)])
    return None


async def _by_words(
    line: _Unbooked, rules: Sequence[BankRule], payables: Payables, settings: Settings
) -> _Verdict | None:
    """A provider's bill comes before any rule, which would count its cost a second time."""
    paise = line.amount_paise
    if not (line.is_payout or line.is_settled_by_hand):
        if paid := await payables.explain(line.narration, line.day, paise):
            return _paid(line, paid)
        for rule in (each for each in rules if each.explains(line.narration, paise)):
            if rule.provider:
                return _paid(line, await payables.accept(rule.provider, line.day, paise))
            if not rule.would_withdraw(settings, line.account):
                return _Verdict("rule", rule.id, rule.other_side(paise))
    if line.is_in_suspense:
        return None
    return _Verdict("suspense", line.about if line.is_payout else None, [credit(accounts.SUSPENSE, paise)])


def _paid(line: _Unbooked, paid: Paid) -> _Verdict:
    return _Verdict(paid.outcome, paid.account, [credit(paid.account, line.amount_paise)])


def _journal(line: _Unbooked, verdict: _Verdict, now: datetime) -> Journal:
    if line.is_in_suspense:
        kind, this_side = "bank_line_explained", accounts.SUSPENSE
    else:
        kind, this_side = _JOURNAL_KINDS[verdict.outcome], accounts.bank(line.account)
    return Journal(
        key=f"{kind}:{subject_of(line.id)}",
        kind=kind,
        cause_id=subject_of(line.id),
        reference=line.utr,
        occurred_at=min(start_of_day(line.day), now),
        recorded_at=now,
        lines=netted([debit(this_side, line.amount_paise), *verdict.other_side]),
    )
