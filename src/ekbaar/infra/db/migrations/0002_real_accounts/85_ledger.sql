-- A large account's balance after about every 500th of its entries, so that a statement can begin anywhere
-- without adding up all that came before. It is a cache, which a worker builds from the entries.
CREATE TABLE running_balances (
    account       text COLLATE "C" NOT NULL,
    posted_at     timestamptz NOT NULL,
    journal_id    bigint NOT NULL,
    line          integer NOT NULL,
    balance_paise bigint NOT NULL,  -- of the entries up to this one, in the journals that have been counted
    PRIMARY KEY (account, posted_at, journal_id, line)
) WITH (fillfactor = 70);

CREATE TABLE running_balances_progress (
    is_only         boolean PRIMARY KEY DEFAULT true CHECK (is_only),
    counted_through bigint NOT NULL,  -- a watermark: no journal with a lower id can still commit
    last_posted_at  timestamptz NOT NULL DEFAULT '-infinity'  -- no stored balance is later than this
);
INSERT INTO running_balances_progress (counted_through) VALUES (0);
