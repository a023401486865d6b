-- What all our processes know together about each aggregator: its call budgets and its breakers.
-- Unlogged, so that a buyer never waits on the disk for it. After a crash it starts afresh, which is harmless.

CREATE UNLOGGED TABLE provider_conditions (
    provider  text COLLATE "C" PRIMARY KEY,
    condition text NOT NULL
) WITH (fillfactor = 30);
