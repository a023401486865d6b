"""The manual's commands work as they are typed. Only what a reader would fill in is filled in."""

import asyncio
import os
import re
import sys
from collections import Counter
from contextlib import asynccontextmanager
from pathlib import Path

import pytest

from ekbaar.core.clock import SystemClock, day_of
from tests.docs.pages import ROOT, blocks, text_of
from tests.free_ports import free_port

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
    '"src_…"': """\"'$(api /recon/files | field '["items"][0]["id"]')'\"""",
    "$SANDBOX_URL": "$SANDBOX",
}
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
# Stops what a page starts, and ends its waiting with a failure once it is plain that nothing will come.
SUPERVISOR = """
naps=0
trap 'kill $(jobs -p) 2> /dev/null || true; wait' EXIT
sleep() { ((++naps < 400)) && command sleep "$@"; }
"""


def typed(installation, script):
    for blank, filled in BLANKS.items():
        script = script.replace(blank, filled)
    result = installation.run(
        *("-euo", "pipefail", "-c", script.replace(".ekbaar/", f"{installation.data.path}/")),
        command=["bash"],
        PATH=f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    )
    assert result.returncode == 0, result.stdout[-2000:] + result.stderr
    assert '"type":"about:blank"' not in result.stdout
    return result.stdout


def examples_of(page):
    """But for those that start a server, which the test has done."""
    return "\n".join(block for block in blocks(text_of(page), "sh") if "--port" not in block)


async def test_the_quick_start_makes_the_journals_that_the_ledgers_page_shows(installation, session):
    installation.dev()
    output = typed(installation, examples_of("quick-start"))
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
    async with installation.market(session) as market, market.database.connection() as connection:
        booked = await connection.fetch(
            "SELECT kind, account, sum(amount_paise) FROM journals JOIN entries ON journal_id = id GROUP BY 1, 2"
        )
    assert shown == {(kind, account): paise for kind, account, paise in booked}


@pytest.mark.timeout(300)  # It starts dozens of commands, one after another.
def test_the_examples_of_the_other_pages_work_after_the_quick_start(installation):
    installation.dev()
    pages = [f"{scene}\n{examples_of(page)}" for page, scene in PREAMBLES.items()]
    skip_ahead = blocks((ROOT / "examples/shop/README.md").read_text(), "sh")[-1]
    typed(installation, "\n".join([examples_of("quick-start"), OPERATORS, *pages, skip_ahead]))


@asynccontextmanager
async def python(installation, *arguments):
    """Gives the process, and the address in its first line."""
    process = await asyncio.create_subprocess_exec(
        sys.executable, *arguments, cwd=ROOT, env=installation.environment, stdout=asyncio.subprocess.PIPE
    )
    try:
        yield process, re.search(r"http\S+\w", (await process.stdout.readline()).decode())[0]
    finally:
        if process.returncode is None:
            process.kill()
        await process.wait()


async def test_the_smallest_shop_fulfils_a_paid_order_and_the_example_shop_starts(installation, session):
    installation.dev()
    typed(installation, "\n".join(blocks(text_of("quick-start"), "sh")[1:3]))
    source = blocks(text_of("integration"), "python")[0].replace(".ekbaar/", f"{installation.data.path}/")
    async with installation.market(session) as market, python(installation, "-c", source) as (shop, pay_url):
        (checkout,) = (await market.get("/checkouts"))["items"]
        assert checkout["pay_url"] == pay_url
        await market.finish(await market.pay(checkout))
        said, _ = await shop.communicate()
        assert (shop.returncode, said.decode()) == (0, f"Fulfil {checkout['order_id']}\n")

    async with (
        python(installation, "-m", "examples.shop", "--port", "0") as (_, url),
        session.get(url) as page,
    ):
        assert (page.status, "Buy" in await page.text()) == (200, True)


def test_the_rehearsal_of_production_pays_a_seller_and_reconciles(installation):
    page = text_of("rehearsal")
    api_port = sandbox_port = free_port()
    while sandbox_port == api_port:
        sandbox_port = free_port()
    ports = {"8000": api_port, "8901": sandbox_port}
    page = re.sub(r"\b(8000|8901)\b", lambda found: str(ports[found[0]]), page)
    (installation.folder / "ekbaar.toml").write_text(*blocks(page, "toml"))
    output = typed(installation, "\n".join([SUPERVISOR, *blocks(page, "sh")]))
    assert '"paid_paise":51738' in output
    assert "Open cases: 0." in output
    assert re.findall(r"^advice +(\w+)", output, re.M) == ["settings", "standby", "archiving"]


def test_the_sample_spreadsheet_opens_the_books(installation):
    installation.dev()
    (installation.folder / "opening.csv").write_text(*blocks(text_of("moving-in"), "csv"))
    template, moving = examples_of("moving-in").split("\n", 1)
    moving = re.sub(r"opening.xlsx --day \S+", f"opening.csv --day {day_of(SystemClock().now())}", moving)
    output = typed(
        installation, "\n".join([OPERATORS, template, moving, "ekbaar ledger balances seller_payable"])
    )
    assert output.split()[-3:] == ["seller_payable:tea", "liability", "₹2,500.25"]
