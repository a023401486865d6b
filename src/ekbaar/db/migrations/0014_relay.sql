-- How far events have gone to Kafka, and what is remembered of those that were pruned.

-- It has its row from when a relay first starts, and nothing past its position is pruned.
CREATE TABLE relay (
    is_only  boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    position bigint NOT NULL DEFAULT 0,  -- Kafka has acknowledged every event up to here
    due_at   timestamptz                 -- the end of a relay's lease, or of a pause after a failure
);

CREATE TABLE pruned_events (
    type          text PRIMARY KEY,
    events        bigint NOT NULL,
    -- The last in the order of publishing, which is still good as a cursor.
    last_id       text COLLATE "C" NOT NULL,
    last_position bigint NOT NULL,
    -- An event that commits late is published late, so these may be of another event.
    highest_id    text COLLATE "C" NOT NULL,
    newest_at     timestamptz NOT NULL
);
