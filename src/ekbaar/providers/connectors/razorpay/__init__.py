"""Razorpay's payment gateway."""

from ekbaar.providers.connectors.razorpay.gateway import Razorpay

__all__ = ["Razorpay"]
