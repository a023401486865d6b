"""Matches bank statement lines with settlements, payouts and bank rules."""
