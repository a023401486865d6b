"""No page speaks of a flag, a command, a route or a field of the API."""

import ast
import re
from pathlib import Path

import pytest

import ekbaar
from ekbaar.app.console.wording import for_operators
from ekbaar.ledger.accounts import CHART
from tests.operators import Tab

SOURCE = Path(ekbaar.__file__).parent
# The packages whose messages can reach the console, less those that only start-up, a command or the API can raise.
READ = (
    "backoffice",
    "payments",
    "payouts",
    "sellers",
    "tax",
    "ledger",
    "providers",
    "infra/access",
    "infra/files",
)
NOT_READ = (
    *("backoffice/audit/", "backoffice/recovery/witness", "providers/connectors/", "infra/access/keys"),
    *("providers/rate_limits", "providers/registry", "providers/verifiers", "payouts/bank_files/layouts"),
)
SQL = re.compile(
    r"\b[A-Z]{2,} [A-Z]{2,}\b|\b(SELECT|WHERE|FROM|AND|AS|SAVEPOINT|ANALYZE)\b|\$\d|::| [=<>|*/+]+ |\w\("
)
JARGON = re.compile(r"`|(?<![\w-])--\w|/v1/|\bdespite\b|\b[a-z]+_[a-z_]+\b")


def messages():
    for path in sorted(SOURCE.rglob("*.py")):
        name = path.relative_to(SOURCE).as_posix()
        if not name.startswith(READ) or name.startswith(NOT_READ):
            continue
        nodes = list(ast.walk(ast.parse(path.read_text())))
        inner = {node.value for node in nodes if isinstance(node, ast.Expr)}
        inner |= {part for node in nodes if isinstance(node, ast.JoinedStr) for part in node.values}
        for node in (node for node in nodes if node not in inner):
            parts = node.values if isinstance(node, ast.JoinedStr) else [node]
            text = "".join(
                part.value if isinstance(getattr(part, "value", None), str) else "7" for part in parts
            )
            is_prose = re.search(r"[A-Za-z] [a-z`]+[ .]|[a-z] [a-z]+ ", text) and not SQL.search(text)
            if isinstance(node, ast.JoinedStr | ast.Constant) and is_prose:
                yield f"{name}:{node.lineno}", text


def test_every_message_in_the_source_is_free_of_jargon_once_it_is_reworded():
    # `format_error` names the field that a message begins with. A ledger account is known by its name.
    found = {where: re.sub(r"^[a-z_]+: ", "", text) for where, text in messages()}
    assert sum(bool(JARGON.search(text)) for text in found.values()) > 50
    left = {where: set(JARGON.findall(for_operators(text))) - set(CHART) for where, text in found.items()}
    assert {where: terms for where, terms in left.items() if terms} == {}


@pytest.mark.parametrize(
    "text",
    [
        "my_shop has owed us for over 30 days.",
        "razorpay's batch setl_abc has payment pay_order_id, in sales_paise.csv.",
        "match it with provider_payable:razorpay, NEFT--REF/order_id/7",
    ],
)
def test_what_others_wrote_is_left_alone(text):
    assert for_operators(text) == text


async def test_the_console_rewords_what_the_api_says_in_its_own_terms(market):
    tab, content = await Tab(market).sign_in_as("maker", "finance"), b"just,some\nwords,here\n"
    assert "--column" in (await market.refused("POST", "/recon/files", data=content))["detail"]
    page = await tab.post("/recon/files", file=("odd.csv", content, "text/csv"))
    assert ("name its column of dates" in page.text, "--column" in page.text) == (True, False)

    lines = {"lines[0].account": "suspense", "lines[0].debit_paise": "1", "lines[0].credit_paise": "1"}
    lines |= {"lines[1].account": "rounding", "lines[1].credit_paise": "1", "reason": "A test"}
    assert "needs a debit or a credit, and not both" in (await tab.post("/ask/adjustment", lines)).text
