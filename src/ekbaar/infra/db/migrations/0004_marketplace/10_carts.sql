-- Carts with lines, free items and store credit.

ALTER TABLE checkouts
    ADD store_credit_paise bigint NOT NULL DEFAULT 0 CHECK (store_credit_paise >= 0),
    ADD metadata           jsonb NOT NULL DEFAULT '{}',
    DROP CONSTRAINT checkouts_amount_paise_check,
    ADD CONSTRAINT checkouts_amount_paise_check CHECK (amount_paise >= 0),
    DROP CONSTRAINT checkouts_erased_whole,
    -- Rule: an erased buyer leaves no hash behind.
    ADD CONSTRAINT checkouts_erased_whole CHECK (
        (phone_hash IS NULL) = (contacts_ciphertext IS NULL) AND (email_hash IS NULL OR phone_hash IS NOT NULL)
    );
CALL keep_no_statistics('checkouts', 'metadata');

ALTER TABLE seller_orders
    ADD supply             text NOT NULL DEFAULT 'goods',
    ADD return_window_days smallint,  -- the line's own, or else its seller's. NULL for the marketplace's
    ADD reference          text COLLATE "C",
    ADD description        text,
    ADD metadata           jsonb NOT NULL DEFAULT '{}',
    DROP CONSTRAINT seller_orders_amount_paise_check,
    DROP CONSTRAINT seller_orders_check,
    ADD CONSTRAINT seller_orders_discount_check CHECK (discount_paise BETWEEN 0 AND amount_paise);
CALL keep_no_statistics('seller_orders', 'description, metadata');
CREATE INDEX seller_orders_by_reference ON seller_orders (reference) WHERE reference IS NOT NULL;
CREATE INDEX seller_orders_by_seller ON seller_orders (seller_id, checkout_id) WHERE seller_id IS NOT NULL;

-- Rule: a delivery's time never changes. It can only be taken back, which ends the return window too.
CREATE OR REPLACE TRIGGER delivered_once BEFORE UPDATE ON seller_orders FOR EACH ROW
    WHEN (OLD.delivered_at <> NEW.delivered_at OR (NEW.delivered_at IS NULL AND NEW.release_at IS NOT NULL))
    EXECUTE FUNCTION refuse_change();

-- Rule: a payment is of nothing, and has no method, if and only if no aggregator took it.
ALTER TABLE payments
    ALTER method DROP NOT NULL,
    DROP CONSTRAINT payments_amount_paise_check,
    ADD CONSTRAINT payments_amount_paise_check CHECK (
        CASE provider WHEN 'none' THEN amount_paise = 0 AND method IS NULL ELSE amount_paise > 0 AND method IS NOT NULL END
    );
CREATE OR REPLACE TRIGGER tally_begun AFTER INSERT ON payments FOR EACH ROW
    WHEN (NEW.method IS NOT NULL) EXECUTE FUNCTION tally_attempt();

-- For the API's lists. Most rows end in the status that is left out, and are found by their primary key.
CREATE INDEX checkouts_by_status ON checkouts (status, id) WHERE status <> 'PAID';
CREATE INDEX payments_by_status ON payments (status, id) WHERE status <> 'SUCCEEDED';
CREATE INDEX refunds_cancelled ON refunds (id) WHERE status = 'CANCELLED';

ALTER TABLE refunds
    ADD store_credit_paise bigint NOT NULL DEFAULT 0 CHECK (store_credit_paise >= 0),
    DROP CONSTRAINT refunds_amount_paise_check,
    ADD CONSTRAINT refunds_amount_paise_check CHECK (amount_paise > 0 OR (amount_paise = 0 AND status = 'SUCCEEDED'));

-- Rule: refunds never give back more store credit than the cart took.
CREATE FUNCTION check_store_credit_cap() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT store_credit_paise FROM checkouts WHERE id = NEW.checkout_id FOR NO KEY UPDATE) < (
        SELECT sum(store_credit_paise) FROM refunds WHERE checkout_id = NEW.checkout_id AND status <> 'CANCELLED'
    ) THEN
        RAISE EXCEPTION 'refunds of % would exceed its store credit', NEW.checkout_id USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER within_store_credit AFTER INSERT OR UPDATE ON refunds
    FOR EACH ROW WHEN (NEW.store_credit_paise > 0) EXECUTE FUNCTION check_store_credit_cap();

ALTER TABLE disputes ADD seller_order_ids text[] NOT NULL DEFAULT '{}';  -- those that it concerns, if somebody has said

ALTER TABLE reversals ADD seller_id text COLLATE "C", DISABLE TRIGGER append_only;
UPDATE reversals SET seller_id = (SELECT seller_id FROM seller_orders WHERE id = seller_order_id);
ALTER TABLE reversals ENABLE TRIGGER append_only;
CREATE INDEX reversals_by_seller ON reversals (seller_id, cause_id) WHERE seller_id IS NOT NULL;
