WITH copied AS (
    INSERT INTO journal_keys
    SELECT id, posted_at, key FROM journals
    WHERE id >= coalesce(nullif($1::text, '')::bigint + 1, '-9223372036854775808') ORDER BY id LIMIT 50000
    RETURNING journal_id
)
SELECT max(journal_id)::text, count(*) FROM copied
