"""The pages for finance and support work as they are typed, and the guides show what the reader will see."""

import html
import re
from datetime import timedelta

import pytest

from ekbaar.core.clock import SystemClock, day_of
from tests.docs.pages import ROOT, blocks, text_of
from tests.docs.terminal import OPERATORS, examples_of, typed

GUIDES = ["guides/answer-a-buyer", "guides/reconcile-a-morning", "guides/close-a-month"]
# What each page's reader is taken to have at hand, besides all that the quick start made.
PREAMBLES = {
    "files": f"""
        cp '{ROOT}/tests/backoffice/recon/statements/samples/hdfc.xls' statement.xls
        printf 'Date,Narration,Ref,Paid Out,In,Balance\\n12/02/2026,NEFT,1,,50.00,50.00\\n' > statement.csv
    """,
    "reports": "",
    "tax": "",
    "controls": """
        KEY=$MAKER api /approvals -H 'Idempotency-Key: goodwill' -d '{
            "kind": "adjustment", "reason": "Goodwill", "lines": [
                {"account": "promotions", "debit_paise": 50000},
                {"account": "seller_payable:assam-tea", "credit_paise": 50000}
            ]
        }'
        KEY=$CHECKER api /approvals/$(newest)/approve -d '{}'
    """,
    "reconciliation": "",
    "sandbox": """
        PAYMENT=$(api /payments -H 'Idempotency-Key: 2' -d '{
            "order_id": "OD-2", "amount_paise": 500, "currency": "INR", "method": "upi_qr",
            "buyer": {"id": "b", "phone": "9000000001", "email": "b@example.com"}
        }' | field '["id"]')
    """,
    "security": "",
}
# The guides have made both operators. The API finds a request sooner than a new process does.
TWO_PEOPLE = """
export EKBAAR_OPERATOR_KEY=$MAKER
newest() { api /approvals | field '["items"][0]["id"]'; }
"""
# What depends on the day of the test: a date, a month, or a bank's reference.
VARIES = r"\d{4}-\d\d(?:-\d\d)?|\d{1,2} [A-Z][a-z]+ \d{4}|\d{12}"
END_OF_STEP = "=== end of step ==="
# Signs in as the guide for support says, and saves the pages to which its two searches lead.
SEARCHES = """
browse() { curl -fsSL -b cookies -c cookies "$@"; }
link=$(field '["logins"][2]["link_token"]' < .ekbaar/dev.json)
for order in OD-7001 OD-1001; do
    token=$(browse $API/console/dev/$link | sed -n 's/.*name="csrf" value="\\([^"]*\\)".*/\\1/p' | tail -1)
    browse $API/console/search --data-urlencode "csrf=$token" -d q=$order >> found.html
done
"""


def steps_of(guide):
    """Each block of commands, with the output that the guide shows for it."""
    return re.findall(r"^```sh\n(.*?)^```\n(?:\n```text\n(.*?)^```)?", text_of(guide), re.S | re.M)


def quotations_of(guide):
    quotations = re.findall(r"(?:^> .*\n)+", text_of(guide), re.M)
    return [re.sub(r"^> ", "", each, flags=re.M) for each in quotations]


def pattern_of(shown):
    """An ellipsis stands for any text within a line."""
    parts = re.sub(VARIES, "\0", " ".join(shown.split())).split("…")
    return ".*".join(re.escape(part) for part in parts).replace("\0", f"(?:{VARIES})")


def assert_shows(output, shown):
    """A guide may leave lines out, but those that it shows are whole, and in order."""
    lines = (" ".join(line.split()) for line in output.splitlines())
    for expected in shown.splitlines():
        assert any(re.fullmatch(pattern_of(expected), line) for line in lines), f"{expected}\n{output}"


@pytest.mark.timeout(300)  # It starts dozens of commands, one after another.
async def test_the_guides_and_the_examples_of_the_other_pages_work_after_the_quick_start(
    installation, session
):
    installation.dev()
    addresses = installation.data.read_addresses()
    now = SystemClock().now()
    if day_of(now) != day_of(
        now + timedelta(minutes=10)
    ):  # Or the sale and its refund could be in two months.
        (await session.post(f"{addresses.sandbox_url}/control/clock", json={"advance_seconds": 600})).close()

    steps = [step for guide in GUIDES for step in steps_of(guide)]
    guides = [f"{{\n{commands}}} 2>&1\necho; echo {END_OF_STEP}" for commands, _ in steps]
    guides.insert(len(steps_of(GUIDES[0])), SEARCHES)
    pages = [
        f"{scene}\n{examples_of(page)}".replace("2030-", f"{now.year + 2}-")
        for page, scene in PREAMBLES.items()
    ]
    skip_ahead = blocks((ROOT / "examples/shop/README.md").read_text(), "sh")[-1]
    script = [examples_of("quick-start"), f"echo {END_OF_STEP}", *guides, TWO_PEOPLE, *pages, skip_ahead]
    _, *outputs, _ = typed(installation, "\n".join(script)).split(END_OF_STEP)

    assert sum(bool(shown) for _, shown in steps) == sum(
        len(blocks(text_of(each), "text")) for each in GUIDES
    )
    for output, (commands, shown) in zip(outputs, steps, strict=True):
        assert_shows(output, shown)
        if "report morning" in commands:
            assert "Look" not in output
    found = " ".join(html.unescape((installation.folder / "found.html").read_text()).split())
    assert [bool(re.search(pattern_of(each), found)) for each in quotations_of(GUIDES[0])] == [True] * 3


def test_the_sample_spreadsheet_opens_the_books(installation):
    installation.dev()
    (installation.folder / "opening.csv").write_text(*blocks(text_of("moving-in"), "csv"))
    template, moving = examples_of("moving-in").split("\n", 1)
    moving = re.sub(r"opening.xlsx --day \S+", f"opening.csv --day {day_of(SystemClock().now())}", moving)
    output = typed(
        installation, "\n".join([OPERATORS, template, moving, "ekbaar ledger balances seller_payable"])
    )
    assert output.split()[-3:] == ["seller_payable:tea", "liability", "₹2,500.25"]
