"""Whom we call: one connector per aggregator behind one interface, and the choice between them."""
