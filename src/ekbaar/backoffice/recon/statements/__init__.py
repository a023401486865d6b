"""Parsing any bank's statement, and checking it against its own balances. Start at `read.read_statement`."""
