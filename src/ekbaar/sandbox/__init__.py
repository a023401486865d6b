"""Plays the aggregators over real HTTP, keeps books of its own, and has bad days on request.

It shares no code with the connectors, so that the two cannot agree on a mistake.
"""

from ekbaar.sandbox.aggregators import SAMPLE_ACCOUNTS
from ekbaar.sandbox.server import Sandbox
from ekbaar.sandbox.twin import Account

__all__ = ["SAMPLE_ACCOUNTS", "Account", "Sandbox"]
