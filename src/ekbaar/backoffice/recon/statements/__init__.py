"""Bank statements, read from any bank's download and proved by their own balances."""
