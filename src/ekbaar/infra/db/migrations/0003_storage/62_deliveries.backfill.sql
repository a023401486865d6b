-- Each cursor starts after the events that are published already, so their deliveries stay as rows until they are pruned.
WITH batch AS (
    SELECT * FROM deliveries_by_id
    WHERE (subscriber_id, event_id) > (split_part($1::text, ' ', 1), split_part($1::text, ' ', 2))
    ORDER BY subscriber_id, event_id LIMIT 20000
), copied AS (
    INSERT INTO deliveries
    SELECT subscriber_id, position, event_id, type, created_at, due_at, failures, last_error, delivered_at
    FROM batch, LATERAL (SELECT position, type, created_at FROM events WHERE id = event_id LIMIT 1) AS event
)
SELECT max(subscriber_id || ' ' || event_id), count(*) FROM batch
