"""Data retention: pruning by age, and erasing a buyer on request. The ledger is never deleted."""
