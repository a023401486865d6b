-- Each buyer's and device's tries in the last hour. It is unlogged, so counting never waits for the disk. A crash, a
-- failover or this step empties it, and every buyer and device then starts afresh.

DROP TABLE recent_tries;

CREATE UNLOGGED TABLE risk_history (
    subject   bigint PRIMARY KEY,  -- a hash of the buyer or the device
    forget_at timestamptz NOT NULL,
    tries     try[] NOT NULL       -- newest first
);
CREATE INDEX risk_history_by_age ON risk_history (forget_at);
CALL keep_no_statistics('risk_history', 'tries');
