"""The payout run, which books one payout for each seller who can be paid. Workers then send them."""
