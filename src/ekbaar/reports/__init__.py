"""Reports: what finance asks each morning and each month, each tied to its ledger accounts."""
