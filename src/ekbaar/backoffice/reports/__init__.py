"""What finance asks of the books. A report reads one snapshot, and ends by tying its rows to the ledger."""
