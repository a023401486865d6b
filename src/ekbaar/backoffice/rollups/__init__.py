"""Rollups of payment attempts and cash flow, so that a dashboard reads thousands of rows and not lakhs."""
