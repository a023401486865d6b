-- Events by week. A row is written once, and changes only if a buyer is erased.

DROP TABLE deliveries_by_id;
ALTER TABLE deliveries ADD FOREIGN KEY (subscriber_id) REFERENCES delivery_cursors ON DELETE CASCADE;

CREATE TEMPORARY TABLE next_written AS SELECT nextval(pg_get_serial_sequence('events', 'written')) AS written;
DROP INDEX events_unpublished, one_fulfilment_per_checkout;
ALTER TABLE events DROP position, DROP CONSTRAINT events_pkey, ALTER written DROP IDENTITY;
ALTER TABLE events RESET (autovacuum_vacuum_threshold, autovacuum_vacuum_scale_factor);
CALL set_aside_as_first_partition('events');

CREATE TABLE events (
    -- The order of writing. It is not the order of committing, so no reader may use it as a cursor.
    written     bigint GENERATED ALWAYS AS IDENTITY,
    created_at  timestamptz NOT NULL,
    id          text COLLATE "C" NOT NULL,
    type        text NOT NULL,
    checkout_id text COLLATE "C",
    seller_id   text COLLATE "C",
    -- The message, as Kafka gets it. Debezium can neither work out a key nor read a generated column.
    key         text COLLATE "C" NOT NULL,
    body        json NOT NULL,
    PRIMARY KEY (id, created_at)
) PARTITION BY RANGE (created_at);
SELECT setval(pg_get_serial_sequence('events', 'written'), written, false) FROM next_written;
DROP TABLE next_written;
CREATE INDEX events_by_checkout ON events (checkout_id);
CREATE INDEX events_by_seller ON events (seller_id) WHERE seller_id IS NOT NULL;
CALL keep_no_statistics('events', 'key, body');

-- Rule: every event is published.
-- Rule: a checkout says "fulfil this order" at most once, and no other event's id is used twice. No index spans the
-- weeks, so the new events are queued first, which waits for any rival, and are then counted in all weeks. The id of a
-- `payment.succeeded` is made from its order's, so it needs no count of its own. When that event has been pruned, the
-- rule rests on there being one successful payment, which can never move again, and the audit counts the events.
CREATE FUNCTION queue_for_publishing() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    queued unpublished_events[];
    paid_checkouts text[];
    other_ids text[];
BEGIN
    SELECT array_agg(
               (written, created_at, id, type, CASE type WHEN 'payment.succeeded' THEN checkout_id ELSE id END)
               ::unpublished_events
           ),
           array_agg(checkout_id) FILTER (WHERE type = 'payment.succeeded'),
           array_agg(id) FILTER (WHERE type <> 'payment.succeeded')
    INTO queued, paid_checkouts, other_ids FROM added;
    INSERT INTO unpublished_events SELECT * FROM unnest(queued);
    IF paid_checkouts IS NOT NULL AND cardinality(paid_checkouts) < (
        SELECT count(*) FROM events WHERE checkout_id = ANY(paid_checkouts) AND type = 'payment.succeeded'
    ) THEN
        RAISE EXCEPTION 'a checkout has said payment.succeeded already' USING ERRCODE = 'unique_violation';
    END IF;
    IF other_ids IS NOT NULL AND cardinality(other_ids) < (SELECT count(*) FROM events WHERE id = ANY(other_ids)) THEN
        RAISE EXCEPTION 'an event with this id exists already' USING ERRCODE = 'unique_violation';
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER to_be_published AFTER INSERT ON events REFERENCING NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION queue_for_publishing();

-- Rule: an event stays the event that was counted and queued.
CREATE TRIGGER only_body_changes BEFORE UPDATE OF written, created_at, id, type, checkout_id, seller_id, key ON events
FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CALL partition_by_week('events', kept_for => '1 day');
