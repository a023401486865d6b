"""Cashfree's payment gateway."""

from ekbaar.providers.connectors.cashfree.gateway import Cashfree

__all__ = ["Cashfree"]
