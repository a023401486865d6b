-- Shards of pay-in. This schema, home, is shard 0. Any other is a schema with a copy of each table that `shards/tables.py`
-- lists, so the tables that only those need are defined here too, and stay empty.

CREATE TABLE shards (
    number smallint PRIMARY KEY CHECK (number BETWEEN 0 AND 127),
    schema_name name UNIQUE CHECK ((schema_name IS NULL) = (number = 0)),
    is_distributed boolean NOT NULL DEFAULT false  -- Citus has placed it on a worker node
);
INSERT INTO shards VALUES (0);

-- Rule: an order is one checkout, and an idempotency key does one thing, in whichever shard. Each is claimed here
-- before a shard stores it, and that shard's own unique index does the rest. Neither is written while there is one shard.
CREATE TABLE order_claims (
    order_id text COLLATE "C" PRIMARY KEY,
    shard smallint NOT NULL
);
CREATE TABLE key_claims (
    key text COLLATE "C",
    application text COLLATE "C",
    shard smallint NOT NULL,
    created_at timestamptz NOT NULL,
    PRIMARY KEY (key, application)
);
CREATE INDEX key_claims_by_age ON key_claims (shard, created_at);

-- The triggers that call these three are made with the second shard. The first two hold the rule above against a
-- process that has yet to learn of that shard, and so claims nothing.
CREATE FUNCTION claim_order_for_home() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO order_claims VALUES (NEW.order_id, 0) ON CONFLICT DO NOTHING;
    IF (SELECT shard FROM order_claims WHERE order_id = NEW.order_id) <> 0 THEN
        RAISE EXCEPTION 'this order belongs to another shard' USING ERRCODE = 'lock_not_available';
    END IF;
    RETURN NULL;
END $$;

CREATE FUNCTION claim_key_for_home() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO key_claims VALUES (NEW.key, NEW.application, 0, NEW.created_at) ON CONFLICT DO NOTHING;
    IF (SELECT shard FROM key_claims WHERE key = NEW.key AND application = NEW.application) <> 0 THEN
        RAISE EXCEPTION 'this key belongs to another shard' USING ERRCODE = 'lock_not_available';
    END IF;
    RETURN NULL;
END $$;

-- Its argument is the schema that the shards share, in which `check_seller_exists` finds `sellers`.
CREATE FUNCTION share_seller_ids() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    ids text[] := ARRAY(SELECT id FROM added);
BEGIN
    IF ids <> '{}' THEN
        EXECUTE format('INSERT INTO %I.sellers SELECT unnest($1) ON CONFLICT DO NOTHING', TG_ARGV[0]) USING ids;
    END IF;
    RETURN NULL;
END $$;

-- A shard's outbox: the journals, deductions, events and cases of one transaction, which a drain books at home.
CREATE TABLE pending_effects (
    position bigint NOT NULL,  -- after that of every earlier row for the same checkout. Others may share it
    id text COLLATE "C" NOT NULL,
    created_at timestamptz NOT NULL,
    checkout_ids text[] COLLATE "C" NOT NULL,
    payable_debits jsonb NOT NULL,  -- by seller, for the payouts' gate
    effects text NOT NULL,
    PRIMARY KEY (position, id)
);
ALTER TABLE pending_effects ALTER effects SET STORAGE EXTERNAL;
ALTER TABLE pending_effects SET (autovacuum_vacuum_threshold = 2000, autovacuum_vacuum_scale_factor = 0.001);

-- Rule: neither a shard nor home goes back in time unnoticed. Each drain adds one to the shard's row, both here and in
-- the shard, so the two differ only if one side was restored without the other.
CREATE TABLE drains (
    shard smallint PRIMARY KEY,
    count bigint NOT NULL DEFAULT 0,
    has_diverged boolean NOT NULL DEFAULT false
) WITH (fillfactor = 20);

-- A queued webhook that may be for a shard that could not be asked. That shard's timers wait for it, and no other's.
CREATE TABLE stalled_messages (
    id text COLLATE "C",
    shard smallint,
    received_at timestamptz NOT NULL,
    PRIMARY KEY (id, shard)
);
CREATE INDEX stalled_messages_unread ON stalled_messages (shard, received_at);

-- A shard's triggers cannot read `approvals`. So an approval's transaction first copies it to the shard, and the audit
-- proves each copy. A transaction's id is its node's own, and may recur on another, so its time is kept too.
CREATE TABLE approval_copies (
    checkout_id text COLLATE "C",
    approval_id text COLLATE "C",
    kind text NOT NULL,
    copied_in xid8,
    copied_at timestamptz,
    PRIMARY KEY (checkout_id, approval_id)
);
CREATE INDEX approval_copies_by_transaction ON approval_copies (copied_in);

CREATE FUNCTION stamp_approval_copy() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.copied_in := pg_current_xact_id();
    NEW.copied_at := now();
    RETURN NEW;
END $$;
CREATE TRIGGER stamped BEFORE INSERT ON approval_copies FOR EACH ROW EXECUTE FUNCTION stamp_approval_copy();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE ON approval_copies EXECUTE FUNCTION refuse_change();
CREATE TRIGGER no_truncate BEFORE TRUNCATE ON approval_copies EXECUTE FUNCTION refuse_change();

-- What a shard has as its `require_approval`.
CREATE FUNCTION require_approval_copy() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    this_id xid8 := pg_current_xact_id();
    this_time timestamptz := now();
    kinds text[] := TG_ARGV;
BEGIN
    PERFORM FROM approval_copies WHERE copied_in = this_id AND copied_at = this_time AND kind = ANY(kinds);
    IF NOT FOUND THEN
        RAISE EXCEPTION 'this change to % needs a maker and a checker', TG_TABLE_NAME
            USING ERRCODE = 'check_violation';
    END IF;
    RETURN NEW;
END $$;

-- When each Citus worker node's server started, as last seen. A restart is a restore signal.
CREATE TABLE node_starts (
    node_group integer PRIMARY KEY,
    started_at timestamptz NOT NULL,
    seen_at timestamptz NOT NULL
) WITH (fillfactor = 20);

-- As before, but a refund may be in any shard.
CREATE OR REPLACE FUNCTION proved_after(payout payouts) RETURNS bigint LANGUAGE plpgsql STABLE AS $$
DECLARE
    checkout text COLLATE "C";
    refund_ids text[];
    shard name;
BEGIN
    IF payout.seller_id IS NOT NULL THEN
        RETURN proved_payable(payout.seller_id);
    END IF;
    FOR shard IN SELECT coalesce(schema_name, current_schema()) FROM shards ORDER BY number LOOP
        EXECUTE format(
            'SELECT checkout_id, ARRAY(SELECT id FROM %1$I.refunds WHERE checkout_id = own.checkout_id)
             FROM %1$I.refunds AS own WHERE id = $1',
            shard
        ) INTO checkout, refund_ids USING payout.refund_id;
        EXIT WHEN checkout IS NOT NULL;
    END LOOP;
    RETURN -(
        SELECT coalesce(sum((
            SELECT sum(amount_paise) FILTER (WHERE account = 'buyer_payable')
            FROM entries WHERE journal_id = id AND posted_at = journals.posted_at
        )), 0)
        FROM journals WHERE checkout_id = checkout
    ) - (
        SELECT coalesce(sum(booked_for(payouts)), 0) FROM payouts WHERE refund_id = ANY(refund_ids || payout.refund_id)
    );
END $$;

-- As `guards`, for the other shards' schemas.
CREATE TABLE shard_guards (
    shard smallint REFERENCES shards,
    name text,
    state text NOT NULL,
    PRIMARY KEY (shard, name)
);
