"""An invoice or credit note on A4, with the particulars of CGST rules 46 and 53.

It uses a font that every reader has. That font has no rupee sign, so the table says once that amounts are in rupees.
"""

from io import BytesIO
from typing import Any
from xml.sax.saxutils import escape

from reportlab.lib import colors
from reportlab.lib.enums import TA_RIGHT
from reportlab.lib.pagesizes import A4
from reportlab.lib.styles import ParagraphStyle
from reportlab.lib.units import mm
from reportlab.platypus import Flowable, Paragraph, SimpleDocTemplate, Spacer, Table

from ekbaar.backoffice.invoices.records import SERVICE_NAMES, CreditedInvoice, Invoice, Party
from ekbaar.core.fields import parse_month
from ekbaar.core.gst import STATES
from ekbaar.core.money import format_paise
from ekbaar.tax.gst import Amounts

_MARGIN, _FRAME_PADDING = 16 * mm, 6
_WIDTH = A4[0] - 2 * (_MARGIN + _FRAME_PADDING)
_GREY, _RULE = colors.HexColor("#555555"), colors.HexColor("#bbbbbb")
_TEXT = ParagraphStyle("text", fontName="Helvetica", fontSize=9.5, leading=13)
_BOLD = ParagraphStyle("bold", _TEXT, fontName="Helvetica-Bold")
_LABEL = ParagraphStyle("label", _TEXT, fontSize=8, textColor=_GREY)
_RIGHT = ParagraphStyle("right", _TEXT, alignment=TA_RIGHT)
_TITLE = ParagraphStyle("title", _BOLD, fontSize=20, leading=26)


def render_pdf(invoice: Invoice) -> bytes:
    """The same invoice always gives the same bytes."""
    is_invoice, supplier = invoice.kind == "invoice", invoice.supplier.legal_name
    title = "Tax Invoice" if is_invoice else "Credit Note"
    facts = {
        "Number": invoice.number,
        "Date": f"{invoice.dated_on:%d %b %Y}",
        "Period": _month(invoice.month),
        "Place of supply": _state(invoice.place_of_supply),
        "Reverse charge": "No",
    }
    story: list[Flowable] = [
        _text(title, _TITLE),
        Spacer(0, 4 * mm),
        _side_by_side([[_text(label, _LABEL), _text(value, _BOLD)] for label, value in facts.items()]),
        Spacer(0, 6 * mm),
        _side_by_side(
            [
                _party("Supplier", invoice.supplier),
                [*_party("Recipient", invoice.recipient), _text(f"Seller id: {invoice.seller_id}")],
            ]
        ),
        Spacer(0, 8 * mm),
        _items(invoice),
        Spacer(0, 2 * mm),
        _text("Amounts are in Indian rupees.", _LABEL),
        Spacer(0, 5 * mm),
    ]
    if invoice.credits:
        story += [_text("Issued against", _LABEL), *map(_credited, invoice.credits), Spacer(0, 4 * mm)]
    settled = (
        "taken from your balance with us, so there is nothing to pay"
        if is_invoice
        else "added to your balance with us"
    )
    story += [
        _text(f"Rs {_rupees(invoice.total_paise)} has been {settled}."),
        Spacer(0, 14 * mm),
        _text(f"For {supplier}", _RIGHT),
        Spacer(0, 14 * mm),
        _text("Authorised signatory", _RIGHT),
    ]
    file = BytesIO()
    margins: dict[str, Any] = dict.fromkeys(
        ("leftMargin", "rightMargin", "topMargin", "bottomMargin"), _MARGIN
    )
    document = SimpleDocTemplate(
        file, pagesize=A4, title=f"{title} {invoice.number}", author=supplier, invariant=True, **margins
    )
    document.build(story)
    return file.getvalue()


def _items(invoice: Invoice) -> Table:
    heads = ["IGST"] if invoice.is_inter_state else ["CGST", "SGST"]

    def figures(amounts: Amounts, rate: str) -> list[str]:
        taxes = [
            text for head in heads for text in (rate, _rupees(getattr(amounts, f"{head.lower()}_paise")))
        ]
        return [_rupees(amounts.taxable_paise), *taxes, _rupees(amounts.total_paise)]

    rows: list[list[object]] = [
        ["Service", "SAC", "Taxable value", *(text for head in heads for text in ("Rate", head)), "Total"],
        *(
            [
                _text(SERVICE_NAMES[item.service]),
                item.service_code,
                *figures(item, f"{item.percent / len(heads)}%"),
            ]
            for item in invoice.items
        ),
        ["Total", "", *figures(invoice.amounts, "")],
    ]
    widths = [15 * mm, 29 * mm, *[11 * mm, 26 * mm] * len(heads), 29 * mm]
    style: list[Any] = [
        ("FONT", (0, 0), (-1, -1), "Helvetica", 9),
        ("FONT", (0, 0), (-1, 0), "Helvetica-Bold", 9),
        ("FONT", (0, -1), (-1, -1), "Helvetica-Bold", 9),
        ("ALIGN", (2, 0), (-1, -1), "RIGHT"),
        ("VALIGN", (0, 0), (-1, -1), "MIDDLE"),
        ("BACKGROUND", (0, 0), (-1, 0), colors.HexColor("#eeeeee")),
        ("LINEBELOW", (0, 0), (-1, -1), 0.5, _RULE),
        *((side, (0, 0), (-1, -1), 6) for side in ("TOPPADDING", "BOTTOMPADDING")),
        *((side, (0, 0), (-1, -1), 3) for side in ("LEFTPADDING", "RIGHTPADDING")),
    ]
    return Table(rows, [_WIDTH - sum(widths), *widths], style=style, repeatRows=1)


def _party(role: str, party: Party) -> list[Flowable]:
    address = party.address
    lines = [address.street, f"{address.city} {address.pin}", party.state and _state(party.state)]
    lines.append(f"GSTIN: {party.gstin}" if party.gstin else "Not registered for GST")
    return [_text(role, _LABEL), _text(party.legal_name, _BOLD), *(_text(each) for each in lines if each)]


def _credited(invoice: CreditedInvoice) -> Paragraph:
    if invoice.dated_on is None:
        return _text(f"Our invoice for {_month(invoice.month)}")
    return _text(f"Invoice {invoice.number}, dated {invoice.dated_on:%d %b %Y}")


def _side_by_side(cells: list[list[Flowable]]) -> Table:
    style = [("VALIGN", (0, 0), (-1, -1), "TOP"), ("LEFTPADDING", (0, 0), (-1, -1), 0)]
    return Table([cells], [_WIDTH / len(cells)] * len(cells), style=style)


def _text(text: str, style: ParagraphStyle = _TEXT) -> Paragraph:
    """A paragraph reads markup, so a name is escaped."""
    return Paragraph(escape(text), style)


def _state(code: str) -> str:
    return f"{STATES[code].name} ({code})"


def _month(month: str) -> str:
    return f"{parse_month(month):%B %Y}"


def _rupees(paise: int) -> str:
    return format_paise(paise).removeprefix("₹")
