"""Tells buyers of their payments and refunds, by SMS or WhatsApp."""
