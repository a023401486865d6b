"""A payout's rules: pure functions over a `Transfer`, which `PayoutUnitOfWork` locks and saves.

`transitions.py` has the allowed changes of status and their journals. `sending.py`, `results.py` and `cancelling.py`
decide which to make.

A payout is sent under its own id and no other. Once it has been sent, its money goes back to the seller only when
the provider or the bank says that it failed or never arrived. No timeout does that.
"""
