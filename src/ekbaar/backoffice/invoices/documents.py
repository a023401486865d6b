"""An invoice as a file."""

from typing import Literal, NamedTuple

from ekbaar.backoffice.invoices.e_invoice import e_invoice
from ekbaar.backoffice.invoices.records import Invoice
from ekbaar.core.money import RUPEES_ENCODER

DocumentFormat = Literal["pdf", "e-invoice"]


class Document(NamedTuple):
    filename: str
    media_type: str
    content: bytes


def document_of(invoice: Invoice, form: DocumentFormat) -> Document:
    if form == "e-invoice":
        return Document(
            f"{invoice.number}.json", "application/json", RUPEES_ENCODER.encode(e_invoice(invoice))
        )
    from ekbaar.backoffice.invoices.pdf import render_pdf  # Slow to import, and seldom wanted.

    return Document(f"{invoice.number}.pdf", "application/pdf", render_pdf(invoice))
