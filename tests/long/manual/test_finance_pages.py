"""The pages for finance and support work as they are typed."""

import re

import pytest

from ekbaar.core.clock import SystemClock, day_of
from tests.docs.pages import ROOT, blocks, text_of
from tests.docs.terminal import OPERATORS, examples_of, typed

# What each page's reader is taken to have at hand, besides all that the quick start made.
PREAMBLES = {
    "files": f"""
        cp '{ROOT}/tests/backoffice/recon/statements/samples/hdfc.xls' statement.xls
        printf 'Date,Narration,Ref,Paid Out,In,Balance\\n12/02/2026,NEFT,1,,50.00,50.00\\n' > statement.csv
    """,
    "reports": "",
    "tax": "",
    "month-end": "",
    "controls": "adjust; ekbaar approvals approve apr_...",
    "reconciliation": "later 1; curl -sS -o statement.xls $SANDBOX/control/files/bank",
    "sandbox": """
        PAYMENT=$(api /payments -H 'Idempotency-Key: 2' -d '{
            "order_id": "OD-2", "amount_paise": 500, "currency": "INR", "method": "upi_qr",
            "buyer": {"id": "b", "phone": "9000000001", "email": "b@example.com"}
        }' | field '["id"]')
    """,
    "security": "",
}


@pytest.mark.timeout(300)  # It starts dozens of commands, one after another.
def test_the_examples_of_the_other_pages_work_after_the_quick_start(installation):
    installation.dev()
    pages = [f"{scene}\n{examples_of(page)}" for page, scene in PREAMBLES.items()]
    skip_ahead = blocks((ROOT / "examples/shop/README.md").read_text(), "sh")[-1]
    typed(installation, "\n".join([examples_of("quick-start"), OPERATORS, *pages, skip_ahead]))


def test_the_sample_spreadsheet_opens_the_books(installation):
    installation.dev()
    (installation.folder / "opening.csv").write_text(*blocks(text_of("moving-in"), "csv"))
    template, moving = examples_of("moving-in").split("\n", 1)
    moving = re.sub(r"opening.xlsx --day \S+", f"opening.csv --day {day_of(SystemClock().now())}", moving)
    output = typed(
        installation, "\n".join([OPERATORS, template, moving, "ekbaar ledger balances seller_payable"])
    )
    assert output.split()[-3:] == ["seller_payable:tea", "liability", "₹2,500.25"]
