-- Each seller's own terms, the fees that it is charged, and keys that see only one seller.

-- Whatever it leaves out comes from the settings.
ALTER TABLE sellers ADD payout_terms jsonb NOT NULL DEFAULT '{}';

-- A rolling reserve is a share of what has been released lately.
ALTER TABLE seller_orders ADD released_at timestamptz;  -- later than `release_at` after a hold. NULL for older releases
CREATE INDEX seller_orders_released ON seller_orders (seller_id, coalesce(released_at, release_at))
    WHERE released_paise > 0;
ALTER TABLE payouts ADD reserved_paise bigint NOT NULL DEFAULT 0;  -- what the seller's reserve held as it was booked

CREATE TABLE seller_fees (
    id              text COLLATE "C" PRIMARY KEY,
    seller_id       text COLLATE "C" NOT NULL REFERENCES sellers,
    kind            text NOT NULL CHECK (kind IN ('advertising', 'logistics', 'subscription', 'penalty')),
    amount_paise    bigint NOT NULL CHECK (amount_paise > 0),
    gst_paise       bigint NOT NULL CHECK (gst_paise >= 0),
    description     text NOT NULL,
    seller_order_id text COLLATE "C",
    order_id        text,
    application     text COLLATE "C" NOT NULL,  -- whose key it is
    key             text COLLATE "C" NOT NULL,
    created_at      timestamptz NOT NULL,
    reversed_at     timestamptz,
    -- Rule: a fee is charged once, however often it is asked for.
    UNIQUE (key, application)
);
CREATE INDEX seller_fees_by_seller ON seller_fees (seller_id, id);
CALL keep_trail_of('seller_fees');
-- Rule: a fee changes only by being reversed, once.
CREATE TRIGGER only_reversed BEFORE UPDATE ON seller_fees FOR EACH ROW
    WHEN (OLD.reversed_at IS NOT NULL OR to_jsonb(OLD) - 'reversed_at' <> to_jsonb(NEW) - 'reversed_at')
    EXECUTE FUNCTION refuse_change();
CREATE TRIGGER never_removed BEFORE DELETE ON seller_fees FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

ALTER TABLE api_keys ADD seller_id text COLLATE "C" REFERENCES sellers,
    -- Rule: a seller's key only reads.
    ADD CHECK (seller_id IS NULL OR (scopes = '{read}' AND operator_id IS NULL));
