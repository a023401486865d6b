"""Numbered invoices and credit notes for commission and fees, as records, PDFs and e-invoices."""
