"""Razorpay's payment gateway."""

from ekbaar.providers.razorpay.connector import Razorpay

__all__ = ["Razorpay"]
