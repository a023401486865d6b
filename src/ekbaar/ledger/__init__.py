"""The double-entry ledger: one way to post, and balances that are exact whenever they are read."""
