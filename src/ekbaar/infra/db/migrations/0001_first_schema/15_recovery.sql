-- Noticing that the database may have gone back in time, and finding what it forgot.

-- One row, which a worker rewrites every few seconds for as long as `doubts` has nothing to say.
CREATE TABLE pulse (
    is_only           boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    vouched_at        timestamptz NOT NULL,  -- whatever was sent before this is in the database
    -- The rest say where and when the row was written.
    server_started_at timestamptz NOT NULL DEFAULT pg_postmaster_start_time(),
    database_oid      oid NOT NULL,
    written_by        xid NOT NULL DEFAULT pg_current_xact_id()::xid,
    written_at        timestamptz NOT NULL DEFAULT clock_timestamp()
);

-- Signs from outside that another copy has sent money, until a worker takes them up.
CREATE TABLE alarms (cause text PRIMARY KEY);

-- Each reason to think that the database does not have all that was sent.
CREATE VIEW doubts AS
SELECT * FROM (
    SELECT vouched_at, CASE
        -- Every failover, and every restore of files, whether or not it changes the timeline.
        WHEN server_started_at <> pg_postmaster_start_time() THEN 'server_changed'
        -- A copy made inside one server, or rows that a dump or logical replication has put back.
        WHEN database_oid <> (SELECT oid FROM pg_database WHERE datname = current_database())
            OR NOT written_by = xmin THEN 'database_copied'
        -- A machine that is rolled back with its memory shows nothing else. Workers beat 24 times in this long.
        WHEN written_at < clock_timestamp() - interval '2 minutes' THEN 'pulse_missed'
    END AS cause FROM pulse
    UNION ALL
    SELECT (SELECT vouched_at FROM pulse), cause FROM alarms
    UNION ALL
    -- Books that no worker has ever vouched for.
    SELECT (SELECT recorded_at FROM journals WHERE id > 0 ORDER BY id LIMIT 1), 'pulse_missed'
    WHERE NOT EXISTS (SELECT FROM pulse)
) AS tested WHERE cause IS NOT NULL AND vouched_at IS NOT NULL;

CREATE TABLE recoveries (
    id           text COLLATE "C" PRIMARY KEY,
    cause        text NOT NULL,
    vouched_at   timestamptz NOT NULL,
    began_at     timestamptz NOT NULL,
    is_held      boolean NOT NULL,  -- only people may lift it
    is_searching boolean NOT NULL,
    has_lost     boolean NOT NULL,  -- something was found that the database forgot
    lifted_at    timestamptz,
    wary_until   timestamptz
);
-- Rule: there is one freeze at a time. A second restore widens it.
CREATE UNIQUE INDEX one_freeze ON recoveries ((true)) WHERE lifted_at IS NULL;
CREATE INDEX recoveries_wary ON recoveries (wary_until);
CALL keep_trail_of('recoveries', 'is_searching');
-- Rule: a freeze that waits for people is lifted only by two of them.
CREATE TRIGGER lift_approved BEFORE UPDATE ON recoveries FOR EACH ROW
    WHEN (OLD.is_held AND OLD.lifted_at IS NULL AND (NEW.lifted_at IS NOT NULL OR NOT NEW.is_held))
    EXECUTE FUNCTION require_approval('lift_freeze');

-- One aggregator's lists, read a page at a time. It is finished when it has no due_at.
CREATE TABLE searches (
    id       text COLLATE "C" PRIMARY KEY,  -- razorpay, or razorpay/payouts
    since    timestamptz NOT NULL,
    until    timestamptz NOT NULL,
    payouts  bigint NOT NULL,  -- how many of its series the database had issued
    cursor   text,
    errors   integer NOT NULL,
    error    text,
    due_at   timestamptz
);
CREATE INDEX searches_due ON searches (due_at) WHERE due_at IS NOT NULL;

-- What an aggregator listed and the database lacks. It is deleted once the books have it.
CREATE TABLE leads (
    id           text COLLATE "C" PRIMARY KEY,  -- the channel, then the aggregator's order or charge, or our payout
    channel      text COLLATE "C" NOT NULL,
    clue         jsonb NOT NULL,
    is_stray     boolean NOT NULL,  -- it is ours, and we cannot tell whose
    is_excused   boolean NOT NULL,  -- two people have lifted a freeze in spite of it
    order_id     text COLLATE "C",  -- the shop's, of a stray payment
    amount_paise bigint,
    errors       integer NOT NULL,
    error        text,
    due_at       timestamptz
);
CREATE INDEX leads_stray ON leads (is_stray);
CREATE INDEX leads_due ON leads (due_at) WHERE due_at IS NOT NULL;
