-- What each scrape of the metrics looks for. No payment enters the first unless its aggregator leaves it in doubt.

-- Status checks keep failing, or the buyer seems debited, or the status is one that we do not know.
-- An attempt that the buyer merely abandoned is none of these.
CREATE INDEX payments_in_doubt ON payments (created_at) WHERE status = 'PENDING' AND due_at IS NOT NULL
    AND (errors >= 5 OR (unsure_since IS NOT NULL AND handover IS NOT NULL) OR pending_reason = 'unknown_status');

CREATE INDEX payouts_awaited ON payouts (sent_at) WHERE status = 'PENDING' AND sent_at IS NOT NULL;
