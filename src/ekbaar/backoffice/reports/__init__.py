"""Financial reports. Each reads one snapshot, and ends with a tie-out: its totals, checked against the ledger."""
