-- The outbox, its delivery to subscribers and to Kafka, and its pruning.

CREATE TABLE events (
    id          text COLLATE "C" PRIMARY KEY,
    -- The order of writing. It is not the order of committing, so no reader may use it as a cursor.
    written     bigint GENERATED ALWAYS AS IDENTITY,
    -- The order of publishing, given after the commit. Readers page by this.
    position    bigint,
    type        text NOT NULL,
    checkout_id text COLLATE "C",
    seller_id   text COLLATE "C",
    created_at  timestamptz NOT NULL,
    -- The message, as Kafka gets it. Debezium can neither work out a key nor read a generated column.
    key         text COLLATE "C" NOT NULL,
    body        json NOT NULL
);
CREATE SEQUENCE event_positions;
CREATE UNIQUE INDEX events_published ON events (position) WHERE position IS NOT NULL;
CREATE INDEX events_unpublished ON events (written) WHERE position IS NULL;
CALL vacuum_as_queue('events');
CALL keep_no_statistics('events', 'key, body');
CREATE INDEX events_by_checkout ON events (checkout_id);
CREATE INDEX events_by_seller ON events (seller_id) WHERE seller_id IS NOT NULL;
-- Rule: a checkout says "fulfil this order" at most once. When that event has been pruned, the rule rests on
-- there being one successful payment, which can never move again, and the audit counts the sayings.
CREATE UNIQUE INDEX one_fulfilment_per_checkout ON events (checkout_id) WHERE type = 'payment.succeeded';

CREATE TABLE subscribers (
    id               text COLLATE "C" PRIMARY KEY,
    name             text NOT NULL,
    url              text NOT NULL,
    types            text[],  -- NULL for every type
    is_order_service boolean NOT NULL,
    sealed_secret    text NOT NULL,
    created_at       timestamptz NOT NULL
);

CREATE TABLE deliveries (
    subscriber_id text COLLATE "C" NOT NULL REFERENCES subscribers ON DELETE CASCADE,
    event_id      text COLLATE "C" NOT NULL,
    due_at        timestamptz,
    failures      integer NOT NULL DEFAULT 0,
    last_error    text,
    delivered_at  timestamptz,
    PRIMARY KEY (subscriber_id, event_id),
    -- Rule: nothing is dropped.
    CHECK (due_at IS NOT NULL OR delivered_at IS NOT NULL)
);
CREATE INDEX deliveries_due ON deliveries (subscriber_id, due_at) WHERE due_at IS NOT NULL;
CALL vacuum_as_queue('deliveries');

-- How far events have gone to Kafka.
-- It has its row from when a relay first starts, and nothing past its position is pruned.
CREATE TABLE relay (
    is_only  boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    position bigint NOT NULL DEFAULT 0,  -- Kafka has acknowledged every event up to here
    due_at   timestamptz                 -- the end of a relay's lease, or of a pause after a failure
);

-- What is remembered of the events that were pruned.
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
