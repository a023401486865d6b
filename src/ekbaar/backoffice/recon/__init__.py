"""Matching our books with the aggregators' and the bank's, and making a case of what does not match."""
