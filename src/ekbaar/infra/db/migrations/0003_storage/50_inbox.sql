-- The released table is copied by the next step, which encrypts it, and dropped by the one after.
ALTER TABLE inbox RENAME TO unencrypted_inbox;
ALTER INDEX inbox_pkey RENAME TO unencrypted_inbox_pkey;
DROP INDEX inbox_by_subject;

-- The messages that wait for a worker. Most are applied as they arrive, and never have a row here.
CREATE TABLE inbox_queue (
    id           text COLLATE "C" PRIMARY KEY,
    unread_since timestamptz,  -- when it arrived, until a worker has finished a try. Expiry waits for these
    tries        integer NOT NULL DEFAULT 0,
    due_at       timestamptz NOT NULL
);
CREATE INDEX inbox_queue_due ON inbox_queue (due_at);
CREATE INDEX inbox_queue_unread ON inbox_queue (unread_since) WHERE unread_since IS NOT NULL;
CALL vacuum_as_queue('inbox_queue');

INSERT INTO inbox_queue
SELECT id, CASE WHEN outcome IS NULL THEN received_at END, tries, due_at FROM unencrypted_inbox WHERE due_at IS NOT NULL;

-- Webhooks from providers. One that is applied as it arrives is inserted once, and updated only by an erasure.
CREATE TABLE inbox (
    received_at timestamptz NOT NULL,
    signed_at   timestamptz,
    week        date NOT NULL,  -- the Monday of received_at, in IST
    tries       integer NOT NULL,  -- by a worker
    is_redacted boolean NOT NULL,  -- its contacts are gone
    id          text COLLATE "C" NOT NULL,
    channel     text COLLATE "C" NOT NULL,
    digest      bytea NOT NULL,  -- a keyed hash of the channel and the body
    event_id    text,
    event_type  text,
    subject_id  text COLLATE "C",  -- the checkout, payout or settlement that it was about
    outcome     text,
    ciphertext  bytea NOT NULL,  -- its body and signature: see providers/inbox/messages.py
    PRIMARY KEY (id, week),
    -- Rule: a message is stored once. Event ids are not signed, so it is told by what it says.
    UNIQUE (week, digest)
) PARTITION BY RANGE (week);
ALTER TABLE inbox ALTER ciphertext SET STORAGE EXTERNAL;  -- It does not compress.
CREATE INDEX inbox_by_subject ON inbox (subject_id) WHERE subject_id IS NOT NULL;
CALL keep_no_statistics('inbox', 'event_id, ciphertext');

-- Rule: a message is not pruned while it is queued, or while a case is open on it or on its subject.
CALL partition_by_week('inbox', kept_for => '90 days', keep_if => $$
    id = ANY(ARRAY(
        SELECT id FROM inbox_queue
        UNION ALL SELECT subject FROM cases WHERE closed_at IS NULL AND kind = 'message_not_handled'
    ))
    OR subject_id = ANY(ARRAY(SELECT DISTINCT unnest(ARRAY[subject, checkout_id]) FROM cases WHERE closed_at IS NULL))
$$);
