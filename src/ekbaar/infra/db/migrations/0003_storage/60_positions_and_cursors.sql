-- The order of events is kept apart from the events, and each subscriber has a cursor in it.
-- In every table here `created_at` is the event's, and so names its partition.

DROP SEQUENCE event_positions;

-- Whoever gives out positions holds this row's lock. So they have no gaps, and become visible in order.
CREATE TABLE event_counter (
    is_only      boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    position     bigint NOT NULL,  -- the last that was given
    last_by_type jsonb NOT NULL DEFAULT '{}'
);
INSERT INTO event_counter (position)
SELECT greatest(
    0, (SELECT max(position) FROM events), (SELECT max(last_position) FROM pruned_events), (SELECT position FROM relay)
);

-- The order of publishing. Readers page by this.
CREATE TABLE event_positions (
    position   bigint NOT NULL,
    written    bigint NOT NULL,
    created_at timestamptz NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    type       text COLLATE "C" NOT NULL,
    PRIMARY KEY (position, created_at)
) PARTITION BY RANGE (created_at);
CREATE INDEX event_positions_by_type ON event_positions (type, position) WHERE type IS NOT NULL;
-- From an event to its position. An index of ids would be thrice the size, and be written all over.
CREATE INDEX event_positions_by_written ON event_positions (written);

-- The events that have no position yet. A trigger on `events` adds them.
CREATE TABLE unpublished_events (
    written    bigint PRIMARY KEY,
    created_at timestamptz NOT NULL,
    event_id   text COLLATE "C" NOT NULL,
    type       text COLLATE "C" NOT NULL,
    -- The checkout of a `payment.succeeded`, and the id of any other event. Of two transactions that write the same,
    -- the second waits here until it can see the first.
    only_once  text COLLATE "C" UNIQUE
);
CALL vacuum_as_queue('unpublished_events');
INSERT INTO unpublished_events
SELECT written, created_at, id, type, CASE type WHEN 'payment.succeeded' THEN checkout_id ELSE id END
FROM events WHERE position IS NULL;

-- A subscriber is owed each event of its types after `starts_after`. Such an event is waiting if it is after
-- `position`, or is unanswered in a batch. Otherwise it was accepted. A row of `deliveries` overrides all this.
CREATE TABLE delivery_cursors (
    subscriber_id        text COLLATE "C" PRIMARY KEY REFERENCES subscribers ON DELETE CASCADE,
    types                text[] COLLATE "C",  -- the subscriber's, so that a poll reads no other table
    starts_after         bigint NOT NULL,
    position             bigint NOT NULL CHECK (position >= starts_after),
    failures_in_a_row    bigint NOT NULL DEFAULT 0,
    retries_paused_until timestamptz
) WITH (fillfactor = 70);
INSERT INTO delivery_cursors SELECT id, types, position, position FROM subscribers, event_counter;

-- The events that one claim took from a cursor, for their first call. The row goes when all are answered, unless they
-- were answered late: it then stays to say when.
CREATE TABLE delivery_batches (
    subscriber_id  text COLLATE "C" NOT NULL REFERENCES delivery_cursors ON DELETE CASCADE,
    first_position bigint NOT NULL,
    last_position  bigint NOT NULL,
    unanswered     int8multirange NOT NULL,
    created_at     timestamptz NOT NULL,  -- of the oldest
    due_at         timestamptz,           -- the end of the lease
    answered_at    timestamptz,
    PRIMARY KEY (subscriber_id, last_position),
    -- Rule: nothing is dropped.
    CHECK (due_at IS NOT NULL OR isempty(unanswered))
);
CREATE INDEX delivery_batches_due ON delivery_batches (due_at) WHERE due_at IS NOT NULL;
CALL vacuum_as_queue('delivery_batches');

ALTER TABLE deliveries RENAME TO deliveries_by_id;
ALTER INDEX deliveries_pkey RENAME TO deliveries_by_id_pkey;
DROP INDEX deliveries_due;

-- An event whose first call failed or was never answered for, or that was replayed.
CREATE TABLE deliveries (
    subscriber_id text COLLATE "C" NOT NULL,
    position      bigint NOT NULL,
    event_id      text COLLATE "C" NOT NULL,
    type          text COLLATE "C" NOT NULL,
    created_at    timestamptz NOT NULL,
    due_at        timestamptz,
    failures      integer NOT NULL DEFAULT 0,
    last_error    text,
    delivered_at  timestamptz,
    PRIMARY KEY (subscriber_id, position),
    -- Rule: nothing is dropped.
    CONSTRAINT deliveries_waiting_or_delivered CHECK (due_at IS NOT NULL OR delivered_at IS NOT NULL)
);
CREATE INDEX deliveries_due ON deliveries (subscriber_id, due_at) WHERE due_at IS NOT NULL;
CREATE INDEX deliveries_waiting ON deliveries (subscriber_id, position) WHERE due_at IS NOT NULL;
CALL vacuum_as_queue('deliveries');

-- One day is the least that `keep_events_days` can be.
CALL partition_by_week('event_positions', kept_for => '1 day');
