"""Match each bank statement line with a batch, a journal, a provider's bill or a rule.

Only a reference makes a match. An equal amount on a nearby day is just a suggestion for an operator. Whatever is left
goes to suspense, so the ledger always has every line of the statement.

Our side is `bank_items`, which the trigger `post_entries` on `entries` fills from every entry on a `bank:` account,
including those that this module posts.

A line's `outcome` is the kind of thing that explains it, and `about` is which one: a batch's id, a payout, a bank
file, a journal's reference, a rule's id or a provider's payable account.
"""

from collections.abc import Sequence
from datetime import date, datetime

from msgspec import Struct

from ekbaar.backoffice.recon.escrow import BeyondOwnMoney, before_and_after, guarded_accounts
from ekbaar.backoffice.recon.matching_bank.bank_rules import BankRule, list_rules
from ekbaar.backoffice.recon.provider_bills import BillPayment, ProviderBills, all_providers
from ekbaar.core.clock import start_of_day
from ekbaar.core.settings import Settings
from ekbaar.infra.db.pool import Connection, advisory_lock
from ekbaar.ledger import accounts
from ekbaar.ledger.journals import Journal, Line, credit, debit, net_lines, post

_LINES_AT_ONCE = 5000
# A batch's id that is shorter than this could be any number in a narration, such as a cheque's.
_MIN_BATCH_ID_LENGTH = 10

_JOURNAL_KINDS = {
    "batch": "bank_credit",
    "fees": "fees_paid",
    "credits": "credits_bought",
    "rule": "bank_rule",
    "suspense": "bank_line_unknown",
}

IS_OPEN = "(outcome IS NULL OR outcome = 'suspense')"

# An RRN is reused after some months, and a bank returns nothing that late.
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

# A line's `about` holds its batch's id, which is unique only with the provider. Its last journal names that.
PROVIDER_OF_LINE = """(
    SELECT split_part(account, ':', 2) FROM entries
    WHERE split_part(account, ':', 1) IN ('settlement_in_transit', 'opening_receivable') AND journal_id = (
        SELECT max(id) FROM (
            SELECT id FROM journals WHERE cause_id = 'bln_' || line.id AND checkout_id IS NULL OFFSET 0
        ) AS caused
    )
)"""

# `sides` holds the open statement lines (`is_line`) and the uncleared journals. `about` is the key that they are
# matched on: a payout, a bank file, or else a reference. A line also has the batch that it names, if any. For a manual
# match, $2 is the line and $3 is what operators say it is about.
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
    ), by_reference AS (
        SELECT DISTINCT ON (id) id, about FROM words
        JOIN items ON (items.account, reference) = (words.account, token) AND abs(items.day - words.day) <= 60
        ORDER BY id, rank
    ), by_batch AS (
        -- The oldest batch that a line names. Among providers' batches with one id, the UTR decides.
        SELECT words.id, (array_agg(number ORDER BY first_with_id, token IS DISTINCT FROM utr, number))[1] AS batch
        FROM words JOIN (
            SELECT number, min(number) OVER (PARTITION BY id) AS first_with_id, settled_on, utr,
                   unnest(ARRAY[utr, upper(regexp_replace(id, '^.*_', ''))]) AS token
            FROM batches
        ) AS named USING (token)
        WHERE day BETWEEN settled_on - 3 AND settled_on + 120
          AND (token = utr OR length(token) >= {_MIN_BATCH_ID_LENGTH})
        GROUP BY words.id
    )
    SELECT true AS is_line, id, account, day, amount_paise, coalesce($3, payout_id, about, utr) AS about,
           payout_id IS NOT NULL AS is_payout, outcome, NULL::date AS cleared_on,
           true AS fits, NULL::text COLLATE "C" AS file_id, NULL::text AS payout_status,
           coalesce(batch, (
               SELECT number FROM batches WHERE id = $3
               ORDER BY coalesce(stated_paise, net_paise) - received_paise <> lines.amount_paise, number LIMIT 1
           )) AS batch
    FROM lines LEFT JOIN by_reference USING (id) LEFT JOIN by_batch USING (id)
    UNION ALL SELECT false, journal_id, account, day, amount_paise, about, false, NULL, NULL, true, NULL, NULL, NULL
    FROM items
"""

_PAIR_OFF = """
    UPDATE sides SET cleared_on = last_day FROM (
        SELECT unnest(array_agg(ctid)) AS place, max(day) AS last_day FROM (
            SELECT ctid, *, row_number() OVER (PARTITION BY is_line, account, about, amount_paise ORDER BY day, id)
            FROM sides WHERE about IS NOT NULL AND batch IS NULL
        ) AS numbered GROUP BY account, about, amount_paise, row_number HAVING count(*) = 2
    ) AS pairs WHERE ctid = place
"""

_IS_CASE_CLOSED = """(
    side.outcome IS NOT NULL AND (
        SELECT closed_at FROM cases WHERE id = (
            SELECT case_id FROM findings
            WHERE subject IN ('bln_' || side.id, side.account || ':' || side.day) AND kind = 'bank_line_unknown'
            ORDER BY subject <> 'bln_' || side.id LIMIT 1
        )
    ) IS NOT NULL
)"""

# Assigns unpaired rows to their bank file: the lines that name it, the lines of its unpaid payouts, and its payouts'
# journals. A return is left out, since it has a line of its own.
#
# A line `fits` if it has the amount of the payout that it names, or an amount that its file accounts for. Any other may
# be the bank's charge, so rules are tried on it. It belongs to the file only until a rule or an operator explains it,
# and only if it is large enough to have paid somebody.
_ASSIGN_TO_FILES = f"""
    WITH files AS MATERIALIZED (
        SELECT bank_file_id AS id, min(amount_paise) AS least_paise, array_agg(DISTINCT amount_paise) AS amounts, ARRAY[
            sum(amount_paise), sum(amount_paise) FILTER (WHERE status IN ('PAID', 'RETURNED')),
            sum(amount_paise) FILTER (WHERE status = 'FAILED')
        ]::bigint[] AS totals
        FROM payouts WHERE bank_file_id = ANY(ARRAY(SELECT DISTINCT about FROM sides WHERE about ^@ 'bfl_'))
        GROUP BY bank_file_id
    ), named AS (
        SELECT side.ctid AS place, coalesce(file.id, payout.bank_file_id) AS file_id, payout.status, CASE
            WHEN NOT is_line THEN true
            WHEN file.id IS NULL THEN abs(side.amount_paise) = payout.amount_paise
            ELSE (abs(side.amount_paise) = ANY(totals) OR side.amount_paise = ANY(amounts)) IS TRUE
        END AS fits, CASE
            WHEN file.id IS NOT NULL THEN abs(side.amount_paise) >= least_paise
            WHEN is_line THEN payout.status IN ('PENDING', 'FAILED')
            ELSE side.amount_paise < 0 OR payout.status <> 'RETURNED'
        END AS belongs
        FROM sides AS side LEFT JOIN files AS file ON file.id = about
        LEFT JOIN LATERAL (
            SELECT bank_file_id, status, amount_paise FROM payouts WHERE id = about LIMIT 1
        ) AS payout ON true
        WHERE cleared_on IS NULL AND batch IS NULL AND coalesce(file.id, payout.bank_file_id) IS NOT NULL
    )
    UPDATE sides AS side SET fits = named.fits, payout_status = status,
        file_id = CASE WHEN belongs AND (named.fits OR NOT {_IS_CASE_CLOSED}) THEN named.file_id END
    FROM named WHERE side.ctid = place
"""

# One debit for a whole bank file matches its payouts' journals, less the lines of those that the bank rejected.
_MATCH_FILES = """
    UPDATE sides SET cleared_on = last_day FROM (
        SELECT unnest(array_agg(ctid)) AS place, max(day) AS last_day FROM sides
        WHERE file_id IS NOT NULL AND cleared_on IS NULL AND {} GROUP BY account, file_id
        HAVING bool_or(about = file_id) AND every(payout_status IS DISTINCT FROM 'PENDING')
           AND sum(CASE WHEN is_line THEN amount_paise ELSE -amount_paise END) = 0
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

# The remaining lines need a journal of their own, or are in suspense and have just been explained.
_TO_BOOK = f"""
    SELECT side.id, side.account, side.day, side.amount_paise, line.utr, line.narration,
           side.outcome IS NOT NULL AS is_in_suspense, side.about, side.is_payout, side.cleared_on,
           batch.id AS batch_id, batch.provider, batch.is_history,
           side.fits, {_IS_CASE_CLOSED} AS is_case_closed
    FROM sides AS side
    CROSS JOIN LATERAL (SELECT utr, narration FROM bank_lines WHERE id = side.id LIMIT 1) AS line
    LEFT JOIN batches AS batch ON batch.number = side.batch
    WHERE is_line AND (side.cleared_on IS NULL OR side.outcome IS NOT NULL) ORDER BY side.id
"""

# A line clears together with every journal that it caused.
_RECORD = """
    WITH given AS (
        SELECT *, greatest(cleared_on, (SELECT ist_day(max(ends_at)) FROM month_locks)) AS clears_on
        FROM unnest($1::bigint[], $2::text[], $3::text[], $4::date[], $6::text[])
            AS given (id, outcome, about, cleared_on, rule_id)
    ), items AS (
        UPDATE bank_items SET cleared_on = clears_on FROM given
        WHERE journal_id = ANY(ARRAY(SELECT id FROM journals WHERE cause_id = ANY($5) AND checkout_id IS NULL))
          AND cause_id = 'bln_' || given.id
    )
    UPDATE bank_lines SET outcome = given.outcome, about = given.about, cleared_on = clears_on, rule_id = given.rule_id,
                          tokens = CASE WHEN given.outcome = 'suspense' THEN tokens END
    FROM given WHERE bank_lines.id = ANY($1) AND bank_lines.id = given.id
"""

# If the bank has taken back all that it credited, the batch is reversed, whether or not the aggregator says so.
_TOTAL_BATCHES = f"""
    UPDATE batches SET received_paise = total, is_reversed = is_reversed OR is_taken_back,
                       is_booked = is_booked AND (is_reversed OR NOT is_taken_back)
    FROM (
        SELECT about, {PROVIDER_OF_LINE} AS sender, sum(amount_paise) AS total, sum(amount_paise) = 0 AS is_taken_back
        FROM bank_lines AS line WHERE about = ANY($1) AND outcome = 'batch' GROUP BY 1, 2
    ) AS lines WHERE (id, provider) = (about, sender)
"""


class _UnbookedLine(Struct, frozen=True, kw_only=True):
    id: int
    account: str
    day: date
    amount_paise: int
    utr: str | None
    narration: str
    is_in_suspense: bool
    about: str | None
    is_payout: bool  # it names a payout or a bank file
    fits: bool
    cleared_on: date | None  # if it has just been matched with journals
    batch_id: str | None
    provider: str | None
    is_history: bool | None
    is_case_closed: bool


class _Match(Struct, frozen=True):
    outcome: str
    about: str | None
    other_side: Sequence[Line]
    rule_id: str | None = None


def bank_line_subject(line_id: int) -> str:
    return f"bln_{line_id}"


async def pair_off(connection: Connection, only: int | None = None, to: str | None = None) -> list[str]:
    """Build the temporary table `sides`, and pair equal amounts. Returns the accounts that have statements."""
    names = [name for (name,) in await connection.fetch("SELECT DISTINCT account FROM statements")]
    await connection.execute(_SIDES, names, only, to)
    await connection.execute(_PAIR_OFF)
    if await connection.fetchval("SELECT EXISTS (SELECT FROM bank_files)"):
        await connection.execute(_ASSIGN_TO_FILES)
    return names


async def match_bank_lines(
    connection: Connection,
    settings: Settings,
    now: datetime,
    *,
    only: int | None = None,
    to: str | None = None,
) -> list[Journal]:
    """With `only`, manually match that one line with `to`, and return its journals."""
    await connection.execute(
        """
        UPDATE bank_lines SET outcome = 'history', cleared_on = day, tokens = NULL
        WHERE outcome IS NULL AND day < (SELECT day FROM opening_day)
        """
    )
    if not (names := await pair_off(connection, only, to)):
        return []
    # A bank may debit a file in parts. If they do not add up, a charge may be among them.
    for step in (_MATCH_FILES.format("true"), _MATCH_FILES.format("fits"), _MATCH_SUMS):
        await connection.execute(step)
    await connection.execute(_CLEAR, names)

    rules, journals, guarded = await list_rules(connection), [], guarded_accounts(settings)
    purchases: list[tuple[_UnbookedLine, _Match]] = []
    rows = await connection.cursor(_TO_BOOK)
    while some := await rows.fetch(_LINES_AT_ONCE):
        bills = ProviderBills(connection, settings)
        lines = [_UnbookedLine(**row) for row in some]
        if to is None:
            matches = [
                _by_reference(line) or await _by_narration(line, rules, bills, guarded) for line in lines
            ]
        elif provider := {accounts.provider_payable(name): name for name in all_providers(settings)}.get(to):
            matches = [
                _to_provider(line, await bills.accept(provider, line.day, line.amount_paise))
                for line in lines
            ]
        else:
            matches = [_by_reference(line) for line in lines]
        decided = []
        for line, match in zip(lines, matches, strict=True):
            if match and match.outcome == "credits" and accounts.bank(line.account) in guarded:
                purchases.append((line, match))
            elif match:
                decided.append((line, match))
        journals = await _book(connection, decided, now)
    # Credits bought from the escrow must be the marketplace's own money. They go last, so that all receipts count.
    for line, match in purchases:
        await advisory_lock(connection, "escrow")
        _, after = await before_and_after(connection, settings, _journal(line, match, now).lines)
        if after.spare_paise >= 0:
            journals += await _book(connection, [(line, match)], now)
        elif to:
            own_paise = max(after.spare_paise - line.amount_paise, 0)
            raise BeyondOwnMoney(after.account, -line.amount_paise, own_paise)
        elif unknown := _to_suspense(line):
            journals += await _book(connection, [(line, unknown)], now)
    return journals


async def _book(
    connection: Connection, decided: Sequence[tuple[_UnbookedLine, _Match]], now: datetime
) -> list[Journal]:
    journals = [_journal(line, match, now) for line, match in decided]
    await post(connection, journals)
    await connection.execute(
        _RECORD,
        [line.id for line, _ in decided],
        [match.outcome for _, match in decided],
        [match.about for _, match in decided],
        [line.cleared_on or line.day for line, _ in decided],
        [bank_line_subject(line.id) for line, _ in decided],
        [match.rule_id for _, match in decided],
    )
    await connection.execute(_TOTAL_BATCHES, [line.batch_id for line, _ in decided if line.batch_id])
    return journals


def _by_reference(line: _UnbookedLine) -> _Match | None:
    paise = line.amount_paise
    if line.cleared_on:  # The journal that it matches has moved the bank already.
        return _Match("journal", line.about, [credit(accounts.bank(line.account), paise)])
    if line.provider:
        owed = accounts.opening_receivable if line.is_history else accounts.settlement_in_transit
        return _Match("batch", line.batch_id, [credit(owed(line.provider), paise)])
    return None


async def _by_narration(
    line: _UnbookedLine, rules: Sequence[BankRule], bills: ProviderBills, guarded: set[str]
) -> _Match | None:
    """A provider's bill is tried before any rule, which would count its cost a second time."""
    paise = line.amount_paise
    if not ((line.is_payout and line.fits) or line.is_case_closed):
        if paid := await bills.explain(line.narration, line.day, paise):
            return _to_provider(line, paid)
        for rule in (each for each in rules if each.explains(line.narration, paise)):
            if rule.provider:
                return _to_provider(line, await bills.accept(rule.provider, line.day, paise), rule.id)
            if not (rule.is_withdrawal and accounts.bank(line.account) in guarded):
                return _Match("rule", rule.id, rule.other_side(paise), rule.id)
    return _to_suspense(line)


def _to_suspense(line: _UnbookedLine) -> _Match | None:
    if line.is_in_suspense:
        return None
    about = line.about if line.is_payout else None
    return _Match("suspense", about, [credit(accounts.SUSPENSE, line.amount_paise)])


def _to_provider(line: _UnbookedLine, paid: BillPayment, rule_id: str | None = None) -> _Match:
    return _Match(paid.outcome, paid.account, [credit(paid.account, line.amount_paise)], rule_id)


def _journal(line: _UnbookedLine, match: _Match, now: datetime) -> Journal:
    if line.is_in_suspense:
        kind, this_side = "bank_line_explained", accounts.SUSPENSE
    else:
        kind, this_side = _JOURNAL_KINDS[match.outcome], accounts.bank(line.account)
    return Journal(
        key=f"{kind}:{bank_line_subject(line.id)}",
        kind=kind,
        cause_id=bank_line_subject(line.id),
        reference=line.utr,
        occurred_at=min(start_of_day(line.day), now),
        recorded_at=now,
        lines=net_lines([debit(this_side, line.amount_paise), *match.other_side]),
    )
