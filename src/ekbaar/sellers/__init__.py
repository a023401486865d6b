"""Sellers, and the identity that their tax and payouts depend on."""
