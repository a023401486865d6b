"""Spreadsheets that people fill in: of sellers, and of fees. A file is applied whole, or not at all."""
