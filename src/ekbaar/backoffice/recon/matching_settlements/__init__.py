"""Matches settlement lines with payments, refunds and disputes, and books each settlement."""
