"""Ekbaar: the payment backend of an Indian marketplace."""
