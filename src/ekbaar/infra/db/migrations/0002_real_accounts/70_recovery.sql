-- Telling a restart that lost nothing from a restore, by commits that are remembered outside the database.

-- Each process counts up in its own row, and remembers the count. A database that has the count has all that was
-- committed before it.
CREATE TABLE marks (
    witness    text COLLATE "C" PRIMARY KEY,
    number     bigint NOT NULL,
    is_sure    boolean NOT NULL,  -- the database was in no doubt at the time
    made_at    timestamptz NOT NULL,
    written_at timestamptz NOT NULL  -- by the server's clock
) WITH (fillfactor = 20);

-- False until a release that makes marks has beaten, when no witness can be expected.
ALTER TABLE pulse ADD is_witnessed boolean NOT NULL DEFAULT false;
-- The database is whole up to this, if that is known and is not the time of the pulse.
ALTER TABLE alarms ADD since timestamptz;
-- What two people found on the bank's portal before they lifted the freeze.
ALTER TABLE recoveries ADD last_at_bank text;
-- How many of the series a witness saw issued, in time that the database has since lost.
ALTER TABLE payout_series ADD remembered bigint NOT NULL DEFAULT 0;

CREATE OR REPLACE VIEW doubts AS
SELECT * FROM (
    SELECT vouched_at, CASE
        -- Every restart, failover and restore of files.
        WHEN server_started_at <> pg_postmaster_start_time() THEN 'server_changed'
        -- A copy made inside one server, or rows that a dump or logical replication has put back.
        WHEN database_oid <> (SELECT oid FROM pg_database WHERE datname = current_database())
            OR NOT written_by = xmin THEN 'database_copied'
        -- Workers beat 24 times in this long.
        WHEN written_at < clock_timestamp() - interval '2 minutes' THEN 'pulse_missed'
    END AS cause FROM pulse
    UNION ALL
    SELECT coalesce(since, (SELECT vouched_at FROM pulse)), cause FROM alarms
    UNION ALL
    -- Books that no worker has ever vouched for.
    SELECT (SELECT recorded_at FROM journals WHERE id > 0 ORDER BY id LIMIT 1), 'pulse_missed'
    WHERE NOT EXISTS (SELECT FROM pulse)
) AS tested WHERE cause IS NOT NULL AND vouched_at IS NOT NULL;

-- Rule: a freeze that has found a loss waits for people.
UPDATE recoveries SET is_held = true WHERE has_lost AND lifted_at IS NULL;
ALTER TABLE recoveries ADD CONSTRAINT loss_is_held CHECK (is_held OR NOT has_lost) NOT VALID;
