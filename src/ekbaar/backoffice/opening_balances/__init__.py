"""Opening balances of a marketplace that is already trading: its sellers, its balances and its tax year to date.

The manual and the API call this moving in. The account `main_books` is the general ledger.
"""
