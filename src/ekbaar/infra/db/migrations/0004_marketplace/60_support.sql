-- What the console's support pages need.

-- An answer is dropped when its dispute reopens. This remembers which files the aggregator has had.
ALTER TABLE disputes ADD sent_evidence_ids text[] NOT NULL DEFAULT '{}';
UPDATE disputes SET sent_evidence_ids = ARRAY(SELECT jsonb_array_elements_text(answer -> 'evidence_ids'))
WHERE answer ->> 'sent_at' IS NOT NULL;

-- Each list has an index that gives its rows in order.
CREATE INDEX cases_open_by_kind ON cases (kind, id) WHERE resolution IS NULL;
CREATE INDEX cases_open_by_owner ON cases (coalesce(owner_id, ''), id) INCLUDE (owner_id) WHERE resolution IS NULL;
CREATE INDEX cases_closed ON cases (id) WHERE resolution IS NOT NULL;
CREATE INDEX disputes_by_status ON disputes (status, id) WHERE status IS NOT NULL;  -- so that no other query uses it
CREATE INDEX payouts_by_run ON payouts (run_id, serial) WHERE run_id IS NOT NULL;

-- Rule: a form that signs somebody in acts once, if it is sent twice. The next sign-in deletes rows that have lapsed.
CREATE TABLE sign_in_forms (
    key_hash     text COLLATE "C" PRIMARY KEY,
    form_id_hash text COLLATE "C" NOT NULL,
    salt         text NOT NULL,  -- with the key, which only the browser can give, it makes the session's token
    sent_at      timestamptz NOT NULL,
    token_hash   text COLLATE "C" REFERENCES sessions ON DELETE CASCADE  -- NULL while it is being carried out
);

-- Refunds by bank transfer used to count as payouts. See `tallied_kind`.
INSERT INTO money_changes
SELECT ist_day(journals.posted_at), moved.kind, sum(moved.sign * entries.amount_paise)
FROM payouts
JOIN journals ON cause_id = payouts.id AND journals.checkout_id IS NULL
JOIN entries ON journal_id = journals.id AND entries.posted_at = journals.posted_at AND account ^@ 'bank:',
LATERAL (VALUES (journals.kind, -1), (tallied_kind(journals.kind, journals.id, journals.posted_at), 1)) AS moved (kind, sign)
WHERE payouts.refund_id IS NOT NULL GROUP BY 1, 2;
