-- Telling a harmless restart from a lossy restore, by commit markers that a witness keeps outside the database.
-- `pulse` is the heartbeat, and `doubts` and `alarms` are the restore signals. The next migration names them so.

-- Each process increments its own row, and records the number outside the database. A database that has that
-- number has everything that was committed before it.
CREATE TABLE commit_markers (
    witness    text COLLATE "C" PRIMARY KEY,
    number     bigint NOT NULL,
    is_sure    boolean NOT NULL,  -- there was no restore signal at the time
    made_at    timestamptz NOT NULL,
    written_at timestamptz NOT NULL  -- by the server's clock
) WITH (fillfactor = 20);

-- False until a release that writes commit markers has sent a heartbeat. Before that, no witness can be expected.
ALTER TABLE pulse ADD is_witnessed boolean NOT NULL DEFAULT false;
-- The last time up to which nothing is lost, if that is known and differs from the heartbeat's.
ALTER TABLE alarms ADD since timestamptz;
-- What the maker and checker found on the bank's portal before they lifted the freeze.
ALTER TABLE recoveries ADD last_at_bank text;
-- How many ids of the series a witness saw issued, including any in the period that a restore lost.
ALTER TABLE payout_series ADD remembered bigint NOT NULL DEFAULT 0;

CREATE OR REPLACE VIEW doubts AS
SELECT * FROM (
    SELECT vouched_at, CASE
        -- Every restart, failover and restore of files.
        WHEN server_started_at <> pg_postmaster_start_time() THEN 'server_changed'
        -- A copy made inside one server, or rows that a dump or logical replication has put back.
        WHEN database_oid <> (SELECT oid FROM pg_database WHERE datname = current_database())
            OR NOT written_by = xmin THEN 'database_copied'
        -- That is 24 missed heartbeats.
        WHEN written_at < clock_timestamp() - interval '2 minutes' THEN 'pulse_missed'
    END AS cause FROM pulse
    UNION ALL
    SELECT coalesce(since, (SELECT vouched_at FROM pulse)), cause FROM alarms
    UNION ALL
    -- A ledger with journals but no heartbeat yet.
    SELECT (SELECT recorded_at FROM journals WHERE id > 0 ORDER BY id LIMIT 1), 'pulse_missed'
    WHERE NOT EXISTS (SELECT FROM pulse)
) AS tested WHERE cause IS NOT NULL AND vouched_at IS NOT NULL;

-- Rule: a freeze that has found a loss is held until operators lift it.
UPDATE recoveries SET is_held = true WHERE has_lost AND lifted_at IS NULL;
ALTER TABLE recoveries ADD CONSTRAINT loss_is_held CHECK (is_held OR NOT has_lost) NOT VALID;
