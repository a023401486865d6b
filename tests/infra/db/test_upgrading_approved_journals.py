"""What operators approved under the first release shows as theirs after the upgrade."""

import pytest

from ekbaar.infra.db.migrate import migrate
from ekbaar.infra.db.pool import open_database
from tests.infra.db.test_format_1 import KEYS, old_url

__all__ = ["old_url"]

# The stored data has a request to settle a bank line's case, which no checker has decided.
CLOSE = """
    SET session_replication_role = replica;
    UPDATE cases SET closed_at = now(), resolution = (SELECT 'Settled by ' || id || '.' FROM approvals)
    WHERE kind = 'bank_line_unknown';
"""
APPROVE = """
    UPDATE approvals SET status = 'APPROVED', checker_id = 'other', decided_at = now();
    INSERT INTO approvals (id, kind, key, sealed_request, request_hash, reason, summary, lines, status, maker_id,
                           checker_id, created_at)
    SELECT 'apr_tax', 'tax_deposit', 'tax', sealed_request, '', '', 'Book a tax deposit of ₹1.00. UTR CIN1.',
           '[{"account": "bank:main", "amount_paise": -100}, {"account": "tcs_payable:igst", "amount_paise": 100}]',
           status, maker_id, checker_id, now()
    FROM approvals;
"""


@pytest.mark.parametrize("is_approved", [True, False])
async def test_lines_and_journals_are_linked_only_to_approvals_that_were_given(old_url, is_approved):
    async with open_database(old_url, bulk=True) as database:
        approval_id = await database.fetchval("SELECT id FROM approvals")
        await database.execute(CLOSE + APPROVE * is_approved + "RESET session_replication_role")
        await migrate(database, keys=KEYS)
        settled = await database.fetch("SELECT id, adjusted_by FROM bank_lines WHERE adjusted_by IS NOT NULL")
        journals = dict(await database.fetch("TABLE approved_journals"))
    expected = {f"adjustment:{approval_id}": approval_id, "tax_deposit:CIN1:tcs_payable:igst": "apr_tax"}
    assert (settled, journals) == (([(40, approval_id)], expected) if is_approved else ([], {}))


async def test_an_adjustment_that_was_reversed_settles_nothing(old_url):
    reverse = """
        INSERT INTO approvals (id, kind, key, sealed_request, request_hash, reason, summary, lines, status, maker_id,
                               checker_id, created_at, decided_at)
        SELECT 'apr_back', kind, 'back', sealed_request, '', '', 'Book this journal.', (
            SELECT jsonb_agg(jsonb_build_object('account', account, 'amount_paise', -amount_paise))
            FROM jsonb_to_recordset(lines) AS line (account text, amount_paise bigint)
        ), status, maker_id, checker_id, now(), now() + interval '1 day'
        FROM approvals WHERE kind = 'adjustment';
    """
    async with open_database(old_url, bulk=True) as database:
        await database.execute(CLOSE + APPROVE + reverse + "RESET session_replication_role")
        await migrate(database, keys=KEYS)
        assert await database.fetch("SELECT FROM bank_lines WHERE adjusted_by IS NOT NULL") == []
