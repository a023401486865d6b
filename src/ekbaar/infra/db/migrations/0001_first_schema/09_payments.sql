-- Pay-in. Every row carries its checkout_id, and is changed only under that checkout's lock.
-- A row's due_at says when a worker should next look at it. A worker claims it by moving that on.

CREATE TABLE checkouts (
    id            text COLLATE "C" PRIMARY KEY,
    -- Rule: one order is one checkout.
    order_id      text COLLATE "C" NOT NULL UNIQUE,
    fingerprint   text NOT NULL,
    status        text NOT NULL CHECK (status IN ('OPEN', 'PAID', 'EXPIRED', 'CANCELLED')),
    amount_paise  bigint NOT NULL CHECK (amount_paise > 0),
    buyer_id      text NOT NULL,
    buyer_phone   text COLLATE "C" NOT NULL,  -- ten digits
    buyer_email   text NOT NULL,
    device_id     text,
    account_created_at timestamptz,
    ship_to_state text,
    return_url    text,
    pay_token     text NOT NULL,
    created_at    timestamptz NOT NULL,
    admit_at      timestamptz,
    expires_at    timestamptz NOT NULL,
    paid_at       timestamptz CHECK ((paid_at IS NOT NULL) = (status = 'PAID')),
    due_at        timestamptz
);
CREATE INDEX checkouts_due ON checkouts (due_at) WHERE due_at IS NOT NULL;
CALL vacuum_as_queue('checkouts');
CREATE INDEX checkouts_by_turn ON checkouts (admit_at, id) WHERE admit_at IS NOT NULL;
CREATE INDEX checkouts_by_phone ON checkouts (buyer_phone, id) WHERE buyer_phone IS NOT NULL;
CALL keep_no_statistics('checkouts', 'fingerprint, buyer_id, buyer_email, device_id, return_url, pay_token');

CREATE TABLE seller_orders (
    id               text COLLATE "C" PRIMARY KEY,
    checkout_id      text COLLATE "C" NOT NULL REFERENCES checkouts,
    kind             text NOT NULL,
    seller_id        text COLLATE "C" REFERENCES sellers,  -- NULL for the marketplace's own goods and fees
    tax_profile      jsonb,
    amount_paise     bigint NOT NULL CHECK (amount_paise > 0),
    discount_paise   bigint NOT NULL CHECK (discount_paise BETWEEN 0 AND amount_paise - 1),
    taxable_paise    bigint NOT NULL CHECK (taxable_paise >= 0),
    exempt_paise     bigint NOT NULL CHECK (exempt_paise BETWEEN 0 AND amount_paise - taxable_paise),
    commission_paise bigint NOT NULL CHECK (commission_paise BETWEEN 0 AND amount_paise),
    delivered_at     timestamptz,
    release_at       timestamptz,
    hold_reason      text,
    is_overdue       boolean NOT NULL,
    released_paise   bigint NOT NULL,
    releases         integer NOT NULL
);
CREATE INDEX seller_orders_by_checkout ON seller_orders (checkout_id);
CREATE INDEX seller_orders_on_hold ON seller_orders (seller_id, id) WHERE hold_reason IS NOT NULL;
CALL keep_no_statistics('seller_orders', 'tax_profile');

-- Rule: delivery is set once.
CREATE TRIGGER delivered_once BEFORE UPDATE ON seller_orders FOR EACH ROW
    WHEN (OLD.delivered_at <> coalesce(NEW.delivered_at, '-infinity')) EXECUTE FUNCTION refuse_change();
-- Rule: a return window is cut short only through an approval.
CREATE TRIGGER early_release_approved BEFORE UPDATE ON seller_orders FOR EACH ROW
    WHEN (OLD.release_at > NEW.release_at) EXECUTE FUNCTION require_approval('release_order');

CREATE TABLE payments (
    id                text COLLATE "C" PRIMARY KEY,
    checkout_id       text COLLATE "C" NOT NULL REFERENCES checkouts,
    attempt_id        text COLLATE "C" NOT NULL,
    method            text NOT NULL,
    provider          text COLLATE "C" NOT NULL,
    request_id        text,
    status            text NOT NULL CHECK (status IN ('CREATED', 'PENDING', 'FAILED', 'SUCCEEDED', 'SURPLUS')),
    amount_paise      bigint NOT NULL CHECK (amount_paise > 0),
    provider_order_id text COLLATE "C",
    handover          jsonb,
    order_state       text NOT NULL,
    replaced_by       text COLLATE "C",
    -- Rule: a payment holds money if, and only if, one of the aggregator's charges was captured for it.
    charge_id         text COLLATE "C" CHECK ((charge_id IS NOT NULL) = (status IN ('SUCCEEDED', 'SURPLUS'))),
    pending_reason    text,
    failure_reason    text,
    surplus_reason    text CHECK ((surplus_reason IS NOT NULL) = (status = 'SURPLUS')),
    decide_by         timestamptz,
    unsure_since      timestamptz,
    wants_full_check  boolean NOT NULL,
    checks            integer NOT NULL DEFAULT 0,
    checked_at        timestamptz,
    errors            integer NOT NULL,
    history           jsonb NOT NULL,
    created_at        timestamptz NOT NULL,
    due_at            timestamptz
);
CREATE INDEX payments_by_checkout ON payments (checkout_id);
CREATE INDEX payments_by_provider_order ON payments (provider_order_id) WHERE provider_order_id IS NOT NULL;
CREATE INDEX payments_due ON payments (provider, due_at) WHERE due_at IS NOT NULL;
CALL vacuum_as_queue('payments');
CALL keep_no_statistics('payments', 'request_id, handover, history');
CREATE INDEX payments_surplus ON payments (id) WHERE surplus_reason IS NOT NULL;
-- For the metrics: status checks keep failing, or the buyer seems debited, or the status is one that we do not know.
-- An attempt that the buyer merely abandoned is none of these.
CREATE INDEX payments_in_doubt ON payments (created_at) WHERE status = 'PENDING' AND due_at IS NOT NULL
    AND (errors >= 5 OR (unsure_since IS NOT NULL AND handover IS NOT NULL) OR pending_reason = 'unknown_status');
-- Rule: a checkout is paid once.
CREATE UNIQUE INDEX one_success_per_checkout ON payments (checkout_id) WHERE status = 'SUCCEEDED';
-- Rule: a capture is booked once.
CREATE UNIQUE INDEX one_payment_per_charge ON payments (provider, charge_id) WHERE charge_id IS NOT NULL;

-- Rule: a payment makes only the allowed moves, forgets none of them, and keeps the money that it was paid.
CREATE FUNCTION check_payment_move() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF NOT (
        OLD.status IN (NEW.status, 'CREATED')
        OR (OLD.status, NEW.status) IN (
            ('PENDING', 'SUCCEEDED'), ('PENDING', 'FAILED'), ('PENDING', 'SURPLUS'),
            ('FAILED', 'SUCCEEDED'), ('FAILED', 'SURPLUS')
        )
        OR (OLD.surplus_reason IS NOT DISTINCT FROM 'late' AND NEW.status = 'SUCCEEDED')
    ) OR NOT NEW.history @> OLD.history
      OR (OLD.charge_id IS NOT NULL AND (OLD.charge_id, OLD.amount_paise) <> (NEW.charge_id, NEW.amount_paise))
    THEN
        RAISE EXCEPTION 'payment % cannot go from % to % in this way', OLD.id, OLD.status, NEW.status
            USING ERRCODE = 'check_violation';
    END IF;
    RETURN NEW;
END $$;
CREATE TRIGGER allowed_moves BEFORE UPDATE OF status, history, charge_id, amount_paise ON payments
    FOR EACH ROW EXECUTE FUNCTION check_payment_move();

-- The aggregator's own payments. One order can hold several.
CREATE TABLE charges (
    id             text COLLATE "C" NOT NULL,
    provider       text COLLATE "C" NOT NULL,
    checkout_id    text COLLATE "C" NOT NULL REFERENCES checkouts,
    attempt_id     text COLLATE "C" NOT NULL,
    state          text NOT NULL,
    amount_paise   bigint NOT NULL,
    utr            text COLLATE "C",
    card           jsonb,
    failure_reason text,
    is_outage      boolean NOT NULL,
    claimed_at     timestamptz,
    first_heard_at timestamptz NOT NULL,
    PRIMARY KEY (id, provider)
);
CREATE INDEX charges_by_checkout ON charges (checkout_id);
CREATE INDEX charges_by_utr ON charges (utr) WHERE utr IS NOT NULL;

CREATE TABLE refunds (
    id             text COLLATE "C" PRIMARY KEY,
    checkout_id    text COLLATE "C" NOT NULL REFERENCES checkouts,
    payment_id     text COLLATE "C" NOT NULL REFERENCES payments,
    provider       text COLLATE "C" NOT NULL,
    status         text NOT NULL CHECK (status IN ('PENDING', 'SUCCEEDED', 'FAILED', 'CANCELLED')),
    amount_paise   bigint NOT NULL CHECK (amount_paise > 0),
    origin         text NOT NULL,
    source         text NOT NULL,
    reason         text,
    pending_reason text,
    payout_id      text COLLATE "C",
    errors         integer NOT NULL,
    created_at     timestamptz NOT NULL,
    due_at         timestamptz
);
CREATE INDEX refunds_by_checkout ON refunds (checkout_id);
CREATE INDEX refunds_owed ON refunds (id) WHERE status IN ('PENDING', 'FAILED');
CREATE INDEX refunds_due ON refunds (provider, due_at) WHERE due_at IS NOT NULL;

-- Rule: we never ask to refund more than was captured. What was done on a dashboard is a fact, and is kept.
CREATE FUNCTION check_refund_cap() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM checkouts WHERE id = NEW.checkout_id FOR NO KEY UPDATE;
    IF (
        SELECT sum(amount_paise) FROM refunds
        WHERE checkout_id = NEW.checkout_id AND payment_id = NEW.payment_id AND status <> 'CANCELLED'
    ) > coalesce((SELECT amount_paise FROM payments WHERE id = NEW.payment_id AND charge_id IS NOT NULL), 0) THEN
        RAISE EXCEPTION 'refunds of % would exceed what was captured', NEW.payment_id
            USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER within_capture AFTER INSERT ON refunds
    FOR EACH ROW WHEN (NEW.origin <> 'provider') EXECUTE FUNCTION check_refund_cap();

-- Each time that a refund is put to the aggregator under a reference of its own.
CREATE TABLE refund_tries (
    reference          text COLLATE "C" PRIMARY KEY,
    checkout_id        text COLLATE "C" NOT NULL REFERENCES checkouts,
    refund_id          text COLLATE "C" NOT NULL REFERENCES refunds,
    number             integer NOT NULL,
    provider           text COLLATE "C" NOT NULL,
    provider_refund_id text COLLATE "C",
    charge_id          text COLLATE "C" NOT NULL,
    state              text NOT NULL CHECK (state IN ('PENDING', 'SUCCEEDED', 'FAILED')),
    amount_paise       bigint NOT NULL,
    body               text,
    arn                text,
    failure_reason     text,
    journals           integer NOT NULL,
    sent_at            timestamptz,
    changed_at         timestamptz NOT NULL,
    -- Rule: one of the aggregator's refunds is booked once.
    UNIQUE (provider_refund_id, provider)
);
CREATE INDEX refund_tries_by_checkout ON refund_tries (checkout_id);
CREATE INDEX refund_tries_by_arn ON refund_tries (arn) WHERE arn IS NOT NULL;

CREATE TABLE disputes (
    id                  text COLLATE "C" PRIMARY KEY,
    checkout_id         text COLLATE "C" NOT NULL REFERENCES checkouts,
    payment_id          text COLLATE "C" NOT NULL REFERENCES payments,
    provider            text COLLATE "C" NOT NULL,
    provider_dispute_id text COLLATE "C" NOT NULL,
    status              text NOT NULL CHECK (status IN ('OPEN', 'UNDER_REVIEW', 'WON', 'LOST', 'CLOSED')),
    phase               text NOT NULL,
    amount_paise        bigint NOT NULL,
    taken_paise         bigint NOT NULL CHECK (taken_paise >= 0),
    booked_paise        bigint NOT NULL,
    from_surplus_paise  bigint NOT NULL,
    is_on_sellers       boolean NOT NULL,
    journals            integer NOT NULL,
    reason              text,
    respond_by          timestamptz,
    answer              jsonb,
    errors              integer NOT NULL,
    as_of               timestamptz,
    created_at          timestamptz NOT NULL,
    due_at              timestamptz,
    UNIQUE (provider_dispute_id, provider)
);
CREATE INDEX disputes_by_checkout ON disputes (checkout_id);
CREATE INDEX disputes_by_deadline ON disputes (coalesce(respond_by, 'infinity'), id) WHERE status = 'OPEN';
CREATE INDEX disputes_due ON disputes (provider, due_at) WHERE due_at IS NOT NULL;

CREATE TABLE dispute_evidence (
    id           text COLLATE "C" PRIMARY KEY,
    checkout_id  text COLLATE "C" NOT NULL REFERENCES checkouts,
    dispute_id   text COLLATE "C" NOT NULL REFERENCES disputes,
    kind         text NOT NULL,
    filename     text NOT NULL,
    content_type text NOT NULL,
    content      bytea NOT NULL
);
CREATE INDEX evidence_by_dispute ON dispute_evidence (dispute_id);

-- What refunds and chargebacks have taken back from each seller order. Giving back is a negative row.
CREATE TABLE reversals (
    checkout_id        text COLLATE "C" NOT NULL REFERENCES checkouts,
    number             integer NOT NULL,
    seller_order_id    text COLLATE "C" NOT NULL REFERENCES seller_orders,
    cause_id           text COLLATE "C" NOT NULL,
    refunded_paise     bigint NOT NULL,
    discount_paise     bigint NOT NULL,
    fees_paise         bigint NOT NULL,
    charged_back_paise bigint NOT NULL,
    PRIMARY KEY (checkout_id, number)
);

-- Rule: refunds and chargebacks together never take more from a seller than the sale gave.
CREATE FUNCTION check_reversals() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM seller_orders AS sold, LATERAL (
        SELECT sum(refunded_paise) AS refunded, sum(discount_paise) AS discount, sum(fees_paise) AS fees,
               sum(charged_back_paise) AS charged_back
        FROM reversals WHERE checkout_id = sold.checkout_id AND seller_order_id = sold.id
    ) AS taken, LATERAL (
        SELECT coalesce(sum(paise), 0) AS fees FROM assessments, unnest(levies)
        WHERE checkout_id = sold.checkout_id AND seller_order_id = sold.id AND kind = 'sale'
    ) AS withheld
    WHERE sold.id = ANY(ARRAY(SELECT seller_order_id FROM added)) AND NOT (
        taken.refunded BETWEEN 0 AND sold.amount_paise - sold.discount_paise
        AND taken.discount BETWEEN 0 AND sold.discount_paise
        AND taken.fees BETWEEN 0 AND withheld.fees
        AND taken.charged_back BETWEEN 0 AND greatest(
            sold.amount_paise - taken.refunded - taken.discount - (withheld.fees - taken.fees), 0
        )
    );
    IF FOUND THEN
        RAISE EXCEPTION 'more would be taken back than the sale gave' USING ERRCODE = 'check_violation';
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER within_the_sale AFTER INSERT ON reversals REFERENCING NEW TABLE AS added
    FOR EACH STATEMENT EXECUTE FUNCTION check_reversals();
CREATE TRIGGER append_only BEFORE UPDATE OR DELETE OR TRUNCATE ON reversals
    FOR EACH STATEMENT EXECUTE FUNCTION refuse_change();

CREATE TABLE idempotency_keys (
    key         text COLLATE "C" NOT NULL,
    application text COLLATE "C" NOT NULL,
    fingerprint text NOT NULL,
    checkout_id text COLLATE "C" NOT NULL,
    object_id   text COLLATE "C" NOT NULL,
    created_at  timestamptz NOT NULL,
    -- Rule: a key does one thing, even if it is sent to two checkouts at once.
    PRIMARY KEY (key, application)
);
CREATE INDEX idempotency_keys_by_age ON idempotency_keys (created_at);
CALL keep_no_statistics('idempotency_keys', 'fingerprint');

-- Rule: an operator refunds only through an approval.
CREATE TRIGGER approved AFTER INSERT ON refunds FOR EACH ROW WHEN (NEW.origin = 'operator')
    EXECUTE FUNCTION require_approval('refund');

-- It has one row while it is on, and none while it is off.
CREATE TABLE waiting_room (
    id                   text COLLATE "C" PRIMARY KEY,
    checkouts_per_minute integer NOT NULL CHECK (checkouts_per_minute > 0),
    max_wait_seconds     integer NOT NULL CHECK (max_wait_seconds > 0),
    next_turn_at         timestamptz NOT NULL,
    as_of                timestamptz NOT NULL  -- the latest time that any process has told it
);
CALL keep_trail_of('waiting_room', 'next_turn_at, as_of');

-- Rule: an order keeps its place, even while it has no checkout.
CREATE TABLE waiting_places (
    id         text COLLATE "C" PRIMARY KEY,  -- the order's
    admit_at   timestamptz NOT NULL,
    created_at timestamptz NOT NULL
);
CREATE INDEX waiting_places_by_turn ON waiting_places (admit_at, id) WHERE admit_at IS NOT NULL;
