"""Fake aggregators and a fake bank, over real HTTP, with their own books and with faults on request.

It shares no code with the connectors, so the two cannot agree on a mistake.
"""

from ekbaar.sandbox.aggregators import SAMPLE_ACCOUNTS, SAMPLE_PAYOUT_ACCOUNTS
from ekbaar.sandbox.bank import SAMPLE_BANK_ACCOUNTS
from ekbaar.sandbox.interfaces import Account
from ekbaar.sandbox.server import Sandbox

__all__ = ["SAMPLE_ACCOUNTS", "SAMPLE_BANK_ACCOUNTS", "SAMPLE_PAYOUT_ACCOUNTS", "Account", "Sandbox"]
