"""An invoice as the JSON that the e-invoice portal registers: form INV-01, version 1.1."""

from datetime import date

from ekbaar.backoffice.invoices.records import SERVICE_NAMES, Invoice, InvoiceItem, Party
from ekbaar.core.clock import end_of_month
from ekbaar.core.errors import Conflict
from ekbaar.core.fields import parse_month
from ekbaar.core.money import rupees_from_paise

_LINE_LENGTHS = range(3, 101)


class NotRegistered(Conflict):
    """The invoice is to a seller with no GSTIN, so it has no e-invoice. Use its PDF."""

    code = "recipient_not_registered"

    def __init__(self, invoice: Invoice) -> None:
        super().__init__(
            f"{invoice.number} is to a seller with no GSTIN, and the portal takes none of those."
        )


def e_invoice(invoice: Invoice) -> dict[str, object]:
    """Amounts are `Decimal` rupees."""
    if invoice.recipient.gstin is None:
        raise NotRegistered(invoice)
    month = parse_month(invoice.month)
    references: dict[str, object] = {
        "DocPerdDtls": {"InvStDt": _day(month), "InvEndDt": _day(end_of_month(month))}
    }
    if credited := [
        {"InvNo": each.number, "InvDt": _day(each.dated_on)} for each in invoice.credits if each.dated_on
    ]:
        references["PrecDocDtls"] = credited
    return {
        "Version": "1.1",
        "TranDtls": {"TaxSch": "GST", "SupTyp": "B2B", "RegRev": "N"},
        "DocDtls": {
            "Typ": "INV" if invoice.kind == "invoice" else "CRN",
            "No": invoice.number,
            "Dt": _day(invoice.dated_on),
        },
        "SellerDtls": _party(invoice.supplier),
        "BuyerDtls": _party(invoice.recipient) | {"Pos": invoice.place_of_supply},
        "ItemList": [_item(number, item) for number, item in enumerate(invoice.items, start=1)],
        "ValDtls": {
            "AssVal": rupees_from_paise(invoice.taxable_paise),
            "IgstVal": rupees_from_paise(invoice.igst_paise),
            "CgstVal": rupees_from_paise(invoice.cgst_paise),
            "SgstVal": rupees_from_paise(invoice.sgst_paise),
            "TotInvVal": rupees_from_paise(invoice.total_paise),
        },
        "RefDtls": references,
    }


def _party(party: Party) -> dict[str, object]:
    lines = {f"Addr{number}": line for number, line in enumerate(_lines(party.address.street), start=1)}
    return {
        "Gstin": party.gstin,
        "LglNm": party.legal_name,
        **lines,
        "Loc": party.address.city,
        "Pin": int(party.address.pin),
        "Stcd": party.state,
    }


def _lines(street: str) -> list[str]:
    """One line or two, broken at a space if that leaves both a length that the portal takes."""
    if len(street) in _LINE_LENGTHS:
        return [street]
    for cut in reversed(_LINE_LENGTHS):
        if street[cut] == " " and len(street) - cut - 1 in _LINE_LENGTHS:
            return [street[:cut], street[cut + 1 :]]
    return [street[: len(street) // 2], street[len(street) // 2 :]]


def _item(number: int, item: InvoiceItem) -> dict[str, object]:
    return {
        "SlNo": str(number),
        "PrdDesc": SERVICE_NAMES[item.service],
        "IsServc": "Y",
        "HsnCd": item.service_code,
        **dict.fromkeys(("UnitPrice", "TotAmt", "AssAmt"), rupees_from_paise(item.taxable_paise)),
        "GstRt": item.percent,
        "IgstAmt": rupees_from_paise(item.igst_paise),
        "CgstAmt": rupees_from_paise(item.cgst_paise),
        "SgstAmt": rupees_from_paise(item.sgst_paise),
        "TotItemVal": rupees_from_paise(item.total_paise),
    }


def _day(day: date) -> str:
    return f"{day:%d/%m/%Y}"
