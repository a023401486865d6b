"""The rules of a refund. `payments/refunds.py` is the service and the worker that run them.

The usual path, from the request to the bank:

1. `requesting.request_refund` has `planning` check the amounts, and records the refund, due at once.
   `booking.book_asked` moves the money from the sellers to `buyer_payable`. It debits `seller_held` even if the order
   has been released: then `releases.release_due`, which follows every rule, books `release_undone` to take that amount
   back from what is payable. Surplus money starts at `requesting.refund_surplus` instead.
2. The worker runs `sending.prepare_send`, which commits an attempt, and then calls the connector's `send_refund`.
3. The reply, a webhook or a status check reaches `provider_results.apply_update`. `booking.book_attempt` posts
   `refund_done`, and `refund.succeeded` is emitted.
4. The aggregator pays the buyer and deducts the refund from a settlement. The `post_entries` trigger on `entries` has
   listed the journal in `receivables`, where `backoffice/recon` matches it to the settlement's line, and then the
   settlement to the bank's statement.

The other cases:

- `bank_transfers`: the aggregator cannot make the refund, so a payout pays it.
- `external`: a refund that was made at the aggregator, and not through Ekbaar.
- `assignment`: a person says who bears an external refund.
- `dispute_links`: an external refund by which the aggregator pays a dispute.
- `second_payments`: an order that was paid twice, at an aggregator that returns one payment by itself.
- `after_restore`: a refund that we sent, and that a database restore lost.
"""
