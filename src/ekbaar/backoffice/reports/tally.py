"""The summary journal as XML for Tally: a Journal voucher for each kind of journal, and the ledgers that they need."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from datetime import date
from typing import cast
from uuid import NAMESPACE_URL, uuid5
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from ekbaar.backoffice.own_accounts import sub_accounts
from ekbaar.backoffice.reports.model import Parts, Report, ReportContext
from ekbaar.backoffice.reports.parameters import MONTH
from ekbaar.backoffice.reports.summary_journal import SUMMARY_JOURNAL
from ekbaar.core.clock import end_of_month
from ekbaar.core.errors import Conflict
from ekbaar.core.money import rupees_from_paise
from ekbaar.ledger.accounts import CHART, GST_INPUT, SUSPENSE, Nature, family_of, nature_of

# Groups that every company in Tally has.
_GROUP_OF_NATURE = {
    Nature.ASSET: "Current Assets",
    Nature.LIABILITY: "Current Liabilities",
    Nature.EQUITY: "Branch / Divisions",
    Nature.INCOME: "Direct Incomes",
    Nature.EXPENSE: "Indirect Expenses",
}
_GROUP_OF_FAMILY = {
    "bank": "Bank Accounts",
    SUSPENSE: "Suspense A/c",
    **dict.fromkeys(("gst_payable", "tcs_payable", "tds_payable", GST_INPUT), "Duties & Taxes"),
}


class UnknownAccount(Conflict):
    """The setting `tally.ledgers` names an account that the ledger does not have. Correct it."""

    code = "unknown_account"

    def __init__(self, account: str) -> None:
        super().__init__(f"The setting tally.ledgers names {account}, which is not an account of ours.")


async def _read(ctx: ReportContext) -> Parts:
    settings, month = ctx.settings.tally, ctx[MONTH]
    for account in settings.ledgers:
        family, _, owner = account.partition(":")
        if family not in CHART or (owner and owner not in sub_accounts(ctx.settings).get(family, [owner])):
            raise UnknownAccount(account)
    vouchers, new_ledgers = defaultdict[str, Counter[str]](Counter), dict[str, str]()
    async for part in SUMMARY_JOURNAL.read(ctx):
        if not isinstance(part, tuple):
            yield part
            continue
        _, voucher, account, _, debit, credit = cast(tuple[date, str, str, str, int | None, int | None], part)
        # A ledger that the user names is theirs. Creating it again would move it to another group.
        if (ledger := settings.ledgers.get(account) or settings.ledgers.get(family_of(account))) is None:
            ledger = f"Ekbaar {account}"
            new_ledgers[ledger] = _GROUP_OF_FAMILY.get(
                family_of(account), _GROUP_OF_NATURE[nature_of(account)]
            )
        vouchers[voucher][ledger] += (debit or 0) - (credit or 0)

    envelope = Element("ENVELOPE")
    _add(SubElement(envelope, "HEADER"), TALLYREQUEST="Import Data")
    request = SubElement(SubElement(envelope, "BODY"), "IMPORTDATA")
    _add(description := SubElement(request, "REQUESTDESC"), REPORTNAME="All Masters")
    if settings.company:
        _add(SubElement(description, "STATICVARIABLES"), SVCURRENTCOMPANY=settings.company)
    data = SubElement(request, "REQUESTDATA")
    for name, group in sorted(new_ledgers.items()):
        element = SubElement(SubElement(data, "TALLYMESSAGE"), "LEDGER", NAME=name, ACTION="Create")
        _add(SubElement(element, "NAME.LIST"), NAME=name)
        _add(element, PARENT=group)
    for number, debits in vouchers.items():
        if any(debits.values()):
            SubElement(data, "TALLYMESSAGE").append(_voucher(number, month, debits))
    indent(envelope)
    yield (tostring(envelope).decode() + "\n",)  # In ASCII, which every version reads.


def _voucher(number: str, month: date, debits: Mapping[str, int]) -> Element:
    """Its id depends only on its month and kind, so a second import alters it and adds nothing."""
    remote_id, kind = str(uuid5(NAMESPACE_URL, f"ekbaar:voucher:{number}")), number.partition(" ")[2]
    voucher = Element("VOUCHER", REMOTEID=remote_id, VCHTYPE="Journal", ACTION="Create")
    _add(
        voucher,
        DATE=f"{end_of_month(month):%Y%m%d}",
        GUID=remote_id,
        VOUCHERTYPENAME="Journal",
        VOUCHERNUMBER=number,
        NARRATION=f"Ekbaar's {kind} journals of {month:%B %Y}",
    )
    for ledger, paise in sorted(debits.items(), key=lambda line: (line[1] < 0, line[0])):
        if paise:  # In Tally a debit is negative.
            line = SubElement(voucher, "ALLLEDGERENTRIES.LIST")
            is_debit = "Yes" if paise > 0 else "No"
            _add(line, LEDGERNAME=ledger, ISDEEMEDPOSITIVE=is_debit, AMOUNT=str(rupees_from_paise(-paise)))
    return voucher


def _add(parent: Element, **texts: str) -> None:
    for tag, text in texts.items():
        SubElement(parent, tag).text = text


TALLY = Report(
    name="tally",
    title="Tally",
    about="A month's summary journal, as vouchers and ledgers.",
    parameters=[MONTH],
    read=_read,
)
