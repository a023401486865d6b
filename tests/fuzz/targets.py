"""One target for each family of parsers. It returns if the input is read, and raises the parser's refusal if not."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from ekbaar.backoffice.opening_balances.sheet import read_sheet
from ekbaar.backoffice.recon.statements.read import is_same_account, read_statement
from ekbaar.backoffice.spreadsheets import fees, seller_columns, sellers
from ekbaar.backoffice.spreadsheets.cells import BadRows, read_cells, read_text
from ekbaar.core.bodies import build_request
from ekbaar.core.settings import PayoutSettings, ProviderSettings, Settings
from ekbaar.infra.files.errors import BadFile
from ekbaar.payouts.bank_files.layouts import load_layout
from ekbaar.payouts.bank_files.reading import read_response, read_sent_lines
from ekbaar.providers.interface.errors import WebhookParseError
from ekbaar.providers.interface.settlements import SettlementBatch
from ekbaar.providers.redaction import redact_contacts
from ekbaar.providers.registry import GATEWAYS, build_gateway_connector, build_payout_connector
from ekbaar.providers.settlement_reports import detect_report_provider, read_report
from ekbaar.sandbox import SAMPLE_BANK_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS
from ekbaar.sellers.records import SellerPatch, SellerRequest, parse_identity
from tests.fuzzing import assert_storable, mutate_csv, mutate_json
from tests.providers.connectors.samples import CashfreeSamples, RazorpaySamples
from tests.providers.stub import KEY_ID, KEY_SECRET, WEBHOOK_SECRET, NoLimiter

MAX_INPUT_BYTES = 2**17
LEDGER_ACCOUNTS = ["bank:main", "tds_payable", "main_books"]

_SIGN = {"razorpay": RazorpaySamples.sign, "cashfree": CashfreeSamples.sign}


@dataclass(frozen=True)
class Target:
    parse: Callable[[Path], None]
    refusal: type[Exception] = BadFile
    mutate: Callable | None = (
        mutate_csv  # It knows the format, and so gets past checks that random bytes fail.
    )

    def reads(self, path):
        """False if it is refused. Any exception is a fault."""
        try:
            self.parse(path)
        except self.refusal as refusal:
            assert_storable(str(refusal), MAX_INPUT_BYTES)
            return False
        return True


def _statement(path):
    statement = read_statement(path)
    lines = list(statement.lines)
    assert_storable([statement, lines], MAX_INPUT_BYTES)
    assert len(lines) == statement.line_count
    assert all(line.amount_paise > 0 for line in lines)
    if statement.opening_paise is not None:
        assert statement.opening_paise + sum(line.signed_paise for line in lines) == statement.closing_paise
    is_same_account(statement.account_number or "", SAMPLE_BANK_ACCOUNTS["main"])


def _report(provider, path):
    detect_report_provider(path)
    items = list(read_report(provider, path))
    assert_storable(items)
    batches = {each.id for each in items if isinstance(each, SettlementBatch)}
    assert all(isinstance(each, SettlementBatch) or each.batch_id in batches for each in items)


@cache
def _layout(name):
    section = {"layout": name, "client_code": "ABCD"}
    return load_layout(Settings(payout_providers={"bank_file": section}, bank_accounts=SAMPLE_BANK_ACCOUNTS))


def _bank_response(path):
    """Axis's columns are found by position, and the others' by heading."""
    results = read_response(path, _layout("axis" if b"^" in path.read_bytes() else "hdfc")).results
    assert_storable([results, [each.fault for each in results]])


def _bank_file(path):
    assert_storable(read_sent_lines(path, _layout("plain")), MAX_INPUT_BYTES)


@cache
def _connector(provider, product):
    """With no HTTP session, since reading a webhook makes no call."""
    keys = {"key_id": KEY_ID, "key_secret": KEY_SECRET, "webhook_secrets": [WEBHOOK_SECRET]}
    if product == "payments":
        return build_gateway_connector(provider, ProviderSettings(**keys), None, NoLimiter())
    settings = PayoutSettings(**SAMPLE_PAYOUT_ACCOUNTS[provider] | keys)
    return build_payout_connector(provider, settings, None, NoLimiter())


def _webhook(provider, product, path):
    """As it arrives, and as it is read again once its contacts are redacted."""
    connector, body = _connector(provider, product), path.read_bytes()
    verified = connector.verify_webhook(_SIGN[provider](body), body)
    read_reversal = product == "payments" and GATEWAYS.load(provider).read_reversal
    for each in (verified.body, redact_contacts(verified.body)):
        assert_storable((read_reversal and read_reversal(each)) or connector.parse_webhook(each))


def _spreadsheet(layout, parse_row, path):
    bad, cells = BadRows(), None
    for cells in read_cells(path, [layout], bad):
        with bad.collecting(cells):
            assert_storable(parse_row(cells))
    bad.refuse()
    if cells is None:
        raise BadFile("The file has no rows.")  # as each import does


def _seller_row(cells):
    """All that the import does with a row before it needs the database, for a known seller and for a new one."""
    seller_id = seller_columns.read_seller_id(cells)
    if cells.read("former_registration", read_text):
        return seller_id, seller_columns.read_invoice_details(cells)
    details, account = seller_columns.read_details(cells), seller_columns.read_bank_account(cells)
    patch, request = (build_request(each, **details) for each in (SellerPatch, SellerRequest))
    return seller_id, account, patch, request, parse_identity(request)


def _opening_balances(path):
    assert_storable(list(read_sheet(path, LEDGER_ACCOUNTS)))


TARGETS = {
    "table-statement": Target(_statement),
    "html-statement": Target(_statement, mutate=None),
    "mt940": Target(_statement, mutate=None),
    "camt": Target(_statement, mutate=None),
    # A library unpacks it in a child process, where the fuzzer sees no coverage.
    "workbook": Target(_statement, mutate=None),
    **{f"{provider}-report": Target(partial(_report, provider)) for provider in _SIGN},
    "bank-response": Target(_bank_response),
    "bank-file": Target(_bank_file),
    **{
        f"{provider}-{product}": Target(partial(_webhook, provider, product), WebhookParseError, mutate_json)
        for provider in _SIGN
        for product in ("payments", "payouts")
    },
    "sellers": Target(partial(_spreadsheet, sellers.LAYOUT, _seller_row)),
    "fees": Target(partial(_spreadsheet, fees.LAYOUT, fees._parse)),
    "opening-balances": Target(_opening_balances),
}
