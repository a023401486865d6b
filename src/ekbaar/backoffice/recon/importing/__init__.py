"""Imports settlement reports, bank statements and banks' response files."""
