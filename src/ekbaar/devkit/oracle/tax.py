"""Checks the invoices, and the ledger's commission and tax, against the oracle's own arithmetic."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta

from ekbaar.devkit.oracle.observations import Json, Observations, Violation
from ekbaar.devkit.oracle.sales import Sale, day_of, financial_year
from ekbaar.devkit.oracle.seller_books import Document, SellerBooks

TAX = "The ledger holds the commission, fees, tax and store credit that the rules give"
INVOICES = "Each locked month has the invoices and credit notes that the rules give"

_FAMILIES = ("commission", "fee_income", "gst_payable", "tcs_payable", "store_credit")
_HEADS = ("cgst", "sgst", "igst")


def check_ledger(
    observed: Observations, sales: Sequence[Sale], sellers: Sequence[SellerBooks]
) -> Iterator[Violation]:
    due = Counter[str]()
    for amounts in (
        *map(Sale.ledger, sales),
        *(each.fees for each in sellers),
        *(each.true_ups for each in sellers),
    ):
        due.update(amounts)
    due["store_credit"] = -sum(
        each.credit_kept_paise for each in observed.orders if each.received("payment.succeeded")
    )
    for account in sorted({*due, *observed.ledger_paise}):
        paise = observed.ledger_paise.get(account, 0)
        if account.startswith(_FAMILIES) and paise != due[account]:
            yield Violation(TAX, f"{account} holds {paise}, and should hold {due[account]}.")
    yield from _check_tds(observed, sellers)


def _check_tds(observed: Observations, sellers: Sequence[SellerBooks]) -> Iterator[Violation]:
    """By month, since a set-off changes only the month in which tax is deducted."""
    booked = Counter[date]()
    for entry in observed.tds_entries:
        month = day_of(datetime.fromisoformat(entry["posted_at"])).replace(day=1)
        booked[month] += entry["credit_paise"] - entry["debit_paise"]
    for month in sorted({*booked, *(month for each in sellers for month in each.tds_paise)}):
        least, most = (sum(each.tds_paise.get(month, [0])[end] for each in sellers) for end in (0, -1))
        if not least <= booked[month] <= most:
            yield Violation(
                TAX, f"tds_payable took {booked[month]} in {month:%B %Y}, and should have taken {most}."
            )


def check_invoices(observed: Observations, sellers: Sequence[SellerBooks]) -> Iterator[Violation]:
    issued = defaultdict[tuple[str, Document], list[Json]](list)
    for invoice in observed.invoices:
        years = {financial_year(_month(each["month"])) for each in invoice["credits"]}
        year = max(years, default=0) if invoice["kind"] == "credit_note" else None
        issued[invoice["seller_id"], Document(_month(invoice["month"]), year)].append(_figures(invoice))

    for books in sellers:
        for document, services in books.documents.items():
            if observed.locked_through is None or document.month > observed.locked_through:
                continue
            gst = books.gst_on(services.total())
            due = {
                "dated_on": str((document.month + timedelta(days=31)).replace(day=1) - timedelta(days=1)),
                "place_of_supply": books.seller.state,
                "services": dict(services),
                "gst": [gst[f"gst_payable:{head}"] for head in _HEADS],
                "total_paise": services.total() + gst.total(),
            }
            if (found := issued.pop((books.seller.id, document), [])) != [due]:
                yield Violation(
                    INVOICES, f"{books.seller.id} should have {due} as {document}, and has {found}."
                )
    for (seller_id, document), found in issued.items():
        yield Violation(INVOICES, f"{seller_id} has {found} as {document}, which nothing calls for.")
    yield from _check_numbers(observed.invoices)


def _check_numbers(invoices: Sequence[Json]) -> Iterator[Violation]:
    series = defaultdict[str, list[str]](list)
    for invoice in invoices:
        year = financial_year(date.fromisoformat(invoice["dated_on"])) % 100
        series[f"{'CI' if invoice['kind'] == 'invoice' else 'CN'}{year}{year + 1}"].append(invoice["number"])
    for prefix, numbers in series.items():
        if sorted(numbers) != [f"{prefix}-{serial + 1:07}" for serial in range(len(numbers))]:
            yield Violation(
                INVOICES, f"The series {prefix} does not run from 1 with no gap: {sorted(numbers)}."
            )


def _figures(invoice: Json) -> Json:
    services = Counter[str]()
    for item in invoice["items"]:
        services[item["service"]] += item["taxable_paise"]
    figures = {name: invoice[name] for name in ("dated_on", "place_of_supply", "total_paise")}
    return figures | {"services": dict(services), "gst": [invoice[f"{head}_paise"] for head in _HEADS]}


def _month(text: str) -> date:
    return date.fromisoformat(f"{text}-01")
