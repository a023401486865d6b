"""Money out: sellers' bank accounts, the daily run, and each payout from booking to its result."""
