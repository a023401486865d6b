-- What all our processes know together about each aggregator: its call budgets and its breakers.
-- Unlogged, so that a buyer never waits on the disk for it. After a crash it starts afresh, which is harmless.

CREATE UNLOGGED TABLE provider_conditions (
    provider  text COLLATE "C" PRIMARY KEY,
    condition text NOT NULL
) WITH (fillfactor = 30);

-- Webhooks from aggregators, kept as they came, less contacts and card details.
CREATE TABLE inbox (
    id          text COLLATE "C" PRIMARY KEY,
    channel     text COLLATE "C" NOT NULL,
    -- Rule: a message is stored once. Event ids are not signed, so it is told by what it says.
    digest      bytea NOT NULL UNIQUE,
    event_id    text,
    body        bytea NOT NULL,
    signed_at   timestamptz,
    received_at timestamptz NOT NULL,
    subject_id  text COLLATE "C",  -- the checkout or payout that it was about
    tries       integer NOT NULL DEFAULT 0,
    outcome     text,
    due_at      timestamptz
);
CREATE INDEX inbox_due ON inbox (due_at) WHERE due_at IS NOT NULL;
CALL vacuum_as_queue('inbox');
CALL keep_no_statistics('inbox', 'event_id, body');
CREATE INDEX inbox_by_subject ON inbox (subject_id) WHERE subject_id IS NOT NULL;
