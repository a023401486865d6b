-- Each event keeps its position, which the relay's cursor and `pruned_events` refer to.
WITH copied AS (
    INSERT INTO event_positions (position, written, created_at, event_id, type)
    SELECT position, written, created_at, id, type FROM events
    WHERE position > coalesce(nullif($1::text, ''), '0')::bigint ORDER BY position LIMIT 20000
    RETURNING position
)
SELECT max(position)::text, count(*) FROM copied
