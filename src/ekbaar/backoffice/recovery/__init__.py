"""Recovery after a restore or a failover: finding the money that aggregators moved and the database has lost.

1. The database raises a *restore signal* when it may have gone back in time, and money out is frozen at once
   (`providers/freeze.py`). A *witness* clears the signal if it can prove that no commit was lost (`witness.py`).
2. Otherwise a worker's *heartbeat* begins a recovery, with one *search* of each provider's lists (`freezes.py`).
3. Each transaction that a search lists and the books lack is a *recovery item*, which a worker books (`service.py`,
   `lost_payments.py`, `lost_payouts.py`). One whose checkout or payee cannot be identified is an *orphan*.
4. The freeze is lifted: automatically if nothing can have been lost, and otherwise by two operators.

A *channel* is one provider's payments or its payouts, such as `razorpay` or `razorpay/payouts`.
"""
