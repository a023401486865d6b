"""Cashfree's payment gateway."""

from ekbaar.providers.cashfree.connector import Cashfree

__all__ = ["Cashfree"]
