-- Every change to a payout writes an entry in each index that covers it, so these leave out the rows that are never
-- looked for.

ALTER TABLE payouts DROP CONSTRAINT payouts_approval_id_key;
-- Rule: an approval pays once.
CREATE UNIQUE INDEX one_payout_per_approval ON payouts (approval_id) WHERE approval_id IS NOT NULL;

DROP INDEX payouts_pending, payouts_awaited, payouts_unsent, payouts_by_change;
CREATE INDEX payouts_pending ON payouts (sent_at, created_at) WHERE status = 'PENDING';
-- Its second test keeps a query that names only a status from walking it.
CREATE INDEX payouts_ended ON payouts (changed_at) WHERE status <> 'PENDING' AND changed_at IS NOT NULL;
