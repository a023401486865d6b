-- Refunds that an aggregator makes by itself: of a second payment on one order, and to pay a dispute.

ALTER TABLE disputes ADD raised_at timestamptz, ADD lost_at timestamptz;

ALTER TABLE refunds
    ADD is_left_to_aggregator boolean NOT NULL DEFAULT false,
    ADD is_automatic          boolean DEFAULT false,
    ADD made_at               timestamptz,
    ADD dispute_id            text COLLATE "C" REFERENCES disputes,
    -- Rule: a refund that pays a dispute names it, and originates at the provider.
    ADD CHECK ((source = 'dispute') = (dispute_id IS NOT NULL) AND (dispute_id IS NULL OR origin = 'provider'));

-- Rule: at most one refund is linked to a dispute as its payment.
CREATE UNIQUE INDEX one_refund_per_dispute ON refunds (dispute_id)
    WHERE dispute_id IS NOT NULL AND status <> 'CANCELLED';

-- Rule: we never send a refund that is left to the aggregator.
CREATE FUNCTION check_refund_is_ours_to_send() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT is_left_to_aggregator FROM refunds WHERE id = NEW.refund_id) THEN
        RAISE EXCEPTION 'refund % is left to the aggregator', NEW.refund_id USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER ours_to_send AFTER INSERT ON refund_tries
    FOR EACH ROW WHEN (NEW.body IS NOT NULL) EXECUTE FUNCTION check_refund_is_ours_to_send();

-- Rule: we never ask to refund more than was captured. A refund that pays a dispute counts as that dispute.
CREATE OR REPLACE FUNCTION check_refund_cap() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM checkouts WHERE id = NEW.checkout_id FOR NO KEY UPDATE;
    IF (
        SELECT sum(amount_paise) FROM refunds
        WHERE checkout_id = NEW.checkout_id AND payment_id = NEW.payment_id AND status <> 'CANCELLED'
          AND source <> 'dispute'
    ) > coalesce((SELECT amount_paise FROM payments WHERE id = NEW.payment_id AND charge_id IS NOT NULL), 0) THEN
        RAISE EXCEPTION 'refunds of % would exceed what was captured', NEW.payment_id
            USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;
