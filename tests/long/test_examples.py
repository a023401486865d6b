"""The manual's commands work as they are typed. Only what a reader would fill in is filled in."""

import os
import re
import sys
from collections import Counter
from pathlib import Path

from ekbaar.core.clock import SystemClock, day_of
from tests.docs.pages import ROOT, blocks, text_of

OPERATORS = """
export EKBAAR_OPERATOR_KEY=$(ekbaar operators add maker --role finance)
CHECKER=$(ekbaar operators add checker --role finance)
newest() { ekbaar approvals list | grep -o 'apr_[a-z0-9]*' | sort | tail -1; }
adjust() {
    ekbaar approvals ask '{"kind": "adjustment", "reason": "Goodwill", "lines": [
        {"account": "promotions", "debit_paise": 50000}, {"account": "seller_payable:assam-tea", "credit_paise": 50000}
    ]}'
}
"""
BLANKS = {
    "./run ekbaar": "ekbaar",
    "export EKBAAR_OPERATOR_KEY=...": "",
    "ekbaar approvals approve apr_...": 'ekbaar approvals approve $(newest) --key "$CHECKER"',
    "ekbaar approvals reject apr_...": "adjust; ekbaar approvals reject $(newest)",
    "leh-wool": "assam-tea",
    '"pmt_..."': "\"'$PAYMENT'\"",
    "$SANDBOX_URL": "$SANDBOX",
}
# What each page's reader is taken to have at hand, besides all that the quick start made.
SCENES = {
    "files": f"""
        cp '{ROOT}/tests/statements/samples/hdfc.xls' statement.xls
        printf 'Date,Narration,Ref,Paid Out,In,Balance\\n12/02/2026,NEFT,1,,50.00,50.00\\n' > statement.csv
    """,
    "reports": "",
    "tax": "",
    "console": "",
    "controls": "adjust; ekbaar approvals approve apr_...",
    "reconciliation": "later 1; curl -sS -o statement.xls $SANDBOX/control/files/bank",
    "sandbox": """
        PAYMENT=$(api /payments -H 'Idempotency-Key: 2' -d '{
            "order_id": "OD-2", "amount_paise": 500, "currency": "INR", "method": "upi_qr",
            "buyer": {"id": "b", "phone": "9000000001", "email": "b@example.com"}
        }' | field '["id"]')
    """,
}


def typed(site, script):
    for blank, filled in BLANKS.items():
        script = script.replace(blank, filled)
    result = site.run(
        *("-euo", "pipefail", "-c", script.replace(".ekbaar/", f"{site.data.path}/")),
        command=["bash"],
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    assert '"type":"about:blank"' not in result.stdout
    return result.stdout


def examples_of(page):
    """But for those that start a server, which the test has done."""
    return "\n".join(block for block in blocks(text_of(page), "sh") if "--port" not in block)


async def test_the_quick_start_makes_the_journals_that_the_ledgers_page_shows(site, session):
    site.dev()
    output = typed(site, examples_of("quick-start"))
    for shown in (
        '"status":"SUCCEEDED"',
        '"type":"refund.succeeded"',
        '"paid_paise":51738',
        "Open cases: 0.",
    ):
        assert shown in output

    shown = Counter()
    for kind, *sides in re.findall(
        r"^\| [^`|][^|]* \| `(\w+)` \|([^|]*)\|([^|]*)\|$", text_of("ledger"), re.M
    ):
        for side, sign in zip(sides, (1, -1), strict=True):
            for account, rupees in re.findall(r"`(\S+)` ([\d,]+\.\d\d)", side):
                shown[kind, account] = sign * int(re.sub(r"\D", "", rupees))
    async with site.market(session) as market, market.database.connection() as connection:
        booked = await connection.fetch(
            "SELECT kind, account, sum(amount_paise) FROM journals JOIN entries ON journal_id = id GROUP BY 1, 2"
        )
    assert shown == {(kind, account): paise for kind, account, paise in booked}


def test_the_examples_of_the_other_pages_work_after_the_quick_start(site):
    site.dev()
    pages = [f"{scene}\n{examples_of(page)}" for page, scene in SCENES.items()]
    typed(site, "\n".join([examples_of("quick-start"), OPERATORS, *pages]))


def test_the_sample_spreadsheet_opens_the_books(site):
    site.dev()
    (site.folder / "opening.csv").write_text(*blocks(text_of("moving-in"), "csv"))
    template, moving = examples_of("moving-in").split("\n", 1)
    moving = re.sub(r"opening.xlsx --day \S+", f"opening.csv --day {day_of(SystemClock().now())}", moving)
    output = typed(site, "\n".join([OPERATORS, template, moving, "ekbaar ledger balances seller_payable"]))
    assert output.split()[-3:] == ["seller_payable:tea", "liability", "₹2,500.25"]
