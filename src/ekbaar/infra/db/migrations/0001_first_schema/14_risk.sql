-- The two tables of counters are unlogged, so counting never waits for the disk. A crash or a failover empties
-- them, and every key, buyer and device then starts afresh.

CREATE UNLOGGED TABLE key_buckets (
    key_id  text COLLATE "C" PRIMARY KEY,
    full_at double precision NOT NULL,  -- when it will have refilled, in Unix seconds
    as_of   double precision NOT NULL
);

-- Requests that agree in all but `at` are one try: a double tap, a replay, or a retry after an outage.
CREATE TYPE try AS (order_id text, method text, declines bigint, buyer_id text, at timestamptz);

CREATE UNLOGGED TABLE recent_tries (
    subject   text COLLATE "C" PRIMARY KEY,  -- a hash of the buyer or the device
    tries     try[] NOT NULL,                -- newest first
    forget_at timestamptz NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX recent_tries_by_age ON recent_tries (forget_at);
CALL keep_no_statistics('recent_tries', 'tries');

CREATE TABLE risk_refusals (
    id           text COLLATE "C" PRIMARY KEY,
    -- Not the checkout, since a refused POST /v1/payments opens none.
    order_id     text COLLATE "C" NOT NULL,
    checkout_id  text COLLATE "C",
    buyer_id     text NOT NULL,
    method       text NOT NULL,
    amount_paise bigint NOT NULL,
    rule         text NOT NULL,
    reason       text NOT NULL,
    created_at   timestamptz NOT NULL,
    -- Rule: asking again adds no row, so a bot cannot fill the disk through one order.
    UNIQUE (order_id, method, rule)
);
